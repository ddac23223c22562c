//! Webhooks: each change as one request, signed as Standard Webhooks.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use async_trait::async_trait;
use reqwest::{Client, Url, header};
use serde::Serialize;
use standardwebhooks::{HEADER_WEBHOOK_ID, HEADER_WEBHOOK_SIGNATURE, HEADER_WEBHOOK_TIMESTAMP};
use tokio::sync::Semaphore;

use super::{Follower, Hook, Progress};
use crate::{
    log::FeedItem,
    model::{Clock, CollectionName, Digest, causes},
};

/// An answer is read up to here, so that its connection can be used again.
const ANSWER_BYTES: usize = 64 << 10;

pub struct Webhook {
    hook: Hook,
    url: Url,
    signer: standardwebhooks::Webhook,
    client: Client,
    requests: Semaphore,
}

#[derive(Serialize)]
struct Body<'a> {
    collection: &'a CollectionName,
    #[serde(flatten)]
    change: &'a FeedItem,
}

impl Webhook {
    pub fn new(hook: Hook, url: Url, signer: standardwebhooks::Webhook, timeout: Duration) -> anyhow::Result<Self> {
        let client =
            crate::tls::client_for(&url).timeout(timeout).user_agent(concat!("batchvault/", env!("CARGO_PKG_VERSION")));
        let client = client.build().with_context(|| format!("the webhook {} cannot be set up", hook.name))?;
        Ok(Self { requests: Semaphore::new(hook.concurrency), hook, url, signer, client })
    }

    async fn deliver(&self, id: &str, body: Vec<u8>) -> Result<(), String> {
        let _place = self.requests.acquire().await;
        let seconds = Clock::default().now().seconds();
        let signature = self.signer.sign(id, seconds, &body).expect("the body is UTF-8");
        let request = self.client.post(self.url.clone()).header(header::CONTENT_TYPE, "application/json").body(body);
        let request = request.header(HEADER_WEBHOOK_ID, id).header(HEADER_WEBHOOK_TIMESTAMP, seconds);
        // A URL can hold a secret of its own.
        let sent = request.header(HEADER_WEBHOOK_SIGNATURE, signature).send().await;
        let mut answer = sent.map_err(|error| causes(&error.without_url()))?;
        let mut bytes = 0;
        while bytes < ANSWER_BYTES
            && let Ok(Some(chunk)) = answer.chunk().await
        {
            bytes += chunk.len();
        }
        match answer.status() {
            status if status.is_success() => Ok(()),
            status if status.is_redirection() => Err(format!("it answered {status}, and redirects are not followed")),
            status => Err(format!("it answered {status}")),
        }
    }
}

#[async_trait]
impl Follower for Webhook {
    fn hook(&self) -> &Hook {
        &self.hook
    }

    async fn follow(
        self: Arc<Self>,
        collection: &CollectionName,
        (change, hash): &(FeedItem, Digest),
        progress: &Progress,
    ) -> Result<(), String> {
        let body = serde_json::to_vec(&Body { collection, change }).expect("a change is plain data");
        self.deliver(&hash.to_string(), body).await.inspect_err(|_| progress.count_failures(1))
    }
}
