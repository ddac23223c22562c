//! Storage in an S3 bucket.

use std::{ops::Range, os::unix::fs::FileExt, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream, stream::FuturesUnordered};
use object_store::{
    BackoffConfig, ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey},
    path::Path,
};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Error, PackLog, ReadShape, Result, Sealed, Storage};
use crate::{disk::blocking, model::causes, throttle::Throttle};

const SHAPE: ReadShape = ReadShape { span_bytes: 4 << 20, gap_bytes: 1 << 20, spans_ahead: 2 };
/// S3 takes at most 10,000 parts, of at least 5 MiB, and copies at most 5 GiB in one request.
const PART_BYTES: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;
const MAX_COPY_BYTES: u64 = 5 << 30;
const PARTS_AT_ONCE: usize = 4;
/// Over all uploads.
const KIB_IN_MEMORY: u32 = 96 << 10;
const COPIES_AT_ONCE: usize = 8;

pub struct S3Storage {
    /// Gives up soon, so that a request gets its 503 quickly.
    reader: AmazonS3,
    /// A large part or a copy can take minutes before its answer begins.
    writer: AmazonS3,
    url: String,
    prefix: Path,
    memory: Semaphore,
}

impl S3Storage {
    /// `url` is `s3://bucket/prefix`. The rest comes from the `AWS_*` variables.
    pub fn from_env(url: &str) -> Result<Self> {
        Self::new(url, AmazonS3Builder::from_env())
    }

    pub fn new(url: &str, builder: AmazonS3Builder) -> Result<Self> {
        crate::tls::install();
        let url = url.trim_end_matches('/');
        let place = url.strip_prefix("s3://").unwrap_or(url);
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        let endpoint = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
        let endpoint = endpoint.iter().find_map(|key| builder.get_config_value(key));
        let backoff = BackoffConfig { init_backoff: Duration::from_millis(50), ..BackoffConfig::default() };
        let option = AmazonS3ConfigKey::Client;
        let builder = builder
            .with_bucket_name(bucket)
            .with_allow_http(endpoint.is_some_and(|endpoint| endpoint.starts_with("http://")))
            .with_disable_bulk_delete(true)
            .with_retry(RetryConfig { backoff, max_retries: 3, retry_timeout: Duration::from_secs(3) })
            .with_config(option(ClientConfigKey::ConnectTimeout), "3s")
            .with_config(option(ClientConfigKey::Timeout), "10m");
        Ok(Self {
            reader: builder.clone().with_config(option(ClientConfigKey::ReadTimeout), "5s").build()?,
            writer: builder.build()?,
            url: url.into(),
            prefix: Path::parse(prefix).map_err(|error| Error::Unavailable(error.to_string()))?,
            memory: Semaphore::new(KIB_IN_MEMORY as usize),
        })
    }

    fn key(&self, path: &str) -> Path {
        self.prefix.parts().chain(Path::from(path).parts()).collect()
    }

    async fn room_for(&self, bytes: u64) -> SemaphorePermit<'_> {
        let kib = bytes.div_ceil(1024).min(KIB_IN_MEMORY.into()) as u32;
        self.memory.acquire_many(kib).await.expect("the semaphore is never closed")
    }

    async fn upload<F>(&self, path: &str, size: u64, read: impl Fn(Range<u64>) -> F) -> Result<()>
    where
        F: Future<Output = Result<Bytes>>,
    {
        if size <= PART_BYTES {
            let _room = self.room_for(size).await;
            let put = async { Ok(self.writer.put(&self.key(path), read(0..size).await?.into()).await.map(drop)?) };
            return in_time(size, put).await;
        }
        let part_bytes = PART_BYTES.max(size.div_ceil(MAX_PARTS));
        let mut upload = in_time(0, async { Ok(self.writer.put_multipart(&self.key(path)).await?) }).await?;
        let sent = async {
            let mut starts = (0..size).step_by(part_bytes as usize).peekable();
            let mut sending = FuturesUnordered::new();
            while starts.peek().is_some() || !sending.is_empty() {
                // Parts on the way must go on while this waits, since they hold the room that it waits for.
                tokio::select! {
                    Some(sent) = sending.next() => sent?,
                    room = self.room_for(part_bytes), if starts.peek().is_some() && sending.len() < PARTS_AT_ONCE => {
                        let start = starts.next().unwrap_or(size);
                        let part = upload.put_part(read(start..size.min(start + part_bytes)).await?.into());
                        sending.push(in_time(part_bytes, async move { Ok(part.await.map(|()| drop(room))?) }));
                    }
                }
            }
            Result::Ok(upload.complete().await.map(drop)?)
        };
        let sent = sent.await;
        if sent.is_err() {
            drop(in_time(0, async { Ok(upload.abort().await?) }).await);
        }
        sent
    }

    async fn copy_one(&self, from: &str, to: &str, throttle: &Throttle) -> Result<bool> {
        let Some(size) = self.size(from).await? else { return Ok(false) };
        throttle.pass(size).await;
        match size {
            ..=MAX_COPY_BYTES => self.writer.copy(&self.key(from), &self.key(to)).await?,
            _ => self.upload(to, size, |range| self.read(from, range)).await?,
        }
        Ok(true)
    }
}

