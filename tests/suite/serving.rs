//! Starting, stopping, logging, timeouts and the OpenAPI document.

use std::{
    fs,
    io::{Read, Write},
    os::unix::fs::PermissionsExt,
};

use batchvault::{http::Options, vault::Settings};

use crate::support::*;

#[test]
fn the_first_start_writes_a_private_token_and_the_log_has_ids_but_no_secrets() {
    let folder = temp_dir();
    let server = Process::spawn(&mut cli(&folder, "serve"));
    let path = folder.path().join("batchvault-data/admin.token");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let admin = server.with_token(fs::read_to_string(&path).unwrap().trim());
    assert!(server.greeting.contains(path.to_str().unwrap()) && !server.greeting.contains(&admin.token));
    let id =
        admin.post("batches/a?attribute=secret=VALUE").files([("f", "x")]).is(201).header("x-request-id").to_owned();
    let link = admin.post("batches/a/links").json(json!({"expires_in": 60})).is(201).json()["url"]
        .as_str()
        .unwrap()
        .to_owned();
    server.with_token("").get(&link).is(200);
    admin.get("batches/a%0Aforged").is(400);
    assert!(
        admin
            .get("/metrics")
            .is(200)
            .text()
            .contains(r#"route="/v1/collections/{collection}/batches/{batch}",status="201"} 1"#)
    );
    ["/healthz", "/readyz", "/", "/docs/", "/docs/swagger-ui-bundle.js"]
        .iter()
        .for_each(|path| drop(server.with_token("").get(path).is(200)));
    let log = server.stop();
    assert!(
        log.contains(&id)
            && ![&admin.token, "VALUE", link.rsplit('=').next().unwrap(), "\nforged"]
                .iter()
                .any(|secret| log.contains(secret))
    );
    Process::spawn(&mut cli(&folder, "serve")).with_token(&admin.token).get("batches/a").is(200);
}

#[test]
fn a_shutdown_lets_a_running_upload_finish() {
    let folder = temp_dir();
    let server = Process::serve(&folder, "");
    let body = form(&file_parts([("f", noise(0, 3_000_000))]));
    let mut socket = server.open_form("batches/a", body.len());
    socket.write_all(&body[..2_900_000]).unwrap();
    eventually("the upload is under way", || !paths_in(folder.path().join("spool")).is_empty());
    server.signal(rustix::process::Signal::TERM);
    eventually("it stops listening", || server.get("/healthz").try_send().is_err());
    socket.write_all(&body[2_900_000..]).unwrap();
    assert!(read_to_end(socket).starts_with("HTTP/1.1 201"));
    server.stop();
    let server = Process::serve(&folder, "");
    assert!(server.contents("a").is_some() && !server.log().contains("rebuilding"));
}

#[test]
fn a_stalled_client_is_dropped_and_a_slow_one_is_not() {
    let stall_timeout = Duration::from_secs(2);
    let server = Server::with(chosen, Settings::default(), Options { stall_timeout, ..Options::default() });
    server.store("a", [("large", noise(0, 40_000_000))]);
    let [stalled_upload, mut slow_upload] = ["stalled", "slow"]
        .map(|name| server.open("PUT", &format!("batches/a/files/{name}"), "Content-Length: 25\r\n"));
    let [stalled_download, mut slow_download] = [(); 2].map(|()| server.open("GET", "batches/a/files/large", ""));
    let mut taken = 0;
    for _ in 0..25 {
        std::thread::sleep(stall_timeout / 10);
        slow_upload.write_all(b"x").unwrap();
        taken += std::io::copy(&mut (&mut slow_download).take(1_000_000), &mut std::io::sink()).unwrap();
    }
    let rest = |mut socket: std::net::TcpStream| std::io::copy(&mut socket, &mut std::io::sink()).unwrap_or(0);
    assert!(taken + rest(slow_download) > 40_000_000 && rest(stalled_download) < 40_000_000);
    assert!(
        read_to_end(slow_upload).starts_with("HTTP/1.1 201") && read_to_end(stalled_upload).starts_with("HTTP/1.1 408")
    );
}

#[test]
fn postgresql_with_local_packs_is_refused_with_the_reason() {
    assert!(cli("/", "serve --index postgres://127.0.0.1:1/none").exits(1).1.contains("other servers"));
}

#[test]
fn the_openapi_document_in_the_repository_is_current() {
    let path = project_path("openapi/openapi.json");
    let current = batchvault::http::document();
    if std::env::var_os("BATCHVAULT_UPDATE_OPENAPI").is_some() {
        fs::write(&path, &current).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == current,
        "run: BATCHVAULT_UPDATE_OPENAPI=1 cargo test openapi_document"
    );
}

#[test]
#[ignore = "needs schemathesis"]
fn generated_requests_get_no_5xx_and_no_answer_outside_the_document() {
    // An upload that is longer than the free disk would rightly get a 507.
    let settings = batchvault::vault::Settings { max_upload_bytes: 1 << 20, ..Default::default() };
    let options = batchvault::http::Options { longest_failure_delay: Duration::ZERO, ..Default::default() };
    let server = Server::with(chosen, settings, options);
    let folder = temp_dir();
    server.store("CL-2026-0042", [("photos/front.jpg", "x")]);
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";
    let examples = std::env::var("BATCHVAULT_TEST_EXAMPLES").unwrap_or("10".into());
    let run = format!(
        "schemathesis run $BATCHVAULT_URL/openapi.json --checks {checks} --seed 1 --max-examples {examples} --phases examples,fuzzing"
    );
    shell(&folder, &format!("{run} -H \"Authorization: Bearer $BATCHVAULT_TOKEN\" --suppress-health-check all"))
        .env("SCHEMATHESIS_HOOKS", project_path("tests/clients/schemathesis_hooks.py"))
        .against(&server)
        .succeeds();
    server.assert_sound();
}

#[test]
fn an_admin_token_that_the_variable_has_replaced_does_not_come_back() {
    let folder = temp_dir();
    Process::spawn(&mut cli(&folder, "serve")).stop();
    let leaked = fs::read_to_string(folder.path().join("batchvault-data/admin.token")).unwrap();
    Process::spawn(cli(&folder, "serve").env("BATCHVAULT_ADMIN_TOKEN", TOKEN)).stop();
    Process::spawn(&mut cli(&folder, "serve")).with_token(leaked.trim()).get("/v1/collections").is(401);
}

#[test]
fn it_starts_with_mounted_folders_a_full_output_and_a_flag_written_as_1() {
    let folder = temp_dir();
    for mounted in ["spool", "pack-log"] {
        fs::create_dir_all(folder.path().join(format!("batchvault-data/{mounted}/lost+found"))).unwrap();
    }
    let api = Api::new(&format!("http://127.0.0.1:{}", free_port()));
    let mut serve = cli(&folder, &format!("serve --backup-to safe --listen {}", &api.url["http://".len()..]));
    serve.envs([("BATCHVAULT_BACKUP_PLAIN", "1"), ("BATCHVAULT_ADMIN_TOKEN", TOKEN)]);
    let mut child =
        serve.stdout(fs::File::create("/dev/full").unwrap()).stderr(std::process::Stdio::null()).spawn().unwrap();
    eventually("it serves or ends", || api.get("/readyz").try_send().is_ok() || child.try_wait().unwrap().is_some());
    let stored = api.post("batches/a").files([("f", "x")]).try_send();
    let _ = (child.kill(), child.wait());
    stored.unwrap().is(201);
}
