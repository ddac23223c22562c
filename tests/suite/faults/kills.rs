//! `kill -9` at random points, under mixed load with sweeps and checkpoints.

use fastrand::Rng;
use parking_lot::Mutex;

use super::{Ledger, scale};
use crate::support::*;

#[test]
fn after_each_kill_every_acknowledged_write_is_whole_and_no_other_is_half_there() {
    let folder = temp_dir();
    let ledgers = [(); 3].map(|()| Mutex::new(Ledger::default()));
    for kill in 0..=10 * scale() {
        let server = Process::serve(&folder, "--grace-seconds 0");
        server.put("").json(json!({"keep_versions": 2, "trash_seconds": 1})).send().one_of([200, 201]);
        ledgers.iter().for_each(|ledger| ledger.lock().check(&server, &format!("after kill {kill}")));
        assert_eq!(paths_in(folder.path().join("spool")).len(), 0);
        in_parallel(5, |client| {
            let mut random = Rng::with_seed(kill * 5 + client as u64);
            if let Some(ledger) = ledgers.get(client) {
                let failure = ledger.lock().write(&server, client, &mut random, usize::MAX).unwrap();
                assert_eq!(failure.map(|reply| reply.text()).ok(), None);
            } else if client == 3 {
                while let Ok(reply) = server.post("/v1/sweep").try_send() {
                    reply.is(200);
                }
            } else {
                std::thread::sleep(Duration::from_millis(random.u64(20..600)));
                server.signal(rustix::process::Signal::KILL);
            }
        });
    }
    cli_on(&embedded(folder.path()), "verify").succeeds();
    let server = Server::on(|_| embedded(folder.path()));
    ledgers.iter().for_each(|ledger| ledger.lock().check(&server, "at the end"));
    assert!(server.all("events?action=purge&limit=1000").as_array().unwrap().len() > 3, "the load did little");
}

#[test]
fn the_log_stays_whole_and_a_moved_file_in_one_batch_under_two_hundred_writers_and_kills() {
    let folder = temp_dir();
    let mut checkpoints = String::new();
    for kill in 0..=4 * scale() {
        let server = Process::serve(&folder, "--log warn");
        if kill == 0 {
            server.store("left", [("moving", "x")]);
        }
        let holders = pluck(&server.all("files?name=moving"), "batch");
        assert_eq!(holders.as_array().unwrap().len(), 1, "after kill {kill}");
        crate::audit::assert_versions_in_order(&server);
        let seen = in_parallel(203, |client| match client {
            0..200 => {
                let write = |n| server.put(&format!("batches/{}/files/{kill}-{client}-{n}", client % 67)).try_send();
                (0..).map_while(|n| write(n).ok()).for_each(|reply| drop(reply.is(201)));
                None
            }
            200 => {
                let mut sides = if holders[0] == "left" { ["left", "right"] } else { ["right", "left"] };
                let change = |from| json!({"files": {"moving": {"from": {"batch": from, "remove": true}}}});
                while let Ok(reply) = server.patch(&format!("batches/{}", sides[1]), change(sides[0])).try_send() {
                    reply.is(200);
                    sides.reverse();
                }
                None
            }
            201 => std::iter::from_fn(|| server.get("events/checkpoint").try_send().ok()).last(),
            _ => {
                std::thread::sleep(Duration::from_millis(Rng::with_seed(kill).u64(500..1200)));
                let checkpoint = (kill == 0).then(|| server.get("events/checkpoint").send());
                server.signal(rustix::process::Signal::KILL);
                checkpoint
            }
        });
        for checkpoint in seen.into_iter().flatten().map(|reply| reply.is(200).json()) {
            checkpoints += &format!(" --checkpoint {}:{}", checkpoint["seq"], checkpoint["hash"].as_str().unwrap());
        }
    }
    let server = Server::on(|_| embedded(folder.path()));
    assert!(!checkpoints.is_empty());
    cli(&folder, &format!("audit verify claims {checkpoints}")).against(&server).succeeds();
}
