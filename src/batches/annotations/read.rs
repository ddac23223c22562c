//! Reading annotations: first their rows, which say how large they are, and then their texts.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use bytesize::ByteSize;
use itertools::{Itertools, iproduct};

use super::no_annotation;
use crate::{
    batches::Reading,
    db::{Db, Plan, Slot},
    error::{Error, Refusal, Result},
    memory::Reserved,
    model::{Address, Annotation, AnnotationKind, Digest, FileEntry, limits},
    schema::{ANNOTATION_PARTS, ANNOTATIONS, AnnotationKey, AnnotationRow, AnnotationState, LifeNumber},
};

const ROWS_AT_ONCE: usize = 2000;
const PAGE_ROWS: usize = 128;
/// How many copies of a text are held at once on its way into an answer or a write.
const COPIES_OF_TEXT: u64 = 3;
/// What an annotation takes in memory apart from its text.
const BYTES_PER_ROW: u64 = 300;

pub type ByContent = HashMap<Digest, BTreeMap<AnnotationKind, Annotation>>;

#[derive(Clone)]
pub struct Annotations {
    pub db: Db,
}

/// Where an annotation is, or would be.
#[derive(Clone)]
pub struct Place<'a> {
    pub address: &'a Address,
    pub life: LifeNumber,
    pub key: AnnotationKey,
}

impl Place<'_> {
    fn slot(&self) -> Slot<AnnotationRow> {
        ANNOTATIONS.of_life(self.address, self.life).at(&self.key)
    }
}

/// Refuses annotations of this size in all if they are too many for one request, and else returns the memory they take.
pub fn room_for((rows, bytes): (usize, u64), advice: &str) -> Result<u64> {
    if bytes > limits::ALL_ANNOTATION_BYTES as u64 {
        let most = ByteSize(limits::ALL_ANNOTATION_BYTES as u64);
        return Err(Refusal::TooLarge.because(format!("these files have more than {most} of annotations; {advice}")));
    }
    Ok(rows as u64 * BYTES_PER_ROW + COPIES_OF_TEXT * bytes)
}

impl Annotations {
    /// Returns the rows of every kind that a life has for these contents.
    pub async fn rows_of(
        &self,
        address: &Address,
        life: LifeNumber,
        contents: &HashSet<Digest>,
    ) -> Result<BTreeMap<AnnotationKey, AnnotationRow>> {
        let table = ANNOTATIONS.of_life(address, life);
        let mut rows = BTreeMap::new();
        let mut wanted = contents.iter().sorted().peekable();
        // Each page starts at the next wanted content, so a few cost a few calls, and many share theirs.
        while let Some(&first) = wanted.peek() {
            let rest = rows
                .last_key_value()
                .into_iter()
                .fold(table.all().from(first), |rest, (last, _): (&AnnotationKey, _)| rest.after(last));
            let page = self.db.scan(rest).take(PAGE_ROWS).await?;
            let reached = page.get(PAGE_ROWS - 1).map(|((digest, _), _)| *digest);
            rows.extend(page.into_iter().filter(|((digest, _), _)| contents.contains(digest)));
            while wanted.next_if(|digest| reached.is_none_or(|reached| **digest < reached)).is_some() {}
        }
        Ok(rows)
    }

