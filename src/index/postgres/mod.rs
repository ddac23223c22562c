//! The shared index: one PostgreSQL table of rows, for any number of servers.

mod connect;
mod export;
mod migrate;
mod write;

use std::{collections::HashMap, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use deadpool_postgres::{ClientWrapper, Object, Pool};
use futures_util::{StreamExt, stream, stream::BoxStream};
use tokio_postgres::error::SqlState;

use super::{Compaction, Direction, Durability, Error, Index, Key, KeyRange, Op, Outcome, Result, Row, Value};
use crate::{model::causes, throttle::Throttle};

const MULTI_GET: &str = "SELECT key, value FROM batchvault_rows_2 WHERE key = ANY($1)";
const SCAN: &str = "SELECT key, value FROM batchvault_rows_2 WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3";
const SCAN_BACK: &str =
    "SELECT key, value FROM batchvault_rows_2 WHERE key >= $1 AND key < $2 ORDER BY key DESC LIMIT $3";
/// A call that takes longer than this, plus a little for each row, is taken for an outage.
const PATIENCE: Duration = Duration::from_secs(5);
const PATIENCE_PER_ROW: Duration = Duration::from_micros(200);

pub struct PostgresIndex {
    pool: Pool,
}

impl PostgresIndex {
    /// Connects, and brings the schema up to date. That shuts out the servers of an older format.
    pub async fn open(url: &str, connections: usize) -> Result<Self> {
        let index = Self::connect(url, connections)?;
        migrate::run(&mut index.connection().await?).await?;
        Ok(index)
    }

    /// Returns a row of a database that has not been opened since format 1, and changes nothing.
    pub async fn format_1_row(url: &str, key: &[u8]) -> Result<Option<Value>> {
        let client = Self::connect(url, 1)?.connection().await?;
        match client.query_opt("SELECT value FROM batchvault_rows WHERE key = $1", &[&key]).await {
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => Ok(None),
            row => Ok(row?.map(|row| Bytes::copy_from_slice(row.get(0)))),
        }
    }

    fn connect(url: &str, connections: usize) -> Result<Self> {
        Ok(Self { pool: connect::pool(url, connections).map_err(Error::Unavailable)? })
    }

    async fn connection(&self) -> Result<Object> {
        self.pool.get().await.map_err(|error| Error::Unavailable(causes(&error)))
    }
}

#[async_trait]
impl Index for PostgresIndex {
    async fn multi_get(&self, keys: Vec<Key>) -> Result<Vec<Option<Value>>> {
        let client = self.connection().await?;
        let query = async { client.query(&client.prepare_cached(MULTI_GET).await?, &[&keys]).await };
        let Some(rows) = in_time(keys.len(), query).await else { return Err(abandon(client)) };
        // ANY drops order, repeats and misses.
        let rows = rows?;
        let found: HashMap<&[u8], &[u8]> = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
        Ok(keys.iter().map(|key| found.get(key.as_slice()).copied().map(Bytes::copy_from_slice)).collect())
    }

    async fn scan(&self, range: KeyRange, direction: Direction, limit: usize) -> Result<Vec<Row>> {
        let client = self.connection().await?;
        match in_time(limit.min(100_000), scan(&client, &range, direction, limit)).await {
            Some(rows) => rows,
            None => Err(abandon(client)),
        }
    }

    async fn write(&self, ops: Vec<Op>, durability: Durability) -> Result<Outcome> {
        let mut client = self.connection().await?;
        let mut may_have_committed = false;
        match in_time(ops.len(), write::run(&mut client, &ops, durability, &mut may_have_committed)).await {
            Some(Ok(outcome)) => Ok(outcome),
            Some(Err(error)) if may_have_committed => Err(Error::Unknown(causes(&error))),
            Some(Err(error)) => Err(error.into()),
            None => match abandon(client) {
                Error::Unavailable(cause) if may_have_committed => Err(Error::Unknown(cause)),
                error => Err(error),
            },
        }
    }

    async fn export(&self) -> Result<BoxStream<'static, Result<Vec<Row>>>> {
        let cursor = export::Cursor::open(Object::take(self.connection().await?)).await?;
        let pages = stream::try_unfold(cursor, async |mut cursor| {
            let page = cursor.next_page().await?;
            Ok((!page.is_empty()).then_some((page, cursor)))
        });
        Ok(pages.boxed())
    }

    /// That is autovacuum's work.
    async fn compact(&self, _: Compaction) -> Result<bool> {
        Ok(false)
    }

    /// The files are PostgreSQL's own to check.
    async fn check(&self, _: &Throttle) -> Result<()> {
        Ok(())
    }

    /// The pool reconnects by itself.
    fn failure(&self) -> Option<String> {
        None
    }

    fn reserve_bytes(&self) -> u64 {
        0
    }

    async fn close(&self) -> Result<()> {
        self.pool.close();
        Ok(())
    }
}

async fn scan(client: &ClientWrapper, range: &KeyRange, direction: Direction, limit: usize) -> Result<Vec<Row>> {
    let statement = client.prepare_cached(if direction == Direction::Forward { SCAN } else { SCAN_BACK }).await?;
    let rows = client.query(&statement, &[&range.start, &range.end, &i64::try_from(limit).unwrap_or(i64::MAX)]).await?;
    Ok(rows.iter().map(|row| (row.get(0), Bytes::copy_from_slice(row.get(1)))).collect())
}

async fn in_time<T>(rows: usize, call: impl Future<Output = T>) -> Option<T> {
    tokio::time::timeout(PATIENCE + PATIENCE_PER_ROW * rows as u32, call).await.ok()
}

/// A connection that fell silent is closed, or the next call would wait behind this one.
fn abandon(client: Object) -> Error {
    drop(Object::take(client));
    silence()
}

fn silence() -> Error {
    Error::Unavailable("PostgreSQL did not answer in time".into())
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.code() {
            Some(&SqlState::DISK_FULL) => Self::Full,
            _ => Self::Unavailable(causes(&error)),
        }
    }
}