/// Allows 5 seconds, and another for each 256 KiB.
async fn in_time<T>(bytes: u64, call: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(Duration::from_secs(5 + (bytes >> 18)), call).await;
    answer.unwrap_or_else(|_| Err(Error::Unavailable("S3 did not answer in time".into())))
}

#[async_trait]
impl Storage for S3Storage {
    async fn publish(&self, path: &str, content: Sealed) -> Result<()> {
        let file = match content {
            Sealed::File(file) => file,
            Sealed::Small(bytes) => {
                let read =
                    |range: Range<u64>| std::future::ready(Ok(bytes.slice(range.start as usize..range.end as usize)));
                return self.upload(path, bytes.len() as u64, read).await;
            }
        };
        let read = |range: Range<u64>| {
            let file = file.clone();
            let mut buffer = vec![0; (range.end - range.start) as usize];
            blocking(move || Ok(file.as_file().read_exact_at(&mut buffer, range.start).map(|()| buffer.into())?))
        };
        self.upload(path, file.as_file().metadata()?.len(), read).await
    }

    fn log(&self) -> Option<&PackLog> {
        None
    }

    async fn read(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        let unreadable = |finding| Err(Error::Unreadable(format!("{} is {finding}", self.location(path))));
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        match self.reader.get_range(&self.key(path), range.clone()).await {
            Ok(bytes) if bytes.len() as u64 == range.end - range.start => Ok(bytes),
            Ok(_) => unreadable("cut short"),
            // object_store has no error of its own for either of these two codes.
            Err(error) if causes(&error).contains("InvalidRange") => unreadable("cut short"),
            Err(error) if causes(&error).contains("NoSuchBucket") => Err(error.into()),
            Err(object_store::Error::NotFound { .. }) => unreadable("missing"),
            Err(error) => Err(error.into()),
        }
    }

    async fn size(&self, path: &str) -> Result<Option<u64>> {
        match self.reader.head(&self.key(path)).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            other => Ok(Some(other?.size)),
        }
    }

    async fn delete(&self, path: &str) -> Result<()> {
        match self.reader.delete(&self.key(path)).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            other => Ok(other?),
        }
    }

    async fn copy(&self, pairs: Vec<(String, String)>, throttle: &Throttle) -> Result<Vec<String>> {
        let copies = stream::iter(pairs)
            .map(|(from, to)| async move { Result::Ok((!self.copy_one(&from, &to, throttle).await?).then_some(from)) });
        let missing: Vec<Option<String>> = copies.buffered(COPIES_AT_ONCE).try_collect().await?;
        Ok(missing.into_iter().flatten().collect())
    }

    async fn delete_folder(&self, folder: &str) -> Result<()> {
        self.list(folder).try_for_each_concurrent(COPIES_AT_ONCE, |path| async move { self.delete(&path).await }).await
    }

    fn list(&self, folder: &str) -> BoxStream<'static, Result<String>> {
        let depth = self.prefix.parts().count();
        let relative = move |object: object_store::ObjectMeta| object.location.parts().skip(depth).collect::<Path>();
        self.reader.list(Some(&self.key(folder))).map_ok(relative).map_ok(String::from).map_err(Error::from).boxed()
    }

    async fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let listing = self.reader.list_with_delimiter(Some(&self.key(folder))).await?;
        Ok(listing.common_prefixes.iter().filter_map(Path::filename).map(String::from).collect())
    }

    fn read_shape(&self) -> ReadShape {
        SHAPE
    }

    fn location(&self, path: &str) -> String {
        format!("{}/{path}", self.url)
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        Self::Unavailable(causes(&error))
    }
}
