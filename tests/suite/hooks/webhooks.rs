//! Webhooks, from the real binary to a receiver in this process.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU16, Ordering::Relaxed},
};

use axum::http::{HeaderMap, StatusCode};
use batchvault::backend::Backend;
use itertools::Itertools;
use parking_lot::{Mutex, RwLock};

use super::{catch_up, status};
use crate::{feed::assert_each_once_and_in_order, support::*};

const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
/// In the place of a status: no answer at all, and a 500 for one request in four.
const HANG: u16 = 0;
const FLAKY: u16 = 1;

#[derive(Clone)]
struct Delivery {
    id: String,
    body: Value,
    was_accepted: bool,
}

struct Receiver {
    url: String,
    answer: Arc<AtomicU16>,
    deliveries: Arc<Mutex<Vec<Delivery>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Receiver {
    fn answering(status: u16) -> Self {
        let answer = Arc::new(AtomicU16::new(status));
        let deliveries = Arc::new(Mutex::new(Vec::new()));
        let state = (answer.clone(), deliveries.clone());
        let receive = move |headers: HeaderMap, body: String| async move {
            let (answer, deliveries) = state;
            standardwebhooks::Webhook::new(SECRET).unwrap().verify(body.as_bytes(), &headers).unwrap();
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..5))).await;
            let status = match answer.load(Relaxed) {
                _ if body.contains("unwanted") => 400,
                HANG => std::future::pending().await,
                FLAKY => [500, 200, 202, 204][fastrand::usize(..4)],
                status => status,
            };
            let id = headers["webhook-id"].to_str().unwrap().into();
            deliveries.lock().push(Delivery {
                id,
                body: serde_json::from_str(&body).unwrap(),
                was_accepted: status < 300,
            });
            (StatusCode::from_u16(status).unwrap(), [("location", "/elsewhere")])
        };
        let router =
            axum::Router::new().route("/events", axum::routing::post(receive)).fallback(async || StatusCode::OK);
        let runtime = runtime();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/events?key=url-secret", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, router).into_future());
        Self { url, answer, deliveries, _runtime: runtime }
    }

    fn table(&self, name: &str, collection: &str) -> String {
        let url = &self.url;
        format!(
            "[[webhook]]\nname = '{name}'\ncollections = ['{collection}']\nurl = '{url}'\nsecret_env = 'SECRET'\ntimeout_seconds = 2\n"
        )
    }

    /// Returns the bodies that it has accepted, without repeats. A repeat has the same id and the same body.
    fn accepted(&self) -> Vec<Value> {
        let all = self.deliveries.lock().clone();
        let distinct = all.iter().map(|delivery| (&delivery.id, delivery.body.to_string())).unique();
        assert!(distinct.clone().map(|(id, _)| id).all_unique() && distinct.map(|(_, body)| body).all_unique());
        all.into_iter()
            .filter(|delivery| delivery.was_accepted)
            .unique_by(|delivery| delivery.id.clone())
            .map(|delivery| delivery.body)
            .collect()
    }
}

fn serve(backend: &Backend, tables: &str) -> Process {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, tables).unwrap();
    let variables = [("BATCHVAULT_ADMIN_TOKEN", TOKEN), ("SECRET", SECRET), ("NO_PROXY", "127.0.0.1")];
    Process::spawn(cli_on(backend, "serve").env("BATCHVAULT_HOOKS", file.path()).envs(variables))
}

#[test]
fn a_webhook_gets_the_changes_since_it_was_first_configured_and_again_on_a_replay() {
    let folder = temp_dir();
    let backend = chosen(folder.path());
    let [of_all, of_loans] = [(); 2].map(|()| Receiver::answering(204));
    serve(&backend, "").store("before", [("f", "x")]);
    let tables = of_all.table("all", "*") + &of_loans.table("loans", "loans");
    serve(&backend, &tables).stop();
    let unhooked = serve(&backend, "");
    unhooked.store("meanwhile", [("f", "x")]);
    unhooked.put("/v1/collections/loans").json(json!({})).is(201);
    drop(unhooked);
    let server = serve(&backend, &tables);
    server.delete("/v1/collections/loans").is(204);
    catch_up(&server);

    assert_eq!(pluck(&of_loans.accepted().into(), "action"), json!(["create_collection", "delete_collection"]));
    let deliveries = of_all.deliveries.lock().clone();
    let (of_claims,) =
        deliveries.iter().filter(|delivery| delivery.body["collection"] == "claims").collect_tuple().unwrap();
    let mut item = server.json("changes?after=2")["items"][0].clone();
    item["collection"] = "claims".into();
    assert_eq!((deliveries.len(), &of_claims.body), (3, &item));
    assert_eq!(of_claims.id, server.json("events/checkpoint")["hash"]);

    let replay =
        |arguments: &str, code| cli(&folder, &format!("hooks replay {arguments}")).against(&server).exits(code);
    assert!(replay("all claims --after 1", 0).0.contains("claims at 1, 2 behind"));
    catch_up(&server);
    assert_eq!(of_all.deliveries.lock().len(), 5);
    assert_eq!(of_all.accepted().len(), 4);
    replay("all claims --after 4", 5);
    replay("loans claims --after 0", 3);
    replay("absent claims --after 0", 3);
    assert_eq!(server.all("/v1/events?action=replay_hook")[0]["hook"], "all");
    assert_eq!(cli(&folder, "hooks list").against(&server).succeeds().lines().count(), 3);
}

