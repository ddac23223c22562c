//! Decoders meet hostile files, and some abort on a huge allocation. So they run in children of the same binary, one
//! job at a time, and a child that dies takes only its job with it.

mod job;

use std::{io, path::PathBuf, pin::pin, process::Stdio, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
    sync::Semaphore,
    time::timeout,
};

use self::job::Described;
pub use self::job::{Job, serve_jobs};
use super::{Unviewable, Viewed, probe::needed_parts};
use crate::{
    error::{Error, Result},
    model::Media,
    packs::FileSlice,
    threads::blocking,
};

const MEMORY_BYTES: u64 = 1 << 30;
const MAX_ANSWER_BYTES: u64 = 512 << 20;
#[cfg(target_os = "linux")]
const PIPE_BYTES: usize = 1 << 20;
const PROBES_AT_ONCE: usize = 2;

pub struct Decoders {
    executable: PathBuf,
    idle: Mutex<Vec<Child>>,
    /// Uploads have children of their own, so they do not wait for thumbnails.
    probing: Semaphore,
}

/// Starts a program that gets nothing of the server's, under a limit on its memory.
pub(super) async fn spawn_confined(mut command: Command, memory_bytes: u64) -> io::Result<Child> {
    let inherited = ["PATH", "HOME", "TMPDIR"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    // The allocator would reserve the whole limit at once, and each thread's stack counts against it.
    let tuning = [("MIMALLOC_ARENA_RESERVE", "32MiB"), ("RAYON_NUM_THREADS", "4"), ("VIPS_CONCURRENCY", "2")];
    command.env_clear().envs(inherited).envs(tuning).stdout(Stdio::piped()).process_group(0).kill_on_drop(true);
    blocking(move || {
        let child = command.spawn()?;
        limit_memory(&child, memory_bytes)?;
        Ok(child)
    })
    .await
}

#[cfg(target_os = "linux")]
fn limit_memory(child: &Child, bytes: u64) -> io::Result<()> {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    let id = child.id().expect("it has not been waited for");
    for (resource, limit) in [(Resource::Data, bytes), (Resource::Core, 0)] {
        prlimit(Pid::from_raw(id.cast_signed()), resource, Rlimit { current: Some(limit), maximum: Some(limit) })?;
    }
    // Where the machine runs out of memory, the kernel should kill this first.
    let _ = std::fs::write(format!("/proc/{id}/oom_score_adj"), "1000");
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn limit_memory(_: &Child, _: u64) -> io::Result<()> {
    Ok(())
}

impl Decoders {
    pub fn new(executable: PathBuf) -> Self {
        Self { executable, idle: Mutex::default(), probing: Semaphore::new(PROBES_AT_ONCE) }
    }

    /// Ends the idle children, which still have their last files in memory.
    pub fn end_idle(&self) {
        self.idle.lock().clear();
    }

    async fn child(&self) -> io::Result<Child> {
        while let Some(mut child) = { self.idle.lock().pop() } {
            if child.try_wait()?.is_none() {
                return Ok(child);
            }
        }
        let mut command = Command::new(&self.executable);
        command.arg0("batchvault").arg("decode").stdin(Stdio::piped()).stderr(Stdio::null());
        let child = spawn_confined(command, MEMORY_BYTES).await?;
        #[cfg(target_os = "linux")]
        child.stdin.iter().for_each(|pipe| _ = rustix::pipe::fcntl_setpipe_size(pipe, PIPE_BYTES));
        Ok(child)
    }

    /// `input` has `size` bytes. The caller bounds how many jobs run at once.
    pub async fn run<T: DeserializeOwned>(
        &self,
        job: &Job,
        (size, input): (u64, impl Stream<Item = Result<Bytes>>),
    ) -> Result<Viewed<T>> {
        let died = || Ok(Err(Unviewable::because("it has crashed its decoder, or needs more than 1 GiB")));
        let mut child = self.child().await?;
        let (requests, answers) = child.stdin.as_mut().zip(child.stdout.as_mut()).expect("both are pipes");
        let order = postcard::to_stdvec(job).expect("a job is plain data");
        let start = [&(order.len() as u64).to_be_bytes(), order.as_slice(), &size.to_be_bytes()].concat();
        let mut pieces = pin!(stream::iter([Ok(start.into())]).chain(input));
        while let Some(piece) = pieces.try_next().await? {
            if requests.write_all(&piece).await.is_err() {
                return died();
            }
        }
        let answering = async {
            let length = answers.read_u64().await.ok().filter(|length| *length <= MAX_ANSWER_BYTES)?;
            let mut answer = vec![0; length as usize];
            answers.read_exact(&mut answer).await.ok()?;
            postcard::from_bytes::<(Viewed<T>, bool)>(&answer).ok()
        };
        match timeout(job.time_limit(), answering).await {
            Ok(Some((outcome, is_reusable))) => {
                self.idle.lock().extend(is_reusable.then_some(child));
                Ok(outcome)
            }
            Ok(None) => died(),
            Err(_) => Ok(Err(Unviewable::because(format!("it takes more than {:?} to decode", job.time_limit())))),
        }
    }

    /// Reads the facts of files that are [probed in a child](super::Probe::InChild). It fails for all if one of them
    /// kills that.
    pub async fn describe(&self, files: Vec<(&str, FileSlice)>) -> Result<Viewed<Vec<Option<Media>>>> {
        let mut listed = Vec::new();
        let mut parts = Vec::new();
        for (content_type, file) in files {
            let ends = needed_parts(content_type, file.size()).map(|range| file.part(range));
            listed.push((content_type.into(), ends.each_ref().map(|end| end.size() as usize)));
            parts.extend(ends);
        }
        let size = parts.iter().map(FileSlice::size).sum();
        let input = stream::iter(parts).flat_map(FileSlice::pieces).map_err(Error::from);
        let _place = self.probing.acquire().await;
        let described: Viewed<Vec<Described>> = self.run(&Job::Describe(listed), (size, input)).await?;
        Ok(described.map(|all| all.into_iter().map(Into::into).collect()))
    }
}

impl Job {
    fn time_limit(&self) -> Duration {
        Duration::from_secs(match self {
            Self::Describe(_) => 10,
            Self::Thumbnail { .. } | Self::Frame { .. } => 20,
            Self::Bind { .. } => 120,
        })
    }
}
