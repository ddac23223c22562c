//! Failures that cannot be brought about from outside at a chosen moment.

use std::{
    fs,
    time::{Duration, Instant},
};

use tempfile::TempDir;

use super::*;

async fn open() -> (TempDir, EmbeddedIndex) {
    let folder = TempDir::new().unwrap();
    let index = EmbeddedIndex::open(folder.path()).await.unwrap();
    (folder, index)
}

async fn put(index: &EmbeddedIndex, key: &'static str, durability: Durability) {
    index.write(vec![Op::Put(key.into(), key.into())], durability).await.unwrap();
}

async fn keys(index: &EmbeddedIndex) -> Result<Vec<Value>> {
    let rows = index.scan(KeyRange::prefix(Key::new()), Direction::Forward, 9).await?;
    Ok(rows.into_iter().map(|(key, _)| key.into()).collect())
}

fn panic_in_a_reader(index: &EmbeddedIndex) {
    assert!(index.engine.read::<()>(|_| panic!("sled is damaged")).is_err());
}

#[track_caller]
fn eventually(has_happened: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !has_happened() {
        assert!(Instant::now() < deadline);
        thread::sleep(Duration::from_millis(5));
    }
}

#[tokio::test]
async fn a_readers_panic_rebuilds_sled_with_its_deferred_writes() {
    let (folder, index) = open().await;
    put(&index, "checkpointed", Durability::Synced).await;
    index.compact(Compaction::Erase).await.unwrap();
    put(&index, "synced", Durability::Synced).await;
    put(&index, "deferred", Durability::Deferred).await;
    panic_in_a_reader(&index);
    eventually(|| index.engine.health.is_sound());
    assert_eq!(keys(&index).await.unwrap(), ["checkpointed", "deferred", "synced"]);
    assert_eq!(fs::read_dir(folder.path().join("index")).unwrap().count(), 1);
}

#[tokio::test]
async fn a_failed_rebuild_is_reported_and_tried_again() {
    let (folder, index) = open().await;
    put(&index, "row", Durability::Synced).await;
    let segment = folder.path().join("journal/0000000001.segment");
    let elsewhere = folder.path().join("elsewhere");
    fs::rename(&segment, &elsewhere).unwrap();
    panic_in_a_reader(&index);
    eventually(|| index.failure().is_some());
    assert!(matches!(keys(&index).await, Err(Error::Unavailable(_))));

    fs::rename(&elsewhere, &segment).unwrap();
    eventually(|| index.failure().is_none());
    assert_eq!(keys(&index).await.unwrap(), ["row"]);
    assert_eq!(fs::read_dir(folder.path().join("index")).unwrap().count(), 1);
}

#[tokio::test]
async fn a_stop_while_sled_is_down_keeps_deferred_writes() {
    let (folder, index) = open().await;
    put(&index, "deferred", Durability::Deferred).await;
    panic_in_a_reader(&index);
    index.close().await.unwrap();
    let index = EmbeddedIndex::open(folder.path()).await.unwrap();
    assert_eq!(keys(&index).await.unwrap(), ["deferred"]);
}

#[tokio::test]
async fn a_journal_that_needs_a_restart_is_reported() {
    let (folder, index) = open().await;
    fs::create_dir(folder.path().join("journal/0000000002.segment")).unwrap();
    assert!(index.compact(Compaction::Erase).await.is_err());
    assert!(index.failure().unwrap().contains("restart"));
}

#[tokio::test]
async fn a_dead_writer_is_reported() {
    let (_folder, index) = open().await;
    index.threads.lock().as_mut().unwrap().requests = mpsc::channel().0;
    eventually(|| index.failure().is_some());
}

#[tokio::test]
async fn a_check_finds_each_journal_file_flipped_cut_or_missing() {
    let (_folder, index) = open().await;
    put(&index, "checkpointed", Durability::Synced).await;
    index.compact(Compaction::Erase).await.unwrap();
    put(&index, "synced", Durability::Synced).await;
    index.engine.log.lock().settle().unwrap();
    let check = async || index.check(&Throttle::default()).await;
    let paths = index.engine.log.lock().journal.files.paths();
    for path in paths {
        let sound = fs::read(&path).unwrap();
        let mut flipped = sound.clone();
        flipped[sound.len() / 2] ^= 1;
        for damaged in [&flipped, &sound[..sound.len() - 16]] {
            fs::write(&path, damaged).unwrap();
            assert!(matches!(check().await, Err(Error::Damaged(_))));
        }
        fs::remove_file(&path).unwrap();
        assert!(matches!(check().await, Err(Error::Damaged(_))));
        fs::write(&path, sound).unwrap();
        check().await.unwrap();
    }
}
