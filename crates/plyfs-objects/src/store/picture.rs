//! An object as the pixels of an uncompressed 16-bit RGB PNG. `docs/object-stores.md` gives the bytes.
//!
//! Each row is one stored deflate block, so a byte's place in the file follows from the width alone.

use std::io::Cursor;
use std::ops::Range;

use rand::Rng;

use super::LONGEST;
use crate::SIZES;

const PIXEL: usize = 6;
/// The signature, IHDR, the start of IDAT and the zlib header.
const HEAD: usize = 8 + 25 + 8 + 2;
/// Before each row: the block's header and the filter type.
const FRAME: usize = 5 + 1;
/// Adler-32, the CRC of IDAT, and IEND.
const TAIL: usize = 4 + 4 + 12;

/// Where things are in a picture of some width.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// The bytes of a row's pixels.
    row: usize,
}

impl Layout {
    /// One width for every size, so that a range can be found without asking for the size.
    pub(super) const FIXED: Self = Self { row: 512 * PIXEL };

    /// Nearly a square, since photo services refuse narrow strips.
    pub(super) fn square(size: usize) -> Self {
        Self { row: (size / PIXEL).isqrt() * PIXEL }
    }

    pub(super) fn file_len(self, size: usize) -> usize {
        HEAD + size.div_ceil(self.row) * (FRAME + self.row) + TAIL
    }

    /// Where a byte of the object is in the file.
    fn place(self, offset: usize) -> usize {
        HEAD + (offset / self.row + 1) * FRAME + offset
    }

    pub(super) fn encode(self, object: &[u8]) -> Vec<u8> {
        let (len, height) = (self.file_len(object.len()), object.len().div_ceil(self.row));
        let mut file = Vec::with_capacity(len);
        file.extend(b"\x89PNG\r\n\x1a\n");
        chunk(&mut file, b"IHDR", |file| {
            file.extend(((self.row / PIXEL) as u32).to_be_bytes());
            file.extend((height as u32).to_be_bytes());
            file.extend([16, 2, 0, 0, 0]);
        });
        chunk(&mut file, b"IDAT", |file| {
            file.extend([0x78, 0x01]);
            let mut adler = simd_adler32::Adler32::new();
            let [low, high] = (self.row as u16 + 1).to_le_bytes();
            for (index, row) in object.chunks(self.row).enumerate() {
                file.extend([u8::from(index + 1 == height), low, high, !low, !high, 0]);
                let start = file.len();
                file.extend_from_slice(row);
                file.resize(start + self.row, 0);
                rand::rng().fill_bytes(&mut file[start + row.len()..]);
                adler.write(&file[start - 1..]);
            }
            file.extend(adler.finish().to_be_bytes());
        });
        chunk(&mut file, b"IEND", |_| {});
        file
    }

    /// What to read of the file for a range of the object.
    pub(super) fn span(self, range: &Range<usize>) -> Range<usize> {
        // A range that may end in the padding reads on, to learn whether the file ends there.
        let ends_there = |&size: &usize| range.end > size && self.place(range.end) <= self.file_len(size);
        let end =
            SIZES.into_iter().find(ends_there).map_or(self.place(range.end), |size| self.file_len(size) + 1);
        self.place(range.start)..end
    }

    /// Turns what was read of [`span`](Self::span) into the range. Fails if the file has a length that no
    /// picture has.
    pub(super) fn strip(self, mut bytes: Vec<u8>, range: &Range<usize>) -> Option<Vec<u8>> {
        let (span, mut end) = (self.span(range), range.end);
        if bytes.is_empty() {
            return Some(bytes);
        }
        if bytes.len() < span.len() {
            end = end.min(SIZES.into_iter().find(|&size| self.file_len(size) == span.start + bytes.len())?);
        }
        let mut at = range.start;
        while at < end {
            let (from, len) = (self.place(at) - span.start, (self.row - at % self.row).min(end - at));
            bytes.copy_within(from..from + len, at - range.start);
            at += len;
        }
        bytes.truncate(at - range.start);
        Some(bytes)
    }
}

fn chunk(file: &mut Vec<u8>, kind: &[u8; 4], fill: impl FnOnce(&mut Vec<u8>)) {
    file.extend([0; 4]);
    let start = file.len();
    file.extend(kind);
    fill(file);
    let len = (file.len() - start - kind.len()) as u32;
    file[start - 4..start].copy_from_slice(&len.to_be_bytes());
    file.extend(crc32fast::hash(&file[start..]).to_be_bytes());
}

/// The object in a square picture, however that has been compressed or annotated since.
pub(super) fn decode(file: &[u8]) -> Option<Vec<u8>> {
    let mut decoder = png::Decoder::new_with_limits(Cursor::new(file), png::Limits { bytes: LONGEST });
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let mut reader = decoder.read_info().ok()?;
    let info = reader.info();
    if (info.color_type, info.bit_depth) != (png::ColorType::Rgb, png::BitDepth::Sixteen) {
        return None;
    }
    let size = SIZES.into_iter().find(|&size| {
        let Layout { row } = Layout::square(size);
        (info.width as usize, info.height as usize) == (row / PIXEL, size.div_ceil(row))
    })?;
    let mut pixels = vec![0; reader.output_buffer_size()?];
    reader.next_frame(&mut pixels).ok()?;
    pixels.truncate(size);
    Some(pixels)
}
