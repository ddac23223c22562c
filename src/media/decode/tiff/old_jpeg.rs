//! The JPEG of TIFF 6.0, which was withdrawn in 1995. Its headers may be before the first strip, in that strip, or
//! spread over tags, and writers mixed these ways.

use super::{Block, Page};
use crate::media::{
    Unviewable, Viewed,
    jpeg::{self, BASELINE_FRAME, HUFFMAN_TABLES, QUANTIZATION_TABLES, RESTART_INTERVAL, SCAN, Segments, segment},
    tiff::tag,
};

impl Page<'_> {
    pub(super) fn old_jpeg(&self, block: &Block) -> Viewed<Vec<u8>> {
        let at = |offset: u64| self.file.get(offset as usize..).unwrap_or_default();
        let shared = self.tags.number(tag::OLD_JPEG_START).filter(|start| *start > 0).map(|start| {
            let length = self.tags.number(tag::OLD_JPEG_BYTES).filter(|length| *length > 0);
            let rest = at(start.into());
            length.and_then(|length| rest.get(..length as usize)).unwrap_or(rest)
        });
        let first_strip = self.tags.numbers(tag::STRIP_OFFSETS, self.file).first().map(|start| at(*start));
        let mut own = Segments::new(&block.bytes);
        let mut found: Vec<_> = shared.into_iter().chain(first_strip).flat_map(Segments::new).collect();
        found.extend(&mut own);
        let all = |wanted: u8| found.iter().filter(move |(marker, _)| *marker == wanted).map(|(_, content)| *content);

        let mut file = jpeg::START.to_vec();
        let mut add = |marker, content: &[u8]| file.extend(segment(marker, content));
        for (marker, tag, class) in [
            (QUANTIZATION_TABLES, tag::OLD_JPEG_QUANTIZATION, 0),
            (HUFFMAN_TABLES, tag::OLD_JPEG_DC, 0),
            (HUFFMAN_TABLES, tag::OLD_JPEG_AC, 0x10),
        ] {
            let offsets = if all(marker).next().is_none() { self.tags.numbers(tag, self.file) } else { Vec::new() };
            for (table, number) in offsets.into_iter().map(at).zip(0..4) {
                let codes: usize = table.iter().take(16).map(|count| usize::from(*count)).sum();
                let table = table.get(..if marker == HUFFMAN_TABLES { 16 + codes } else { 64 });
                add(
                    marker,
                    &[&[class | number], table.ok_or_else(|| Unviewable::damaged("a JPEG table is missing"))?].concat(),
                );
            }
        }
        if let Some(interval) = self.tags.number(tag::OLD_JPEG_RESTART_INTERVAL) {
            add(RESTART_INTERVAL, &(interval as u16).to_be_bytes());
        }
        for marker in [QUANTIZATION_TABLES, HUFFMAN_TABLES, RESTART_INTERVAL] {
            all(marker).for_each(|content| add(marker, content));
        }

        let stated = found.iter().rfind(|(marker, content)| jpeg::is_frame(*marker) && content.len() > 6);
        let (marker, mut frame) = stated
            .map_or_else(|| (BASELINE_FRAME, self.frame_by_tags()), |(marker, content)| (*marker, content.to_vec()));
        frame[1..3].copy_from_slice(&u16::try_from(block.size.1)?.to_be_bytes());
        if self.is_tiled || frame[3..5] == [0, 0] {
            frame[3..5].copy_from_slice(&u16::try_from(block.size.0)?.to_be_bytes());
        }
        add(marker, &frame);
        add(SCAN, &all(SCAN).next_back().map_or_else(|| self.scan_by_tags(&frame), Vec::from));
        // Each strip is coded afresh, and may end with the restart marker before the next.
        let scan = match own.rest {
            [scan @ .., 0xff, 0xd0..=0xd9] | scan => scan,
        };
        Ok([&file, scan, &jpeg::END].concat())
    }

    /// Its size is left at 0.
    fn frame_by_tags(&self) -> Vec<u8> {
        let channels = self.block_channels() as u8;
        let luma_sampling = match self.tags.numbers(tag::SUBSAMPLING, self.file)[..] {
            _ if channels == 1 => 0x11,
            [across, down] => (across << 4 | down) as u8,
            _ => 0x22,
        };
        let component = |number| {
            [
                number + 1,
                if number == 0 { luma_sampling } else { 0x11 },
                self.table_of(number, tag::OLD_JPEG_QUANTIZATION),
            ]
        };
        [8, 0, 0, 0, 0, channels].into_iter().chain((0..channels).flat_map(component)).collect()
    }

    fn scan_by_tags(&self, frame: &[u8]) -> Vec<u8> {
        let tables = |number| self.table_of(number, tag::OLD_JPEG_DC) << 4 | self.table_of(number, tag::OLD_JPEG_AC);
        let components = frame[6..].chunks(3).zip(0..4).flat_map(|(component, number)| [component[0], tables(number)]);
        [frame[5]].into_iter().chain(components).chain([0, 63, 0]).collect()
    }

    /// Without the tag, the first component has the first table and the others have the second, as usual.
    fn table_of(&self, component: u8, tag: u16) -> u8 {
        component.min(self.tags.numbers(tag, self.file).len().min(4).checked_sub(1).map_or(1, |last| last as u8))
    }
}
