//! The pool of connections, with their TLS and their session settings.

use std::{net::IpAddr, time::Duration};

use deadpool_postgres::{Hook, HookError, Manager, Pool, Runtime};
use percent_encoding::percent_decode_str;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use rustls_platform_verifier::ConfigVerifierExt;
use tokio_postgres::{
    Config,
    config::{Host, SslMode},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::model::causes;

const CONNECT_TIME: Duration = Duration::from_secs(3);
/// Every statement is a lookup by the primary key, and a plan made while the table was small must stay one.
/// A server that dies inside a transaction must not keep its locks. A commit is durable whatever the default.
const SESSION: &str = "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
    SET plan_cache_mode = force_generic_plan;
    SET statement_timeout = '120s'; SET idle_in_transaction_session_timeout = '15s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub fn pool(url: &str, connections: usize) -> Result<Pool, String> {
    crate::tls::install();
    // The driver knows neither of libpq's parameters for checking a certificate.
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    let is_tls = |pair: &&str| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert=");
    let (tls_pairs, other_pairs): (Vec<&str>, Vec<&str>) = query.split('&').partition(is_tls);
    let tls_value = |key: &str| tls_pairs.iter().find_map(|pair| pair.strip_prefix(key));
    let mut config: Config = format!("{address}?{}", other_pairs.join("&")).parse().map_err(|error| causes(&error))?;
    if config.get_password().is_none()
        && let Ok(password) = std::env::var("PGPASSWORD")
    {
        config.password(password);
    }
    let wants_tls = match tls_value("sslmode=") {
        Some("disable") => false,
        Some("require" | "verify-ca" | "verify-full") => true,
        None => !tls_pairs.is_empty() || !config.get_hosts().iter().all(is_local),
        Some(_) => return Err("sslmode must be verify-full, or disable on a network that you trust".into()),
    };
    config.ssl_mode(if wants_tls { SslMode::Require } else { SslMode::Disable }).application_name("batchvault");
    let tls = match tls_value("sslrootcert=").filter(|path| *path != "system") {
        Some(path) => trusting(read_roots(&percent_decode_str(path).decode_utf8_lossy())?),
        None if wants_tls => ClientConfig::with_platform_verifier().map_err(|error| causes(&error))?,
        None => trusting(RootCertStore::empty()),
    };
    let set_up =
        Hook::async_fn(|client, _| Box::pin(async { client.batch_execute(SESSION).await.map_err(HookError::Backend) }));
    Pool::builder(Manager::new(config, MakeRustlsConnect::new(tls)))
        .max_size(connections)
        .runtime(Runtime::Tokio1)
        .create_timeout(Some(CONNECT_TIME))
        .wait_timeout(Some(super::PATIENCE))
        .post_create(set_up)
        .build()
        .map_err(|error| causes(&error))
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => name == "localhost" || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()),
        Host::Unix(_) => true,
    }
}

fn read_roots(path: &str) -> Result<RootCertStore, String> {
    let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.map_err(|error| format!("cannot read {path}: {error}"))?);
    Ok(roots)
}

fn trusting(roots: RootCertStore) -> ClientConfig {
    let provider = rustls::crypto::CryptoProvider::get_default().expect("it was installed").clone();
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    builder.expect("ring has every version").with_root_certificates(roots).with_no_client_auth()
}
