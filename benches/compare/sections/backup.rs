//! Backups and restores, beside restic on the same data directory. Both encrypt.

use std::{fs, path::Path, process::Command};

use crate::{
    client::{Batch, Connection, FORM},
    load::{Measured, in_turns, once},
    report::{Target, alone, figure, ratio},
    servers::{BATCHES, BINARY, Server, TOKEN, command, files_in, output},
};

/// A name, the count of batches, and their files' count and size.
const STORES: [(&str, usize, usize, usize); 2] =
    [("200 batches of 100 × 100 KB", 200, 100, 100_000), ("20,000 batches of one 20 KB file", 20_000, 1, 20_000)];

/// Returns the variables of a server that backs up to `repository` in this folder when asked, and makes `key` there.
fn variables(folder: &Path) -> Vec<(String, String)> {
    let recipient =
        output(Command::new("sh").args(["-c", "age-keygen -o key && age-keygen -y key"]).current_dir(folder));
    let repository = folder.join("repository").display().to_string();
    let variables = [("TO", repository.as_str()), ("RECIPIENT", recipient.trim()), ("SECONDS", "0")];
    variables.map(|(name, value)| (format!("BATCHVAULT_BACKUP_{name}"), value.into())).into()
}

fn bytes_in(folder: &Path) -> f64 {
    files_in(folder).map(|path| path.metadata().unwrap().len()).sum::<u64>() as f64
}

pub fn beside_restic() {
    for (position, (store, batches, files, size)) in STORES.into_iter().enumerate() {
        let target = if position == 0 { Target::AtMost(0.5) } else { Target::None };
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path();
        let server = Server::batchvault_with(variables(folder));
        // restic would store equal batches once.
        let upload = |connection: &mut Connection, number: usize| {
            connection.send(&format!("POST {BATCHES}/{number}"), FORM, &[&Batch::new(files, size).form()])
        };
        server.load_while(4, |number| number < batches, upload);
        let restic = |arguments: &str| {
            let mut restic = command(&format!("restic --quiet --cache-dir cache --repo restic {arguments}"));
            output(restic.env("RESTIC_PASSWORD", "benchmark").current_dir(folder))
        };
        let emptied = |name: &str| {
            drop(fs::remove_dir_all(folder.join(name)));
            rustix::fs::sync();
        };
        let data = server.folder.path().join("data");
        let back_up = || drop(server.connect().json("POST /v1/backups", ""));
        // Each reads the store from the page cache, since the other has just read it.
        let ours = || {
            emptied("repository");
            server.connect().send("POST /v1/backups/adopt", "", &[]);
            once(back_up)
        };
        let theirs = || {
            emptied("restic");
            restic("init");
            once(|| drop(restic(&format!("backup {0}/packs {0}/journal", data.display()))))
        };
        let seconds = |measured: Measured| figure(1.0 / measured.per_second, "s");
        let [ours, theirs] = in_turns([&ours, &theirs]).map(seconds);
        ratio(&format!("First backup of {store}"), &ours, ("restic", &theirs), target);

        let ours = || {
            emptied("out");
            let mut restore = command(&format!("{BINARY} restore repository --identity key --data-dir out"));
            once(|| drop(output(restore.current_dir(folder))))
        };
        // restic does not sync what it restores.
        let theirs = || {
            emptied("out");
            once(|| (restic("restore latest --target out"), rustix::fs::sync()).1)
        };
        let [ours, theirs] = in_turns([&ours, &theirs]).map(seconds);
        ratio(&format!("Restore of {store}"), &ours, ("restic, then sync", &theirs), target);

        let before = bytes_in(&folder.join("repository"));
        server.load_while(4, |number| number < batches / 100, upload);
        let took = seconds(once(back_up));
        let added = figure((bytes_in(&folder.join("repository")) - before) / 1e6, "MB");
        let first = figure(before / 1e6, "MB");
        ratio(&format!("Backup of {store} after a change of 1%"), &added, ("the first", &first), Target::AtMost(0.05));
        alone("The time of that", &took, Target::None);
        if position == 0 {
            one_batch(&server, folder);
        }
    }
}

fn one_batch(server: &Server, folder: &Path) {
    let seconds = |work: &dyn Fn()| figure(1.0 / once(work).per_second, "s");
    let run = |arguments: &str| {
        let mut client = command(&format!("{BINARY} {arguments} --url http://{}", server.address));
        drop(output(client.env("BATCHVAULT_TOKEN", TOKEN).current_dir(folder)));
    };
    let restored = seconds(&|| run("restore repository --identity key --batch claims/7 --as copy"));
    alone("Restore one batch of 100 × 100 KB into the server", &restored, Target::None);
    alone("Verify that repository", &seconds(&|| run("backup verify repository --identity key")), Target::None);
}

/// The peak memory of a backup and of a restore, at two sizes.
pub fn memory() {
    let form = Batch::new(100, 100).form();
    let [large, small] = [100_000, 10_000].map(|batches| {
        let scratch = tempfile::tempdir().unwrap();
        let mut server = Server::batchvault_with(variables(scratch.path()));
        server.store(batches, &form, |number| format!("CL-{number:06}?attribute=policy=P-{number}"));
        server.stop(rustix::process::Signal::TERM);
        server.start_again();
        let seconds = [(); 2].map(|()| 1.0 / once(|| drop(server.connect().json("POST /v1/backups", ""))).per_second);
        let restore = format!("/usr/bin/time -o peak -f %M {BINARY} restore repository --identity key --data-dir out");
        let restoring = 1.0 / once(|| drop(output(command(&restore).current_dir(&scratch)))).per_second;
        let restore_kib: f64 = fs::read_to_string(scratch.path().join("peak")).unwrap().trim().parse().unwrap();
        let seconds = [seconds[0], seconds[1], restoring].map(|seconds| figure(seconds, "s"));
        ([server.peak_mib(), restore_kib / 1024.0].map(|mib| figure(mib, "MiB")), seconds)
    });
    for (position, work) in ["Peak memory of a server that backs up", "Peak memory of a restore"].iter().enumerate() {
        let at_small = ("at 1 million", &small.0[position]);
        ratio(&format!("{work}, at 10 million files"), &large.0[position], at_small, Target::AtMost(1.5));
    }
    for (position, work) in ["First backup", "Backup without a change", "Restore"].iter().enumerate() {
        ratio(
            &format!("{work}, at 10 million files"),
            &large.1[position],
            ("at 1 million", &small.1[position]),
            Target::None,
        );
    }
}
