//! A real server on loopback, in this process, so that a test can move its clock and stop its calls.

use std::{
    ops::Deref,
    path::{Path, PathBuf},
    sync::Arc,
};

use batchvault::{
    access::Access,
    backend::{Backend, Opened},
    http::{self, App, Options},
    model::RandomId,
    throttle::Throttle,
    vault::{Finding, Settings, Vault, Verification},
};
use futures_util::TryStreamExt;
use tokio::{runtime::Runtime, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use super::{Api, Duration, Hooked, Hooks, TOKEN, TempDir, temp_dir};

pub fn runtime() -> Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
}

pub fn service(variable: &str) -> String {
    // Without its own endpoint and keys, the S3 client would go looking for Amazon's.
    for name in [variable, "AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"] {
        assert!(std::env::var_os(name).is_some(), "{name} is not set; scripts/services prints it");
    }
    std::env::var(variable).unwrap()
}

/// The URL of a new, empty schema.
pub fn new_schema(url: &str) -> String {
    let schema = format!("test_{}", RandomId::generate());
    runtime().block_on(async {
        let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        client.batch_execute(&format!("CREATE SCHEMA {schema}")).await.unwrap();
    });
    format!("{url}?options=-csearch_path%3D{schema}")
}

pub fn new_prefix() -> String {
    format!("{}/{}", service("BATCHVAULT_TEST_S3"), RandomId::generate())
}

pub fn embedded(folder: &Path) -> Backend {
    Backend { data_dir: folder.into(), index: None, index_connections: 8.try_into().unwrap(), packs: None }
}

pub fn shared(folder: &Path) -> Backend {
    Backend {
        index: Some(new_schema(&service("BATCHVAULT_TEST_POSTGRES"))),
        packs: Some(new_prefix()),
        ..embedded(folder)
    }
}

/// The back end that this run of the suite is for.
pub fn chosen(folder: &Path) -> Backend {
    if std::env::var_os("BATCHVAULT_TEST_BACKEND").is_some_and(|name| name == "shared") {
        shared(folder)
    } else {
        embedded(folder)
    }
}

pub struct Server {
    pub api: Api,
    pub hooks: Arc<Hooks>,
    pub backend: Backend,
    pub runtime: Runtime,
    settings: Settings,
    options: Options,
    running: Option<(Opened, CancellationToken, JoinHandle<()>)>,
    _folder: TempDir,
}

impl Deref for Server {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Server {
    pub fn start() -> Self {
        Self::on(chosen)
    }

    pub fn on(backend: impl FnOnce(&Path) -> Backend) -> Self {
        Self::with(backend, Settings::default(), Options::default())
    }

    pub fn with(backend: impl FnOnce(&Path) -> Backend, settings: Settings, options: Options) -> Self {
        let (folder, hooks, api) = (temp_dir(), Arc::default(), Api::new(""));
        let backend = backend(folder.path());
        let mut server =
            Self { api, hooks, backend, runtime: runtime(), settings, options, running: None, _folder: folder };
        server.restart();
        server
    }

    pub fn restart(&mut self) {
        self.stop();
        let stop = CancellationToken::new();
        let (store, url, serving) = self.runtime.block_on(async {
            let mut parts = self.backend.parts(self.backend.lock().unwrap()).await.unwrap();
            parts.index = Arc::new(Hooked(self.hooks.clone(), parts.index));
            parts.packs.storage = Arc::new(Hooked(self.hooks.clone(), parts.packs.storage));
            let store = parts.open(self.settings.clone()).await.unwrap();
            let mut access = Access::new(store.vault.clone());
            access.set_admin(TOKEN, true).await.unwrap();
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let (url, app) = (
                format!("http://{}", listener.local_addr().unwrap()),
                App::new(store.vault.clone(), access, self.options.clone()),
            );
            (store, url, tokio::spawn(http::serve(app, listener, stop.clone())))
        });
        (self.api, self.running) = (Api::new(&url), Some((store, stop, serving)));
    }

    pub fn stop(&mut self) {
        if let Some((store, stop, serving)) = self.running.take() {
            stop.cancel();
            self.runtime.block_on(async { (serving.await.unwrap(), store.vault.close().await.unwrap()) });
        }
    }

    pub fn vault(&self) -> &Arc<Vault> {
        &self.running.as_ref().unwrap().0.vault
    }

    pub fn path(&self, inside: &str) -> PathBuf {
        self.backend.data_dir.join(inside)
    }

    pub fn advance(&self, duration: Duration) {
        self.settings.clock.advance(duration);
    }

    /// The time this far ahead, by the server's clock.
    pub fn after(&self, duration: Duration) -> String {
        self.settings.clock.now().plus(duration).to_string()
    }

    /// Sweeps, waits out the grace period, and sweeps again.
    pub fn reclaim(&self) {
        self.sweep();
        self.advance(self.settings.grace);
        assert_eq!(self.sweep()["failed_batches"], 0);
    }

    pub fn pack_count(&self) -> usize {
        self.runtime.block_on(self.vault().packs.list().try_collect::<Vec<_>>()).unwrap().len()
    }

    #[track_caller]
    pub fn assert_sound(&self) {
        let report = |finding: Finding| panic!("{finding}");
        let check = Verification { throttle: Throttle::default(), report: &report, progress: &drop };
        self.runtime.block_on(self.vault().verify(&check)).unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.stop();
        }
    }
}
