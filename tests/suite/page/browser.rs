//! Runs the tests in `tests/browser`, each against a server of its own.

use std::path::Path;

use batchvault::backend::Backend;

use crate::support::*;

/// Runs one file in a folder of pictures.
fn browse(folder: &Path, api: &Api, file: &str, variables: &[(&str, &str)]) {
    let script = format!("bash $PROJECT/tests/clients/pictures.sh; node --test $PROJECT/tests/browser/{file}.test.mjs");
    shell(folder, &script).envs(variables.iter().copied()).against(api).succeeds();
}

/// The server speaks TLS, and people sign in through a real provider.
fn browse_with_provider(backend: fn(&Path) -> Backend, file: &str, browser: &str) {
    let folder = temp_dir();
    crate::tls::renew(folder.path());
    let issuer = format!("http://127.0.0.2:{}", free_port());
    let sign_in = format!("--oidc-issuer {issuer} --oidc-client-id archive");
    let flags = format!("serve {} {sign_in} --backup-to repository --backup-plain", crate::tls::FLAGS);
    let secret = ("BATCHVAULT_OIDC_CLIENT_SECRET", "a secret: 100% + more");
    let mut serve = cli_on(&backend(&folder.path().join("store")), &flags);
    let server = Process::spawn(serve.current_dir(&folder).envs([secret, ("BATCHVAULT_ADMIN_TOKEN", TOKEN)]));
    let trust = ("NODE_EXTRA_CA_CERTS", "cert.pem");
    let variables = [secret, trust, ("BATCHVAULT_OIDC_ISSUER", &issuer), ("BATCHVAULT_BROWSER", browser)];
    browse(folder.path(), &server, file, &variables);
}

#[test]
#[ignore = "needs Chromium, ffmpeg, Pillow and npm ci"]
fn each_screen_does_its_job_in_chromium() {
    let safe = crate::backups::Safe::new();
    browse(temp_dir().path(), &safe.server(), "jobs", &[]);
}

#[test]
#[ignore = "needs Firefox, PostgreSQL, S3, ffmpeg, Pillow and npm ci"]
fn each_screen_does_its_job_in_firefox_over_tls_with_sign_in_on_postgresql_and_s3() {
    browse_with_provider(shared, "jobs", "firefox");
}

#[test]
#[ignore = "needs Chromium, ffmpeg, Pillow and npm ci"]
fn people_sign_in_through_a_real_provider_over_tls() {
    browse_with_provider(chosen, "sign-in", "chromium");
}

#[test]
#[ignore = "needs Chromium, ffmpeg, Pillow and npm ci"]
fn the_page_loses_nothing_and_has_no_dead_end() {
    browse(temp_dir().path(), &Server::start(), "safety", &[]);
}

fn keep_the_place_among(batches: usize) {
    const WRITERS: usize = 30;
    let server = Server::start();
    server.store("wide", (0..10_000).map(|n| (format!("p{n}.txt"), n.to_string())));
    server.put("/v1/collections/many").is(201);
    in_parallel(WRITERS, |writer| {
        for number in (writer..batches).step_by(WRITERS) {
            server.put(&format!("/v1/collections/many/batches/B{number:05}/files/a.txt")).body("a").is(201);
        }
    });
    browse(temp_dir().path(), &server, "places", &[]);
}

#[test]
#[ignore = "needs Chromium, ffmpeg, Pillow and npm ci"]
fn the_page_keeps_its_place_in_long_lists() {
    keep_the_place_among(3000);
}

#[test]
#[ignore = "needs Chromium, ffmpeg, Pillow and npm ci"]
fn at_full_size_the_page_keeps_its_place_among_30_000_batches() {
    keep_the_place_among(30_000);
}
