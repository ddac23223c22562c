//! The audit trail.

use std::sync::{
    LazyLock,
    atomic::{AtomicU64, Ordering},
};

use crate::{
    db::{Db, Page, PageBudget, Paging, Value, Write, cursor},
    error::Result,
    index::Direction,
    model::{Action, BatchId, CollectionName, Event, Time},
    schema::{EVENTS, EVENTS_BY_BATCH, EventRow},
};

/// Orders the events of one instant. Its random start keeps servers apart.
static SEQUENCE: LazyLock<AtomicU64> = LazyLock::new(|| AtomicU64::new(fastrand::u64(..1 << 63)));

/// Adds an event to the write that does what it tells.
pub fn record(write: &mut Write, collection: &CollectionName, event: Event) {
    let position = (event.at, SEQUENCE.fetch_add(1, Ordering::Relaxed));
    let by_batch = event.batch.as_ref().map(|batch| EVENTS_BY_BATCH.of(collection).under(batch).at(&position));
    let value = EventRow::from(event).encode();
    for slot in by_batch.into_iter().chain([EVENTS.of(collection).at(&position)]) {
        write.put_raw((slot.key().into(), value.clone()));
    }
}

#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    pub batch: Option<BatchId>,
    /// A token's name, or whom it acted for.
    pub actor: Option<String>,
    pub action: Option<Action>,
    pub since: Option<Time>,
    pub until: Option<Time>,
}

impl EventFilter {
    fn accepts(&self, Event { actor, action, .. }: &Event) -> bool {
        self.action.is_none_or(|wanted| wanted == *action)
            && self.actor.as_ref().is_none_or(|name| *name == actor.name || Some(name) == actor.on_behalf_of.as_ref())
    }
}

#[derive(Clone)]
pub struct Log {
    pub db: Db,
}

impl Log {
    /// Records events that belong to no change, such as reads.
    pub async fn append(&self, collection: &CollectionName, events: impl IntoIterator<Item = Event>) -> Result<()> {
        let mut write = Write::default();
        events.into_iter().for_each(|event| record(&mut write, collection, event));
        self.db.write(write).await
    }

    pub async fn is_empty(&self, collection: &CollectionName) -> Result<bool> {
        Ok(self.db.scan(EVENTS.of(collection).all()).first().await?.is_none())
    }

    /// Lists events, newest first.
    pub async fn page(
        &self,
        collection: &CollectionName,
        filter: &EventFilter,
        paging: &Paging,
    ) -> Result<Page<Event>> {
        let rows = match &filter.batch {
            Some(batch) => EVENTS_BY_BATCH.of(collection).under(batch),
            None => EVENTS.of(collection),
        };
        let mut last = paging.position::<(Time, u64)>("events")?;
        let range = rows.all().between(filter.since.as_ref(), filter.until.as_ref());
        let mut scan = self.db.scan(range.past(last.as_ref(), Direction::Backward)).backward();
        let mut budget = PageBudget::new(paging);
        let mut items = Vec::new();
        while let Some(entry) = scan.next().await? {
            if budget.is_spent() {
                return Ok(Page { items, next_cursor: last.map(|position| cursor("events", &position)) });
            }
            let (position, row) = entry.decode()?;
            let event = Event::from(row);
            if filter.accepts(&event) {
                budget.add(entry.raw().1.len());
                items.push(event);
            }
            budget.examine(1);
            last = Some(position);
        }
        Ok(Page::last(items))
    }
}
