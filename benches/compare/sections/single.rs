//! One file at a time, out and in.

use itertools::Itertools;

use super::{put_each, upload::put};
use crate::{
    client::{Batch, noise},
    load::in_turns,
    report::{Target, ratio},
    servers::{BATCHES, Server},
};

const SIZES: [(&str, usize); 2] = [("4 KB", 4000), ("100 KB", 100_000)];
const BATCH_COUNT: usize = 100;
const FILES_PER_BATCH: usize = 10;

pub fn downloads() {
    let ours = Server::batchvault();
    let seaweedfs = Server::seaweedfs();
    let nginx = Server::nginx(ours.folder.path());
    for ((name, size), of_nginx) in SIZES.into_iter().zip([0.4, 0.7]) {
        let batch = Batch::new(FILES_PER_BATCH, size);
        ours.store(BATCH_COUNT, &batch.form(), |number| format!("{size}-{number}"));
        let by_name = (0..BATCH_COUNT).cartesian_product(&batch.0);
        let by_name =
            by_name.map(|(number, (name, _))| format!("{BATCHES}/{size}-{number}/files/{name}")).collect_vec();
        let as_many = Batch::new(BATCH_COUNT * FILES_PER_BATCH, size);
        as_many.write_to(&ours.folder.path().join(size.to_string()));
        let on_disk = as_many.0.iter().map(|(name, _)| format!("/{size}/{name}")).collect_vec();
        let in_filer = put_each(&seaweedfs, &format!("/{size}"), "?fsync=true", &as_many);
        let [files, plain, filer] =
            in_turns([&|| ours.wrk(&by_name), &|| nginx.wrk(&on_disk), &|| seaweedfs.wrk(&in_filer)])
                .map(|run| run.files(1));
        ratio(&format!("Download one {name} file by name"), &files, ("nginx", &plain), Target::AtLeast(of_nginx));
        ratio("", &files, ("SeaweedFS", &filer), if size == 4000 { Target::AtLeast(4.0) } else { Target::None });
    }
}

pub fn multiget() {
    const STORED_BATCHES: usize = 10_000;
    const ITEMS: usize = 1000;
    let ours = Server::batchvault();
    let nginx = Server::nginx(ours.folder.path());
    let batch = Batch::new(FILES_PER_BATCH, 4000);
    ours.store(STORED_BATCHES, &batch.form(), |number| format!("CL-{number:06}"));
    let loose = Batch::new(STORED_BATCHES, 4000);
    loose.write_to(&ours.folder.path().join("files"));
    let on_disk = loose.0.iter().map(|(name, _)| format!("/files/{name}")).collect_vec();
    let pick = || {
        ours.load(16, |connection, _| {
            let item = |number: usize| {
                let (name, _) = &batch.0[fastrand::usize(..FILES_PER_BATCH)];
                format!(r#"{{"batch":"CL-{number:06}","names":["{name}"]}}"#)
            };
            let items = fastrand::choose_multiple(0..STORED_BATCHES, ITEMS).into_iter().map(item).join(",");
            let body = format!(r#"{{"format":"zip","items":[{items}]}}"#);
            connection.send("POST /v1/collections/claims/multiget", "", &[body.as_bytes()])
        })
    };
    let [picked, plain] = in_turns([&pick, &|| nginx.wrk(&on_disk)]);
    let work = "A multiget of one 4 KB file from each of 1,000 random batches";
    ratio(work, &picked.files(ITEMS), ("nginx, file by file", &plain.files(1)), Target::AtLeast(0.7));
}

pub fn uploads() {
    for (name, size) in SIZES {
        let ours = Server::batchvault();
        let seaweedfs = Server::seaweedfs();
        let file = noise(size);
        let into = |path: &(dyn Fn(usize) -> String + Sync)| {
            ours.load(16, |connection, number| {
                connection.send(&format!("PUT {BATCHES}/{}", path(number)), "", &[&file])
            })
        };
        let into_one = || {
            let batch = fastrand::u64(..);
            into(&|number| format!("{batch}/files/{number}.bin"))
        };
        let [apart, together, filer] =
            in_turns([&|| into(&|number| format!("one-{number}/files/page.bin")), &into_one, &|| {
                put(&seaweedfs, "/", "?fsync=true", &file)
            }])
            .map(|run| run.files(1));
        let work = format!("Upload one {name} file at a time, each into its own batch");
        ratio(&work, &apart, ("SeaweedFS", &filer), Target::AtLeast(2.0));
        ratio("The same, all into one batch", &together, ("SeaweedFS", &filer), Target::AtLeast(2.0));
    }
}
