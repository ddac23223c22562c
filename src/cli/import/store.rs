//! Brings one batch into the archive, or compares it with what is there. Every try starts from what the server has.

use std::collections::HashMap;

use indicatif::ProgressBar;
use itertools::Itertools;
use reqwest::{Method, header};
use serde::Deserialize;

use super::{batch::Planned, tree::Tree};
use crate::{
    cli::{
        client::{self, Client},
        exit::Failure,
        send::{Parcel, Sending, Source, Uploads, local::LocalFile},
    },
    http::urls,
    model::{Attributes, BatchId, Change, CollectionName, Digest, FileChange, FileName, Time, Version},
    threads::blocking,
};

pub struct Archive<'a> {
    pub client: Client,
    pub collection: &'a CollectionName,
    pub tree: &'a Tree,
    /// Without it, nothing is sent, and only the files that the archive has whole are returned.
    pub sending: Option<Sending>,
    pub progress: &'a ProgressBar,
}

#[derive(Clone, Copy)]
pub struct Stored {
    pub blake3: Digest,
    pub is_new: bool,
}

#[derive(Default, Deserialize)]
struct Remote {
    version: Version,
    created_at: Option<Time>,
    attributes: Attributes,
    files: Vec<RemoteFile>,
}

#[derive(Deserialize)]
struct RemoteFile {
    name: FileName,
    blake3: Digest,
    attributes: Attributes,
}

fn conflict(what: std::fmt::Arguments) -> anyhow::Error {
    Failure::Conflict(format!("the archive has {what}, and an import overwrites nothing")).into()
}

/// Returns those of the wanted attributes that are not stored yet.
fn lacking(wanted: &Attributes, stored: &Attributes) -> anyhow::Result<Attributes> {
    let stored: HashMap<_, _> = stored.texts().collect();
    match wanted.texts().find(|(name, text)| stored.get(name).is_some_and(|other| other != text)) {
        Some((name, _)) => Err(conflict(format_args!("another value of {name:?}"))),
        None => Ok(wanted.without(|name| stored.contains_key(name))),
    }
}

impl Archive<'_> {
    pub async fn store(&self, batch: &BatchId, planned: &Planned<'_>) -> anyhow::Result<HashMap<FileName, Stored>> {
        let listed = blocking(planned.local_files(self.tree)).await?;
        let mut uploads = Uploads::load(&self.client, self.collection, batch);
        let outcome = self.client.retrying(async || self.attempt(batch, planned, &listed, &mut uploads).await).await;
        if self.sending.is_some() && outcome.as_ref().is_err_and(client::is_final) {
            uploads.give_up(&listed).await;
        }
        outcome
    }

    async fn attempt(
        &self,
        batch: &BatchId,
        planned: &Planned<'_>,
        listed: &[LocalFile],
        uploads: &mut Uploads<'_>,
    ) -> anyhow::Result<HashMap<FileName, Stored>> {
        let path = urls::batch(self.collection, batch);
        let remote: Remote = match self.client.send(self.client.request(Method::GET, &path)).await {
            Err(error) if client::status(&error) == Some(404) && self.sending.is_some() => Remote::default(),
            answer => answer?.json().await?,
        };
        let version = remote.version;
        let (parcel, mut stored) = what_is_lacking(planned, listed, remote).await?;
        let Parcel { files, change, .. } = &parcel;
        let Some(sending) = self.sending else {
            stored.retain(|name, _| !change.files.contains_key(name));
            let lack =
                change.attributes.entries().next().map(|(name, _)| format!("the archive lacks the attribute {name:?}"));
            return lack.map_or(Ok(stored), |lack| Err(Failure::NotFound(lack).into()));
        };
        if files.is_empty() && change.files.is_empty() && change.attributes.is_empty() {
            return Ok(stored);
        }

        let request = self.client.request(Method::POST, &path);
        let request = match version {
            0 => request.header(header::IF_NONE_MATCH, "*"),
            _ => request.header(header::IF_MATCH, format!("\"{version}\"")),
        };
        let written: Remote =
            sending.send((&self.client, request), parcel, uploads, self.progress).await?.json().await?;
        for RemoteFile { name, blake3, .. } in written.files {
            stored.entry(name).or_insert(Stored { blake3, is_new: true });
        }
        Ok(stored)
    }
}

/// Another row can change the folder that a batch's files share, and with it the name of each.
fn check_not_moved(file: &LocalFile, namesakes: &[RemoteFile]) -> anyhow::Result<()> {
    let blake3 = Source::open(file)?.hash()?;
    let ends_in = |long: &FileName, short: &FileName| long.as_str().ends_with(&format!("/{}", short.as_str()));
    let is_moved = |other: &&RemoteFile| {
        other.blake3 == blake3 && (ends_in(&file.name, &other.name) || ends_in(&other.name, &file.name))
    };
    let Some(other) = namesakes.iter().find(is_moved) else { return Ok(()) };
    let advice = "an earlier index had other files for this batch, so delete it and import it again";
    Err(Failure::Conflict(format!("the archive has {} as {}; {advice}", file.name, other.name)).into())
}

/// Also returns the files that the archive has already.
async fn what_is_lacking<'a>(
    planned: &Planned<'_>,
    listed: &'a [LocalFile],
    remote: Remote,
) -> anyhow::Result<(Parcel<'a>, HashMap<FileName, Stored>)> {
    if planned.created_at.zip(remote.created_at).is_some_and(|(wanted, stored)| wanted != stored) {
        return Err(conflict(format_args!("another creation time")));
    }
    let attributes = lacking(&planned.attributes, &remote.attributes)?;
    let change =
        Change { attributes, created_at: planned.created_at.filter(|_| remote.version == 0), ..Change::default() };
    let mut parcel = Parcel { listed, files: Vec::new(), change };
    let remote_files: HashMap<_, _> = remote.files.iter().map(|file| (&file.name, file)).collect();
    let mut to_compare = Vec::new();
    for (file, row) in listed.iter().zip(planned.files.values()) {
        let remote = remote_files.get(&file.name);
        let attributes =
            lacking(&row.file_attributes, &remote.map(|file| file.attributes.clone()).unwrap_or_default())?;
        if !attributes.is_empty() {
            parcel.change.files.insert(file.name.clone(), FileChange { attributes, ..FileChange::default() });
        }
        match remote {
            Some(remote) => to_compare.push((file.clone(), remote.blake3)),
            None => parcel.files.push(file.clone()),
        }
    }
    let others = remote.files.into_iter().filter(|file| !planned.files.contains_key(&file.name));
    let others = others.map(|file| (file.name.base().to_owned(), file)).into_group_map();
    let maybe_moved = parcel.files.iter().filter(|file| others.contains_key(file.name.base())).cloned().collect_vec();
    if maybe_moved.is_empty() && to_compare.is_empty() {
        return Ok((parcel, HashMap::new()));
    }
    blocking(move || maybe_moved.iter().try_for_each(|file| check_not_moved(file, &others[file.name.base()]))).await?;
    let compare = |(file, blake3): (LocalFile, Digest)| match Source::open(&file)?.hash()? == blake3 {
        true => Ok((file.name, Stored { blake3, is_new: false })),
        false => Err(conflict(format_args!("other content as {}", file.name))),
    };
    Ok((parcel, blocking(move || to_compare.into_iter().map(compare).collect::<anyhow::Result<_>>()).await?))
}
