//! Batches and their metadata, going out.

use std::fs::{self, File};

use super::{SHAPES, put_each};
use crate::{
    client::Batch,
    load::in_turns,
    report::{Target, ratio},
    servers::{BATCHES, Server, files_in},
};

const READY_TAR: &str = "nginx, a ready-made tar";

pub fn one_batch() {
    let ours = Server::batchvault();
    let seaweedfs = Server::seaweedfs();
    let minio = Server::minio();
    let nginx = Server::nginx(ours.folder.path());
    for (shape, count, size) in SHAPES {
        let batch = Batch::new(count, size);
        ours.store(1, &batch.form(), |_| count.to_string());
        fs::write(ours.folder.path().join("ready.tar"), batch.tar("")).unwrap();
        let in_filer = put_each(&seaweedfs, &format!("/{count}"), "?fsync=true", &batch);
        let in_bucket = put_each(&minio, &format!("/bench/{count}"), "", &batch);
        let [zip, tar, ready, filer, bucket] = in_turns([
            &|| ours.wrk(&[format!("{BATCHES}/{count}/archive")]),
            &|| ours.wrk(&[format!("{BATCHES}/{count}/archive?format=tar")]),
            &|| nginx.wrk(&["/ready.tar".into()]),
            &|| seaweedfs.wrk(&in_filer),
            &|| minio.wrk(&in_bucket),
        ]);
        let zip = zip.files(count);
        let ready = ready.files(count);
        ratio(&format!("Download {shape} as a zip"), &zip, (READY_TAR, &ready), Target::AtLeast(1.0));
        ratio("", &zip, ("SeaweedFS", &filer.files(1)), Target::None);
        ratio("", &zip, ("MinIO", &bucket.files(1)), Target::None);
        ratio("The same as a tar", &tar.files(count), (READY_TAR, &ready), Target::AtLeast(1.0));
    }
}

pub fn many_batches() {
    const BATCH_COUNT: usize = 2000;
    for (shape, count, size) in SHAPES {
        let ours = Server::batchvault();
        let batch = Batch::new(count, size);
        let root = ours.folder.path();
        let nginx = Server::nginx(ours.folder.path());
        ours.store(BATCH_COUNT, &batch.form(), |number| number.to_string());
        fs::write(root.join("ready.tar"), batch.tar("")).unwrap();
        let mut archives: Vec<String> = (0..BATCH_COUNT).map(|number| format!("{BATCHES}/{number}/archive")).collect();
        fastrand::shuffle(&mut archives);
        // A pack is about the size of its batch's tar, and this way both servers read the same blocks.
        let packs: Vec<_> = files_in(&root.join("data/packs")).filter(|path| !path.ends_with("store.json")).collect();
        let pack_urls: Vec<String> =
            packs.iter().map(|path| format!("/{}", path.strip_prefix(root).unwrap().display())).collect();
        // Uploads go past the page cache, and the cold case has rounds of its own.
        packs.iter().for_each(|path| _ = std::io::copy(&mut File::open(path).unwrap(), &mut std::io::sink()).unwrap());
        let [spread, ready, same_packs] =
            in_turns([&|| ours.wrk(&archives), &|| nginx.wrk(&["/ready.tar".into()]), &|| nginx.wrk(&pack_urls)]);
        let spread = spread.files(count);
        ratio(
            &format!("Download {shape}, at random from 2,000 batches"),
            &spread,
            (READY_TAR, &ready.files(count)),
            Target::AtLeast(0.7),
        );
        ratio("", &spread, ("nginx, 2,000 files of that size", &same_packs.files(count)), Target::None);

        let cold = |server: &Server, paths: &[String]| {
            let forget =
                |path| rustix::fs::fadvise(File::open(path).unwrap(), 0, None, rustix::fs::Advice::DontNeed).unwrap();
            files_in(&root.join("data")).for_each(forget);
            let start = fastrand::usize(..BATCH_COUNT - 200);
            server.load_while(16, |number| number < 200, |connection, number| connection.get(&paths[start + number]))
        };
        let [ours, theirs] =
            in_turns([&|| cold(&ours, &archives), &|| cold(&nginx, &pack_urls)]).map(|measured| measured.files(count));
        ratio("The same with a cold page cache", &ours, ("nginx, cold", &theirs), Target::None);
    }
}

pub fn metadata() {
    let ours = Server::batchvault();
    let seaweedfs = Server::seaweedfs();
    let batch = Batch::new(10_000, 100);
    ours.store(1, &batch.form(), |_| "wide".into());
    put_each(&seaweedfs, "/wide", "", &batch);
    let listing = "/wide/?limit=10000".to_owned();
    assert_eq!(seaweedfs.connect().json(&format!("GET {listing}"), "")["Entries"].as_array().unwrap().len(), 10_000);
    let [ours, theirs] =
        in_turns([&|| ours.wrk(&[format!("{BATCHES}/wide")]), &|| seaweedfs.wrk(std::slice::from_ref(&listing))]);
    ratio(
        "Metadata of a 10,000-file batch",
        &ours.files(10_000),
        ("SeaweedFS's listing", &theirs.files(10_000)),
        Target::AtLeast(2.0),
    );
}
