//! Applies `migrations/`, safely even when several servers start at once.

use deadpool_postgres::Object;
use tokio_postgres::{IsolationLevel, error::SqlState};

use crate::index::{Error, Result};

const MIGRATIONS: [&str; 2] =
    [include_str!("../../../migrations/0001_rows.sql"), include_str!("../../../migrations/0002_fence_format_1.sql")];
const CREATE_LOG: &str = "CREATE TABLE IF NOT EXISTS batchvault_migrations (version integer PRIMARY KEY)";
const LOST_THE_RACE: [SqlState; 3] =
    [SqlState::UNIQUE_VIOLATION, SqlState::DUPLICATE_TABLE, SqlState::DUPLICATE_OBJECT];

pub async fn run(client: &mut Object) -> Result<()> {
    // IF NOT EXISTS does not cover a creation that is under way.
    match client.batch_execute(CREATE_LOG).await {
        Err(error) if error.code().is_some_and(|code| LOST_THE_RACE.contains(code)) => {}
        other => other?,
    }
    let newest: Option<i32> = client.query_one("SELECT max(version) FROM batchvault_migrations", &[]).await?.get(0);
    if let Some(newest) = newest.filter(|newest| *newest > MIGRATIONS.len() as i32) {
        return Err(Error::Damaged(format!("the database has schema {newest}, which needs a newer batchvault")));
    }
    for (sql, version) in MIGRATIONS.into_iter().zip(1i32..).filter(|(_, version)| Some(*version) > newest) {
        // A second server waits on this row, and then finds the work done. A stricter level would fail it.
        let transaction = client.build_transaction().isolation_level(IsolationLevel::ReadCommitted).start().await?;
        let log = "INSERT INTO batchvault_migrations VALUES ($1) ON CONFLICT (version) DO NOTHING";
        if transaction.execute(log, &[&version]).await? == 1 {
            transaction.batch_execute(sql).await?;
        }
        transaction.commit().await?;
    }
    Ok(())
}
