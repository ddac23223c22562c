//! Several servers on one PostgreSQL and one S3, each of which can fail.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::RwLock;

use crate::{support::*, tus};

#[test]
#[ignore = "needs PostgreSQL and MinIO installed"]
fn three_servers_lose_nothing_while_one_is_killed_and_both_services_restart() {
    let services = Services::start();
    let servers = RwLock::new(in_parallel(3, |_| services.serve()));
    let any = || servers.read()[fastrand::usize(..3)].api.clone();
    any().put("").json(json!({"keep_versions": 3, "trash_seconds": 0})).is(201);
    any().store("video", [("v", noise(0, 30_000_000))]);
    any().store("hot", [("left", ""), ("right", "")]);
    let is_running = AtomicBool::new(true);
    let acknowledged = AtomicU64::new(0);
    let until_answered = |call: &dyn Fn(&Api) -> Call| loop {
        match call(&any()).try_send() {
            Ok(reply) if reply.status != 503 => return reply,
            _ => std::thread::sleep(Duration::from_millis(50)),
        }
    };
    let work_on = || {
        let before = acknowledged.load(Relaxed);
        eventually("writes go on", || acknowledged.load(Relaxed) > before + 20);
    };
    let rounds = in_parallel(7, |thread| {
        if thread == 6 {
            let _stop = Finally(|| is_running.store(false, Relaxed));
            work_on();
            let replacement = services.serve();
            servers.write()[0] = replacement;
            for (service, code) in [("postgres", "index_unavailable"), ("s3", "packs_unavailable")] {
                work_on();
                services.run(&format!("stop . {service}"));
                assert_eq!(any().get("/readyz").is(503).json()["code"], code);
                assert_eq!(any().get("batches/video/files/v").is(503).header("retry-after"), "1");
                services.run(&format!("start . {service}"));
            }
            work_on();
        }
        let rounds = (0..).take_while(|_| is_running.load(Relaxed)).map(|round| {
            if thread >= 4 {
                let seen = untar(&until_answered(&|api| api.get("batches/hot/archive?format=tar")).is(200).bytes);
                return assert_eq!(seen["left"], seen["right"]);
            }
            let mark = format!("{thread}-{round}");
            let keyed = |call: Call, step| call.header("idempotency-key", format!("{mark} {step}"));
            until_answered(&|api| {
                keyed(api.post("batches/hot"), 1).files([("left", &mark), ("right", &mark), (&mark, &mark)])
            })
            .one_of([201, 410]);
            until_answered(&|api| keyed(api.post("counters/c"), 2).json(json!({"add": {"n": 1}}))).is(200);
            until_answered(&|api| keyed(api.post("batches"), 3).files([("f", &mark)])).is(201);
            acknowledged.fetch_add(1, Relaxed);
        });
        rounds.count()
    });
    let written = rounds[..4].iter().sum::<usize>();
    let api = any();
    assert_eq!(
        json!([api.json("counters/c")["values"]["n"], api.json("")["batch_count"]]),
        json!([written, written + 2])
    );
    assert_eq!(
        (api.contents("hot").unwrap().len(), &api.json("batches/hot")["version"]),
        (written + 2, &json!(written + 1))
    );

    let servers = servers.read();
    let start = servers[1].get("batches/video/archive").header("range", "bytes=0-9999999").is(206);
    let rest = servers[2]
        .get("batches/video/archive")
        .header("range", "bytes=10000000-")
        .header("if-range", start.header("etag"))
        .is(206);
    assert!([start.bytes, rest.bytes].concat() == servers[0].get("batches/video/archive").is(200).bytes);
    assert_eq!(api.metric("damaged_batches"), 0.0);
    services.command("", "verify").succeeds();
}

#[test]
#[ignore = "needs PostgreSQL and MinIO installed"]
fn servers_share_one_admin_token_their_uploads_and_their_revocations() {
    let services = Services::start();
    let [first, second] = [(); 2].map(|()| Process::spawn(&mut services.command("", "serve")));
    let written: Vec<_> = paths_in(&services.0).into_iter().filter(|path| path.ends_with("admin.token")).collect();
    assert!(written.len() == 1 && second.greeting.contains("share"));
    let [first, second] =
        [&first, &second].map(|server| server.with_token(std::fs::read_to_string(&written[0]).unwrap().trim()));
    let id = tus::begin(&first, 4);
    tus::append(&first, &id, 0, b"ab").is(204);
    tus::append(&second, &id, 2, b"cd").is(204);
    first.patch("batches/a", json!({"files": {"f": {"upload": id}}})).is(200);
    let reader = second.with_token(&first.grant("reader", "claims", &["read"]).token);
    assert_eq!(reader.get("batches/a/files/f").is(200).text(), "abcd");
    first.delete("/v1/tokens/reader").is(204);
    std::thread::sleep(Duration::from_secs(5));
    reader.get("batches/a").is(401);
}

