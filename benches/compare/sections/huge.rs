//! Ten million files beside one million, in batches of 100.

use crate::{
    client::{Batch, Connection, FORM},
    load::{in_turns, once},
    report::{Target, alone, figure, ratio},
    servers::{BATCHES, Server, files_in},
};

const FILES_PER_BATCH: usize = 100;
const LARGE_BATCHES: usize = 100_000;
const SMALL_BATCHES: usize = 10_000;

type Request<'a> = &'a (dyn Fn(&mut Connection, String) -> u64 + Sync);

pub fn ten_million_files() {
    let batch = Batch::new(FILES_PER_BATCH, 100);
    let form = batch.form();
    let [mut large, small] = [LARGE_BATCHES, SMALL_BATCHES].map(|count| {
        let server = Server::batchvault();
        server.store(count, &form, |number| format!("CL-{number:06}?attribute=policy=P-{number}"));
        server
    });
    let bytes_per_file = |folder: &str| {
        let folder = large.folder.path().join(folder);
        let sizes = files_in(&folder).filter_map(|path| Some(path.metadata().ok()?.len()));
        sizes.sum::<u64>() as f64 / (LARGE_BATCHES * FILES_PER_BATCH) as f64
    };
    let journal = bytes_per_file("data/journal");
    let index = bytes_per_file("data/index");
    alone("Index and journal on disk", &figure(journal + index, "bytes a file"), Target::AtMost(350.0));
    alone("Free disk that they need in reserve", &figure(index.max(2.0 * journal), "bytes a file"), Target::None);

    let any_name = || &batch.0[fastrand::usize(..FILES_PER_BATCH)].0;
    let shapes: [(&str, usize, Request); 3] = [
        ("Download 100 × 100 B at random", FILES_PER_BATCH, &|connection, batch| {
            connection.get(&format!("{batch}/archive"))
        }),
        ("Download one file at random", 1, &|connection, batch| {
            connection.get(&format!("{batch}/files/{}", any_name()))
        }),
        ("Upload 100 × 100 B", FILES_PER_BATCH, &|connection, batch| {
            connection.send(&format!("POST {batch}-{}", fastrand::u32(..)), FORM, &[&form])
        }),
    ];
    for (work, files, request) in shapes {
        let run = |server: &Server, count: usize| {
            server
                .load(16, |connection, _| request(connection, format!("{BATCHES}/CL-{:06}", fastrand::usize(..count))))
        };
        let [at_large, at_small] =
            in_turns([&|| run(&large, LARGE_BATCHES), &|| run(&small, SMALL_BATCHES)]).map(|run| run.files(files));
        ratio(&format!("{work}, at 10 million files"), &at_large, ("at 1 million", &at_small), Target::AtLeast(0.8));
    }

    let mut peak_mib = large.peak_mib();
    let mut seconds_to_start = |signal| {
        // The kill comes straight after writes.
        large.store(1000, &form, |_| fastrand::u64(..).to_string());
        large.stop(signal);
        let seconds = 1.0 / once(|| large.start_again()).per_second;
        peak_mib = peak_mib.max(large.peak_mib());
        figure(seconds, "s")
    };
    let first = seconds_to_start(rustix::process::Signal::KILL);
    let clean = seconds_to_start(rustix::process::Signal::TERM);
    ratio("Start after kill -9, at 10 million files", &first, ("after a clean stop", &clean), Target::AtMost(2.0));
    alone("Peak memory at 10 million files, in all of the above", &figure(peak_mib, "MiB"), Target::AtMost(512.0));
}
