//! Flipped bytes, anywhere in the data directory.

use batchvault::backend::Backend;
use fastrand::Rng;

use super::{Ledger, scale};
use crate::support::*;

/// A pack whose rows were lost is reported and kept. Nothing else may be wrong, and the exit code must agree.
#[track_caller]
fn assert_only_unknown_packs(backend: &Backend, context: &str) {
    let output = cli_on(backend, "verify --json").output().unwrap();
    let findings = String::from_utf8(output.stdout).unwrap();
    let context = format!("{context}: {findings}{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(output.status.code(), Some(if findings.is_empty() { 0 } else { 7 }), "{context}");
    for finding in findings.lines() {
        assert_eq!(serde_json::from_str::<Value>(finding).unwrap()["finding"], "unknown_pack", "{context}");
    }
}

#[test]
fn a_flipped_byte_is_never_served_as_good() {
    let mut server = Server::on(embedded);
    let mut ledger = Ledger::default();
    let mut random = Rng::with_seed(1);
    assert!(ledger.write(&server, 0, &mut random, 10).is_none());
    server.reclaim();
    ledger.in_doubt = Some(("large".into(), Some(pages(0, 4, 300_000))));
    server.store("large", &pages(0, 4, 300_000));
    ledger.confirm();
    server.stop();
    let sound = read_folder(server.path(""));
    let mut noticed = [0; 2];
    for round in 0..24 * scale() {
        let copy = temp_dir();
        let area = ["packs", "journal", "index"][round as usize % 3];
        write_folder(&copy, &sound);
        let is_target = |name: &str| name.starts_with(area) && name != "packs/store.json";
        let targets: Vec<_> = sound.iter().filter(|(name, bytes)| is_target(name) && !bytes.is_empty()).collect();
        // Most packs hold only old versions, so the first flip is aimed at a current file.
        let (name, offset) = match round {
            0 => targets.iter().max_by_key(|(_, bytes)| bytes.len()).map(|(name, _)| (*name, 1000)),
            _ => random.choice(targets).map(|(name, bytes)| (name, random.usize(..bytes.len()))),
        }
        .unwrap();
        flip_byte(&copy.path().join(name), offset);
        let backend = embedded(copy.path());
        let verdict = cli_on(&backend, "verify").output().unwrap().status.code();
        let allowed: &[i32] = match area {
            "packs" => &[7],
            "journal" => &[0, 7],
            _ => &[0],
        };
        assert!(verdict.is_some_and(|code| allowed.contains(&code)), "{name} at {offset}: verify gave {verdict:?}");
        if area == "journal" && verdict == Some(7) {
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
            let backend = server.backend.clone();
            drop(server);
            assert_only_unknown_packs(&backend, &format!("{name} at {offset}"));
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
