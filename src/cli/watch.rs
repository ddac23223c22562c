//! `batchvault watch`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use reqwest::Method;
use serde::{Deserialize, Serialize};

use super::{
    client::{Client, Server, is_final, parameter, status},
    exit::Failure,
    output,
};
use crate::{
    disk,
    http::urls,
    log::{After, ChangePage},
    model::{CollectionName, Epoch, Seq, json, limits},
};

/// A connection that has died in silence is given up after this long.
const LONGEST_REQUEST: Duration = Duration::from_secs(3 * limits::LONGEST_FEED_WAIT.as_secs());
const OUTAGE_PAUSE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Watch {
    collection: CollectionName,
    /// Keeps the place in this file, and goes on from there next time
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Where to start without a state: an entry's number, or now
    #[arg(long, default_value = "0", value_name = "SEQ")]
    after: After,
    /// Stop once there are no more changes
    #[arg(long)]
    once: bool,
    /// It always prints JSON Lines
    #[arg(long, hide = true)]
    json: bool,
    #[command(flatten)]
    server: Server,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct State {
    collection: CollectionName,
    epoch: Epoch,
    last_seq: Seq,
}

impl Watch {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.server.client()?;
        let mut state = self.load()?;
        // The first answer does not wait, so that `now` is pinned and a bad state shows at once.
        let mut has_begun = false;
        loop {
            let page = match self.next(&client, state.as_ref(), has_begun && !self.once).await {
                Ok(page) => page,
                Err(outage) if has_begun && !self.once && !is_final(&outage) => {
                    output::warn(&outage.context("still trying"));
                    tokio::time::sleep(OUTAGE_PAUSE).await;
                    continue;
                }
                Err(error) => {
                    let stale = self.state.as_ref().filter(|_| state.is_some() && status(&error) == Some(409));
                    let Some(path) = stale else { return Err(error) };
                    return Err(error.context(format!(
                        "the place in {} no longer holds; delete it to start again",
                        path.display()
                    )));
                }
            };
            has_begun = true;
            let lines = page.items.iter().map(|item| Ok(serde_json::to_string(item)? + "\n"));
            output::bytes(lines.collect::<anyhow::Result<String>>()?.as_bytes())?;
            output::check_is_read()?;
            let reached = State { collection: self.collection.clone(), epoch: page.epoch, last_seq: page.last_seq };
            if let Some(path) = self.state.as_ref().filter(|_| state.as_ref() != Some(&reached)) {
                let saved = disk::write_atomically(path, &serde_json::to_vec(&reached)?);
                saved.with_context(|| format!("cannot write {}", path.display()))?;
            }
            state = Some(reached);
            if self.once && page.items.is_empty() {
                return Ok(());
            }
        }
    }

    fn load(&self) -> anyhow::Result<Option<State>> {
        let Some(path) = &self.state else { return Ok(None) };
        let shown = path.display().to_string();
        let bytes = disk::if_present(std::fs::read(path)).with_context(|| format!("cannot read {shown}"))?;
        // `mktemp` leaves an empty file.
        let Some(bytes) = bytes.filter(|bytes| !bytes.is_empty()) else { return Ok(None) };
        let state: State = json::parse(&bytes, &shown)?;
        let other = || Failure::Usage(format!("{shown} has the place in another collection, {}", state.collection));
        ensure!(state.collection == self.collection, other());
        Ok(Some(state))
    }

    async fn next(&self, client: &Client, state: Option<&State>, waits: bool) -> anyhow::Result<ChangePage> {
        let query = [
            parameter("after", [state.map_or(self.after, |state| After::Entry(state.last_seq))]),
            parameter("epoch", state.map(|state| state.epoch)),
            parameter("wait", waits.then_some(limits::LONGEST_FEED_WAIT.as_secs())),
        ];
        let url =
            format!("{}/changes?{}limit={}", urls::collection(&self.collection), query.concat(), limits::PAGE_ITEMS);
        let request = || client.request(Method::GET, &url).timeout(LONGEST_REQUEST);
        client.retrying(async || Ok(client.send(request()).await?.json().await?)).await
    }
}
