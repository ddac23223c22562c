//! What a child does. A job and its file come on standard input, each after its length, and so goes the answer.

use std::io::{self, Read, Write};

use image::metadata::Orientation;
use serde::{Deserialize, Serialize};

use crate::{
    media::{Viewed, bind, colour::Colours, decode, picture::Picture, probe::probe_in_child},
    model::Media,
};

/// An allocator keeps what it has had, so a child that has grown past this is replaced.
const REUSED_UP_TO_KIB: u64 = 256 << 10;

#[derive(Serialize, Deserialize)]
pub enum Job {
    /// Answered with a JPEG.
    Thumbnail { content_type: String, side: u32, page: u32 },
    /// The same, of the PNG that a program has made. `orientation` is EXIF's code.
    Frame { side: u32, colours: Option<Colours>, orientation: u8 },
    /// The type of each file, and the lengths of its two parts. Answered with their facts.
    Describe(Vec<(String, [usize; 2])>),
    /// Answered with a [`bind::Fragment`].
    Bind { content_type: String, name: String, first_id: i32 },
}

#[derive(Serialize, Deserialize)]
pub struct Described(Option<(u32, u32)>, Option<u32>, Option<String>, Option<u64>);

impl From<Option<Media>> for Described {
    fn from(media: Option<Media>) -> Self {
        let Media { dimensions, pages, captured_at, duration_millis } = media.unwrap_or_default();
        Self(dimensions, pages, captured_at, duration_millis)
    }
}

impl From<Described> for Option<Media> {
    fn from(Described(dimensions, pages, captured_at, duration_millis): Described) -> Self {
        Some(Media { dimensions, pages, captured_at, duration_millis }).filter(|media| *media != Media::default())
    }
}

/// Returns when the server closes the pipe.
pub fn serve_jobs() -> anyhow::Result<()> {
    let mut input = io::stdin().lock();
    let mut output = io::stdout().lock();
    while let Ok(job) = framed(&mut input) {
        let answer = postcard::from_bytes::<Job>(&job)?.run(framed(&mut input)?);
        output.write_all(&(answer.len() as u64).to_be_bytes())?;
        output.write_all(&answer)?;
        output.flush()?;
    }
    Ok(())
}

fn framed(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 8];
    input.read_exact(&mut length)?;
    let mut bytes = vec![0; u64::from_be_bytes(length) as usize];
    input.read_exact(&mut bytes).map(|()| bytes)
}

impl Job {
    /// Returns the encoded answer.
    pub fn run(self, bytes: Vec<u8>) -> Vec<u8> {
        match self {
            Self::Thumbnail { content_type, side, page } => {
                answer(decode::picture(&content_type, bytes, page, side).and_then(|picture| picture.thumbnail(side)))
            }
            Self::Frame { side, colours, orientation } => answer(decode::raster::picture(&bytes).and_then(|picture| {
                let orientation = Orientation::from_exif(orientation).unwrap_or(Orientation::NoTransforms);
                Picture { orientation, colours: colours.unwrap_or(picture.colours), ..picture }.thumbnail(side)
            })),
            Self::Describe(files) => {
                let mut rest = bytes.as_slice();
                let describe = |(content_type, lengths): (String, [usize; 2])| {
                    let parts = lengths.map(|length| rest.split_off(..length).unwrap_or_default());
                    Described::from(probe_in_child(&content_type, parts))
                };
                answer(Ok(files.into_iter().map(describe).collect::<Vec<_>>()))
            }
            Self::Bind { content_type, name, first_id } => answer(bind::file(&content_type, &name, bytes, first_id)),
        }
    }
}

fn answer(outcome: Viewed<impl Serialize>) -> Vec<u8> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next()?.parse().ok());
    postcard::to_stdvec(&(outcome, peak.is_some_and(|kib: u64| kib <= REUSED_UP_TO_KIB)))
        .expect("an answer is plain data")
}
