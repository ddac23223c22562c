//! Small files come many to a request, and a large one resumes where it broke off.

use std::sync::Arc;

use anyhow::ensure;
use bytes::{Buf, Bytes};
use indicatif::ProgressBar;
use reqwest::{Method, StatusCode, header};
use serde_json::json;
use tokio::task::block_in_place;

use super::place::{Placer, Wanted};
use crate::{
    cli::{
        client::{Client, RemoteFile, is_final, refuses_all},
        exit::Failure,
    },
    http::urls,
    model::{BatchId, CollectionName, Digest, FileName, Version},
    threads::blocking,
};

/// A file of this size comes alone. Smaller ones come in groups of about this size.
const GROUP_BYTES: u64 = 8 << 20;
const GROUP_FILES: usize = 500;

pub struct Download<'a> {
    pub client: Client,
    pub collection: &'a CollectionName,
    pub batch: &'a BatchId,
    pub version: Version,
    pub placer: Arc<Placer>,
    pub progress: ProgressBar,
}

pub fn groups(files: Vec<Wanted>) -> Vec<Vec<Wanted>> {
    let mut groups = Vec::<Vec<Wanted>>::new();
    let mut bytes = 0;
    for wanted in files {
        bytes += wanted.file.size;
        match groups.last_mut().filter(|group| group.len() < GROUP_FILES && bytes <= GROUP_BYTES) {
            Some(group) => group.push(wanted),
            None => {
                bytes = wanted.file.size;
                groups.push(vec![wanted]);
            }
        }
    }
    groups
}

fn check(file: &RemoteFile, found: Digest) -> anyhow::Result<()> {
    ensure!(found == file.blake3, Failure::Damage("it arrived with the wrong BLAKE3".into()));
    Ok(())
}

impl Download<'_> {
    /// It fails only where the other files would too. What is wrong with one file goes to the placer.
    pub async fn fetch(&self, group: Vec<Wanted>) -> anyhow::Result<()> {
        if group.len() > 1 || group[0].file.size <= GROUP_BYTES {
            match self.fetch_archive(&group).await {
                Ok(archive) => return self.unpack(archive, group).await,
                Err(error) if refuses_all(&error) => return Err(error),
                // One damaged file ends the archive, so each is asked for alone.
                Err(_) => {}
            }
        }
        for wanted in group {
            match self.client.retrying(async || self.fetch_alone(&wanted).await).await {
                Err(error) if refuses_all(&error) || !is_final(&error) => {
                    return Err(error);
                }
                outcome => self.placer.note(&wanted.file, outcome),
            }
        }
        Ok(())
    }

    async fn fetch_archive(&self, group: &[Wanted]) -> anyhow::Result<Bytes> {
        let names: Vec<&FileName> = group.iter().map(|wanted| &wanted.file.name).collect();
        let body = json!({"items": [{"batch": self.batch, "version": self.version, "names": names}], "format": "tar"});
        let path = format!("{}/multiget", urls::collection(self.collection));
        let get =
            async || Ok(self.client.send(self.client.request(Method::POST, &path).json(&body)).await?.bytes().await?);
        self.client.retrying(get).await
    }

    async fn unpack(&self, archive: Bytes, group: Vec<Wanted>) -> anyhow::Result<()> {
        let placer = self.placer.clone();
        let progress = self.progress.clone();
        blocking(move || {
            let mut reader = tar::Archive::new(std::io::Cursor::new(archive.chunk()));
            let mut entries = reader.entries_with_seek()?;
            // Entries come in name order, like the listing. Their own paths are never used.
            for wanted @ Wanted { file, target } in &group {
                let start = entries.next().transpose()?.map_or(0, |entry| entry.raw_file_position() as usize);
                let content = archive.get(start..start + file.size as usize).unwrap_or_default();
                let write = || {
                    check(file, Digest::of(content))?;
                    let mut partial = target.open_partial(file.blake3)?;
                    partial.write(content).inspect_err(|_| partial.discard())?;
                    placer.place(wanted, partial)
                };
                placer.note(file, write());
                progress.inc(file.size);
            }
            Ok(())
        })
        .await
    }

    async fn fetch_alone(&self, wanted @ Wanted { file, target }: &Wanted) -> anyhow::Result<()> {
        let mut hasher = blake3::Hasher::new();
        let mut partial = target.open_partial(file.blake3)?;
        block_in_place(|| partial.hash_so_far(&mut hasher))?;
        self.progress.inc(hasher.count());
        let received = async {
            if hasher.count() < file.size {
                let url = format!("{}?version={}", urls::file(self.collection, self.batch, &file.name), self.version);
                let request =
                    self.client.request(Method::GET, &url).header(header::RANGE, format!("bytes={}-", hasher.count()));
                let mut response = self.client.send(request).await?;
                if response.status() != StatusCode::PARTIAL_CONTENT {
                    self.progress.dec(hasher.count());
                    partial.clear()?;
                    hasher.reset();
                }
                while let Some(chunk) = response.chunk().await? {
                    block_in_place(|| partial.write(&chunk))?;
                    hasher.update(&chunk);
                    self.progress.inc(chunk.len() as u64);
                }
            }
            anyhow::Ok(())
        };
        received.await.inspect_err(|_| self.progress.dec(hasher.count()))?;
        check(file, hasher.finalize().into()).inspect_err(|_| partial.discard())?;
        self.placer.place(wanted, partial)
    }
}
