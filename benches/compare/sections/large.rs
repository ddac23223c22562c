//! Videos, and memory.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
};

use crate::{
    client::{Batch, noise},
    load::{Measured, in_turns, once},
    report::{Figure, Target, alone, figure, ratio, rounded},
    servers::{BATCHES, Server, command, files_in, output},
};

fn put_video(server: &Server, id: &str, mib: usize) -> Measured {
    let block = noise(1 << 20);
    server.load_while(
        1,
        |number| number == 0,
        |connection, _| {
            connection.send(&format!("PUT {BATCHES}/{id}/files/video"), "", &vec![&block[..]; mib]);
            (mib << 20) as u64
        },
    )
}

fn speed(measured: Measured) -> Figure {
    let cost = measured.cpu_seconds_per_gb.map(|seconds| format!(" ({} CPU s/GB)", rounded(seconds)));
    figure(measured.per_second * 2048.0, &format!("MiB/s{}", cost.unwrap_or_default()))
}

pub fn video() {
    let dd = || {
        let folder = tempfile::tempdir().unwrap();
        once(|| drop(output(command("dd if=/dev/zero of=video bs=1M count=2048 conv=fsync").current_dir(&folder))))
    };
    let [ours, theirs] = in_turns([&|| put_video(&Server::batchvault(), "a", 2048), &dd]).map(speed);
    ratio("A 2 GiB video in", &ours, ("dd with fsync", &theirs), Target::AtLeast(0.8));

    let ours = Server::batchvault();
    put_video(&ours, "a", 2048);
    let pack = files_in(ours.folder.path()).find(|path| path.extension().is_some_and(|kind| kind == "pack")).unwrap();
    fs::hard_link(pack, ours.folder.path().join("video")).unwrap();
    let nginx = Server::nginx(ours.folder.path());
    let get =
        |server: &Server, path: &str| server.load_while(1, |number| number == 0, |connection, _| connection.get(path));
    let [out, theirs] =
        in_turns([&|| get(&ours, &format!("{BATCHES}/a/files/video")), &|| get(&nginx, "/video")]).map(speed);
    ratio("A 2 GiB video out", &out, ("nginx", &theirs), Target::AtLeast(0.8));

    ours.store(1, &Batch::new(10, 20_000).form(), |_| "small".into());
    let path = format!("{BATCHES}/small/archive");
    let is_uploading = AtomicBool::new(true);
    let usual = ours.load(2, |connection, _| connection.get(&path));
    let beside = std::thread::scope(|scope| {
        scope.spawn(|| {
            ["b", "c"].into_iter().for_each(|id| _ = put_video(&ours, id, 2048));
            is_uploading.store(false, Ordering::Relaxed);
        });
        ours.load_while(2, |_| is_uploading.load(Ordering::Relaxed), |connection, _| connection.get(&path))
    });
    ratio(
        "Download 10 × 20 KB beside video uploads",
        &beside.files(10),
        ("without them", &usual.files(10)),
        Target::None,
    );
}

pub fn memory() {
    let ours = Server::batchvault();
    put_video(&ours, "video", 5 << 10);
    ours.connect().get(&format!("{BATCHES}/video/archive"));
    alone("Peak memory, a 5 GiB video in and out", &figure(ours.peak_mib(), "MiB"), Target::AtMost(256.0));
    let ours = Server::batchvault();
    ours.store(1, &Batch::new(10_000, 50_000).form(), |_| "parts".into());
    ours.connect().get(&format!("{BATCHES}/parts/archive"));
    alone("Peak memory, 10,000 × 50 KB in and out", &figure(ours.peak_mib(), "MiB"), Target::AtMost(256.0));
}