    /// Returns those of the places that have a text, each with its row.
    pub async fn stored<'a>(&self, places: impl Iterator<Item = Place<'a>>) -> Result<Vec<(Place<'a>, AnnotationRow)>> {
        let mut places = places.peekable();
        let mut stored = Vec::new();
        while places.peek().is_some() {
            let few = places.by_ref().take(ROWS_AT_ONCE).collect_vec();
            let rows = self.db.get(few.iter().map(Place::slot).collect_vec()).await?;
            let with_text =
                |(place, row): (_, Option<AnnotationRow>)| Some((place, row.filter(|row| row.bytes().is_some())?));
            stored.extend(few.into_iter().zip(rows).filter_map(with_text));
        }
        Ok(stored)
    }

    /// Returns the texts as they are now. The rows only tell how many parts to ask for first.
    pub async fn texts(&self, stored: &[(Place<'_>, AnnotationRow)]) -> Result<Vec<Option<Annotation>>> {
        let expected = parking_lot::Mutex::new(stored.iter().map(|(_, row)| row.parts()).collect_vec());
        let read = || async {
            let ask = |((place, _), parts): (&(Place, _), std::ops::Range<u8>)| {
                let table = ANNOTATION_PARTS.of_life(place.address, place.life).under(&place.key);
                (place.slot(), parts.map(|part| table.at(&part)).collect_vec())
            };
            let lookup = stored.iter().zip(expected.lock().clone()).map(ask).collect_vec();
            let found = self.db.get(lookup).await?;
            let actual = found.iter().map(|(row, _)| row.as_ref().map_or(0..0, AnnotationRow::parts)).collect_vec();
            if std::mem::replace(&mut *expected.lock(), actual.clone()) != actual {
                return Ok(Plan::Again);
            }
            let mut texts = Vec::with_capacity(found.len());
            for ((place, _), (row, parts)) in stored.iter().zip(found) {
                let lost =
                    || Error::damaged_index(format_args!("a part of an annotation of {} is lost", place.address));
                let text = parts.into_iter().flatten().map(|part| part.0).collect_vec().concat();
                let whole = |bytes| {
                    Some(text).filter(|text| text.len() as u64 == bytes).and_then(Annotation::stored).ok_or_else(lost)
                };
                texts.push(row.and_then(|row| row.bytes()).map(whole).transpose()?);
            }
            Ok(Plan::Done(texts))
        };
        self.db.transact(read).await
    }

    /// Returns the kinds that any of a reading's files has.
    pub async fn kinds_of(&self, reading: &Reading) -> Result<BTreeSet<AnnotationKind>> {
        let mut kinds = BTreeSet::new();
        let address = reading.batch.address();
        for few in reading.files.entries.chunks(ROWS_AT_ONCE).filter(|_| reading.enriched_in.is_some()) {
            let contents = few.iter().map(|entry| entry.file.blob.blake3).collect();
            let rows = self.rows_of(&address, reading.life, &contents).await?;
            kinds.extend(rows.into_iter().filter(|(_, row)| row.bytes().is_some()).map(|((_, kind), _)| kind));
            if kinds.len() > limits::ANNOTATION_KINDS {
                let detail = format!("these files have more than {} kinds of annotation", limits::ANNOTATION_KINDS);
                return Err(Refusal::TooLarge.because(format!("{detail}; name the kinds, or fewer files")));
            }
        }
        Ok(kinds)
    }

    /// Returns the annotations of these kinds on a reading's files. Its reservation grows to hold them.
    pub async fn of_files(
        &self,
        Reserved { value: reading, reservation }: &mut Reserved<Reading>,
        kinds: &BTreeSet<AnnotationKind>,
    ) -> Result<ByContent> {
        let mut by_content = ByContent::new();
        if reading.enriched_in.is_none() {
            return Ok(by_content);
        }
        let address = &reading.batch.address();
        let twins = reading.files.entries.iter().counts_by(|entry| entry.file.blob.blake3);
        let place = |(digest, kind): (&Digest, &AnnotationKind)| Place {
            address,
            life: reading.life,
            key: (*digest, kind.clone()),
        };
        let stored = self.stored(iproduct!(twins.keys(), kinds).map(place)).await?;
        let bytes = stored.iter().map(|(place, row)| row.bytes().unwrap_or(0) * twins[&place.key.0] as u64).sum();
        let needed_bytes = room_for((stored.len(), bytes), "ask for fewer, with name or limit")?;
        reservation.grow_to(reservation.bytes() + needed_bytes).await?;
        for (text, (Place { key: (digest, kind), .. }, _)) in self.texts(&stored).await?.into_iter().zip(stored) {
            by_content.entry(digest).or_default().extend(text.map(|text| (kind, text)));
        }
        Ok(by_content)
    }

    /// Returns an annotation of a reading's one file, or says why there is none.
    pub async fn of_file(&self, mut reading: Reserved<Reading>, kind: &AnnotationKind) -> Result<Reserved<Annotation>> {
        let mut found = self.of_files(&mut reading, &BTreeSet::from([kind.clone()])).await?;
        let FileEntry { name, file, .. } = &reading.files.entries[0];
        if let Some(annotation) = found.remove(&file.blob.blake3).and_then(|mut kinds| kinds.remove(kind)) {
            return Ok(reading.reservation.holding(annotation));
        }
        let key = (file.blob.blake3, kind.clone());
        let why = match self.db.get(Place { address: &reading.batch.address(), life: reading.life, key }.slot()).await?
        {
            Some(AnnotationRow { was_redacted: true, .. }) => "; it was redacted".into(),
            Some(AnnotationRow { state: AnnotationState::Failed { cause, .. }, .. }) => {
                format!("; its processor failed: {cause}")
            }
            _ => String::new(),
        };
        Err(Refusal::NoAnnotation.because(no_annotation(kind, name) + &why))
    }
}
