//! Durable writes.

use super::SHAPES;
use crate::{
    client::{Batch, FORM, noise},
    load::{Measured, in_turns},
    report::{Target, figure, ratio},
    servers::{BATCHES, Server},
};

pub fn post(server: &Server, headers: &str, body: &[u8]) -> Measured {
    server.load(4, |connection, number| {
        connection.send(&format!("POST {BATCHES}/new-{number}"), headers, &[body]);
        body.len() as u64
    })
}

pub fn put(server: &Server, folder: &str, query: &str, content: &[u8]) -> Measured {
    server.load(16, |connection, number| {
        connection.send(&format!("PUT {folder}{}/files/{number}{query}", number / 1000), "", &[content])
    })
}

pub fn beside_stores() {
    let ours = Server::batchvault();
    let seaweedfs = Server::seaweedfs();
    let minio = Server::minio();
    for ((shape, count, size), target) in SHAPES.into_iter().zip([5.0, 40.0]) {
        let batch = Batch::new(count, size);
        let form = batch.form();
        let tar = batch.tar("");
        let file = &batch.0[0].1;
        let unpack = |connection: &mut crate::client::Connection, number| {
            let headers =
                format!("X-Amz-Meta-Snowball-Auto-Extract: true\r\nX-Amz-Meta-Minio-Snowball-Prefix: tar-{number}\r\n");
            connection.send(&format!("PUT /bench/{number}.tar"), &headers, &[&tar])
        };
        let [batches, filer, bucket, unpacked] = in_turns([
            &|| post(&ours, FORM, &form),
            &|| put(&seaweedfs, "/", "?fsync=true", file),
            &|| put(&minio, "/bench/", "", file),
            &|| minio.load(4, unpack),
        ]);
        let mut peers = [
            ("SeaweedFS", filer.files(1)),
            ("MinIO", bucket.files(1)),
            ("MinIO, unpacking a tar", unpacked.files(count)),
        ];
        peers.sort_by(|left, right| right.1.0.total_cmp(&left.1.0));
        ratio(&format!("Upload {shape}"), &batches.files(count), (peers[0].0, &peers[0].1), Target::AtLeast(target));
        peers[1..].iter().for_each(|(peer, theirs)| ratio("", &batches.files(count), (peer, theirs), Target::None));
    }
}

pub fn forms_tars_and_pictures() {
    for (shape, count, size) in SHAPES {
        let ours = Server::batchvault();
        let batch = Batch::new(count, size);
        let form = batch.form();
        let tar = batch.tar("");
        let [tars, forms] = in_turns([&|| post(&ours, "", &tar), &|| post(&ours, FORM, &form)]);
        ratio(
            &format!("Upload {shape} as a tar"),
            &tars.files(count),
            ("as a form", &forms.files(count)),
            Target::AtLeast(1.0),
        );
    }
    let ours = Server::batchvault();
    let mut batch = Batch::new(100, 100_000);
    let photo = super::tools::photo(640, 480);
    let plain = batch.form();
    batch
        .0
        .iter_mut()
        .for_each(|(_, content)| drop(content.splice(..photo.len().min(90_000), photo.iter().take(90_000).copied())));
    let pictures = batch.form();
    ours.store(1, &pictures, |_| "probed".into());
    assert!(ours.connect().json(&format!("GET {BATCHES}/probed"), "")["files"][0]["media"]["captured_at"].is_string());
    let [pictures, plain] = in_turns([&|| post(&ours, FORM, &pictures), &|| post(&ours, FORM, &plain)]);
    ratio(
        "Upload 100 × 100 KB JPEGs, reading their EXIF",
        &pictures.files(100),
        ("other files", &plain.files(100)),
        Target::AtLeast(0.9),
    );
}

pub fn one_more_page() {
    let ours = Server::batchvault();
    let page = noise(50_000);
    let add = |count: usize| {
        let id = fastrand::u64(..);
        ours.store(1, &Batch::new(count, 100).form(), |_| id.to_string());
        ours.load_while(
            1,
            |number| number < 20,
            |connection, number| connection.send(&format!("PUT {BATCHES}/{id}/files/{number}"), "", &[&page]),
        )
    };
    let [large, small] = in_turns([&|| add(50_000), &|| add(10)]).map(|measured| figure(measured.p50_millis, "ms"));
    ratio("Add a page to a 50,000-file batch", &large, ("to a 10-file batch", &small), Target::AtMost(2.0));
}

pub fn counters() {
    let ours = Server::batchvault();
    let add = |connections| {
        ours.load(connections, |connection, _| {
            connection.send("POST /v1/collections/claims/counters/hot", "", &[br#"{"add": {"n": 1}}"#])
        })
    };
    let [many, one] = in_turns([&|| add(64), &|| add(1)]).map(|measured| measured.each(1, "/s"));
    ratio("Durable increments of one row, 64 connections", &many, ("1 connection", &one), Target::AtLeast(5.0));
}
