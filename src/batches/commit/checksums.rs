//! The checksums of a change document, against the bytes that they describe.

use std::io::{self, BufRead, BufReader};

use futures_util::TryStreamExt;
use sha2::{Digest as _, Sha256};

use super::{Committer, plan::Changes};
use crate::{
    blobs::Staging,
    error::{Refusal, Result},
    model::{Change, Digest, FileName},
    packs::FileSlice,
    threads::blocking,
};

pub async fn check_uploaded(change: &Change, staging: &mut Staging) -> Result<()> {
    for (name, stated) in &change.files {
        let Some(blob) = staging.files.get(name).map(|staged| staged.blob) else { continue };
        compare(name, "blake3", stated.blake3, blob.blake3)?;
        if stated.sha256.is_some() {
            let bytes = staging.draft.read(&blob).await?;
            compare(name, "sha256", stated.sha256, blocking(|| sha256(bytes)).await?)?;
        }
    }
    Ok(())
}

impl Committer {
    /// Checks the files that are described, but were stored earlier.
    pub(super) async fn check_stored(&self, change: &Change, changes: &Changes) -> Result<()> {
        for (name, file) in &changes.to_check {
            let stated = &change.files[name];
            compare(name, "blake3", stated.blake3, file.blob.blake3)?;
            if stated.sha256.is_some() {
                let mut pieces = self.blobs.packs.read_blob(file.blob, file.location);
                let mut hasher = Sha256::new();
                while let Some(piece) = pieces.try_next().await? {
                    hasher.update(&piece);
                }
                compare(name, "sha256", stated.sha256, Digest(hasher.finalize().into()))?;
            }
        }
        Ok(())
    }
}

fn sha256(bytes: FileSlice) -> io::Result<Digest> {
    let mut reader = BufReader::with_capacity(bytes.size().clamp(1, 1 << 20) as usize, bytes);
    let mut hasher = Sha256::new();
    while let piece @ [_, ..] = reader.fill_buf()? {
        hasher.update(piece);
        let length = piece.len();
        reader.consume(length);
    }
    Ok(Digest(hasher.finalize().into()))
}

fn compare(name: &FileName, algorithm: &str, stated: Option<Digest>, actual: Digest) -> Result<()> {
    match stated.filter(|stated| *stated != actual) {
        Some(stated) => Err(Refusal::ChecksumMismatch.discreetly(
            format!("the {algorithm} of {name} is not {stated}"),
            format!("the {algorithm} of {name} is {actual}, not {stated}"),
        )),
        None => Ok(()),
    }
}
