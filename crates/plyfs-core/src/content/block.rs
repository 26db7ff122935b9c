//! The inside of one page: its frame, its payload's length and, in block 0, the seal.

use super::layout::{self, HEADER_LEN, LEN_LEN, NONCE_LEN, SEAL_LEN, TAG_LEN, capacity};
use super::note::{PERIOD_BITS, Period};
use super::{FileCodec, random};
use crate::{PAGE, Result, is_zero};

const HOLES: u64 = 1;
/// Between the hole flag and the period, the flags count the blocks that may not be durable.
const PERIOD_SHIFT: u32 = u64::BITS - PERIOD_BITS;
pub(super) const PENDING_BLOCKS_MAX: u64 = (1 << (PERIOD_SHIFT - 1)) - 1;

/// The end of the header, which tells one file from another.
pub(super) type FileId = [u8; ID_LEN];
pub(super) const ID_LEN: usize = 16;
/// A file's id and the nonce after it, which together name one version of its block 0.
pub(super) type Stamp = [u8; STAMP_LEN];
pub(super) const STAMP_LEN: usize = ID_LEN + NONCE_LEN;

pub(super) type Nonce = [u8; NONCE_LEN];

/// What block 0 vouches for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Seal {
    /// The file is at least this long.
    pub(super) len: u64,
    /// A page of zeros below that length may be a hole.
    pub(super) holes: bool,
    /// Set if the seal was written ahead of some of its pages.
    pub(super) pending: Option<Pending>,
}

/// How much of a seal holds while its period has a note.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pending {
    pub(super) period: Period,
    /// How many blocks were durable.
    pub(super) blocks: u64,
}

impl Seal {
    /// The length that no power cut can have taken away.
    pub(super) fn durable_len(&self) -> u64 {
        match self.pending {
            None => self.len,
            Some(Pending { blocks: 0, .. }) => 0,
            Some(Pending { blocks, .. }) => self.len.min(layout::start(blocks - 1) + 1),
        }
    }

    fn flags(&self) -> u64 {
        let pending = self.pending.map_or(0, |Pending { period, blocks }| {
            period << PERIOD_SHIFT | layout::blocks(self.len).saturating_sub(blocks) << 1
        });
        pending | if self.holes { HOLES } else { 0 }
    }

    fn from_fields(len: u64, flags: u64) -> Self {
        let (period, len) = (flags >> PERIOD_SHIFT, len.min(layout::SIZE_MAX));
        let blocks = layout::blocks(len).saturating_sub(flags >> 1 & PENDING_BLOCKS_MAX);
        Self { len, holes: flags & HOLES != 0, pending: (period != 0).then_some(Pending { period, blocks }) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Page {
    /// All zeros, but perhaps for a spare id that the file has grown past.
    Zero,
    Spoilt,
    /// With a payload of this length, followed by zeros.
    Authentic(usize),
}

fn frame_start(index: u64) -> usize {
    if index == 0 { HEADER_LEN } else { 0 }
}

pub(super) fn payload(index: u64, page: &mut [u8]) -> &mut [u8] {
    &mut page[PAGE - TAG_LEN - capacity(index)..PAGE - TAG_LEN]
}

/// Draws the nonces of consecutive blocks. With a `period`, those after block 0 carry its mark.
pub(super) fn draw_nonces(
    codec: &dyn FileCodec,
    first: u64,
    nonces: &mut [Nonce],
    period: Option<Period>,
) -> Result<()> {
    if codec.is_repeatable() {
        nonces.fill(Nonce::default());
        return Ok(());
    }
    random(nonces.as_flattened_mut())?;
    if let Some(period) = period {
        for (index, nonce) in (first..).zip(nonces).filter(|(index, _)| *index > 0) {
            nonce[..2].copy_from_slice(&mark(period, index));
        }
    }
    Ok(())
}

/// It differs from block to block, so that only two versions of one block have fewer random bits between them.
fn mark(period: Period, index: u64) -> [u8; 2] {
    (period.wrapping_add(index) as u16).to_le_bytes()
}

/// Whether a stored page says that it was written in `period`, when block 0 may not have been durable.
pub(super) fn is_marked(page: &[u8], index: u64, period: Period) -> bool {
    page.starts_with(&mark(period, index))
}

/// Seals a page whose payload is in place. Only block 0 takes the `seal`.
pub(super) fn seal(
    codec: &dyn FileCodec,
    index: u64,
    page: &mut [u8],
    len: usize,
    seal: Seal,
    nonce: &Nonce,
) {
    let (header, frame) = page.split_at_mut(frame_start(index));
    frame[..NONCE_LEN].copy_from_slice(nonce);
    let body = &mut frame[NONCE_LEN..];
    body[..LEN_LEN].copy_from_slice(&(len as u32).to_le_bytes());
    if index == 0 {
        header.copy_from_slice(codec.header());
        let fields = [seal.len, seal.flags()].map(u64::to_le_bytes);
        body[LEN_LEN..][..SEAL_LEN].copy_from_slice(fields.as_flattened());
    }
    codec.seal(index, frame);
}

/// Opens a page in place.
pub(super) fn open(codec: &dyn FileCodec, index: u64, page: &mut [u8]) -> Page {
    if is_blank(page) && (is_zero(page) || index > 0 && page.starts_with(&file_id(codec.header()))) {
        page[..ID_LEN].fill(0);
        return Page::Zero;
    }
    let frame = &mut page[frame_start(index)..];
    if !codec.open(index, frame) {
        return Page::Spoilt;
    }
    match u32::from_le_bytes(field(frame, NONCE_LEN)) as usize {
        len if len <= capacity(index) => Page::Authentic(len),
        _ => Page::Spoilt,
    }
}

/// Whether a page holds nothing, or only what may be a spare id.
pub(super) fn is_blank(page: &[u8]) -> bool {
    is_zero(&page[ID_LEN..])
}

pub(super) fn header(page: &[u8]) -> [u8; HEADER_LEN] {
    field(page, 0)
}

pub(super) fn file_id(header: &[u8; HEADER_LEN]) -> FileId {
    field(header, HEADER_LEN - ID_LEN)
}

/// A header of which only the file id is known. That is at the start of `id`.
pub(super) fn header_with(id: &[u8]) -> [u8; HEADER_LEN] {
    let mut header = [0; HEADER_LEN];
    header[HEADER_LEN - ID_LEN..].copy_from_slice(&id[..ID_LEN]);
    header
}

/// The stamp of a block 0, opened or not.
pub(super) fn stamp(page: &[u8]) -> Stamp {
    field(page, HEADER_LEN - ID_LEN)
}

/// The seal in an opened block 0.
pub(super) fn read_seal(page: &[u8]) -> Seal {
    let word = |at| u64::from_le_bytes(field(page, HEADER_LEN + NONCE_LEN + LEN_LEN + at));
    Seal::from_fields(word(0), word(8))
}

fn field<const N: usize>(page: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|i| page[at + i])
}
