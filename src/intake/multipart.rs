//! `multipart/form-data`: files, attributes and the manifest.

use multer::Field;

use super::{Body, Disposition, Document, Received, feed::Feed};
use crate::{
    error::{Refusal, Result},
    model::{Attributes, Charset, limits, quoted},
};

const MANIFEST: &str = "manifest";

pub async fn read(body: Body, boundary: &str, charset: Charset, received: &mut Received) -> Result<()> {
    let (mut feed, mut parts) = Feed::start(body, boundary).await?;
    let mut fields = Attributes::default();
    let mut field_bytes = 0;
    let mut manifest = None;
    let mut count = 0;
    while let Some(mut part) = feed.next_part(&mut parts).await? {
        count += 1;
        if count > limits::ARCHIVE_ENTRIES {
            return Err(Refusal::TooLarge.because(format!("an upload may have at most {} parts", count - 1)));
        }
        let disposition = describe(&part, charset)?;
        if disposition.is_field(MANIFEST) {
            let mut document = Document::new(&received.staging.spool, "the manifest", limits::DOCUMENT_BYTES);
            while let Some(chunk) = feed.next_chunk(&mut part).await? {
                document.push(&chunk).await?;
            }
            // A form sends a field that was left blank, and a file input with no file chosen.
            if document.is_blank() && disposition.file_name.is_some_and(|name| !name.is_empty()) {
                return Err(Refusal::Invalid.because("the manifest is an empty file; write {} in it, or leave it out"));
            } else if !document.is_blank() && manifest.replace(document).is_some() {
                return Err(Refusal::Invalid.because("the upload has two manifests"));
            }
        } else if let Some(name) = disposition.file_name.as_ref().filter(|name| !name.is_empty()) {
            let name = name.parse()?;
            while let Some(chunk) = feed.next_chunk(&mut part).await? {
                received.staging.write(&chunk).await?;
            }
            received.staging.end_file(name, None).await?;
        } else if disposition.file_name.is_some() {
            let nothing = collect(&mut feed, &mut part, 0).await?;
            nothing.ok_or_else(|| Refusal::Invalid.because("a file part has bytes but an empty filename"))?;
        } else {
            let name = disposition.field(charset)?;
            let text = collect(&mut feed, &mut part, limits::BATCH_ATTRIBUTE_BYTES.saturating_sub(field_bytes)).await?;
            let text = text.ok_or_else(|| {
                let advice = "if it is a file, give its part a filename, as curl -F file=@a.jpg does";
                Refusal::TooLarge
                    .because(format!("the field {} takes the attributes past 64 KiB; {advice}", quoted(&name)))
            })?;
            field_bytes += name.len() + text.len();
            let stated = part.content_type().and_then(|kind| kind.get_param("charset"));
            let text = stated.map_or(Ok(charset), |label| label.as_str().parse())?.decode(&text).map_err(|error| {
                Refusal::Invalid.because(format!("in the field {}, which has no filename, {error}", quoted(&name)))
            })?;
            fields.add_text(name.parse()?, text.trim_start_matches('\u{feff}'))?;
        }
    }
    feed.finish().await?;
    if let Some(document) = manifest {
        received.change = document.parse(&mut received.staging.work).await?;
    }
    Ok(received.change.attributes.add_all(fields)?)
}

fn describe(part: &Field, charset: Charset) -> Result<Disposition> {
    let header = |name: &str| part.headers().get(name).map(|value| value.as_bytes());
    let place = || format!("part {} of the upload", part.index() + 1);
    let is_plain =
        |coding: &[u8]| ["binary", "8bit", "7bit"].iter().any(|plain| coding.eq_ignore_ascii_case(plain.as_bytes()));
    if !header("content-transfer-encoding").is_none_or(is_plain) {
        return Err(Refusal::Invalid
            .because(format!("{} has a Content-Transfer-Encoding; send its bytes as they are", place())));
    }
    let disposition = header("content-disposition");
    let disposition =
        disposition.ok_or_else(|| Refusal::Invalid.because(format!("{} has no Content-Disposition", place())))?;
    Ok(Disposition::parse(disposition, charset)?)
}

/// `None` if the part is longer.
async fn collect(feed: &mut Feed, part: &mut Field<'static>, max_bytes: usize) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = feed.next_chunk(part).await? {
        if bytes.len() + chunk.len() > max_bytes {
            return Ok(None);
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(Some(bytes))
}
