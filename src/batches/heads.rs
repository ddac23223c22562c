//! Reading a batch's head together with rows of its life, and changing it.

use itertools::Itertools;

use super::{Mutation, turns::Turns};
use crate::{
    db::{Db, Lookup, Plan, Scan, Seen, Slot},
    error::{Error, Result},
    model::{Address, Attributes, Clock, FileEntry, FileName, PackId, Version},
    schema::{
        ATTRIBUTES, AttributesAt, AttributesRow, FILES, FIRST_LIFE, FileRow, HEADS, HeadRow, Life, LifeNumber, PACKS,
        PackRow, TURNS,
    },
};

pub struct Heads {
    db: Db,
    clock: Clock,
    turns: Turns,
}

pub fn lost_row(address: &Address) -> Error {
    Error::damaged_index(format_args!("a row of {address} is missing"))
}

/// Returns the row of some attributes of a life, unless there is none or the head has a copy.
pub fn attribute_slot(address: &Address, life: &Life, at: AttributesAt) -> Option<Slot<AttributesRow>> {
    life.attributes_at_hand(at).is_none().then(|| ATTRIBUTES.of_life(address, life.number).at(&at.version))
}

impl Life {
    fn attributes_at_hand(&self, at: AttributesAt) -> Option<Attributes> {
        if at.bytes == 0 {
            Some(Attributes::default())
        } else {
            self.copied_attributes.clone().filter(|_| at == self.attributes)
        }
    }

    /// Takes what [`attribute_slot`] found. It returns `None` if the row was needed and has gone.
    pub fn attributes_from(&self, at: AttributesAt, found: Option<Option<AttributesRow>>) -> Option<Attributes> {
        self.attributes_at_hand(at).or(found.flatten().map(|row| row.0))
    }
}

impl Heads {
    pub fn new(db: Db, clock: Clock) -> Self {
        Self { turns: Turns::new(db.clone(), clock.clone()), db, clock }
    }

    pub async fn get(&self, address: &Address) -> Result<HeadRow> {
        Ok(self.db.get(HEADS.of(address).only()).await?.unwrap_or_default())
    }

    /// Reads `shared`, and each head in one instant with the `rows` of its life.
    ///
    /// Those rows' keys hold the life, which only the head knows. Most ids are in their first, so that is tried first.
    pub async fn get_with<S: Lookup, L: Lookup>(
        &self,
        shared: S,
        addresses: &[Address],
        rows: impl Fn(usize, LifeNumber) -> L,
    ) -> Result<(S::Found, Vec<(Seen<HeadRow>, L::Found)>)> {
        let ask = |lives: &[(usize, LifeNumber)]| {
            lives
                .iter()
                .map(|&(position, life)| (HEADS.of(&addresses[position]).only().watched(), rows(position, life)))
                .collect_vec()
        };
        let mut asked = (0..addresses.len()).map(|position| (position, FIRST_LIFE)).collect_vec();
        let (shared, mut found) = self.db.get((shared, ask(&asked))).await?;
        loop {
            asked.retain_mut(|(position, life)| {
                let actual = found[*position].0.value.as_ref().and_then(|head| head.life.as_ref());
                actual.is_some_and(|actual| std::mem::replace(life, actual.number) != actual.number)
            });
            if asked.is_empty() {
                return Ok((shared, found));
            }
            for ((position, _), again) in asked.iter().zip(self.db.get(ask(&asked)).await?) {
                found[*position] = again;
            }
        }
    }

    /// Runs a transaction that changes one batch, and gives it its turn among other writers.
    pub async fn mutate<T, F>(&self, address: &Address, plan: impl Fn(Mutation) -> F) -> Result<T>
    where
        F: Future<Output = Result<Plan<T>>>,
    {
        self.mutate_with(address, |_| (), |mutation, ()| plan(mutation)).await
    }

    /// Does the same as [`Self::mutate`], and reads `rows` in one instant with the head.
    pub async fn mutate_with<L: Lookup, T, F>(
        &self,
        address: &Address,
        rows: impl Fn(LifeNumber) -> L,
        plan: impl Fn(Mutation, L::Found) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<Plan<T>>>,
    {
        let turn = self.turns.writer(address);
        let read_and_plan = || async {
            let addresses = std::slice::from_ref(address);
            let (claim, mut heads) = self.get_with(TURNS.of(address).only(), addresses, |_, life| rows(life)).await?;
            let (head, found) = heads.remove(0);
            let Some(attributes) = self.current_attributes(address, &head).await? else {
                return Ok((claim, Plan::Again));
            };
            let mutation = Mutation::new(address, &head, attributes, self.clock.now());
            Ok((claim, plan(mutation, found).await?))
        };
        let outcome = self.db.transact(|| turn.attempt(read_and_plan())).await;
        turn.end().await;
        outcome
    }

    /// Changes the row of a pack, if the batch still owns it.
    pub async fn update_pack(
        &self,
        address: &Address,
        pack: PackId,
        change: impl Fn(PackRow) -> PackRow,
    ) -> Result<()> {
        let change = &change;
        let plan = |mut mutation: Mutation, row: Option<PackRow>| async move {
            let Some(row) = row.filter(|row| mutation.is_in_life(row.life)) else { return Ok(Plan::Done(())) };
            mutation.set_pack(pack, Some(&row), Some(&change(row)));
            Ok(mutation.finish(()))
        };
        self.mutate_with(address, |_| PACKS.of(address).at(&pack), plan).await
    }

    /// Returns `None` if they have gone because the head has moved.
    async fn current_attributes(&self, address: &Address, head: &Seen<HeadRow>) -> Result<Option<Attributes>> {
        let Some(life) = head.value.as_ref().and_then(|head| head.life.as_ref()) else {
            return Ok(Some(Attributes::default()));
        };
        let found = self.db.get(attribute_slot(address, life, life.attributes)).await?;
        match life.attributes_from(life.attributes, found) {
            None if self.db.get(head.slot.clone().watched()).await?.is_same_as(head) => Err(lost_row(address)),
            attributes => Ok(attributes),
        }
    }

    /// Scans the file rows that a life has written after a version, dead or alive, oldest first.
    pub fn files_after(&self, address: &Address, life: LifeNumber, version: Version) -> FileScan {
        FileScan { scan: self.db.scan(FILES.of(address).all().after(&version)), life }
    }
}

/// Lives share the table of files, since their versions differ.
pub struct FileScan {
    scan: Scan<(Version, FileName), FileRow>,
    life: LifeNumber,
}

impl FileScan {
    pub async fn next(&mut self) -> Result<Option<FileEntry>> {
        while let Some(entry) = self.scan.next().await? {
            let ((version, name), row) = entry.decode()?;
            if row.life == self.life {
                return Ok(Some(FileEntry { name, version, file: row.into() }));
            }
        }
        Ok(None)
    }
}
