//! `vips` and ffmpeg, where they are installed, for video and the long tail of pictures.

use std::{
    fs::File,
    io::Seek,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use tokio::{io::AsyncReadExt, process::Command, time::timeout};

use super::{
    Job, Unviewable, Viewed,
    child::spawn_confined,
    colour::Colours,
    is_safe_inline,
    probe::{named_heif_colours, plain_heif_turn},
};
use crate::{error::Result, model::Media, packs::SpoolFile};

const TIME_LIMIT: Duration = Duration::from_secs(20);
const MEMORY_BYTES: u64 = 2 << 30;
const MAX_FRAME_BYTES: u64 = 160 << 20;
const MAX_REPORT_BYTES: u64 = 1 << 20;

pub struct Programs {
    vips: Option<PathBuf>,
    ffmpeg: Option<PathBuf>,
}

/// What a program is asked for.
#[derive(Clone, Copy)]
struct Wanted<'a> {
    content_type: &'a str,
    media: &'a Media,
    side: u32,
    page: u32,
}

/// SVG is left out, since it can name other files to open.
pub fn has_program_for(content_type: &str) -> bool {
    content_type.starts_with("image/") && is_safe_inline(content_type) || demuxer(content_type).is_some()
}

/// Only containers that hold their own data. A playlist or a concatenation would name other files to open.
fn demuxer(content_type: &str) -> Option<&'static str> {
    Some(match content_type {
        "video/mp4" | "video/quicktime" | "video/3gpp" | "video/3gpp2" | "image/avif" => "mov",
        "video/webm" | "video/x-matroska" => "matroska",
        "video/x-msvideo" => "avi",
        "video/x-ms-wmv" => "asf",
        "video/ogg" => "ogg",
        "video/x-flv" => "flv",
        "video/mpeg" => "mpeg",
        "video/mp2t" => "mpegts",
        "image/jpeg" => "jpeg_pipe",
        "image/bmp" => "bmp_pipe",
        "image/jxl" => "jpegxl_pipe",
        "image/jp2" => "j2k_pipe",
        "image/qoi" => "qoi_pipe",
        "image/vnd.adobe.photoshop" => "psd_pipe",
        "image/vnd.microsoft.icon" => "ico",
        "image/x-portable-anymap" => "ppm_pipe",
        _ => return None,
    })
}

impl Programs {
    pub fn on_path() -> Self {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let find = |name| {
            std::env::split_paths(&path)
                .map(|folder| folder.join(name))
                .find(|file| file.is_absolute() && file.is_file())
        };
        Self { vips: find("vips"), ffmpeg: find("ffmpeg") }
    }

    pub fn summary(&self) -> String {
        let of = |program: &Option<_>, name, what| match program {
            Some(_) => format!("of {what} through {name}"),
            None => format!("not of {what}, since {name} is not on the PATH"),
        };
        let others = [of(&self.ffmpeg, "ffmpeg", "video"), of(&self.vips, "vips", "all that vips reads")];
        format!("thumbnails are made of JPEG, PNG, WebP, GIF, BMP, TIFF, HEIC and PDF; {}", others.join("; "))
    }

    /// Returns a PNG of at most `side` pixels, and the job that finishes it.
    pub async fn frame(
        &self,
        (content_type, media): (&str, &Media),
        file: &SpoolFile,
        (side, page): (u32, u32),
    ) -> Result<Viewed<(Job, Vec<u8>)>> {
        let wanted = Wanted { content_type, media, side, page };
        let is_picture = content_type.starts_with("image/");
        let mut refusal = Unviewable::foreign(match is_picture {
            true => "it takes vips, which is not installed on the server",
            false => "it takes ffmpeg, which is not installed on the server",
        });
        if let Some(program) = self.vips.as_ref().filter(|_| is_picture) {
            match vips(program, wanted, file).await? {
                Err(cause) if cause.is_foreign => refusal = cause,
                outcome => return Ok(outcome),
            }
        }
        match self.ffmpeg.as_ref().zip(demuxer(content_type)) {
            Some((program, demuxer)) => match ffmpeg(program, demuxer, wanted, file.reopen()?).await? {
                // There may be no frame after the place that it sought.
                Err(_) if media.duration_millis.is_some() => {
                    ffmpeg(program, demuxer, Wanted { media: &Media::default(), ..wanted }, file.reopen()?).await
                }
                outcome => Ok(outcome),
            },
            None => Ok(Err(refusal)),
        }
    }
}

