//! The server's own certificate, which is read again when its files change.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::RwLock;
use rustls::{
    InconsistentKeys, ServerConfig,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;
use x509_cert::der::Decode;

use super::{provider, read_certificates, read_key};
use crate::{model::Time, threads::blocking};

const POLL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Certificate {
    chain_path: PathBuf,
    key_path: PathBuf,
    current: RwLock<Loaded>,
}

#[derive(Debug)]
struct Loaded {
    key: Arc<CertifiedKey>,
    valid_from: Time,
    valid_until: Time,
}

impl Loaded {
    fn read(chain_path: &Path, key_path: &Path) -> Result<Self, String> {
        let chain = read_certificates(chain_path)?;
        let [chain_name, key_name] = [chain_path, key_path].map(|path| path.display());
        let parsed: Result<Vec<_>, _> = chain.iter().map(|der| x509_cert::Certificate::from_der(der)).collect();
        let own = parsed.map_err(|error| format!("{chain_name} is damaged: {error}"))?.swap_remove(0).tbs_certificate;
        if own.version != x509_cert::Version::V3 {
            return Err(format!("{chain_name} is not X.509 version 3; have it issued with a subjectAltName"));
        }
        let validity = own.validity;
        let key = CertifiedKey::from_der(chain, read_key(key_path)?, &provider()).map_err(|error| match error {
            rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => {
                format!("the key in {key_name} does not match the first certificate in {chain_name}")
            }
            rustls::Error::General(_) => {
                format!("the key in {key_name} must be RSA of 2048 bits or more, P-256, P-384 or Ed25519")
            }
            error => format!("cannot use {chain_name} with {key_name}: {error}"),
        })?;
        let time = |time: x509_cert::time::Time| Time::from_seconds(time.to_unix_duration().as_secs().cast_signed());
        Ok(Self { key: key.into(), valid_from: time(validity.not_before), valid_until: time(validity.not_after) })
    }

    fn check_dates(&self) -> Result<(), String> {
        let Self { valid_from, valid_until, .. } = self;
        let is_valid = (*valid_from..=*valid_until).contains(&SystemTime::now().into());
        is_valid
            .then_some(())
            .ok_or_else(|| format!("the certificate is valid only from {valid_from} to {valid_until}"))
    }
}

impl Certificate {
    /// One that has expired is still served, so that the server is there when its renewal comes.
    pub fn open(chain_path: PathBuf, key_path: PathBuf) -> Result<Arc<Self>, String> {
        let loaded = Loaded::read(&chain_path, &key_path)?;
        if let Err(cause) = loaded.check_dates() {
            tracing::error!("{cause}");
        }
        Ok(Arc::new(Self { chain_path, key_path, current: loaded.into() }))
    }

    pub fn expires_at(&self) -> Time {
        self.current.read().valid_until
    }

    pub fn acceptor(self: &Arc<Self>) -> TlsAcceptor {
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let mut config =
            builder.expect("ring has every version").with_no_client_auth().with_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Arc::new(config).into()
    }

    /// Takes up each renewal for new connections. A renewal writes two files, so a bad pair is tried again.
    pub async fn watch(self: Arc<Self>) {
        let mut last_failure = None;
        loop {
            tokio::time::sleep(POLL).await;
            let certificate = self.clone();
            let failure = blocking(move || certificate.renew()).await.err();
            if let Some(cause) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::error!(cause, "the new certificate cannot be used, and the old one stays");
            }
            last_failure = failure;
        }
    }

    fn renew(&self) -> Result<(), String> {
        let loaded = Loaded::read(&self.chain_path, &self.key_path)?;
        if loaded.key.cert != self.current.read().key.cert {
            loaded.check_dates()?;
            tracing::info!(until = %loaded.valid_until, "serving a new certificate");
            *self.current.write() = loaded;
        }
        Ok(())
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.read().key.clone())
    }
}
