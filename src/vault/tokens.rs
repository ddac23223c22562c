//! The rows of tokens, by name. What is in them is the access layer's business.

use serde::{Serialize, de::DeserializeOwned};

use super::{
    Page, Paging, Result, Vault,
    cursor::cursor,
    keys::Global,
    rows::{decode, encode, put},
};
use crate::{
    index::{Direction, Key, Op},
    model::TokenName,
};

fn key(name: &TokenName) -> Key {
    Global::Token.path().text(name.as_str()).0
}

impl Vault {
    pub async fn token<T: DeserializeOwned>(&self, name: &TokenName) -> Result<Option<T>> {
        Ok(self.fetch_one(key(name)).await?.value)
    }

    /// `false` if the row is not `before`.
    pub async fn replace_token<T: Serialize>(
        &self,
        name: &TokenName,
        before: Option<&T>,
        after: Option<&T>,
    ) -> Result<bool> {
        let change = after.map_or(Op::Delete(key(name)), |row| put(key(name), row));
        self.write(vec![Op::Expect(key(name), before.map(encode)), change]).await
    }

    pub async fn tokens<T: DeserializeOwned>(&self, paging: &Paging) -> Result<Page<T>> {
        let range = Global::Token.path().range().from(paging.position("tokens")?.unwrap_or_default());
        let mut rows = self.index.scan(range, Direction::Forward, paging.limit + 1).await?;
        let next_cursor = rows.drain(paging.limit.min(rows.len())..).next().map(|(key, _)| cursor("tokens", &key));
        Ok(Page { items: rows.iter().map(|(_, value)| decode(value)).collect::<Result<_>>()?, next_cursor })
    }
}
