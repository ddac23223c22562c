//! A JSON document on its way in. A long one waits in the spool, so a slow client holds no memory.

use std::{
    fs::File,
    io::{Read, Seek, Write},
};

use bytesize::ByteSize;
use serde::de::DeserializeOwned;

use crate::{
    error::{Refusal, Result},
    memory::Reservation,
    model::{json, limits},
    packs::Spool,
    threads::blocking,
};

/// A document and what is parsed from it take up to this many times its length.
const PARSED_FACTOR: u64 = 12;

pub struct Document {
    spool: Spool,
    /// Names it in errors.
    what: &'static str,
    max_bytes: u64,
    bytes: u64,
    is_blank: bool,
    start: Option<File>,
    rest: Vec<u8>,
}

impl Document {
    pub fn new(spool: &Spool, what: &'static str, max_bytes: usize) -> Self {
        let max_bytes = max_bytes as u64;
        Self { spool: spool.clone(), what, max_bytes, bytes: 0, is_blank: true, start: None, rest: Vec::new() }
    }

    pub fn check_length(&self, bytes: u64) -> Result<()> {
        if bytes > self.max_bytes {
            return Err(Refusal::TooLarge.because(format!(
                "{} may take at most {}",
                self.what,
                ByteSize(self.max_bytes)
            )));
        }
        Ok(())
    }

    /// Tells whether it has nothing but white space.
    pub fn is_blank(&self) -> bool {
        self.is_blank
    }

    pub async fn push(&mut self, chunk: &[u8]) -> Result<()> {
        self.bytes += chunk.len() as u64;
        self.check_length(self.bytes)?;
        self.is_blank &= chunk.trim_ascii().is_empty();
        self.rest.extend_from_slice(chunk);
        if self.rest.len() > limits::SMALL_DOCUMENT_BYTES {
            let mut file = self.start.take().map_or_else(|| self.spool.create().map(|file| file.into_file()), Ok)?;
            let rest = std::mem::take(&mut self.rest);
            self.start = Some(blocking(move || file.write_all(&rest).map(|()| file)).await?);
        }
        Ok(())
    }

    /// Waits until `memory` covers the result.
    pub async fn parse<T: DeserializeOwned + Send + 'static>(self, memory: &mut Reservation) -> Result<T> {
        let Self { what, bytes, start, rest, .. } = self;
        memory.memory().check_fits(what, bytes * PARSED_FACTOR)?;
        memory.grow_to(bytes * PARSED_FACTOR).await?;
        let Some(mut file) = start else { return Ok(json::parse(&rest, what)?) };
        blocking(move || {
            let mut text = Vec::with_capacity(bytes as usize);
            file.rewind()?;
            file.chain(rest.as_slice()).read_to_end(&mut text)?;
            Ok(json::parse(&text, what)?)
        })
        .await
    }
}
