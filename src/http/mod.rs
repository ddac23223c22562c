//! Routes, authentication, errors and the OpenAPI document. A handler parses, calls the vault and renders.

mod answer;
mod arrival;
mod body;
mod caller;
mod conditional;
mod cors;
mod download;
mod failures;
mod metrics;
mod observe;
mod openapi;
mod page;
mod params;
mod problem;
mod routes;
mod server;
mod sheets;
pub mod spreadsheet;
pub mod urls;
pub mod views;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    http::{HeaderValue, Method, StatusCode},
    middleware,
};
use ipnet::IpNet;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower_http::catch_panic::CatchPanicLayer;

pub use self::{conditional::parse_range, openapi::document, server::serve};
use self::{failures::Failures, metrics::Metrics, problem::Problem};
use crate::{tls::Certificate, vault::Vault};

#[derive(Clone, Debug)]
pub struct Options {
    /// A client that neither sends nor takes a byte for this long is dropped. A slow one never is.
    pub stall_timeout: Duration,
    /// How long a connection stays open between two requests.
    pub idle_timeout: Duration,
    /// How long running requests get to finish at a shutdown.
    pub shutdown_timeout: Duration,
    pub max_connections: usize,
    /// The web origins whose pages may call the API.
    pub cors_origins: Vec<HeaderValue>,
    /// How clients reach this server, for links. By default it is taken from each request.
    pub public_url: Option<String>,
    /// With one, it speaks HTTPS alone.
    pub certificate: Option<Arc<Certificate>>,
    /// Whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Vec<IpNet>,
    /// How long a refusal waits at most, for an address that keeps showing bad credentials.
    pub longest_failure_delay: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            stall_timeout: Duration::from_secs(60),
            idle_timeout: Duration::from_secs(620),
            shutdown_timeout: Duration::from_secs(30),
            max_connections: 1024,
            cors_origins: Vec::new(),
            public_url: None,
            certificate: None,
            trusted_proxies: Vec::new(),
            longest_failure_delay: Duration::from_secs(1),
        }
    }
}

/// What all requests share.
pub struct App {
    vault: Arc<Vault>,
    options: Options,
    metrics: Metrics,
    failures: Failures,
    /// Connections, and writes that outlive theirs.
    tasks: TaskTracker,
    /// Ends the requests that only wait.
    stopping: CancellationToken,
}

type Shared = axum::extract::State<Arc<App>>;
type Result<T> = std::result::Result<T, Problem>;

impl App {
    pub fn new(vault: Arc<Vault>, options: Options) -> Arc<Self> {
        Arc::new(Self {
            metrics: Metrics::new(vault.as_owner().backup().is_some(), options.certificate.clone()),
            failures: Failures::default(),
            vault,
            options,
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
        })
    }
}

fn router(app: &Arc<App>) -> Router {
    let router = Router::from(routes::all())
        .merge(openapi::routes())
        .merge(page::routes())
        .fallback(async || Problem::no_route())
        .method_not_allowed_fallback(async |method: Method| {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", format!("this route takes no {method}"))
        })
        .layer(CatchPanicLayer::custom(|_| axum::response::IntoResponse::into_response(Problem::internal())));
    cors::allow(router, app)
        .layer(middleware::from_fn_with_state(app.clone(), observe::observe))
        .with_state(app.clone())
}
