//! Runs an operator's command on one file, within bounds, and leaves none of its processes behind.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    pin::pin,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use rustix::process::{Pid, Signal, kill_process_group, setpriority_pgrp};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStdin, Command},
    sync::{Semaphore, SemaphorePermit},
};

use super::{Hook, HookKind};
use crate::{
    error::{self, Error},
    model::{BatchId, Blob, CollectionName, FileName, limits},
    threads::blocking,
};

/// How much of what a program says is passed on in a message.
const QUOTED_BYTES: usize = 1000;
/// A processor gives way to requests.
const PROCESSOR_NICENESS: i32 = 15;
/// All else in the server's environment may be a secret.
const INHERITED: [&str; 6] = ["PATH", "HOME", "LANG", "LC_ALL", "TMPDIR", "TZ"];

pub struct Program {
    pub(super) hook: Hook,
    pub(super) types: Option<Vec<String>>,
    pub(super) command: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    /// That of the hooks file.
    pub(super) folder: PathBuf,
    pub(super) timeout: Duration,
    pub(super) slots: Semaphore,
}

/// The file that a program is run on.
pub struct Subject<'a> {
    pub collection: &'a CollectionName,
    /// A batch that is to get a serial number has none yet.
    pub batch: Option<&'a BatchId>,
    pub name: &'a FileName,
    pub content_type: &'a str,
    pub blob: Blob,
}

pub struct Exit {
    pub status: ExitStatus,
    pub output: Vec<u8>,
    /// The start of its standard error.
    pub errors: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("its command cannot be run: {0}")]
    System(#[from] io::Error),
    #[error("it took more than {0:?}")]
    TimedOut(Duration),
    #[error("it printed more than 1 MiB")]
    TooMuchOutput,
    #[error(transparent)]
    Input(#[from] Error),
}

/// The leave to run a program once.
pub struct Slot<'a> {
    program: &'a Program,
    _permit: SemaphorePermit<'a>,
}

/// Kills a process group when it is dropped.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}

/// Returns what a program has printed, as one short line.
pub fn one_line(printed: &[u8]) -> String {
    let text = String::from_utf8_lossy(&printed[..printed.len().min(QUOTED_BYTES)]);
    itertools::join(text.split(|letter: char| letter.is_control()).map(str::trim).filter(|part| !part.is_empty()), " ")
}

impl Program {
    pub(super) fn takes(&self, content_type: &str) -> bool {
        self.types.as_ref().is_none_or(|types| types.iter().any(|prefix| content_type.starts_with(prefix)))
    }

    pub(super) async fn slot(&self) -> Slot<'_> {
        Slot { program: self, _permit: self.slots.acquire().await.expect("the semaphore is never closed") }
    }

    /// Given a bare name and a cleared environment, the standard library would fork the whole server to find it.
    pub(super) fn executable(&self) -> io::Result<PathBuf> {
        let name = &self.command[0];
        let path = self.env.get("PATH").map(Into::into).or_else(|| std::env::var_os("PATH")).unwrap_or_default();
        let folders = if name.contains('/') { vec![PathBuf::new()] } else { std::env::split_paths(&path).collect() };
        let found = folders.iter().map(|folder| self.folder.join(folder).join(name)).find(|path| path.is_file());
        found.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, format!("there is no program {name:?}")))
    }

    fn command(&self, executable: &Path, Subject { collection, batch, name, content_type, blob }: &Subject) -> Command {
        let mut command = Command::new(executable);
        command.args(&self.command[1..]).current_dir(&self.folder).process_group(0).env_clear();
        command.envs(INHERITED.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)))).envs(&self.env);
        command.envs([
            ("BATCHVAULT_COLLECTION", collection.as_str()),
            ("BATCHVAULT_BATCH", batch.map_or("", BatchId::as_str)),
            ("BATCHVAULT_NAME", name.as_str()),
            ("BATCHVAULT_TYPE", content_type),
            ("BATCHVAULT_SIZE", &blob.size.to_string()),
            ("BATCHVAULT_BLAKE3", &blob.blake3.to_string()),
        ]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}

impl Slot<'_> {
    pub async fn run(
        self,
        subject: &Subject<'_>,
        input: impl Stream<Item = error::Result<Bytes>>,
    ) -> Result<Exit, Failure> {
        let Program { hook, timeout, .. } = self.program;
        let mut command = self.program.command(&self.program.executable()?, subject);
        let start = move || {
            let child = command.spawn()?;
            let leader = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).expect("it has not been waited for");
            io::Result::Ok((child, Group(leader)))
        };
        let (child, group) = blocking(start).await?;
        if hook.kind == HookKind::Processor {
            let _ = setpriority_pgrp(Some(group.0), PROCESSOR_NICENESS);
        }
        tokio::time::timeout(*timeout, converse(child, group, input)).await.map_err(|_| Failure::TimedOut(*timeout))?
    }
}

async fn converse(
    mut child: Child,
    group: Group,
    input: impl Stream<Item = error::Result<Bytes>>,
) -> Result<Exit, Failure> {
    let pipes = child.stdin.take().zip(child.stdout.take().zip(child.stderr.take()));
    let (stdin, (mut stdout, mut stderr)) = pipes.expect("all three are pipes");
    let status = async {
        let status = child.wait().await?;
        // What it has left running would keep the pipes open.
        drop(group);
        Ok(status)
    };
    let output = async {
        let output = start_of(&mut stdout, limits::ANNOTATION_BYTES + 3).await?;
        // There is room for a line break after the longest annotation.
        if output.len() > limits::ANNOTATION_BYTES + 2 { Err(Failure::TooMuchOutput) } else { Ok(output) }
    };
    let errors = async {
        let start = start_of(&mut stderr, QUOTED_BYTES).await?;
        tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await?;
        Ok(start)
    };
    let ((), status, output, errors) = tokio::try_join!(feed(stdin, input), status, output, errors)?;
    Ok(Exit { status, output, errors })
}

async fn feed(mut stdin: ChildStdin, input: impl Stream<Item = error::Result<Bytes>>) -> Result<(), Failure> {
    let mut input = pin!(input);
    // A program may have seen enough before the end.
    while let Some(piece) = input.try_next().await?
        && stdin.write_all(&piece).await.is_ok()
    {}
    Ok(())
}

async fn start_of(pipe: &mut (impl AsyncRead + Unpin), bytes: usize) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    pipe.take(bytes as u64).read_to_end(&mut start).await.map(|_| start)
}
