//! Reads the journal against its checksums, beside writers and compaction.

use std::{path::Path, sync::Arc};

use super::{
    engine::Engine,
    extent::Extent,
    frame::{Frame, journal_damage},
};
use crate::{index::Result, threads::blocking, throttle::Throttle};

/// How much is read between two visits to the throttle.
const STEP_BYTES: usize = 256 << 10;

pub async fn run(engine: &Arc<Engine>, throttle: &Throttle) -> Result<()> {
    let extent = Arc::new(current_extent(engine).await?);
    for path in &extent.paths {
        let Err(error) = read_file(&extent, path, throttle).await else { continue };
        // A file that has left the journal was replaced by a checkpoint, which was read back.
        if current_extent(engine).await?.paths.contains(path) {
            let is_missing = matches!(tokio::fs::try_exists(path).await, Ok(false));
            return Err(if is_missing { journal_damage(&format!("{} is missing", path.display())) } else { error });
        }
    }
    Ok(())
}

async fn current_extent(engine: &Arc<Engine>) -> Result<Extent> {
    let engine = engine.clone();
    blocking(move || engine.log.lock().journal.extent()).await
}

async fn read_file(extent: &Arc<Extent>, path: &Path, throttle: &Throttle) -> Result<()> {
    let extent = extent.clone();
    let path = path.to_owned();
    let mut frames = blocking(move || extent.frames(&path)).await?;
    loop {
        let (step, rest) = blocking(move || (read_step(&mut frames), frames)).await;
        frames = rest;
        match step? {
            0 => return Ok(()),
            bytes => throttle.pass(bytes as u64).await,
        }
    }
}

/// Returns the bytes that it read, which are 0 only at the end.
fn read_step(frames: &mut impl Iterator<Item = Result<Frame>>) -> Result<usize> {
    let mut bytes = 0;
    while bytes < STEP_BYTES
        && let Some(frame) = frames.next()
    {
        bytes += frame?.stored_bytes();
    }
    Ok(bytes)
}
