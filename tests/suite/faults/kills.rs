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
        server.put("").json(json!({"keep_versions": 2})).send().one_of([200, 201]);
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
