//! The pool. A connection in it is idle, and is to a node that takes writes.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use deadpool_postgres::{ClientWrapper, Hook, HookError, Manager, ManagerConfig, Metrics, Object, Runtime};
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{PATIENCE, connect::Hosts, tls};
use crate::{
    index::{Error, Result},
    model::causes,
};

/// Every statement is a lookup by the primary key, and a plan made while the table was small must stay one.
/// A server that dies inside a transaction must not keep its locks. A commit is durable whatever the default.
const SESSION: &str = "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
    SET plan_cache_mode = force_generic_plan;
    SET statement_timeout = '120s'; SET idle_in_transaction_session_timeout = '15s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";
const IS_WRITABLE: &str = "SELECT WHERE current_setting('transaction_read_only') = 'off'";
const CHECK_EVERY: Duration = Duration::from_secs(1);
const CHECK_TIME: Duration = Duration::from_secs(2);
const CANCEL_EVERY: Duration = Duration::from_millis(200);
/// How long a commit that was given up on keeps its place in the pool.
const COMMIT_TIME: Duration = Duration::from_secs(30);

pub struct Pool {
    pool: deadpool_postgres::Pool,
    node: Arc<Node>,
    pub tls: MakeRustlsConnect,
}

/// What is known of the node that the connections are to.
struct Node {
    checked_at: Mutex<Instant>,
    /// Connections from before this may be to one that is no longer the primary.
    lost_at: Mutex<Option<Instant>>,
}

impl Node {
    fn lose(&self) {
        *self.lost_at.lock() = Some(Instant::now());
    }

    /// A former primary still answers reads, with old rows. So one connection a second asks it.
    async fn check(&self, client: &ClientWrapper, metrics: &Metrics) -> std::result::Result<(), HookError> {
        let lost = || Err(HookError::message("it may not be to the primary"));
        if self.lost_at.lock().is_some_and(|lost_at| metrics.created < lost_at) || client.is_closed() {
            return lost();
        }
        let is_due = {
            let mut checked_at = self.checked_at.lock();
            (checked_at.elapsed() > CHECK_EVERY).then(|| *checked_at = Instant::now()).is_some()
        };
        if is_due && !matches!(timeout(CHECK_TIME, client.execute(IS_WRITABLE, &[])).await, Ok(Ok(1))) {
            self.lose();
            return lost();
        }
        Ok(())
    }
}

impl Pool {
    pub fn new(url: &str, connections: usize) -> Result<Self> {
        let hosts = Hosts::of(url).map_err(Error::Unavailable)?;
        let tls = hosts.tls();
        let patience = hosts.patience();
        let node = Arc::new(Node { checked_at: Instant::now().into(), lost_at: None.into() });
        let checked = node.clone();
        let check = Hook::async_fn(move |client, metrics| {
            let node = checked.clone();
            Box::pin(async move { node.check(client, metrics).await })
        });
        let set_up = Hook::async_fn(|client, _| {
            Box::pin(async {
                let answer = timeout(PATIENCE, client.batch_execute(SESSION)).await;
                answer.map_err(|_| HookError::message("it did not answer in time"))?.map_err(HookError::Backend)
            })
        });
        let pool =
            deadpool_postgres::Pool::builder(Manager::from_connect(Config::new(), hosts, ManagerConfig::default()))
                .max_size(connections)
                .runtime(Runtime::Tokio1)
                .create_timeout(Some(patience))
                .wait_timeout(Some(PATIENCE))
                .post_create(set_up)
                .pre_recycle(check)
                .build();
        Ok(Self { pool: pool.map_err(|error| Error::Unavailable(causes(&error)))?, node, tls })
    }

    pub async fn get(&self) -> Result<Object> {
        self.pool.get().await.map_err(|error| match causes(&error) {
            cause if cause.contains(crate::tls::UNTRUSTED) => Error::Unavailable(format!("{cause}; {}", tls::ADVICE)),
            cause => Error::Unavailable(cause),
        })
    }

    /// Returns a connection for statements that may be given up on.
    pub async fn begin(&self) -> Result<InFlight<'_>> {
        Ok(InFlight { client: Some(self.get().await?), tls: &self.tls, may_have_committed: false })
    }

    /// Has every present connection replaced before its next use.
    pub fn look_for_primary(&self) {
        self.node.lose();
    }

    pub fn close(&self) {
        self.pool.close();
    }
}

/// A connection with statements under way. If it is dropped before they have ended, they are cancelled, and it keeps
/// its place in the pool until then: PostgreSQL does not notice a closed socket while it waits for a lock.
pub struct InFlight<'a> {
    client: Option<Object>,
    tls: &'a MakeRustlsConnect,
    /// It is set for as long as a failure would leave a write's outcome unknown.
    pub may_have_committed: bool,
}

impl InFlight<'_> {
    pub fn client(&self) -> &Object {
        self.client.as_ref().expect("it has not ended")
    }

    pub fn for_writing(&mut self) -> (&mut Object, &mut bool) {
        (self.client.as_mut().expect("it has not ended"), &mut self.may_have_committed)
    }

    /// Its statements have been answered.
    pub fn end(mut self) {
        self.client = None;
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let Some((client, runtime)) = self.client.take().zip(tokio::runtime::Handle::try_current().ok()) else {
            return;
        };
        let tls = self.tls.clone();
        // Cancelling a commit that waits for a standby would show it before the standby has it.
        let is_commit = self.may_have_committed;
        runtime.spawn(async move {
            if timeout(if is_commit { COMMIT_TIME } else { CANCEL_EVERY }, until_idle(&client)).await.is_err() {
                if !is_commit {
                    cancel(&client, &tls).await;
                }
                // A cancellation can arrive late, so no other statement may follow.
                drop(Object::take(client));
            }
        });
    }
}

async fn until_idle(client: &Client) {
    drop(client.batch_execute("").await);
}

/// Cancels all that a connection has been sent, as far as the node answers.
pub async fn cancel(client: &Client, tls: &MakeRustlsConnect) {
    let cancel = async {
        loop {
            drop(client.cancel_token().cancel_query(tls.clone()).await);
            tokio::time::sleep(CANCEL_EVERY).await;
        }
    };
    tokio::select! { () = until_idle(client) => {}, _ = timeout(CHECK_TIME, cancel) => {} }
}
