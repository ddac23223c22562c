//! `batchvault serve`.

mod admin;
mod backups;
mod log;
mod network;
mod sign_in;
mod workers;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use axum::http::HeaderValue;
use bytesize::ByteSize;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{
    backend::Backend,
    hooks::HookFile,
    http::{self, App, Options},
    memory,
    vault::{Settings, Vault},
};

/// For the journal, sled, listeners and background work.
const OWN_DESCRIPTORS: u64 = 128;
const MAX_CONNECTIONS: u64 = 4096;
/// Beyond one for each connection, which an archive that is being unpacked can hold.
const SPARE_BLOCKING_THREADS: usize = 512;

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    backend: Backend,
    /// How clients reach this server, for links and signing in [default: each request's Host]
    #[arg(long, env = "BATCHVAULT_PUBLIC_URL", value_name = "URL", value_parser = base_url)]
    public_url: Option<String>,
    /// A web origin whose pages may call the API; repeat it for several
    #[arg(long, env = "BATCHVAULT_CORS_ORIGIN", value_name = "ORIGIN", value_delimiter = ',', value_parser = origin)]
    cors_origin: Vec<HeaderValue>,
    /// A TOML file of webhooks, processors and gates
    #[arg(long, env = "BATCHVAULT_HOOKS", value_name = "FILE")]
    hooks: Option<PathBuf>,
    /// The memory that requests and caches share; large requests wait for their part of it
    #[arg(long, env = "BATCHVAULT_MEMORY", default_value = "1GiB", value_name = "SIZE", value_parser = budget)]
    memory: ByteSize,
    /// The most disk that thumbnails take
    #[arg(long, env = "BATCHVAULT_PREVIEW_CACHE", default_value = "1GiB", value_name = "SIZE")]
    preview_cache: ByteSize,
    /// The largest upload, also after unpacking
    #[arg(long, env = "BATCHVAULT_MAX_UPLOAD_BYTES", default_value = "256GiB", value_name = "SIZE")]
    max_upload_bytes: ByteSize,
    /// Drop a client that neither sends nor takes a byte for this long
    #[arg(long, env = "BATCHVAULT_STALL_SECONDS", default_value_t = 60, value_name = "N", value_parser = seconds(1))]
    stall_seconds: u64,
    /// How long a connection stays open between requests; keep it above the load balancer's own limit
    #[arg(long, env = "BATCHVAULT_IDLE_SECONDS", default_value_t = 620, value_name = "N", value_parser = seconds(1))]
    idle_seconds: u64,
    /// How long running requests get to finish at a shutdown
    #[arg(long, env = "BATCHVAULT_SHUTDOWN_SECONDS", default_value_t = 30, value_name = "N", value_parser = seconds(0))]
    shutdown_seconds: u64,
    #[command(flatten)]
    workers: workers::Workers,
    /// How long a replaced pack stays for downloads that are still reading it
    #[arg(long, env = "BATCHVAULT_GRACE_SECONDS", default_value_t = 3600, value_name = "N", value_parser = seconds(0))]
    grace_seconds: u64,
    /// How long erased rows and pruned bytes may wait, so that one rewrite takes many off the disk
    #[arg(long, env = "BATCHVAULT_COMPACT_SECONDS", default_value_t = 43_200, value_name = "N", value_parser = seconds(0))]
    compact_seconds: u64,
    /// How long a resumable upload lasts after its last bytes
    #[arg(long, env = "BATCHVAULT_UPLOAD_SECONDS", default_value_t = 86_400, value_name = "N", value_parser = seconds(1))]
    upload_seconds: u64,
    /// The least level to log: error, warn, or info, which has a line per request
    #[arg(long, env = "BATCHVAULT_LOG", default_value = "info", value_name = "LEVEL")]
    log: tracing::Level,
    #[command(flatten)]
    network: network::Network,
    #[command(flatten)]
    sign_in: sign_in::SignIn,
    #[command(flatten)]
    backups: backups::Backups,
}

fn seconds(least: u64) -> impl clap::builder::TypedValueParser<Value = u64> {
    clap::value_parser!(u64).range(least..=365 * 24 * 3600)
}

fn budget(text: &str) -> Result<ByteSize, String> {
    let least = ByteSize(memory::MIN_BYTES);
    Some(text.parse()?).filter(|size| *size >= least).ok_or(format!("it must be at least {least}"))
}

fn base_url(text: &str) -> Result<String, &'static str> {
    let is_web = text.starts_with("http://") || text.starts_with("https://");
    is_web.then(|| text.trim_end_matches('/').into()).ok_or("write it as https://archive.example.com")
}

