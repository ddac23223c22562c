//! The client beside rclone.

use std::{cell::Cell, process::Command};

use crate::{
    client::Batch,
    load::{in_turns, once},
    report::{Target, figure, ratio},
    servers::{BINARY, S3_KEY, S3_SECRET, Server, TOKEN, command, files_in, output},
};

pub fn push_and_pull() {
    let ours = Server::batchvault();
    let minio = Server::minio();
    let folder = tempfile::tempdir().unwrap();
    Batch::new(10_000, 20_000).write_to(&folder.path().join("in"));
    let client = |arguments: String| {
        let mut client = Command::new(BINARY);
        client
            .args(arguments.split(' '))
            .env("BATCHVAULT_URL", format!("http://{}", ours.address))
            .env("BATCHVAULT_TOKEN", TOKEN);
        once(|| drop(output(client.current_dir(&folder))))
    };
    let rclone = |arguments: String| {
        let remote = format!(
            "--s3-provider Minio --s3-endpoint http://{} --s3-access-key-id {S3_KEY} --s3-secret-access-key {S3_SECRET}",
            minio.address
        );
        let mut rclone = command(&format!(
            "rclone copy --config /dev/null --transfers 16 --s3-no-check-bucket --s3-no-head {remote} {arguments}"
        ));
        once(|| drop(output(rclone.env_remove("AWS_CA_BUNDLE").current_dir(&folder))))
    };
    let round = Cell::new(0);
    let [push, copy_in, pull, copy_out] = in_turns([
        &|| client(format!("push claims/{} in", round.replace(round.get() + 1) + 1)),
        &|| rclone(format!("in :s3:bench/{}", round.get())),
        &|| client(format!("pull claims/{0} out/ours-{0}", round.get())),
        &|| rclone(format!(":s3:bench/{0} out/theirs-{0}", round.get())),
    ])
    .map(|measured| figure(measured.per_second * 1e4, "files/s"));
    assert_eq!(files_in(&folder.path().join("out")).count(), 20_000 * round.get());
    ratio("`push` 10,000 × 20 KB", &push, ("rclone to MinIO", &copy_in), Target::AtLeast(5.0));
    ratio("`pull` them", &pull, ("rclone from MinIO", &copy_out), Target::AtLeast(5.0));
}

/// A JPEG with EXIF, and with shapes and grain that compress about as a photograph does.
pub fn photo(width: u16, height: u16) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let pixels = itertools::iproduct!(0..height, 0..width).flat_map(|(y, x)| {
        let x = f32::from(x);
        let y = f32::from(y);
        let grain = random.f32() * 16.0;
        [37.0, 91.0, 53.0].map(|wave: f32| (120.0 + 90.0 * (x / wave).sin() * (y / (140.0 - wave)).cos() + grain) as u8)
    });
    let entry = |tag: u16, kind: u16, count: u32, value: u32| {
        [&tag.to_le_bytes()[..], &kind.to_le_bytes(), &count.to_le_bytes(), &value.to_le_bytes()].concat()
    };
    let first =
        [b"II*\0\x08\0\0\0\x02\0".to_vec(), entry(0x112, 3, 1, 1), entry(0x8769, 4, 1, 38), vec![0; 4]].concat();
    let exif = [first, vec![1, 0], entry(0x9003, 2, 20, 56), vec![0; 4], b"2026:02:28 16:02:11\0".to_vec()].concat();
    let mut jpeg = Vec::new();
    let mut encoder = jpeg_encoder::Encoder::new(&mut jpeg, 89);
    encoder.add_exif_metadata(&exif).unwrap();
    encoder.encode(&pixels.collect::<Vec<u8>>(), width, height, jpeg_encoder::ColorType::Rgb).unwrap();
    jpeg
}