#[test]
fn a_receiver_that_is_down_slow_or_redirecting_holds_up_nothing_and_loses_nothing() {
    let folder = temp_dir();
    let well = Receiver::answering(200);
    let ill = [("down", 503, "503"), ("slow", HANG, "timed out"), ("moved", 307, "redirects are not followed")];
    let ill = ill.map(|(name, status, cause)| (name, Receiver::answering(status), cause));
    let tables =
        ill.iter().map(|(name, receiver, _)| receiver.table(name, "claims")).join("") + &well.table("well", "claims");
    let server = serve(&chosen(folder.path()), &tables);
    (0..20).for_each(|round| _ = server.store(&(round % 2).to_string(), [("f", round.to_string())]));
    eventually("the others go on", || well.accepted().len() == 21);
    for (name, _, cause) in &ill {
        eventually("it shows", || status(&server, name)["last_error"].to_string().contains(cause));
        let hook = status(&server, name);
        assert!(hook["behind"] == 21 && hook["failed"] != 0 && !hook.to_string().contains("url-secret"), "{hook}");
        assert_eq!(server.metric(&format!("hook_behind{{hook=\"{name}\"}}")), 21.0);
    }
    assert!(ill[0].1.deliveries.lock().iter().all(|delivery| delivery.body["seq"].as_u64() <= Some(3)));
    ill.iter().for_each(|(_, receiver, _)| receiver.answer.store(200, Relaxed));
    catch_up(&server);
    assert!(ill.iter().all(|(_, receiver, _)| receiver.accepted().len() == 21));
    assert!(!server.stop().contains("url-secret"));
}

#[test]
fn changes_that_are_never_accepted_hold_up_no_other_batch() {
    let folder = temp_dir();
    let receiver = Receiver::answering(200);
    let server = serve(&chosen(folder.path()), &receiver.table("w", "claims"));
    (0..10).for_each(|number| _ = server.store(&format!("unwanted-{number}"), [("f", "x")]));
    server.store("wanted", [("f", "x")]);
    eventually("it arrives", || receiver.accepted().iter().any(|change| change["batch"] == "wanted"));
}

/// Writers, a reader of the feed and a flaky receiver go on while each server in turn is killed and started again.
fn through_kills(backends: &[Backend], writers: usize) {
    let receiver = Receiver::answering(FLAKY);
    let tables = receiver.table("w", "*") + "concurrency = 64";
    let servers = RwLock::new(backends.iter().map(|backend| Some(serve(backend, &tables))).collect_vec());
    let until_answered = |call: &dyn Fn(&Api) -> Call| loop {
        let api = servers.read()[fastrand::usize(..backends.len())].as_ref().map(|server| server.api.clone());
        match api.map(|api| call(&api).try_send()) {
            Some(Ok(reply)) if reply.status != 503 => return reply,
            _ => std::thread::sleep(Duration::from_millis(50)),
        }
    };
    until_answered(&|api| api.put("").json(json!({}))).is(201);
    let is_running = AtomicBool::new(true);
    let seen = Mutex::new(Vec::new());
    let after = Mutex::new(json!(1));
    let read = || {
        let page = until_answered(&|api| api.get(&format!("changes?wait=1&after={}", after.lock()))).is(200).json();
        *after.lock() = page["last_seq"].clone();
        seen.lock().extend(page["items"].as_array().unwrap().clone());
        page["items"] != json!([])
    };
    let rounds = in_parallel(writers + 2, |thread| {
        if thread == writers {
            let _stop = Finally(|| is_running.store(false, Relaxed));
            for (number, backend) in backends.iter().enumerate().cycle().take(2) {
                let before = seen.lock().len();
                eventually("writes go on", || seen.lock().len() > before + 50 && !receiver.accepted().is_empty());
                servers.write()[number] = None;
                let restarted = serve(backend, &tables);
                servers.write()[number] = Some(restarted);
            }
        }
        let write = |round| {
            let key = format!("{thread}-{round}");
            until_answered(&|api| {
                api.put(&format!("batches/{}/files/{key}", thread / 2)).header("idempotency-key", &key)
            })
            .is(201);
            std::thread::sleep(Duration::from_millis(5 * writers as u64));
        };
        (0..)
            .take_while(|_| is_running.load(Relaxed))
            .map(|round| if thread < writers { write(round) } else { _ = read() })
            .count()
    });
    receiver.answer.store(200, Relaxed);
    while read() {}
    let written: usize = rounds[..writers].iter().sum();
    let versions = assert_each_once_and_in_order(&seen.lock());
    assert_eq!(versions.values().sum::<u64>(), written as u64);
    catch_up(servers.read()[0].as_ref().unwrap());
    let mut accepted =
        receiver.accepted().into_iter().into_group_map_by(|body| body["batch"].as_str().map(String::from));
    accepted.remove(&None).unwrap();
    assert_eq!(versions, accepted.values().flat_map(|bodies| assert_each_once_and_in_order(bodies)).collect());
}

#[test]
fn the_feed_and_a_webhook_lose_nothing_when_the_server_is_killed() {
    let folder = temp_dir();
    through_kills(&[chosen(folder.path())], 20);
}

#[test]
#[ignore = "needs PostgreSQL and S3 from scripts/services"]
fn the_feed_and_a_webhook_lose_nothing_with_200_writers_on_two_servers_that_are_killed() {
    let folders = [temp_dir(), temp_dir()];
    let first = shared(folders[0].path());
    through_kills(&[Backend { data_dir: folders[1].path().into(), ..first.clone() }, first], 200);
}
