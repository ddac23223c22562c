//! TLS, HTTP/2, and a JWT in the place of a token.

use std::{
    fs,
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use jsonwebtoken::{Algorithm, EncodingKey, Header, jwk::Jwk};
use serde_json::json;

use super::SHAPES;
use crate::{
    client::{Batch, noise},
    load::{in_turns, once},
    report::{Target, figure, ratio},
    servers::{BATCHES, Server, TOKEN, command, output},
};

const ONE_WAY: Duration = Duration::from_millis(25);
const LINK_BYTES_PER_SECOND: f64 = 125e6;

pub fn tls() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    fs::write(folder.join("cert.pem"), made.cert.pem()).unwrap();
    fs::write(folder.join("key.pem"), made.signing_key.serialize_pem()).unwrap();
    let [ours, nginx] = Server::secure_pair(folder);
    let curl = |arguments: &str| {
        let mut curl = command(&format!("curl -fsS --cacert cert.pem -H Expect: --oauth2-bearer {TOKEN} {arguments}"));
        output(curl.current_dir(folder))
    };
    for (shape, count, size) in SHAPES {
        fs::write(folder.join("ready.tar"), Batch::new(count, size).tar("")).unwrap();
        curl(&format!("-H Content-Type:application/x-tar -T ready.tar https://{}{BATCHES}/{count}", ours.address));
        let [zip, ready] =
            in_turns([&|| ours.wrk(&[format!("{BATCHES}/{count}/archive")]), &|| nginx.wrk(&["/ready.tar".into()])]);
        let peer = ("nginx, a ready-made tar over TLS", &ready.files(count));
        ratio(&format!("Download {shape} as a zip over TLS"), &zip.files(count), peer, Target::AtLeast(0.9));
    }

    let afar = distant(&ours.address);
    for (place, address, megabytes, uploads) in [
        ("", &ours.address, 10, 30),
        ("", &ours.address, 300, 1),
        (", with 50 ms of delay", &afar, 10, 1),
        (", with 50 ms of delay", &afar, 300, 1),
    ] {
        fs::write(folder.join("film"), noise(megabytes * 1_000_000)).unwrap();
        let upload = |version: &str| {
            let url = format!("https://{address}{BATCHES}/{}-[1-{uploads}]/files/film", fastrand::u64(..));
            once(|| assert!(curl(&format!("--http{version} -w %{{http_version}} -T film {url}")).ends_with(version)))
        };
        let [new, old] = in_turns([&|| upload("2"), &|| upload("1.1")])
            .map(|run| figure(run.per_second * (megabytes * uploads) as f64, "MB/s"));
        ratio(&format!("Upload {megabytes} MB over HTTP/2{place}"), &new, ("HTTP/1.1", &old), Target::AtLeast(0.9));
    }
}

/// Returns an address that leads to this one over a link of 1 Gbit/s and 50 ms there and back.
fn distant(address: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own = listener.local_addr().unwrap().to_string();
    let address = address.to_owned();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&address).unwrap();
            carry(client.try_clone().unwrap(), server.try_clone().unwrap());
            carry(server, client);
        }
    });
    own
}

fn carry(mut from: TcpStream, mut to: TcpStream) {
    let (link, arrivals) = mpsc::channel::<(Instant, Vec<u8>)>();
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        let mut free_at = Instant::now();
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            free_at = free_at.max(Instant::now()) + Duration::from_secs_f64(length as f64 / LINK_BYTES_PER_SECOND);
            drop(link.send((free_at + ONE_WAY, buffer[..length].into())));
            // Its queue is short.
            thread::sleep(free_at.saturating_duration_since(Instant::now() + ONE_WAY / 5));
        }
    });
    thread::spawn(move || {
        for (due, bytes) in arrivals {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            drop(to.write_all(&bytes));
        }
        drop(to.shutdown(Shutdown::Write));
    });
}

/// nginx publishes the issuer's two documents.
pub fn jwt() {
    let published = tempfile::tempdir().unwrap();
    let provider = Server::nginx(published.path());
    let issuer = format!("http://{}", provider.address);
    let key = EncodingKey::from_ec_der(&rcgen::KeyPair::generate().unwrap().serialize_der());
    let public = Jwk::from_encoding_key(&key, Algorithm::ES384).unwrap();
    let documents =
        json!({"issuer": issuer, "jwks_uri": format!("{issuer}/.well-known/openid-configuration"), "keys": [public]});
    fs::create_dir(published.path().join(".well-known")).unwrap();
    fs::write(published.path().join(".well-known/openid-configuration"), documents.to_string()).unwrap();
    let variables = [("ISSUER", issuer.as_str()), ("CLIENT_ID", "archive")];
    let ours = Server::batchvault_with(
        variables.map(|(name, value)| (format!("BATCHVAULT_OIDC_{name}"), value.into())).into(),
    );
    ours.connect().json("PUT /v1/roles/group-0", r#"{"collections": ["claims"], "rights": ["read"]}"#);
    let batch = Batch::new(1, 4000);
    ours.store(1, &batch.form(), |_| "a".into());
    let paths = [format!("{BATCHES}/a/files/{}", batch.0[0].0)];
    for count in [3, 100] {
        let groups: Vec<String> = (0..count).map(|number| format!("group-{number}")).collect();
        let claims =
            json!({"iss": issuer, "aud": "archive", "sub": "u17", "groups": groups, "iat": count, "exp": u32::MAX});
        let jwt = jsonwebtoken::encode(&Header::new(Algorithm::ES384), &claims, &key).unwrap();
        let [person, token] = in_turns([&|| ours.wrk_as(&jwt, &paths), &|| ours.wrk(&paths)]).map(|run| run.files(1));
        ratio(&format!("A file of 4 KB, by a JWT with {count} groups"), &person, ("by a token", &token), Target::None);
    }
}
