//! One frame of a video or a HEIC picture, from ffmpeg where that is installed.

use std::{fs::File, io, process::Stdio, time::Duration};

use tokio::process::Command;

use super::Unviewable;
use crate::model::Media;

const TIME_LIMIT: Duration = Duration::from_secs(20);

/// Only containers that hold their own data. A playlist or a concatenation would name other files to open.
pub fn demuxer(content_type: &str) -> Option<&'static str> {
    match content_type {
        "video/mp4" | "video/quicktime" | "image/heif" | "image/avif" => Some("mov"),
        "video/webm" | "video/x-matroska" => Some("matroska"),
        "video/x-msvideo" => Some("avi"),
        "video/x-ms-wmv" => Some("asf"),
        "video/x-flv" => Some("flv"),
        "video/mpeg" => Some("mpeg"),
        _ => None,
    }
}

/// A BMP, the right way up. ffmpeg gets the file as its standard input, and no network protocol.
pub async fn poster(demuxer: &str, file: File, media: &Media) -> Result<Vec<u8>, Unviewable> {
    // A recording often starts with a black frame.
    let seconds = (media.duration_millis.unwrap_or(0) as f64 / 10_000.0).min(1.0);
    let mut command = Command::new("ffmpeg");
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.args(["-nostdin", "-v", "quiet", "-max_alloc", "268435456", "-threads", "1", "-max_pixels", "70000000"]);
    command.args(if seconds > 0.0 { vec!["-ss".into(), seconds.to_string()] } else { Vec::new() });
    command.args(["-protocol_whitelist", "file", "-f", demuxer, "-i", "/dev/stdin", "-an", "-sn", "-frames:v", "1"]);
    command.args(["-pix_fmt", "bgr24", "-c:v", "bmp", "-f", "image2pipe", "pipe:1"]);
    let running = command.stdin(file).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn();
    let running = running.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Unviewable("it takes ffmpeg, which is not installed on the server".into()),
        _ => error.into(),
    })?;
    let output = tokio::time::timeout(TIME_LIMIT, running.wait_with_output()).await;
    let frame = output.map_err(|_| Unviewable("ffmpeg took too long".into()))??.stdout;
    let size = imagesize::blob_size(&frame).map_err(|_| Unviewable("ffmpeg cannot read it".into()))?;
    // Some releases give one tile of a phone's picture, and call it the whole.
    let is_tile = |(width, height): (u32, u32)| 2 * size.width * size.height < width as usize * height as usize;
    if media.duration_millis.is_none() && media.dimensions.is_some_and(is_tile) {
        return Err(Unviewable("this ffmpeg cannot put its tiles together".into()));
    }
    Ok(frame)
}
