//! Flipped bytes, anywhere in the data directory.

use fastrand::Rng;

use super::{Ledger, scale};
use crate::support::*;

#[test]
fn a_flipped_byte_is_never_served_as_good() {
    let (mut server, mut ledger, mut random) = (Server::on(embedded), Ledger::default(), Rng::with_seed(1));
    assert!(ledger.write(&server, 0, &mut random, 10).is_none());
    server.reclaim();
    ledger.in_doubt = Some(("large".into(), Some(pages(0, 4, 300_000))));
    server.store("large", &pages(0, 4, 300_000));
    ledger.confirm();
    server.stop();
    let (sound, mut noticed) = (read_folder(server.path("")), [0; 2]);
    for round in 0..24 * scale() {
        let (copy, area) = (temp_dir(), ["packs", "journal", "index"][round as usize % 3]);
        write_folder(&copy, &sound);
        let (name, bytes) = random
            .choice(
                sound
                    .iter()
                    .filter(|(name, bytes)| name.starts_with(area) && !bytes.is_empty() && *name != "packs/store.json")
                    .collect::<Vec<_>>(),
            )
            .unwrap();
        let offset = random.usize(..bytes.len());
        flip_byte(&copy.path().join(name), offset);
        let backend = embedded(copy.path());
        if area == "journal" && !cli_on(&backend, "verify").output().unwrap().status.success() {
            noticed[0] += 1;
            if random.bool() {
                std::fs::remove_dir_all(copy.path().join("index")).unwrap();
            }
        }
        let said = if area == "journal" { cli_on(&backend, "repair").succeeds() } else { "nothing was lost".into() };
        let server = Server::on(|_| backend);
        if !said.contains("nothing was lost") {
            // What a repair has given up is said, and the rest must agree with itself.
            server.reclaim();
            cli_on(&(server.backend.clone(), drop(server)).0, "verify --json")
                .output()
                .unwrap()
                .stdout
                .split(|byte| *byte == b'\n')
                .for_each(|line| {
                    assert!(
                        !String::from_utf8_lossy(line).contains("damaged_rows"),
                        "{name} at {offset}: {}",
                        String::from_utf8_lossy(line)
                    );
                });
            continue;
        }
        for (id, state) in &ledger.acknowledged {
            match server.get(&format!("batches/{id}/archive?format=tar")).try_send() {
                Ok(reply) if reply.status != 500 => {
                    assert!((reply.status == 200).then(|| untar(&reply.bytes)) == *state, "{name} at {offset}")
                }
                _ => {
                    assert_eq!(area, "packs", "{name} at {offset}");
                    noticed[1] += 1;
                }
            }
        }
    }
    assert!(noticed[0] > 0 && noticed[1] > 0, "the flips hit nothing: {noticed:?}");
}
