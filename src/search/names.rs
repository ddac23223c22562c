//! Which attributes a collection has.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Search, plan::Subject};
use crate::{
    db::{Page, Paging},
    error::Result,
    index::Direction,
    model::{Actor, CollectionName, ColumnName, Condition, ValueKind, as_built_in},
    schema::{BATCHES_BY_VALUE, COLLECTIONS, CollectionRow, FILE_ATTRIBUTE_NAMES},
};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AttributeInUse {
    pub name: ColumnName,
    /// Those of its values.
    pub kinds: Vec<ValueKind>,
}

impl Search {
    /// Lists the attributes of live batches by name. It reads one row for each kind of each, however many have it.
    pub async fn attributes(
        &self,
        actor: &Actor,
        collection: &CollectionName,
        paging: &Paging,
    ) -> Result<Page<AttributeInUse>> {
        self.begin(actor, collection, "attributes").await?;
        let values = BATCHES_BY_VALUE.of(collection);
        let last = paging.position::<ColumnName>("attributes")?;
        let mut rest = values.all().past(last.as_ref(), Direction::Forward);
        let mut items = Vec::<AttributeInUse>::new();
        while items.len() <= paging.limit
            && let Some(entry) = self.db.scan(rest).first().await?
        {
            let (name, (key, _)) = entry.key()?;
            rest = values.all().after_all_of(&values.under(&name).starting_with(key.kind().key().as_str()));
            match items.last_mut().filter(|last| last.name == name) {
                Some(last) => last.kinds.push(key.kind()),
                None => items.push(AttributeInUse { name, kinds: vec![key.kind()] }),
            }
        }
        Ok(Page::cut(items, paging, "attributes", |last| last.name.clone()))
    }

    /// Refuses the conditions of a call on batches that name a built-in field.
    pub async fn check_conditions(&self, collection: &CollectionName, conditions: &[Condition]) -> Result<()> {
        self.check_names(collection, conditions.iter().map(|condition| &condition.name).collect(), Subject::Batches)
            .await
    }

    /// Refuses the name of a built-in field, which would match nothing in silence.
    pub(super) async fn check_names(
        &self,
        collection: &CollectionName,
        names: Vec<&ColumnName>,
        subject: Subject,
    ) -> Result<()> {
        for name in names {
            let Some(refusal) = as_built_in(name) else { continue };
            let of_batch = self.db.scan(BATCHES_BY_VALUE.of(collection).under(name).all()).first();
            let of_file = self.db.scan(FILE_ATTRIBUTE_NAMES.of(collection).under(name).all()).first();
            let is_declared = |row: CollectionRow| row.policy.attributes.0.contains_key(name);
            let declared = self.db.get(COLLECTIONS.rows().at(collection));
            let is_of_file = matches!(subject, Subject::Files { .. }) && of_file.await?.is_some();
            if !is_of_file && of_batch.await?.is_none() && !declared.await?.is_some_and(is_declared) {
                return Err(refusal.into());
            }
        }
        Ok(())
    }
}
