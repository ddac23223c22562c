//! The server's own log, on standard error.
//!
//! A write for each request would cost a twentieth of a small download. So requests' lines gather until a thread of the
//! runtime has nothing to do, or another kind of line comes.

use std::{
    io::{self, BufWriter, IsTerminal, Stderr, Write},
    sync::LazyLock,
};

use parking_lot::{Mutex, MutexGuard};
use tracing::{Level, Metadata};
use tracing_subscriber::{filter::Targets, fmt::MakeWriter, layer::SubscriberExt, util::SubscriberInitExt};

const REQUESTS: &str = "request";

static OUTPUT: LazyLock<Mutex<BufWriter<Stderr>>> = LazyLock::new(|| BufWriter::new(io::stderr()).into());

/// Libraries are left out: the EXIF parser's spans spell out a picture's bytes.
pub fn start(level: Level) {
    let lines = tracing_subscriber::fmt::layer().with_writer(Lines).log_internal_errors(false);
    let ours = Targets::new().with_targets([("batchvault", level), (REQUESTS, level)]);
    tracing_subscriber::registry().with(ours).with(lines.with_ansi(io::stderr().is_terminal())).init();
}

/// A log that cannot be written stops nothing.
pub fn flush() {
    let _ = OUTPUT.lock().flush();
}

struct Lines;

struct Line {
    output: MutexGuard<'static, BufWriter<Stderr>>,
    can_wait: bool,
}

impl MakeWriter<'_> for Lines {
    type Writer = Line;

    fn make_writer(&self) -> Line {
        Line { output: OUTPUT.lock(), can_wait: false }
    }

    fn make_writer_for(&self, line: &Metadata<'_>) -> Line {
        Line { can_wait: line.target() == REQUESTS, ..self.make_writer() }
    }
}

impl Write for Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.write_all(bytes)?;
        if self.can_wait { Ok(bytes.len()) } else { self.flush().map(|()| bytes.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}
