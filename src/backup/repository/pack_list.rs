//! Sets of pack ids, kept sorted in files, so that memory does not grow with the store.

use std::{
    io::{self, BufReader, BufWriter, Read, Write},
    os::unix::fs::FileExt,
    sync::Arc,
};

use futures_util::{Stream, StreamExt, TryStreamExt, stream, stream::BoxStream};
use itertools::{EitherOrBoth, Itertools};

use crate::{
    error::{Error, Result},
    model::{PackId, RandomId},
    packs::{self, FileSlice, Spool, SpoolFile},
    threads::blocking,
};

const ID_BYTES: u64 = size_of::<PackId>() as u64;
/// So many are sorted in memory.
const RUN_IDS: usize = 1 << 17;

/// The ids' bytes, in order and without repeats.
#[derive(Clone)]
pub struct PackList {
    pub file: Arc<SpoolFile>,
    pub count: u64,
}

#[derive(Default)]
pub struct Unsorted {
    ids: Vec<PackId>,
    runs: Vec<PackList>,
}

impl Unsorted {
    pub async fn push(&mut self, spool: &Spool, id: PackId) -> Result<()> {
        self.ids.push(id);
        if self.ids.len() == RUN_IDS {
            let mut ids = std::mem::take(&mut self.ids);
            ids.sort_unstable();
            self.runs.push(PackList::write(spool, ids.into_iter().map(Ok)).await?);
        }
        Ok(())
    }

    pub async fn sorted(self, spool: &Spool) -> Result<PackList> {
        let runs = self.runs.iter().map(PackList::ids).collect_vec();
        let merged = runs.into_iter().kmerge_by(is_before);
        PackList::write(spool, merged.merge_by(self.ids.into_iter().sorted_unstable().map(Ok), is_before)).await
    }
}

/// An error comes first, and so ends the work.
fn is_before(left: &io::Result<PackId>, right: &io::Result<PackId>) -> bool {
    left.as_ref().ok() < right.as_ref().ok()
}

impl PackList {
    pub fn in_file(file: SpoolFile) -> Result<Self> {
        Ok(Self { count: file.as_file().metadata()?.len() / ID_BYTES, file: file.into() })
    }

    pub async fn collect(spool: &Spool, ids: impl Stream<Item = packs::Result<PackId>>) -> Result<Self> {
        let mut ids = std::pin::pin!(ids);
        let mut unsorted = Unsorted::default();
        while let Some(id) = ids.try_next().await? {
            unsorted.push(spool, id).await?;
        }
        unsorted.sorted(spool).await
    }

    async fn write(spool: &Spool, ids: impl Iterator<Item = io::Result<PackId>> + Send + 'static) -> Result<Self> {
        let mut output = BufWriter::new(spool.create()?);
        blocking(move || {
            ids.process_results(|ids| ids.dedup().try_for_each(|id| output.write_all(&id.0)))??;
            Self::in_file(output.into_inner().map_err(|error| error.into_error())?)
        })
        .await
    }

    fn slice(&self) -> FileSlice {
        FileSlice::new(self.file.clone(), 0..self.count * ID_BYTES)
    }

    fn ids(&self) -> impl Iterator<Item = io::Result<PackId>> + use<> {
        let mut input = BufReader::new(self.slice());
        (0..self.count).map(move |_| {
            let mut id = RandomId([0; 16]);
            input.read_exact(&mut id.0).map(|()| id)
        })
    }

    pub fn stream(&self) -> BoxStream<'static, Result<PackId>> {
        let ids = |piece: bytes::Bytes| piece.as_chunks().0.iter().map(|id| Ok(RandomId(*id))).collect_vec();
        self.slice().pieces().map_err(Error::from).map_ok(ids).map_ok(stream::iter).try_flatten().boxed()
    }

    pub async fn without(&self, spool: &Spool, other: &Self) -> Result<Self> {
        let pairs = self.ids().merge_join_by(other.ids(), |left, right| left.as_ref().ok().cmp(&right.as_ref().ok()));
        let rest = pairs.filter_map(|pair| match pair {
            EitherOrBoth::Left(id) => Some(id),
            EitherOrBoth::Right(other) | EitherOrBoth::Both(_, other) => other.err().map(Err),
        });
        Self::write(spool, rest).await
    }

    /// It blocks, but only on a file that has just been written.
    pub fn contains(&self, wanted: PackId) -> Result<bool> {
        let mut range = 0..self.count;
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            let mut id = RandomId([0; 16]);
            self.file.as_file().read_exact_at(&mut id.0, middle * ID_BYTES)?;
            match id.cmp(&wanted) {
                std::cmp::Ordering::Less => range.start = middle + 1,
                std::cmp::Ordering::Equal => return Ok(true),
                std::cmp::Ordering::Greater => range.end = middle,
            }
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn lists_of_several_runs_are_sets() {
        let folder = tempfile::tempdir().unwrap();
        let spool = Spool::open(folder.path(), || 0).unwrap();
        let id = |number: u128| RandomId(number.to_be_bytes());
        let count = 2 * RUN_IDS as u128 + 5;
        let all = (0..count).rev().chain(0..9).map(|number| Ok(id(number)));
        let all = PackList::collect(&spool, stream::iter(all)).await.unwrap();
        let odd =
            PackList::collect(&spool, stream::iter((0..count).map(|number| Ok(id(2 * number + 1))))).await.unwrap();
        let even = all.without(&spool, &odd).await.unwrap();
        assert_eq!(all.count as u128, count);
        assert!(even.stream().try_collect::<Vec<_>>().await.unwrap().into_iter().eq((0..count).step_by(2).map(id)));
        assert_eq!(
            [0, 1, count - 1, count + 1].map(|number| even.contains(id(number)).unwrap()),
            [true, false, true, false]
        );
    }
}
