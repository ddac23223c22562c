//! The HTTP client behind every command that talks to a server.

use std::{fmt::Display, path::PathBuf, str::FromStr, time::Duration};

use anyhow::Context;
use reqwest::{Method, RequestBuilder, Response};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::{exit::Failure, filters::warn_of};
use crate::{
    http::urls,
    model::{BatchId, CollectionName, Digest, FileName, Incomparable, Invalid, RandomId, Time, Version, causes},
    tls::{self, HostName},
};

const CONNECT_TIME: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
pub struct Server {
    /// The server's address
    #[arg(long, env = "BATCHVAULT_URL", default_value = "http://127.0.0.1:8080", global = true)]
    url: String,
    /// A token; other users of this machine can see a flag, but not the variable
    #[arg(long, env = "BATCHVAULT_TOKEN", hide_env_values = true, global = true)]
    token: Option<String>,
    /// Trust this authority's certificate, or the server's own, in the place of the system's roots
    #[arg(long, env = "BATCHVAULT_CA_CERT", value_name = "FILE", global = true)]
    ca_cert: Option<PathBuf>,
    /// How often to try again when the server or the network fails
    #[arg(long, env = "BATCHVAULT_RETRIES", default_value_t = 5, value_name = "N", global = true)]
    retries: u32,
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    pub url: String,
    token: String,
    retries: u32,
}

/// The server's `application/problem+json`.
#[derive(Debug, Deserialize, thiserror::Error)]
#[error("{detail}")]
pub struct Refused {
    pub status: u16,
    pub code: String,
    detail: String,
}

pub fn status(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Refused>().map(|refused| refused.status)
}

/// Whether every other batch of the command would be refused too.
pub fn refuses_all(error: &anyhow::Error) -> bool {
    matches!(status(error), Some(401 | 403 | 507))
}

/// Whether the same request may well succeed in a moment.
fn can_pass(error: &anyhow::Error) -> bool {
    error.is::<reqwest::Error>() || matches!(status(error), Some(408 | 412 | 429 | 502..=504))
}

/// Whether the command would fail the same way until someone changes something: a refusal, or a local fault.
pub fn is_final(error: &anyhow::Error) -> bool {
    let is_server_fault =
        |refused: &Refused| refused.status >= 500 && refused.status != 507 && refused.code != "damaged";
    !can_pass(error) && !error.downcast_ref().is_some_and(is_server_fault)
}

impl Server {
    pub fn client(&self) -> anyhow::Result<Client> {
        let token = self.token.as_deref().map(|token| token.trim_start_matches('\u{feff}').trim());
        let token = token.filter(|token| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()));
        let token =
            token.ok_or(Failure::Usage("set BATCHVAULT_TOKEN; the server prints where its admin token is".into()))?;
        let url = reqwest::Url::parse(&self.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or(Failure::Usage("write BATCHVAULT_URL as http://127.0.0.1:8080".into()))?;
        let mut http = tls::client_for(&url).connect_timeout(CONNECT_TIME);
        if let Some(path) = &self.ca_cert {
            let trust = tls::trusting(path, HostName::Checked).map_err(Failure::Usage)?;
            http = http.tls_backend_preconfigured(trust.with_no_client_auth());
        }
        Ok(Client {
            http: http.build()?,
            url: url.as_str().trim_end_matches('/').into(),
            token: token.into(),
            retries: self.retries,
        })
    }
}