fn origin(text: &str) -> Result<HeaderValue, &'static str> {
    let origin = base_url(text.trim()).ok().filter(|origin| origin.matches('/').count() == 2 && !origin.contains('*'));
    origin
        .and_then(|origin| origin.to_lowercase().try_into().ok())
        .ok_or("write one origin, as https://app.example.com")
}

impl Serve {
    pub fn run(self) -> anyhow::Result<()> {
        log::start(self.log);
        let max_connections = connection_limit();
        let mut builder = crate::threads::runtime();
        builder.max_blocking_threads(max_connections + SPARE_BLOCKING_THREADS).on_thread_park(log::flush);
        let runtime = builder.build()?;
        let outcome = runtime.block_on(self.serve(max_connections));
        runtime.shutdown_timeout(Duration::from_secs(1));
        log::flush();
        outcome
    }

    async fn serve(self, max_connections: usize) -> anyhow::Result<()> {
        let settings = Settings {
            max_upload_bytes: self.max_upload_bytes.0.min(1 << 50),
            memory_bytes: self.memory.0,
            preview_cache_bytes: self.preview_cache.0,
            scrub_pause: self.workers.scrub_pause(),
            grace: Duration::from_secs(self.grace_seconds),
            compact_after: Duration::from_secs(self.compact_seconds),
            upload_lifetime: Duration::from_secs(self.upload_seconds),
            hooks: self.hooks.as_deref().map(HookFile::read).transpose()?.unwrap_or_default(),
            backups: self.backups.settings()?,
            provider: self.sign_in.provider(),
            session_idle_time: self.sign_in.session_idle_time(),
            ..Settings::default()
        };
        let address = self.network.address().await?;
        let options = Options {
            stall_timeout: Duration::from_secs(self.stall_seconds),
            idle_timeout: Duration::from_secs(self.idle_seconds),
            shutdown_timeout: Duration::from_secs(self.shutdown_seconds),
            max_connections,
            cors_origins: self.cors_origin.clone(),
            public_url: self.public_url.clone(),
            certificate: self.network.certificate()?,
            trusted_proxies: self.network.trusted_proxy.clone(),
            ..Options::default()
        };
        // A container's new volume often belongs to another user, whose server has never run there.
        if self.backend.data_dir.join("lock").exists() {
            super::verify::check_owner(&self.backend.data_dir)?;
        }
        // Opening can upgrade the store, so all that can refuse the flags comes first.
        let store = self.backend.open(settings).await?;
        let served = self.serve_from(&store.vault, address, options).await;
        served.and(store.vault.close().await.map_err(Into::into))
    }

    async fn serve_from(self, vault: &Arc<Vault>, address: SocketAddr, options: Options) -> anyhow::Result<()> {
        let token = admin::set_token(vault.as_owner().tokens(), &self.backend).await?;
        let listener = network::listen(address)?;
        let stop = stop_on_signal()?;
        let hooks = vault.as_owner().hooks().start(stop.clone()).await?;
        let scheme = if options.certificate.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr()?);
        let greeting = [
            format!("batchvault is listening on {url}"),
            format!("The admin token is {}", token.place),
            format!("Try: curl -H \"Authorization: Bearer {}\" {url}/v1/collections", token.in_shell),
            format!("Browse at {url}/ and read the API at {url}/docs"),
        ];
        // The output may be a file on a full disk.
        super::output::line(greeting.join("\n")).unwrap_or_else(|error| super::output::warn(&error));

        tracing::info!("{}", vault.as_owner().thumbnail_support());
        self.workers.start(vault, &stop);
        self.backups.start(vault, &stop);
        http::serve(App::new(vault.clone(), options), listener, stop).await;
        Ok(hooks.await?)
    }
}

/// Each connection can have a pack or a spool file open beside its socket.
fn connection_limit() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let wanted = 2 * MAX_CONNECTIONS + OWN_DESCRIPTORS;
    // Where this is refused, the present limit stands.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(maximum.unwrap_or(u64::MAX).min(2 * wanted)), maximum });
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(wanted);
    (descriptors.saturating_sub(OWN_DESCRIPTORS) / 2).max(8) as usize
}

fn stop_on_signal() -> anyhow::Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let mut signals = signal(kind)?;
        let stop = stop.clone();
        tokio::spawn(async move {
            signals.recv().await;
            tracing::info!("stopping once running requests have finished");
            stop.cancel();
        });
    }
    Ok(stop)
}
