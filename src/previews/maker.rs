//! Takes a stored file to a decoder, and to another program where that cannot read it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use serde::de::DeserializeOwned;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use crate::{
    batches::{Downloads, Reading},
    error::{Refusal, Result},
    media::{self, Decoders, Job, Programs, Unviewable, Viewed},
    memory::{Memory, Reservation},
    model::File,
    packs::Spool,
};

const MAX_DECODERS: usize = 4;
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub struct Maker {
    pub(super) downloads: Arc<Downloads>,
    pub(super) decoders: Arc<Decoders>,
    pub(super) memory: Memory,
    pub programs: Programs,
    spool: Spool,
    places: Semaphore,
}

/// The leave to decode one file.
pub(super) struct Place<'a> {
    _permit: SemaphorePermit<'a>,
    _memory: Reservation,
}

/// Returns `None` for a PDF whose pages have not been counted.
pub(super) fn page_count(file: &File) -> Option<u32> {
    file.media.as_ref().and_then(|media| media.pages).or((file.content_type != media::PDF).then_some(1))
}

pub(super) fn check_viewable(File { content_type, blob, .. }: &File) -> Viewed<()> {
    if !media::is_built_in(content_type) && !media::has_program_for(content_type) {
        Err(Unviewable::because(format!("its type is {content_type}")))
    } else if !content_type.starts_with("video/") && blob.size > media::MAX_FILE_BYTES {
        Err(Unviewable::because("it is larger than 128 MiB"))
    } else {
        Ok(())
    }
}

/// Each method takes a reading of one file.
impl Maker {
    pub fn new(downloads: Arc<Downloads>, decoders: Arc<Decoders>, spool: Spool, memory: Memory) -> Self {
        let places = Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from).min(MAX_DECODERS));
        Self { downloads, decoders, memory, programs: Programs::on_path(), spool, places }
    }

    /// What a child is expected to take counts against the server's budget.
    pub(super) async fn place(&self, file: &File) -> Result<Place<'_>> {
        let permit = self.places.acquire().await.expect("the semaphore is never closed");
        Ok(Place { _permit: permit, _memory: self.memory.reserve(footprint(file)).await? })
    }

    pub(super) async fn thumbnail(&self, reading: &Reading, side: u32, page: u32) -> Result<Viewed<Bytes>> {
        let file = &reading.files.entries[0].file;
        let place = timeout(LONGEST_WAIT, self.place(file)).await;
        let place = place.map_err(|_| Refusal::Busy.because("too many thumbnails are being made"))??;
        self.render(&place, reading, side, page).await
    }

    pub(super) async fn render(
        &self,
        place: &Place<'_>,
        reading: &Reading,
        side: u32,
        page: u32,
    ) -> Result<Viewed<Bytes>> {
        let File { content_type, media, .. } = &reading.files.entries[0].file;
        let mut own_cause = None;
        if media::is_built_in(content_type) {
            match self
                .decode(place, reading, &Job::Thumbnail { content_type: content_type.clone(), side, page })
                .await?
            {
                Err(Unviewable { cause, is_foreign: true }) => own_cause = Some(cause),
                outcome => return Ok(outcome),
            }
        }
        let (mut download, mut open) = self.downloads.of_file(reading).await?;
        let file = download.spool_ends(&mut open, &self.spool, content_type).await?;
        match self.programs.frame((content_type, &media.clone().unwrap_or_default()), &file, (side, page)).await? {
            Ok((job, png)) => self.decoders.run(&job, (png.len() as u64, stream::iter([Ok(png.into())]))).await,
            Err(Unviewable { cause, .. }) => {
                Ok(Err(Unviewable::because(itertools::join(own_cause.into_iter().chain([cause]), "; "))))
            }
        }
    }

    pub(super) async fn decode<T: DeserializeOwned>(
        &self,
        _: &Place<'_>,
        reading: &Reading,
        job: &Job,
    ) -> Result<Viewed<T>> {
        let (download, open) = self.downloads.of_file(reading).await?;
        self.decoders.run(job, (download.size, download.pieces(open))).await
    }
}

/// Returns the memory that the file and its pixels are expected to take.
fn footprint(file: &File) -> u64 {
    const BYTES_PER_PIXEL: u64 = 4;
    /// For a page of a PDF, or a picture that does not say.
    const USUAL_PIXELS: u64 = 16 << 20;
    let encoded = if file.content_type.starts_with("video/") { 0 } else { file.blob.size };
    let dimensions = file.media.as_ref().and_then(|media| media.dimensions);
    let pixels = dimensions.map_or(USUAL_PIXELS, |(width, height)| u64::from(width) * u64::from(height));
    encoded + pixels.saturating_mul(BYTES_PER_PIXEL).min(media::MAX_DECODED_BYTES)
}
