//! Conditions on annotations. Texts are read a few at a time, and only their verdicts are kept.

use std::collections::HashMap;

use itertools::{Itertools, iproduct};
use jiff::tz::TimeZone;

use super::{BatchFilter, FileFilter, Search, files::Stretch};
use crate::{
    batches::Place,
    error::Result,
    model::{AnnotationCondition, ColumnName, Digest, File, Verdict},
    schema::AnnotationRow,
};

/// With one more text, this is within what a search has reserved.
const BYTES_AT_ONCE: u64 = 512 << 10;

#[derive(Default)]
pub struct Judged {
    /// By content and the condition's position, where there is an annotation of its kind.
    verdicts: HashMap<(Digest, usize), Verdict>,
    pub bytes: usize,
}

impl Judged {
    pub fn verdicts<'a>(
        &self,
        conditions: &'a [AnnotationCondition],
        content: Digest,
        zone: &TimeZone,
    ) -> impl Iterator<Item = (&'a ColumnName, Verdict)> {
        conditions.iter().enumerate().map(move |(position, condition)| {
            let known = self.verdicts.get(&(content, position)).copied();
            (condition.name(), known.unwrap_or_else(|| condition.judge(None, zone)))
        })
    }
}

impl Search {
    pub(super) async fn judge_annotations(
        &self,
        filters @ (batches, files): (&BatchFilter, &FileFilter),
        stretches: &mut [Stretch],
    ) -> Result<()> {
        let kinds = files.annotations.iter().map(|condition| &condition.kind).unique().collect_vec();
        let annotated = |(number, stretch): (usize, &Stretch)| {
            let reading = stretch.reading.as_ref().filter(|reading| reading.enriched_in.is_some())?;
            Some((reading.batch.address(), (reading.life, number)))
        };
        let annotated: HashMap<_, _> = stretches.iter().enumerate().filter_map(annotated).collect();
        let mut places = Vec::new();
        for (address, &(life, number)) in &annotated {
            let stretch = &stretches[number];
            let may_match =
                |file: &&File| stretch.attribute_verdicts(batches, file).all(|(_, verdict)| verdict != Verdict::Fails);
            let contents =
                stretch.candidates(filters).map(|entry| &entry.file).filter(may_match).map(|file| file.blob.blake3);
            places.extend(iproduct!(contents.unique(), &kinds).map(|(digest, &kind)| Place {
                address,
                life,
                key: (digest, kind.clone()),
            }));
        }
        for few in in_groups(self.annotations.stored(places.into_iter()).await?) {
            for ((Place { address, key: (digest, kind), .. }, _), text) in
                few.iter().zip(self.annotations.texts(&few).await?)
            {
                let judged = &mut stretches[annotated[*address].1].judged;
                judged.bytes += text.as_ref().map_or(0, |text| text.as_str().len());
                for (position, condition) in
                    files.annotations.iter().enumerate().filter(|(_, condition)| condition.kind == *kind)
                {
                    judged.verdicts.insert((*digest, position), condition.judge(text.as_ref(), &batches.zone));
                }
            }
        }
        Ok(())
    }
}

fn in_groups(stored: Vec<(Place, AnnotationRow)>) -> Vec<Vec<(Place, AnnotationRow)>> {
    let mut bytes = 0;
    let groups = stored.into_iter().chunk_by(|(_, row)| {
        let group = bytes / BYTES_AT_ONCE;
        bytes += row.cost();
        group
    });
    groups.into_iter().map(|(_, group)| group.collect()).collect()
}
