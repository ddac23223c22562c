//! The checksums of a change document, against the bytes that they describe.

use std::io::{self, BufRead, BufReader};

use futures_util::TryStreamExt;
use sha2::{Digest as _, Sha256};

use super::plan::Plan;
use crate::{
    disk::blocking,
    model::{Change, Digest, FileName},
    packs::{self, FileSlice},
    vault::{Refusal, Result, Staging, Vault},
};

pub async fn check_uploaded(change: &Change, staging: &mut Staging) -> Result<()> {
    for (name, stated) in &change.files {
        let Some(blob) = staging.files.get(name).map(|staged| staged.blob) else { continue };
        compare(name, "blake3", stated.blake3, blob.blake3)?;
        if stated.sha256.is_some() {
            let bytes = staging.draft.read(&blob).await?;
            compare(name, "sha256", stated.sha256, blocking(|| sha256(bytes)).await.map_err(packs::Error::from)?)?;
        }
    }
    Ok(())
}

impl Vault {
    /// Checks the files that are described, but were stored earlier.
    pub(super) async fn check_stored(&self, change: &Change, staging: &Staging, plan: &Plan) -> Result<()> {
        for (name, file) in plan.described.iter().filter(|(name, _)| !staging.has(name)) {
            let stated = &change.files[name];
            compare(name, "blake3", stated.blake3, file.blob.blake3)?;
            if stated.sha256.is_some() {
                let (mut pieces, mut hasher) = (self.packs.read_blob(file.blob, file.location), Sha256::new());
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
    let (mut reader, mut hasher) =
        (BufReader::with_capacity(bytes.size().clamp(1, 1 << 20) as usize, bytes), Sha256::new());
    while let piece @ [_, ..] = reader.fill_buf()? {
        hasher.update(piece);
        let length = piece.len();
        reader.consume(length);
    }
    Ok(Digest(hasher.finalize().into()))
}

fn compare(name: &FileName, algorithm: &str, stated: Option<Digest>, actual: Digest) -> Result<()> {
    match stated.filter(|stated| *stated != actual) {
        Some(stated) => {
            Err(Refusal::ChecksumMismatch.because(format!("the {algorithm} of {name} is {actual}, not {stated}")))
        }
        None => Ok(()),
    }
}
