//! Which listings a search reads. Every batch in them is judged by the whole filter, so they only need to miss none.
//!
//! A part of the filter that leaves few batches has them gathered and sorted. Otherwise a listing that is in the right
//! order fills a page sooner.

use std::collections::{BTreeMap, VecDeque};

use itertools::Itertools;

use super::{
    BatchFilter, Order, Search,
    listing::{Listed, Listing, Position},
    walk::Walk,
};
use crate::{
    db::Range,
    error::Result,
    index::Direction,
    model::{Address, BatchId, CollectionName, ColumnName, Digest, Keys, SortKey, ValueKind, limits},
    schema::{
        BATCHES_BY_CONTENT, BATCHES_BY_ID, BATCHES_BY_TEXT, BATCHES_BY_TIME, BATCHES_BY_VALUE, Facet, HEADS, ListingRow,
    },
};

/// The parts are first asked for a few rows each, so that a narrow one spares reading far into a wide one.
const PROBED_ROWS: [usize; 2] = [250, 5000];

type KeyRange = Range<(SortKey, BatchId), ListingRow>;

/// What a search is for.
#[derive(Clone, Copy)]
pub enum Subject {
    Batches,
    /// A file can match a condition that its batch does not, so the attributes' index is no help.
    Files {
        indexed_content: Option<Digest>,
    },
}

pub(super) struct Planner<'a> {
    pub search: &'a Search,
    pub collection: &'a CollectionName,
    pub filter: &'a BatchFilter,
    pub subject: Subject,
}

/// A part of the filter that the index can list.
struct Part<'a> {
    listing: Listing,
    rows: Vec<Listed>,
    /// It is a range of this attribute's values of this kind.
    compares: Option<(&'a ColumnName, ValueKind)>,
}

impl<'a> Planner<'a> {
    pub async fn listings(&self, after: Option<&Position>) -> Result<VecDeque<Listing>> {
        let Some(mut listed) = self.narrowest().await? else { return Ok(self.in_order(after)) };
        let order = &self.filter.order;
        listed.iter_mut().for_each(|(position, _)| position.key = None);
        if let Order::Attribute { .. } = order {
            listed = self.with_sort_keys(listed).await?;
        }
        listed.retain(|(position, _)| after.is_none_or(|after| order.compare(position, after).is_gt()));
        listed.sort_by(|left, right| order.compare(&left.0, &right.0));
        listed.dedup_by(|left, right| left.0 == right.0);
        Ok([Listing::Sorted(listed.into())].into())
    }