async fn vips(
    program: &Path,
    Wanted { side, page, .. }: Wanted<'_>,
    file: &SpoolFile,
) -> Result<Viewed<(Job, Vec<u8>)>> {
    let mut command = Command::new(program);
    // Some of its loaders need a real name, and it reads brackets in a folder's as options.
    command.current_dir(crate::disk::parent(file.path()));
    let name = file.path().file_name().unwrap_or_default().display();
    let source = if page == 1 { format!("./{name}") } else { format!("./{name}[page={}]", page - 1) };
    command.args([
        "thumbnail",
        &source,
        ".png[compression=0]",
        &side.to_string(),
        "--size",
        "down",
        "--fail-on",
        "error",
    ]);
    Ok(match run(command, file.reopen()?).await? {
        Ok((png, _)) => Ok((Job::Frame { side, colours: named_heif_colours(file.as_file()), orientation: 1 }, png)),
        Err(report) => Err(Unviewable {
            is_foreign: report.contains("not a known") || report.contains("magick"),
            cause: "vips cannot read it".into(),
        }),
    })
}

async fn ffmpeg(program: &Path, demuxer: &str, wanted: Wanted<'_>, file: File) -> Result<Viewed<(Job, Vec<u8>)>> {
    let Wanted { content_type, media, side, .. } = wanted;
    let mut command = Command::new(program);
    command.args([
        "-nostdin",
        "-hide_banner",
        "-nostats",
        "-threads",
        "1",
        "-filter_threads",
        "1",
        "-max_pixels",
        "70000000",
    ]);
    let mut orientation = 1;
    if content_type == "image/avif" {
        // Releases differ in how much of the container they follow, and some give one tile as the whole.
        let Some(turn) = plain_heif_turn(&file) else {
            return Ok(Err(Unviewable::foreign("it takes vips to put it together")));
        };
        orientation = turn.to_exif();
        command.arg("-noautorotate");
    }
    if content_type.starts_with("image/") {
        command.args(["-xerror", "-err_detect", "explode"]);
    }
    // A recording often starts with a black frame. A stream without an index could have no key frame after that.
    let seconds = media
        .duration_millis
        .filter(|_| !demuxer.starts_with("mpeg"))
        .map(|millis| (millis as f64 / 10_000.0).min(1.0));
    command.args(seconds.into_iter().flat_map(|seconds| ["-ss".into(), seconds.to_string()]));
    command.args(["-protocol_whitelist", "file", "-f", demuxer, "-i", "/dev/stdin", "-an", "-sn", "-frames:v", "1"]);
    let scale = format!("min(1,{side}/max(iw*sar,ih))");
    let filters = format!(
        "showinfo=checksum=0,scale=w='max(1,round(iw*sar*{scale}))':h='max(1,round(ih*{scale}))':flags=bicubic+accurate_rnd+full_chroma_int"
    );
    command.args([
        "-vf",
        &filters,
        "-pix_fmt",
        "rgba",
        "-threads",
        "1",
        "-c:v",
        "png",
        "-compression_level",
        "0",
        "-f",
        "image2pipe",
        "pipe:1",
    ]);
    Ok(match run(command, file).await? {
        Ok((png, report)) => Ok((Job::Frame { side, colours: stated_colours(&report), orientation }, png)),
        Err(_) => Err(Unviewable::because("ffmpeg cannot read it")),
    })
}

/// Reads them from what `showinfo` says of the frame.
fn stated_colours(report: &str) -> Option<Colours> {
    let code = |label, names: [(&str, u16); 2]| {
        let stated = report.rsplit_once(label)?.1.split_whitespace().next()?;
        Some(names.into_iter().find(|(name, _)| *name == stated).map_or(1, |(_, code)| code))
    };
    let primaries = code("color_primaries:", [("bt2020", 9), ("smpte432", 12)])?;
    let transfer = code("color_trc:", [("smpte2084", 16), ("arib-std-b67", 18)])?;
    ((primaries, transfer) != (1, 1)).then(|| Colours::of_codes(primaries, transfer))
}

/// Returns the program's output and its report, or where it has failed only that.
async fn run(mut command: Command, mut file: File) -> Result<std::result::Result<(Vec<u8>, String), String>> {
    file.rewind()?;
    command.stdin(file).stderr(Stdio::piped());
    let mut child = spawn_confined(command, MEMORY_BYTES).await?;
    let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).expect("both are pipes");
    let [mut output, mut report] = [Vec::new(), Vec::new()];
    let running = async {
        let reading = async { stdout.take(MAX_FRAME_BYTES).read_to_end(&mut output).await };
        let listening = async { stderr.take(MAX_REPORT_BYTES).read_to_end(&mut report).await };
        tokio::try_join!(reading, listening, child.wait())
    };
    let has_succeeded = matches!(timeout(TIME_LIMIT, running).await, Ok(Ok((1.., _, status))) if status.success());
    let report = String::from_utf8_lossy(&report).into();
    Ok(if has_succeeded { Ok((output, report)) } else { Err(report) })
}
