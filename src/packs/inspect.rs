//! Reads a whole pack as it is stored, and checks it on the way.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use futures_util::{StreamExt, stream};

use super::{
    Error, Packs, Pieces, Result, Trailer,
    format::{BlobHasher, stored_bytes},
};
use crate::{
    model::{Blob, PackId},
    threads::blocking,
    throttle::Throttle,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    Sound,
    /// The offsets of its damaged blobs, in order. There are none if the damage is elsewhere in it.
    Damaged(Vec<u64>),
    Missing,
}

impl Condition {
    pub fn lacks(&self, offset: u64) -> bool {
        match self {
            Self::Sound => false,
            Self::Damaged(offsets) => offsets.binary_search(&offset).is_ok(),
            Self::Missing => true,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum IfDamaged {
    /// The pieces end in [`Error::Unreadable`].
    Fail,
    /// They go on, with zeros for what cannot be read.
    GoOn,
}

pub struct Inspection<'a> {
    packs: &'a Packs,
    pack: PackId,
    throttle: &'a Throttle,
    pub size: u64,
    /// It is `None` where it is damaged.
    pub trailer: Option<Trailer>,
    /// All of a small pack, which was read for its trailer.
    whole: Option<Bytes>,
    checker: Checker,
}

impl Packs {
    /// Returns `None` for a pack that is missing. `known` has blobs that rows place in it, by their offsets; the
    /// trailer names the rest.
    pub async fn inspect<'a>(
        &'a self,
        pack: PackId,
        known: &BTreeMap<u64, Blob>,
        throttle: &'a Throttle,
    ) -> Result<Option<Inspection<'a>>> {
        let path = Self::path(pack);
        let Some(size) = if_readable(self.storage.size(&path).await)?.flatten() else { return Ok(None) };
        let mut whole = None;
        if size <= self.storage.read_shape().span_bytes {
            whole = if_readable(self.storage.read(&path, 0..size).await)?;
        }
        let trailer = if_readable(self.trailer_of(&path, size, whole.clone()).await)?;
        let listed = trailer.iter().flat_map(|trailer| &trailer.files).filter(|file| file.size > 0);
        let mut blobs: BTreeMap<u64, Blob> = listed.map(|file| (file.offset, file.blob())).collect();
        blobs.extend(known);
        let checker =
            Checker { blobs: blobs.into_iter().collect(), has_fault: trailer.is_none(), ..Checker::default() };
        Ok(Some(Inspection { packs: self, pack, throttle, size, trailer, whole, checker }))
    }

    pub async fn condition(&self, pack: PackId, known: &BTreeMap<u64, Blob>, throttle: &Throttle) -> Result<Condition> {
        match self.inspect(pack, known, throttle).await? {
            Some(inspection) => inspection.finish().await,
            None => Ok(Condition::Missing),
        }
    }
}

fn if_readable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Unreadable(_)) => Ok(None),
        other => other.map(Some),
    }
}

impl Inspection<'_> {
    pub fn pieces(&mut self, if_damaged: IfDamaged) -> Pieces<'_> {
        let pieces = stream::try_unfold(self, move |inspection| async move {
            let piece = inspection.next().await?;
            if if_damaged == IfDamaged::Fail && inspection.has_found_damage() {
                return Err(Error::Unreadable(format!("the pack {} is damaged", inspection.pack)));
            }
            Ok(piece.map(|piece| (piece, inspection)))
        });
        pieces.boxed()
    }

    pub fn has_found_damage(&self) -> bool {
        self.checker.has_fault || !self.checker.damaged.is_empty()
    }

    /// Reads what is left.
    pub async fn finish(mut self) -> Result<Condition> {
        while self.next().await?.is_some() {}
        Ok(if self.has_found_damage() { Condition::Damaged(self.checker.damaged) } else { Condition::Sound })
    }

    async fn next(&mut self) -> Result<Option<Bytes>> {
        let Self { packs, pack, size, checker, .. } = self;
        let range = checker.position..(*size).min(checker.position + packs.storage.read_shape().span_bytes);
        if range.is_empty() {
            checker.damaged.extend(checker.blobs.drain(..).map(|(offset, _)| offset));
            return Ok(None);
        }
        self.throttle.pass(range.end - range.start).await;
        let read = match self.whole.take() {
            Some(whole) => Some(whole),
            None => if_readable(packs.storage.read(&Packs::path(*pack), range.clone()).await)?,
        };
        checker.has_fault |= read.is_none();
        let piece = match read {
            Some(piece) => piece,
            None => packs.read_around_faults(*pack, range).await?,
        };
        let mut moved = std::mem::take(checker);
        let checked = piece.clone();
        *checker = blocking(move || {
            moved.update(&checked);
            moved
        })
        .await;
        Ok(Some(piece))
    }
}

/// Follows a pack's bytes in order.
#[derive(Default)]
struct Checker {
    position: u64,
    /// Those that have not ended yet, with their offsets.
    blobs: VecDeque<(u64, Blob)>,
    hasher: BlobHasher,
    table: Vec<u8>,
    damaged: Vec<u64>,
    has_fault: bool,
}

impl Checker {
    fn update(&mut self, mut bytes: &[u8]) {
        while let Some(&(offset, blob)) = self.blobs.front() {
            let end = offset.saturating_add(stored_bytes(&blob));
            self.take_until(offset, &mut bytes);
            let content = self.take_until(offset.saturating_add(blob.size), &mut bytes);
            self.hasher.update(content);
            let table = self.take_until(end, &mut bytes);
            self.table.extend_from_slice(table);
            if self.position < end {
                break;
            }
            if std::mem::take(&mut self.hasher).finish() != (blob, std::mem::take(&mut self.table)) {
                self.damaged.push(offset);
            }
            self.blobs.pop_front();
        }
        self.position += bytes.len() as u64;
    }

    fn take_until<'a>(&mut self, end: u64, bytes: &mut &'a [u8]) -> &'a [u8] {
        let taken;
        (taken, *bytes) = bytes.split_at(end.saturating_sub(self.position).min(bytes.len() as u64) as usize);
        self.position += taken.len() as u64;
        taken
    }
}