    fn keys(&self) -> impl Iterator<Item = (&'a ColumnName, Keys)> + use<'a> {
        let is_indexed = matches!(self.subject, Subject::Batches);
        let conditions = self.filter.conditions.iter().filter(move |_| is_indexed);
        conditions.filter_map(|condition| Some((&condition.name, condition.keys()?)))
    }

    fn equalities(&self) -> impl Iterator<Item = (&'a ColumnName, SortKey)> + use<'a> {
        self.keys().filter_map(|(name, keys)| if let Keys::Exactly(key) = keys { Some((name, key)) } else { None })
    }

    fn of_kind(&self, name: &ColumnName, kind: ValueKind) -> KeyRange {
        BATCHES_BY_VALUE.of(self.collection).under(name).starting_with(kind.key().as_str())
    }

    /// The bounds on one attribute narrow each other.
    fn ranges(&self) -> BTreeMap<(&'a ColumnName, ValueKind), KeyRange> {
        let mut ranges = BTreeMap::new();
        for (name, keys) in self.keys() {
            let (Keys::From(key) | Keys::Through(key)) = &keys else { continue };
            let range = ranges.remove(&(name, key.kind())).unwrap_or_else(|| self.of_kind(name, key.kind()));
            ranges.insert(
                (name, key.kind()),
                if let Keys::From(_) = keys { range.from(key) } else { range.through(key) },
            );
        }
        ranges
    }

    fn facet(&self) -> Facet {
        let BatchFilter { hold, held_by, .. } = self.filter;
        held_by.as_ref().map_or(if *hold == Some(true) { Facet::Held } else { Facet::All }, Facet::held_by)
    }

    /// Lists the batches of an equality, or else those of the filter's facet.
    fn by_id(&self, equality: Option<&(&ColumnName, SortKey)>, after: Option<&Position>) -> Listing {
        let rows = match equality {
            Some((name, key)) => BATCHES_BY_VALUE.of(self.collection).under(name).under(key),
            None => BATCHES_BY_ID.of(self.collection).under(&self.facet()),
        };
        let range = rows.starting_with(&self.filter.prefix).past(after.map(|last| &last.batch), Direction::Forward);
        Listing::ById(self.search.db.scan(range))
    }

    fn by_time(&self, equality: Option<&(&ColumnName, SortKey)>, after: Option<&Position>) -> Listing {
        let facet = equality.map_or(self.facet(), |(name, key)| Facet::attribute(name.as_str(), key));
        let BatchFilter { since, until, .. } = self.filter;
        let range = BATCHES_BY_TIME.of(self.collection).under(&facet).all().between(since.as_ref(), until.as_ref());
        let last = after.map(|last| (last.created_at, last.batch.clone()));
        Listing::ByTime(self.search.db.scan(range.past(last.as_ref(), Direction::Backward)).backward())
    }

    fn in_order(&self, after: Option<&Position>) -> VecDeque<Listing> {
        let equality = self.equalities().next();
        let (name, descends) = match &self.filter.order {
            Order::Id => return [self.by_id(equality.as_ref(), after)].into(),
            Order::Newest => return [self.by_time(equality.as_ref(), after)].into(),
            Order::Attribute { name, descends } => (name, *descends),
        };
        let direction = if descends { Direction::Backward } else { Direction::Forward };
        let mut ranges = self.ranges();
        let mut listings = VecDeque::new();
        let last = after.and_then(|last| Some((last.key.clone()?, last.batch.clone())));
        let is_ahead = |kind: &ValueKind| after.is_none() || last.as_ref().is_some_and(|(key, _)| key.kind() <= *kind);
        for kind in ValueKind::ALL.into_iter().filter(is_ahead) {
            let range = ranges.remove(&(name, kind)).unwrap_or_else(|| self.of_kind(name, kind));
            let scan = self.search.db.scan(range.past(last.as_ref().filter(|(key, _)| key.kind() == kind), direction));
            listings.push_back(Listing::ByKey(if descends { scan.backward() } else { scan }));
        }
        if !self.filter.conditions.iter().any(|condition| condition.name == *name && condition.needs_attribute()) {
            listings.push_back(self.by_id(equality.as_ref(), after.filter(|last| last.key.is_none())));
        }
        listings
    }

    /// Returns the parts that may be narrower than what [`Self::in_order`] reads.
    fn parts(&self) -> Vec<Part<'a>> {
        let BatchFilter { prefix, text, since, until, order, .. } = self.filter;
        let db = &self.search.db;
        let has_times = since.or(*until).is_some();
        let is_by_attribute = matches!(order, Order::Attribute { .. });
        let equalities = self.equalities().collect_vec();
        let starts = self.keys().filter_map(|(_, keys)| if let Keys::Starting(key) = keys { Some(key) } else { None });
        let starts = starts.chain((!text.is_empty()).then(|| SortKey::of_text(text)));
        let by_text = |start: SortKey| db.scan(BATCHES_BY_TEXT.of(self.collection).starting_with(start.as_str()));

        let mut listings = starts.map(by_text).map(Listing::ByKey).collect_vec();
        if let Subject::Files { indexed_content: Some(digest) } = &self.subject {
            listings.push(Listing::ByContent(db.scan(BATCHES_BY_CONTENT.of(self.collection).under(digest).all())));
        }
        if has_times && *order != Order::Newest {
            listings.push(self.by_time(equalities.first(), None));
        }
        let is_faceted = self.facet() != Facet::All && (is_by_attribute || !equalities.is_empty());
        if is_faceted || !prefix.is_empty() && *order != Order::Id {
            listings.push(self.by_id(None, None));
        }
        let ranges = self.ranges();
        if is_by_attribute || equalities.len() + ranges.len() + listings.len() > 1 {
            listings.extend(equalities.iter().map(|equality| self.by_id(Some(equality), None)));
        }
        let part = |listing, compares| Part { listing, rows: Vec::new(), compares };
        let ranges = ranges.into_iter().map(|(compared, range)| part(Listing::ByKey(db.scan(range)), Some(compared)));
        listings.into_iter().map(|listing| part(listing, None)).chain(ranges).collect()
    }

    /// Returns all batches of the part that has the fewest, unless every part has many.
    async fn narrowest(&self) -> Result<Option<Vec<Listed>>> {
        let mut parts = self.parts();
        let mut fallback = None;
        while let Some(best) = Self::take_narrowest(&mut parts).await? {
            // Another part may see every batch that this one would pass over uncounted.
            let (listed, counts_all) = self.completed(best).await?;
            if counts_all {
                return Ok(Some(listed));
            }
            fallback.get_or_insert(listed);
        }
        Ok(fallback)
    }

    async fn take_narrowest(parts: &mut Vec<Part<'a>>) -> Result<Option<Part<'a>>> {
        for mut most_rows in PROBED_ROWS {
            let mut best = None;
            for (position, part) in parts.iter_mut().enumerate() {
                if let Some(lacking @ 1..) = (most_rows + 1).checked_sub(part.rows.len()) {
                    part.rows.extend(part.listing.take(lacking).await?);
                }
                if part.rows.len() <= most_rows {
                    most_rows = part.rows.len();
                    best = Some(position);
                }
            }
            if let Some(position) = best {
                return Ok(Some(parts.remove(position)));
            }
        }
        Ok(None)
    }

    /// Also tells whether it has all values of other kinds than the part compares.
    async fn completed(&self, Part { listing, mut rows, compares }: Part<'_>) -> Result<(Vec<Listed>, bool)> {
        let db = &self.search.db;
        let mut counts_all = true;
        if let Some((name, compared)) = compares {
            // These cannot match, but the page says how many there are.
            for kind in ValueKind::ALL.into_iter().filter(|kind| *kind != compared) {
                let others = Listing::ByKey(db.scan(self.of_kind(name, kind))).take(limits::INCOMPARABLE).await?;
                counts_all &= others.len() < limits::INCOMPARABLE;
                rows.extend(others);
            }
        } else if let Listing::ByContent(_) = listing {
            let head = |(position, _): &Listed| {
                HEADS.of(&Address::new(self.collection.clone(), position.batch.clone())).only()
            };
            let heads = db.get(rows.iter().map(head).collect_vec()).await?;
            let lives = rows.into_iter().zip(heads).filter_map(|((position, _), head)| Some((position, head?.life?)));
            rows = lives.map(|(position, life)| (Position { created_at: life.created_at, ..position }, None)).collect();
        }
        Ok((rows, counts_all))
    }

    async fn with_sort_keys(&self, listed: Vec<Listed>) -> Result<Vec<Listed>> {
        let listings = [Listing::Sorted(listed.into())].into();
        let mut walk = Walk::new(self.search, self.collection, self.filter, listings, limits::PAGE_ITEMS);
        let mut keyed = Vec::new();
        while let Some(batches) = walk.next_batches().await? {
            keyed.extend(batches.into_iter().filter_map(|(position, batch)| {
                Some((Position { key: self.filter.sort_key(&batch?.attributes), ..position }, None))
            }));
        }
        Ok(keyed)
    }
}
