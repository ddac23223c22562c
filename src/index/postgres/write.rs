//! A write as one transaction: lock and check what it reads, in key order, then change the rows in bulk.

use std::collections::{BTreeMap, HashMap};

use deadpool_postgres::{Object, Transaction};
use futures_util::{TryStreamExt, stream::FuturesOrdered};
use itertools::Itertools;
use tokio_postgres::{Error, IsolationLevel, error::SqlState};

use crate::index::{Durability, Op, Outcome};

/// `FOR UPDATE` does not lock an absent row. An insert does, until the transaction ends.
const CLAIM: &str = "INSERT INTO batchvault_rows_2 VALUES ($1, '') ON CONFLICT (key) DO NOTHING RETURNING value";
const LOCK: &str = "SELECT value FROM batchvault_rows_2 WHERE key = $1 FOR UPDATE";
/// Every commit expects its collection's row, and they must not queue on it.
const SHARE: &str = "SELECT value FROM batchvault_rows_2 WHERE key = $1 FOR SHARE";
const LOCK_OR_CLAIM: &str = "INSERT INTO batchvault_rows_2 VALUES ($1, '')
    ON CONFLICT (key) DO UPDATE SET value = batchvault_rows_2.value RETURNING value";
const PUT: &str = "INSERT INTO batchvault_rows_2 SELECT * FROM unnest($1::bytea[], $2::bytea[])
    ON CONFLICT (key) DO UPDATE SET value = excluded.value";
const DELETE: &str = "DELETE FROM batchvault_rows_2 WHERE key = ANY($1)";
/// Keeps a message far below PostgreSQL's limit of 1 GiB.
const ROWS_PER_STATEMENT: usize = 5000;
const ATTEMPTS: u32 = 8;

/// `may_have_committed` is set for as long as a failure would leave the outcome unknown.
pub async fn run(
    client: &mut Object,
    ops: &[Op],
    durability: Durability,
    may_have_committed: &mut bool,
) -> Result<Outcome, Error> {
    for _ in 1..ATTEMPTS {
        match attempt(client, ops, durability, may_have_committed).await {
            Err(error) if was_rolled_back(&error) => *may_have_committed = false,
            result => return result,
        }
    }
    attempt(client, ops, durability, may_have_committed).await
}

fn was_rolled_back(error: &Error) -> bool {
    matches!(error.code(), Some(&SqlState::T_R_SERIALIZATION_FAILURE | &SqlState::T_R_DEADLOCK_DETECTED))
}

async fn attempt(
    client: &mut Object,
    ops: &[Op],
    durability: Durability,
    may_have_committed: &mut bool,
) -> Result<Outcome, Error> {
    let mut changes: BTreeMap<&[u8], Option<&[u8]>> = BTreeMap::new();
    let mut expected = Vec::new();
    let mut additions = Vec::new();
    for op in ops {
        match op {
            Op::Expect(key, value) => expected.push((key.as_slice(), value.as_deref())),
            Op::Put(key, value) => _ = changes.insert(key, Some(value)),
            Op::Delete(key) => _ = changes.insert(key, None),
            Op::Add(addition) => additions.push(addition),
        }
    }
    let mut locks: BTreeMap<&[u8], &str> = additions.iter().map(|add| (add.key.as_slice(), LOCK_OR_CLAIM)).collect();
    for (key, value) in &expected {
        let is_changed = changes.contains_key(key) || locks.contains_key(key);
        locks.insert(key, value.map_or(CLAIM, |_| if is_changed { LOCK } else { SHARE }));
    }

    let transaction = client.build_transaction().isolation_level(IsolationLevel::ReadCommitted).start().await?;
    let found = lock(&transaction, &locks).await?;
    for (key, value) in expected {
        let holds = match value {
            Some(value) => locks[key] != CLAIM && found.get(key).is_some_and(|found| found == value),
            None => locks[key] == CLAIM && found.contains_key(key),
        };
        if !holds {
            return Ok(Outcome::Refused);
        } else if value.is_none() {
            changes.entry(key).or_insert(None);
        }
    }
    let mut sums = Vec::new();
    for addition in &additions {
        match addition.applied_to(found.get(addition.key.as_slice()).map(Vec::as_slice)) {
            Some(sum) => sums.push(sum),
            None => return Ok(Outcome::OutOfRange(addition.key.clone())),
        }
    }
    let encoded: Vec<[u8; 8]> = sums.iter().map(|sum| sum.to_be_bytes()).collect();
    for (addition, sum) in additions.iter().zip(&encoded) {
        let keys = std::iter::once(&addition.key).chain(&addition.copy_to);
        changes.extend(keys.map(|key| (key.as_slice(), Some(sum.as_slice()))));
    }
    change(&transaction, changes).await?;
    if durability == Durability::Deferred {
        transaction.batch_execute("SET LOCAL synchronous_commit = off").await?;
    }
    *may_have_committed = true;
    transaction.commit().await.map(|()| Outcome::Applied(sums))
}

/// Sends the statements without waiting for each answer. Returns the value of every row that one gave.
async fn lock<'a>(
    transaction: &Transaction<'_>,
    locks: &BTreeMap<&'a [u8], &str>,
) -> Result<HashMap<&'a [u8], Vec<u8>>, Error> {
    let mut statements = HashMap::new();
    let mut found = HashMap::new();
    for sql in locks.values().copied().unique().collect_vec() {
        statements.insert(sql, transaction.prepare_cached(sql).await?);
    }
    let mut answers = FuturesOrdered::new();
    for (&key, sql) in locks {
        let statement = &statements[sql];
        answers.push_back(async move { transaction.query_opt(statement, &[&key]).await.map(|row| (key, row)) });
    }
    while let Some((key, row)) = answers.try_next().await? {
        found.extend(row.map(|row| (key, row.get(0))));
    }
    Ok(found)
}

async fn change(transaction: &Transaction<'_>, changes: BTreeMap<&[u8], Option<&[u8]>>) -> Result<(), Error> {
    let mut keys = Vec::new();
    let mut values = Vec::new();
    let mut deleted = Vec::new();
    for (key, value) in changes {
        if value.is_some() { &mut keys } else { &mut deleted }.push(key);
        values.extend(value);
    }
    for (keys, values) in keys.chunks(ROWS_PER_STATEMENT).zip(values.chunks(ROWS_PER_STATEMENT)) {
        transaction.execute(&transaction.prepare_cached(PUT).await?, &[&keys, &values]).await?;
    }
    for keys in deleted.chunks(ROWS_PER_STATEMENT) {
        transaction.execute(&transaction.prepare_cached(DELETE).await?, &[&keys]).await?;
    }
    Ok(())
}
