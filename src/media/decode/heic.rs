//! HEIC. The library's own way ignores what the stream says of its colours, and always decodes the whole picture.

use heic_rs::{
    ChromaFormat, MatrixCoefficients, Nclx, PixelLayout, Range,
    context::Context,
    hevc::{self, Frame},
    meta::iref::{RefKind, sources},
    props::hvcc::NAL_SPS,
    transform,
};
use rayon::prelude::*;
use scuffle_h265::SpsNALUnit;

use super::{MAX_DECODED_BYTES, check_size};
use crate::media::{
    Unviewable, Viewed,
    colour::{Colours, Transfer},
    picture::{Alpha, Channels, Picture, Size, on_paper, scaled},
};

const LEVEL_OFFSET: usize = 14;
const HIGHEST_LEVEL: u8 = 186;
const BYTES_PER_PIXEL: u64 = 4;
const MAX_PIXELS: u64 = MAX_DECODED_BYTES / BYTES_PER_PIXEL;

fn refusal(error: heic_rs::Error) -> Unviewable {
    use heic_rs::Error::{MissingBox, Unsupported};
    Unviewable { is_foreign: matches!(error, Unsupported(_) | MissingBox(_)), ..error.into() }
}

pub fn picture(bytes: &[u8], side: u32) -> Viewed<Picture> {
    let file = Context::open(bytes).map_err(refusal)?;
    let primary = file.meta.primary;
    let shown = size_of(&file, primary).map_err(refusal)?;
    let is_opaque = file.alpha_item(primary).map_err(refusal)?.is_none();
    // A phone adds a small copy.
    let will_do = |copy: &u32| {
        size_of(&file, *copy).is_ok_and(|(width, height)| {
            let right = scaled((shown.0.into(), shown.1.into()), width.max(height));
            width.max(height) >= side && right.0.abs_diff(width) + right.1.abs_diff(height) <= 2
        })
    };
    let copy = sources(&file.meta.refs, primary, RefKind::Thmb).into_iter().filter(|_| is_opaque).find(will_do);
    let picture = copy.and_then(|copy| item(&file, copy).ok()).map_or_else(|| item(&file, primary), Ok)?;
    Ok(Picture { shown, ..picture })
}

fn size_of(file: &Context, id: u32) -> heic_rs::Result<Size> {
    let properties = file.props(id)?;
    let (width, height) = file.coded_size(id, &properties)?;
    transform::transformed_size(width, height, &properties.transforms)
}

fn item(file: &Context, id: u32) -> Viewed<Picture> {
    let properties = file.props(id).map_err(refusal)?;
    check_size(file.coded_size(id, &properties).map_err(refusal)?, BYTES_PER_PIXEL)?;
    let decode = || {
        let alpha = file.alpha_item(id)?.map(|alpha| frame(file, alpha)).transpose()?;
        let first_tile = file.grid(id)?.and_then(|(_, tiles)| tiles.first().copied()).unwrap_or(id);
        let of_tile = file.props(first_tile)?;
        let coding = properties.nclx.or(of_tile.nclx).map_or_else(|| stated_in_stream(file, first_tile), Ok)?;
        let layout = if alpha.is_some() { PixelLayout::Rgba8 } else { PixelLayout::Rgb8 };
        let image = heic_rs::color::convert(&frame(file, id)?, alpha.as_ref(), coding, layout, MAX_PIXELS, None)?;
        Ok((transform::apply_all(image, &properties.transforms)?, coding, properties.icc.or(of_tile.icc)))
    };
    let (image, coding, profile) = decode().map_err(refusal)?;
    let colours = match (Colours::of_codes(coding.primaries, coding.transfer), profile) {
        (Colours::Named(_, Transfer::Standard), Some(profile)) => Colours::Icc(profile.into()),
        (named, _) => named,
    };
    let stride = if image.layout.has_alpha() { 4 } else { 3 };
    let samples = on_paper(image.data, Channels::Rgb, stride, Some(Alpha::Straight));
    Ok(Picture { colours, ..Picture::new(samples, Channels::Rgb, (image.width, image.height)) })
}

fn frame(file: &Context, id: u32) -> heic_rs::Result<Frame> {
    let mut frame = match file.grid(id)? {
        Some((grid, tiles)) => {
            let tiles: heic_rs::Result<Vec<_>> = tiles.into_par_iter().map(|tile| coded(file, tile)).collect();
            heic_rs::grid::compose(&grid, &tiles?, MAX_PIXELS)?
        }
        None => coded(file, id)?,
    };
    if frame.chroma == ChromaFormat::Monochrome {
        // The library stretches a limited range only where there is colour.
        let neutral = vec![1 << (frame.bit_depth - 1); frame.y.len()];
        frame =
            Frame { chroma: ChromaFormat::Yuv444, c_stride: frame.y_stride, cb: neutral.clone(), cr: neutral, ..frame };
    }
    Ok(frame)
}

fn coded(file: &Context, id: u32) -> heic_rs::Result<Frame> {
    let configuration = file.props(id)?.hvcc.ok_or(heic_rs::Error::MissingBox("hvcC"))?;
    let frame = hevc::decode_still(&configuration.parameter_sets(), &configuration.split_nals(&file.item_data(id)?)?)?;
    frame.validate().map(|()| frame)
}

fn stated_in_stream(file: &Context, id: u32) -> heic_rs::Result<Nclx> {
    let unreadable = || heic_rs::Error::Unsupported("the colours of its stream cannot be read");
    let configuration = file.props(id)?.hvcc.ok_or_else(unreadable)?;
    let array = configuration.arrays.iter().find(|array| array.nal_type == NAL_SPS);
    let mut parameters = array.and_then(|array| array.nals.first()).ok_or_else(unreadable)?.to_vec();
    // The parser refuses the level of lossless pictures. Bytes that only escape others do not count.
    let level = (0..parameters.len()).filter(|at| !parameters[..=*at].ends_with(&[0, 0, 3])).nth(LEVEL_OFFSET);
    level.into_iter().for_each(|at| parameters[at] = parameters[at].min(HIGHEST_LEVEL));
    let video = SpsNALUnit::parse(parameters.as_slice()).map_err(|_| unreadable())?.rbsp.vui_parameters;
    let Some(signal) = video.map(|video| video.video_signal_type) else { return Ok(Nclx::default()) };
    // Where the matrix is unspecified, writers mean that of JPEG.
    let matrix_code = if signal.matrix_coeffs == 2 { 6 } else { signal.matrix_coeffs.into() };
    Ok(Nclx {
        primaries: signal.colour_primaries.into(),
        transfer: signal.transfer_characteristics.into(),
        matrix: MatrixCoefficients::from_code(matrix_code),
        matrix_code,
        range: if signal.video_full_range_flag { Range::Full } else { Range::Limited },
    })
}