#[test]
#[ignore = "needs PostgreSQL and MinIO installed"]
fn tls_to_postgresql_takes_the_urls_that_psql_does() {
    let services = Services::start();
    let serve = |host: &str, query: &str| {
        let url = format!("BATCHVAULT_TEST_POSTGRES=\"${{BATCHVAULT_TEST_POSTGRES/127.0.0.1/{host}}}?{query}\"");
        services.command(&url, "serve --listen 127.0.0.1:0")
    };
    let starts =
        |host, query: &str| drop(Process::spawn(&mut serve(host, query)).with_token("").get("/readyz").is(200));
    let fails = |host, query: &str, words| assert!(serve(host, query).exits(1).1.contains(words), "{query}");
    let trusted = "sslrootcert=postgres/server.crt";
    starts("localhost", &format!("sslmode=verify-full&{trusted}"));
    fails("127.0.0.1", &format!("sslmode=verify-full&{trusted}"), "certificate");
    starts("127.0.0.1", &format!("sslmode=verify-ca&{trusted}"));
    fails("localhost", "sslmode=require", "sslrootcert=FILE");

    // The server gets a certificate as PostgreSQL's manual makes it, and wants one of its clients.
    let setup = "make() { openssl req -new -x509 -days 9 -nodes -subj /CN=$1 -out $2.crt -keyout $2.key; }
        make localhost postgres/server; make batchvault client; cp client.crt postgres/clients.crt
        echo \"ssl_ca_file = 'clients.crt'\" >>postgres/postgresql.conf
        echo 'hostssl all all 127.0.0.1/32 cert' >postgres/pg_hba.conf";
    shell(&services.0, setup).succeeds();
    services.run("stop . postgres");
    services.run("start . postgres");
    let own = "sslcert=client.crt&sslkey=client.key";
    starts("localhost", &format!("sslmode=verify-full&{trusted}&{own}"));
    fails("localhost", &format!("sslmode=verify-full&{trusted}"), "client certificate");
    fails("127.0.0.1", &format!("sslmode=verify-full&{trusted}&{own}"), "invalid peer certificate");
    fails("localhost", &format!("sslmode=verify-ca&sslrootcert=client.crt&{own}"), "invalid peer certificate");
}

#[test]
#[ignore = "needs PostgreSQL and MinIO installed"]
fn after_a_failover_the_servers_find_the_new_primary() {
    let services = Services::start();
    services.add_standby();
    let hung = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let hosts =
        format!("127.0.0.1:$(cat standby/postgres.port),127.0.0.1:$(cat postgres.port),{}", hung.local_addr().unwrap());
    let url = format!("BATCHVAULT_TEST_POSTGRES=postgres://batchvault@{hosts}/postgres");
    let [writer, reader] =
        [(); 2].map(|()| Process::spawn(services.command(&url, "serve").env("BATCHVAULT_ADMIN_TOKEN", TOKEN)));
    in_parallel(8, |thread| writer.store(&thread.to_string(), [("f", "before")]));

    services.sql(".", "ALTER SYSTEM SET default_transaction_read_only = on; SELECT pg_reload_conf();");
    eventually("it is not ready", || reader.get("/readyz").send().status == 503);
    services.sql("standby", "SELECT pg_promote();");
    eventually("writes go on", || writer.post("batches/0").files([("f", "after")]).send().status == 201);
    in_parallel(8, |thread| writer.store(&thread.to_string(), [("g", "after")]));
    eventually("it is ready", || reader.get("/readyz").send().status == 200);
    assert_eq!(reader.contents("7"), Some(files([("f", "before"), ("g", "after")])));
}

#[test]
#[ignore = "needs PostgreSQL and S3 from scripts/services"]
fn the_embedded_index_works_with_packs_in_s3() {
    let mut server =
        Server::on(|folder| batchvault::backend::Backend { packs: Some(new_prefix()), ..embedded(folder) });
    server.store("a", &pages(0, 1000, 4096));
    server.restart();
    assert!(server.contents("a") == Some(pages(0, 1000, 4096)) && !server.path("packs").exists());
}