impl Client {
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    /// Anything but a success is an error.
    pub async fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let response = request.send().await.map_err(reqwest::Error::without_url);
        if let Some(cause) =
            response.as_ref().err().map(|error| causes(error)).filter(|cause| cause.contains(tls::UNTRUSTED))
        {
            anyhow::bail!("{} is not trusted; --ca-cert names whom to trust: {cause}", self.url);
        }
        let response = response.with_context(|| format!("the request to {} failed", self.url))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let foreign = |_| Refused {
            status: status.as_u16(),
            code: String::new(),
            detail: format!("{} answered {status}", self.url),
        };
        Err(response.json().await.unwrap_or_else(foreign).into())
    }

    /// Repeats `attempt` while it fails for a reason that can pass. It must be safe to repeat.
    pub async fn retrying<T>(&self, mut attempt: impl AsyncFnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
        for failures in 0..self.retries {
            match attempt().await {
                Err(error) if can_pass(&error) => {
                    let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(failures)).min(LONGEST_PAUSE);
                    tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
                }
                outcome => return outcome,
            }
        }
        attempt().await
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.retrying(async || Ok(self.send(self.request(Method::GET, path)).await?.json().await?)).await
    }

    /// Tells whether there is something at a path, as far as the token may know.
    pub async fn has(&self, path: &str) -> anyhow::Result<bool> {
        match self.retrying(async || self.send(self.request(Method::HEAD, path)).await).await {
            Err(error) if matches!(error.downcast_ref(), Some(Refused { status: 403 | 404, .. })) => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    /// Sends a write under an idempotency key, so that it is applied once however often it has to be sent.
    pub async fn write(&self, method: Method, path: &str, body: Option<&impl Serialize>) -> anyhow::Result<Response> {
        let key = RandomId::generate().to_string();
        let request = || {
            let request = self.request(method.clone(), path).header("idempotency-key", &key);
            body.into_iter().fold(request, RequestBuilder::json)
        };
        self.retrying(async || self.send(request()).await).await
    }

    pub async fn delete(&self, path: &str) -> anyhow::Result<Response> {
        self.write(Method::DELETE, path, None::<&()>).await
    }

    /// Visits every item of a list as the server wrote it, so that long numbers keep their digits.
    /// `path` ends where a parameter can follow. What a search has passed over is said on standard error.
    pub async fn each<T: DeserializeOwned>(
        &self,
        path: &str,
        mut visit: impl FnMut(&RawValue, T) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        #[derive(Deserialize)]
        struct Page {
            #[serde(alias = "files")]
            items: Vec<Box<RawValue>>,
            next_cursor: Option<String>,
            #[serde(default)]
            incomparable: Incomparable,
        }
        let mut incomparable = Incomparable::default();
        let mut cursor = Some(String::new());
        while let Some(position) = cursor {
            let page: Page = self.get(&format!("{path}limit=1000&cursor={}", urls::escape(&position))).await?;
            page.items.iter().try_for_each(|item| visit(item, serde_json::from_str(item.get())?))?;
            super::output::check_is_read()?;
            incomparable.add_all(&page.incomparable);
            cursor = page.next_cursor;
        }
        warn_of(&incomparable);
        Ok(())
    }
}

/// Returns `key=value&` for each value.
pub fn parameter(key: &str, values: impl IntoIterator<Item: Display>) -> String {
    values.into_iter().map(|value| format!("{key}={}&", urls::escape(&value.to_string()))).collect()
}

#[derive(Deserialize)]
pub struct RemoteBatch {
    pub version: Version,
    pub files: Vec<RemoteFile>,
}

#[derive(Clone, Deserialize)]
pub struct RemoteFile {
    pub name: FileName,
    pub size: u64,
    pub blake3: Digest,
    pub content_type: String,
    pub modified_at: Time,
}

/// `COLLECTION`, or `COLLECTION/BATCH`. The id can have slashes of its own.
#[derive(Clone)]
pub struct Place {
    pub collection: CollectionName,
    pub batch: Option<BatchId>,
}

impl FromStr for Place {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (collection, batch) = text.split_once('/').unwrap_or((text, ""));
        Ok(Self { collection: collection.parse()?, batch: (!batch.is_empty()).then(|| batch.parse()).transpose()? })
    }
}

impl Place {
    pub fn batch_url(&self) -> Result<String, Failure> {
        Ok(urls::batch(&self.collection, self.batch()?))
    }

    pub fn batch(&self) -> Result<&BatchId, Failure> {
        self.batch
            .as_ref()
            .ok_or_else(|| Failure::Usage(format!("name a batch, as {}/CL-2026-0042", self.collection.as_str())))
    }
}
