//! A batch on its way out as one PDF. It holds one file at a time.

use std::sync::Arc;

use super::{Maker, maker};
use crate::{
    batches::{Files, Reading},
    error::{Refusal, Result},
    media::{
        self, Job, Unviewable, Viewed,
        bind::{self, Document, Fragment},
    },
    memory::Reserved,
    model::FileEntry,
    threads::blocking,
};

/// The longer side of a picture that only another program can read.
const CONVERTED_SIDE: u32 = 4096;

pub struct Binding {
    maker: Arc<Maker>,
    reading: Reserved<Reading>,
    document: Document,
    /// The next file. One past the last stands for the document's end.
    position: usize,
    /// The next page of a file whose pages are converted one by one.
    page: u32,
}

impl Binding {
    /// Returns it with the document's first bytes.
    pub fn begin(maker: &Arc<Maker>, reading: Reserved<Reading>) -> Result<(Self, Reserved<Vec<u8>>)> {
        // A slow client must not hold what requests wait for. The bookmarks take as much again.
        let reading = maker.memory.keep(2 * reading.files.footprint)?.holding(reading.into_value());
        let (document, start) = Document::start();
        Ok((
            Self { maker: maker.clone(), reading, document, position: 0, page: 1 },
            maker.memory.for_work().holding(start),
        ))
    }

    pub fn has_more(&self) -> bool {
        self.position <= self.reading.files.entries.len()
    }

    pub async fn advance(&mut self) -> Result<Reserved<Vec<u8>>> {
        let bytes = match self.reading.files.entries.get(self.position).cloned() {
            Some(entry) => self.add(entry).await?,
            None => {
                self.position += 1;
                self.document.finish(self.reading.batch.batch.as_str())
            }
        };
        Ok(self.maker.memory.charge_work(bytes.len() as u64).holding(bytes))
    }

    async fn add(&mut self, entry: FileEntry) -> Result<Vec<u8>> {
        let name = entry.name.as_str().to_owned();
        let pages = maker::page_count(&entry.file).unwrap_or(1);
        let file = Reading { files: Arc::new(Files::new(vec![entry])), ..self.reading.clone() };
        let page = self.page;
        let outcome = async {
            match if page == 1 { self.whole(&file).await? } else { Err(Unviewable::foreign("")) } {
                Err(Unviewable { is_foreign: true, .. }) => Result::Ok((self.converted(&file).await?, page < pages)),
                outcome => Ok((outcome, false)),
            }
        };
        let (outcome, has_more_pages) = match outcome.await {
            Err(error) if error.refusal() == Some(Refusal::Damaged) => {
                (Err(Unviewable::because("its stored copy is damaged")), false)
            }
            outcome => outcome?,
        };
        let fragment = outcome.unwrap_or_else(|Unviewable { cause, .. }| {
            let mut notice = Fragment::new(self.document.next_id());
            let is_one_page = has_more_pages || page > 1;
            notice.add_notice(&if is_one_page { format!("Page {page} of {name}") } else { name.clone() }, &cause);
            notice
        });
        self.page = if has_more_pages { page + 1 } else { 1 };
        self.position += usize::from(!has_more_pages);
        Ok(self.document.add(fragment, (page == 1).then_some(&name)))
    }

    async fn whole(&self, reading: &Reading) -> Result<Viewed<Fragment>> {
        let FileEntry { name, file, .. } = &reading.files.entries[0];
        let first_id = self.document.next_id();
        if file.content_type.starts_with("video/") {
            return Ok(Err(Unviewable::because("it is a video")));
        } else if let Err(refusal) = maker::check_viewable(file) {
            return Ok(Err(refusal));
        } else if !media::is_built_in(&file.content_type) {
            return Ok(Err(Unviewable::foreign("")));
        } else if file.content_type == "image/jpeg" {
            let _memory = self.maker.memory.reserve(3 * file.blob.size).await?;
            let (mut download, mut open) = self.maker.downloads.of_file(reading).await?;
            let bytes = download.collect(&mut open, 0..file.blob.size).await?;
            if let Some(fragment) = blocking(move || bind::unchanged_jpeg(&bytes, first_id)).await {
                return Ok(Ok(fragment));
            }
        }
        let job = Job::Bind { content_type: file.content_type.clone(), name: name.as_str().into(), first_id };
        self.maker.decode(&self.maker.place(file).await?, reading, &job).await
    }

    async fn converted(&self, reading: &Reading) -> Result<Viewed<Fragment>> {
        let place = self.maker.place(&reading.files.entries[0].file).await?;
        let jpeg = self.maker.render(&place, reading, CONVERTED_SIDE, self.page).await?;
        Ok(jpeg.map(|jpeg| bind::unchanged_jpeg(&jpeg, self.document.next_id()).expect("our own JPEG is plain")))
    }
}
