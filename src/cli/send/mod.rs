//! Sending local files as one write to a batch, for `push` and `import`.

mod body;
mod form;
pub mod local;
mod notes;
mod resumable;
mod source;

use bytesize::ByteSize;
use indicatif::ProgressBar;
use reqwest::{RequestBuilder, Response, header};

use self::local::LocalFile;
pub use self::{resumable::Uploads, source::Source};
use super::client::Client;
use crate::model::{Change, FileChange};

#[derive(Clone, Copy, clap::Args)]
pub struct Sending {
    /// Files from this size on resume where they broke off
    #[arg(long, default_value = "64MiB", value_name = "SIZE")]
    resumable_from: ByteSize,
}

/// One write.
pub struct Parcel<'a> {
    /// All files that the command has for the batch, in name order.
    pub listed: &'a [LocalFile],
    /// Those of them to send.
    pub files: Vec<LocalFile>,
    pub change: Change,
}

impl Sending {
    /// `request` is a `POST` to the batch.
    pub async fn send(
        self,
        (client, request): (&Client, RequestBuilder),
        Parcel { listed, files, mut change }: Parcel<'_>,
        uploads: &mut Uploads<'_>,
        progress: &ProgressBar,
    ) -> anyhow::Result<Response> {
        let (large, small): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| file.size >= self.resumable_from.0);
        // An earlier run's upload is kept if this one may go on with it, or if it is for files of another command.
        uploads
            .terminate(|note| match local::find(&large, &note.name) {
                Some(file) => file.size != note.size,
                None => local::find(listed, &note.name).is_some() || !note.has_its_file(),
            })
            .await;
        let mut attached = Vec::new();
        for file in large {
            let entry = uploads.send(&file, progress).await?;
            attached.extend(entry.upload);
            let described = change.files.entry(file.name).or_default();
            *described = FileChange { attributes: described.attributes.clone(), ..entry };
        }

        let (content_type, body, writing) = form::stream(small, change, progress.clone());
        let answer = client.send(request.header(header::CONTENT_TYPE, content_type).body(body)).await;
        writing.await?;
        let answer = answer?;
        attached.into_iter().for_each(|id| uploads.forget(id));
        Ok(answer)
    }
}

impl Uploads<'_> {
    /// Gives back the quota of a write that cannot succeed as it is.
    pub async fn give_up(&mut self, listed: &[LocalFile]) {
        self.terminate(|note| local::find(listed, &note.name).is_some() || !note.has_its_file()).await;
    }
}
