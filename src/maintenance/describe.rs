//! Gives files the type and the facts that this release reads in them, without a new version. An upgrade leaves every
//! batch to it, and an upload those files that it had no time for.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use async_trait::async_trait;
use itertools::Itertools;

use super::{Round, Worker};
use crate::{
    batches::{Downloads, Heads, Mutation},
    db::{Db, Plan, Rest},
    error::Result,
    media::{self, Decoders, Probe},
    model::{Action, Actor, Address, Clock, Digest, File, FileEntry, Media},
    packs::{FileSlice, Spool},
    schema::{FILES, FileRow, Life, TO_DESCRIBE},
    threads::blocking,
};

const FILES_AT_ONCE: usize = 256;

type Facts = (&'static str, Option<Media>);

fn has_facts(file: &File, (content_type, media): &Facts) -> bool {
    file.content_type == *content_type && file.media == *media
}

pub struct Describe {
    pub db: Db,
    pub clock: Clock,
    pub spool: Spool,
    pub heads: Arc<Heads>,
    pub downloads: Arc<Downloads>,
    pub decoders: Arc<Decoders>,
}

#[async_trait]
impl Worker for Describe {
    fn name(&self) -> &'static str {
        "describe"
    }

    async fn step(&self, round: &Round) -> Result<()> {
        let mut queue = self.db.scan(TO_DESCRIBE.rows().all());
        while let Some(entry) = queue.next().await?
            && !round.is_dry_run()
            && !self.spool.is_short()?
        {
            let address = entry.key()?;
            round.isolate(&address, self.describe(round, &address)).await?;
        }
        Ok(())
    }
}

impl Describe {
    async fn describe(&self, round: &Round, address: &Address) -> Result<()> {
        let head = self.heads.get(address).await?;
        let Some((life, after)) = head.visible(self.clock.now()).and_then(|life| Some((life, life.described_to?)))
        else {
            return Ok(());
        };
        let mut known = HashMap::<Digest, Facts>::new();
        let mut rows = self.heads.files_after(address, life.number, after);
        let mut wrong = Vec::new();
        while let Some(entry) = rows.next().await? {
            let facts = match known.entry(entry.file.blob.blake3) {
                Entry::Occupied(facts) => facts.into_mut(),
                Entry::Vacant(place) => match self.read_facts(round, address, life, &entry).await {
                    Ok(facts) => place.insert(facts),
                    Err(error) if error.is_outage() => return Err(error),
                    // It has been erased or is damaged, and an upload that heals it reads its facts.
                    Err(_) => continue,
                },
            };
            if !has_facts(&entry.file, facts) {
                wrong.push((entry, facts.clone()));
            }
            if wrong.len() == FILES_AT_ONCE {
                self.store(address, life, &std::mem::take(&mut wrong), Rest::More).await?;
            }
        }
        self.store(address, life, &wrong, Rest::None).await
    }

    async fn read_facts(&self, round: &Round, address: &Address, life: &Life, entry: &FileEntry) -> Result<Facts> {
        self.spool.traffic.lull().await;
        let (mut download, mut open) = self.downloads.of_row(address, life.number, entry).await?;
        let size = download.size;
        let content_type =
            media::content_type(&download.collect(&mut open, 0..size.min(media::SNIFF_BYTES as u64)).await?);
        let probe = Probe::of(content_type);
        if probe == Probe::Nowhere || size > media::MAX_FILE_BYTES && content_type == media::PDF {
            return Ok((content_type, None));
        }
        round.throttle.pass(size.min(media::MAX_FILE_BYTES)).await;
        let file = FileSlice::new(download.spool_ends(&mut open, &self.spool, content_type).await?.into(), 0..size);
        let media = match probe {
            Probe::InChild => {
                self.decoders.describe(vec![(content_type, file)]).await?.ok().and_then(|mut all| all.pop()?)
            }
            _ => blocking(move || media::probe(content_type, file)).await,
        };
        Ok((
            content_type,
            media.or_else(|| entry.file.media.clone().filter(|_| entry.file.content_type == content_type)),
        ))
    }

    /// `read` is the life as it was before its rows were read.
    async fn store(&self, address: &Address, read: &Life, wrong: &[(FileEntry, Facts)], rest: Rest) -> Result<()> {
        let slot = |entry: &FileEntry| FILES.of(address).under(&entry.version).at(&entry.name);
        let rows = || wrong.iter().map(|(entry, _)| slot(entry)).collect_vec();
        let plan = |mut mutation: Mutation, rows: Vec<Option<FileRow>>| async move {
            if !mutation.visible().is_ok_and(|life| life.number == read.number) {
                return Ok(Plan::Done(()));
            }
            let kept = wrong.iter().zip(rows).filter_map(|(wrong, row)| Some((wrong, File::from(row?))));
            // Another server may have been quicker.
            let kept = kept.filter(|((_, facts), file)| !has_facts(file, facts)).collect_vec();
            for ((entry, (content_type, media)), file) in &kept {
                let file = File { content_type: (*content_type).into(), media: media.clone(), ..file.clone() };
                mutation.write.put(slot(entry), &FileRow::new(read.number, file));
            }
            let life = mutation.life_mut();
            if rest == Rest::None {
                // A version that came meanwhile may have copied a row before it was mended.
                life.described_to = (life.version > read.version).then_some(read.version);
            }
            if !kept.is_empty() {
                life.enriched_in = Some(life.version);
                mutation.record(mutation.event(Action::Describe, &Actor::server()));
            }
            Ok(mutation.finish(()))
        };
        self.heads.mutate_life((address, read.number), rows, plan).await.map(drop)
    }
}
