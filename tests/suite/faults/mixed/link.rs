//! A network link that can be cut. A cut one refuses nothing and closes nothing: it only carries no more.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    runtime::Runtime,
    sync::watch,
};

use crate::support::runtime;

pub struct Link {
    pub port: u16,
    is_up: watch::Sender<bool>,
    _runtime: Runtime,
}

/// What was sent during a cut arrives after it, as it does when TCP sends it again.
async fn carry(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, mut is_up: watch::Receiver<bool>) -> Option<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = from.read(&mut buffer).await.unwrap_or(0);
        is_up.wait_for(|is_up| *is_up).await.ok()?;
        to.write_all(buffer.get(..length).filter(|bytes| !bytes.is_empty())?).await.ok()?;
    }
}

impl Link {
    pub fn to(target: u16) -> Self {
        let runtime = runtime();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let (is_up, watcher) = watch::channel(true);
        runtime.spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let far = TcpStream::connect(("127.0.0.1", target)).await.unwrap();
                [&near, &far].iter().for_each(|socket| socket.set_nodelay(true).unwrap());
                let (from_near, to_near) = near.into_split();
                let (from_far, to_far) = far.into_split();
                tokio::spawn(carry(from_near, to_far, watcher.clone()));
                tokio::spawn(carry(from_far, to_near, watcher.clone()));
            }
        });
        Self { port, is_up, _runtime: runtime }
    }

    pub fn cut_during(&self, work: impl FnOnce()) {
        self.is_up.send_replace(false);
        let _mend = crate::support::Finally(|| _ = self.is_up.send_replace(true));
        work();
    }
}
