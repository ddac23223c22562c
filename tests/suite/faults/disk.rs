//! A disk that is full, or fails its writes and syncs.

use std::{fs, process::Command};

use fastrand::Rng;

use super::{Ledger, scale};
use crate::support::*;

struct SmallDisk(TempDir);

impl Drop for SmallDisk {
    fn drop(&mut self) {
        Command::new("umount").arg("-l").arg(self.0.path()).succeeds();
    }
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn a_full_disk_refuses_uploads_and_still_reads_deletes_and_restarts() {
    let disk = SmallDisk(temp_dir());
    shell(&disk.0, "mount -t tmpfs -o size=80m batchvault $PWD").succeeds();
    let serve = || Process::serve(disk.0.path().join("data"), "--grace-seconds 0");
    let upload = |api: &Api, n: usize| api.post(&format!("batches/{n}")).files(pages(n, 4, 500_000));
    let mut server = serve();
    let stored = (0..40).position(|n| upload(&server, n).send().one_of([201, 507]).status == 507).unwrap();
    assert!(stored > 10 && server.contents(&stored.to_string()).is_none());
    drop(server);
    server = serve();
    assert_eq!(upload(&server, stored).refused(507, "full")["code"], "disk_full");
    (0..3).for_each(|n| drop(server.delete(&format!("batches/{n}?purge=true")).is(204)));
    server.sweep();
    upload(&server, stored).is(201);

    // Another program takes the last byte, reserve and all.
    let hog = disk.0.path().join("hog");
    for restart in [false, true] {
        assert!(fs::write(&hog, vec![1; 80 << 20]).is_err());
        if restart {
            drop(server);
            server = serve();
        }
        upload(&server, 99).is(507);
        assert!(server.contents("5") == Some(pages(5, 4, 500_000)));
        server.delete(&format!("batches/{}?purge=true", 3 + usize::from(restart))).is(204);
        fs::remove_file(&hog).unwrap();
        server.sweep();
        upload(&server, 50 + usize::from(restart)).is(201);
    }
    assert!((5..=stored).all(|n| server.contents(&n.to_string()) == Some(pages(n, 4, 500_000))));
    server.stop();
    cli_on(&embedded(&disk.0.path().join("data")), "verify").succeeds();
}

/// A server with the default grace period, and as many batches as fit on its disk.
fn filled(disk: &SmallDisk) -> Process {
    shell(&disk.0, "mount -t tmpfs -o size=80m batchvault $PWD").succeeds();
    let server = Process::serve(disk.0.path().join("data"), "");
    server.get("/readyz").is(200);
    for file_bytes in [2_000_000, 100_000, 1000] {
        let upload = |n| server.put(&format!("batches/{file_bytes}-{n}/files/f")).body(noise(n, file_bytes)).send();
        (0..200).find(|n| upload(*n).one_of([201, 507]).status == 507).expect("the disk fills");
    }
    server
}

fn make_room(server: &Api) {
    (0..5).for_each(|n| drop(server.delete(&format!("batches/2000000-{n}?purge=true")).is(204)));
    server.sweep();
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn a_server_is_not_ready_while_its_disk_is_full() {
    let disk = SmallDisk(temp_dir());
    let server = filled(&disk);
    assert_eq!(server.get("/readyz").is(503).json()["code"], "disk_full");
    server.get("/healthz").is(200);
    make_room(&server);
    server.get("/readyz").is(200);
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn on_a_full_disk_a_delete_and_a_sweep_make_room_without_waiting_out_the_grace() {
    let disk = SmallDisk(temp_dir());
    let server = filled(&disk);
    make_room(&server);
    server.store("next", &pages(0, 4, 500_000));
    assert!(server.contents("2000000-5") == Some(files([("f", noise(5, 2_000_000))])));
}

#[test]
#[ignore = "needs strace"]
fn a_failed_write_or_sync_is_never_acknowledged_as_stored() {
    let mut failures = 0;
    for round in 0..10 * scale() {
        let folder = temp_dir();
        let mut ledger = Ledger::default();
        let mut random = Rng::with_seed(round);
        let (call, error) =
            [("fdatasync", "EIO"), ("fsync", "EIO"), ("pwrite64", "ENOSPC"), ("pwrite64", "EIO"), ("rename", "EIO")]
                [round as usize % 5];
        let server = Process::serve(&folder, "--grace-seconds 0");
        let fault = format!("inject={call}:error={error}:when={}+{}", random.u8(1..8), random.u8(3..9));
        let mut tracer = Command::new("strace");
        let mut tracer = tracer
            .args([
                "-fqq",
                "-o",
                "/dev/null",
                "-e",
                &format!("trace={call}"),
                "-e",
                &fault,
                "-p",
                &server.child.id().to_string(),
            ])
            .spawn()
            .unwrap();
        eventually("strace is attached", || {
            !fs::read_to_string(format!("/proc/{}/status", server.child.id())).unwrap().contains("TracerPid:\t0")
        });
        for _ in 0..12 {
            server.post("/v1/sweep").send().one_of([200, 503, 507]);
            let Some(failure) = ledger.write(&server, 0, &mut random, 4) else { continue };
            failures += 1;
            if failure.unwrap().one_of([503, 507]).json()["code"] == "outcome_unknown" {
                break;
            }
            ledger.in_doubt = None;
        }
        drop(server);
        tracer.wait().unwrap();
        let server = Server::on(|_| embedded(folder.path()));
        ledger.check(&server, &fault);
        server.assert_sound();
    }
    assert!(failures >= 5, "the faults hit nothing");
}
