//! The index of contents. A commit adds to it. This takes erased contents out, and builds or removes all of it after
//! `index_content` has been switched.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use async_trait::async_trait;
use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::{AT_ONCE, Round, Worker};
use crate::{
    batches::{Heads, Mutation},
    db::{Db, Entry, Plan, Seen, Write},
    error::Result,
    model::{Address, Clock, CollectionName, Digest, File, Time},
    schema::{COLLECTIONS, CONTENTS, CollectionRow, FILES, Facet, content_rows},
};

#[derive(Clone)]
pub struct IndexContent {
    pub db: Db,
    pub clock: Clock,
    pub heads: Arc<Heads>,
}

#[async_trait]
impl Worker for IndexContent {
    fn name(&self) -> &'static str {
        "index"
    }

    async fn step(&self, round: &Round) -> Result<()> {
        let follow = |name, row: Entry<_, CollectionRow>| async move {
            match row.value()?.content_index_switched.filter(|_| !round.is_dry_run()) {
                Some(switched) => self.follow_switch(round, &name, switched).await,
                None => Ok(()),
            }
        };
        round.for_each(self.db.scan(COLLECTIONS.rows().all()), |name| format!("the collection {name}"), follow).await
    }
}

impl IndexContent {
    async fn follow_switch(&self, round: &Round, collection: &CollectionName, switched: Time) -> Result<()> {
        let unfinished = AtomicU64::new(0);
        let mut after = None;
        loop {
            let (batches, more_after) = self.heads.next_ids(collection, Facet::All, "", after.as_ref()).await?;
            let update = |batch| async {
                let address = Address::new(collection.clone(), batch);
                unfinished.fetch_add(1, Relaxed);
                let updating =
                    self.update(&address, self.clock.now()).inspect_ok(|()| _ = unfinished.fetch_sub(1, Relaxed));
                round.isolate(&address, updating).await
            };
            stream::iter(batches).map(Ok).try_for_each_concurrent(AT_ONCE, update).await?;
            after = more_after;
            if after.is_none() {
                break;
            }
        }
        if unfinished.into_inner() > 0 {
            return Ok(());
        }
        let finish = || async {
            let seen = self.db.get(COLLECTIONS.rows().at(collection).watched()).await?;
            let mut write = Write::default();
            if let Some(row) = seen.value.clone().filter(|row| row.content_index_switched == Some(switched)) {
                write.replace(&seen, CollectionRow { content_index_switched: None, ..row });
            }
            Ok(Plan::Write(write, ()))
        };
        self.db.transact(finish).await
    }

    /// Takes out what an erasure at this time has left no file with.
    pub(super) async fn forget_erased(&self, address: &Address, since: Time) -> Result<()> {
        let is_listed = self.db.scan(CONTENTS.of(address).all()).first().await?.is_some();
        if is_listed { self.update(address, since).await } else { Ok(()) }
    }

    /// Lists an id under the contents of its kept lives, or under none where the policy has no index.
    async fn update(&self, address: &Address, since: Time) -> Result<()> {
        let plan = |mut mutation: Mutation, collection: Seen<CollectionRow>| async move {
            if !self.heads.read_ended(&mut mutation).await? {
                return Ok(Plan::Again);
            }
            let listed = self.db.scan(CONTENTS.of(address).all()).all().await?;
            let listed: HashSet<Digest> = listed.into_iter().map(|(digest, ())| digest).collect();
            let is_indexed = collection.value.as_ref().is_some_and(|row| row.policy.index_content);
            let wanted = if is_indexed { self.contents_of(&mutation).await? } else { HashSet::new() };
            if listed == wanted {
                return Ok(Plan::Done(()));
            } else if !listed.is_subset(&wanted) {
                mutation.schedule_compaction(since);
            }
            let [gone, new] = [&listed - &wanted, &wanted - &listed].map(|digests| content_rows(address, digests));
            mutation.write.update(gone, new);
            mutation.write.expect(&collection);
            Ok(mutation.finish(()))
        };
        self.heads.mutate_with(address, |_| COLLECTIONS.rows().at(&address.collection).watched(), plan).await
    }

    async fn contents_of(&self, mutation: &Mutation) -> Result<HashSet<Digest>> {
        let lives: HashSet<_> = mutation.kept_lives().map(|life| life.number).collect();
        let mut contents = HashSet::new();
        let mut files = self.db.scan(FILES.of(&mutation.address).all());
        while let Some(entry) = files.next().await? {
            let row = entry.value().ok().filter(|row| lives.contains(&row.life));
            contents.extend(row.map(|row| File::from(row).blob.blake3));
        }
        Ok(contents)
    }
}
