//! The header of a piece, which is the same on every member, and choosing among headers that are not.

use plyfs_core::{File, PAGE, Result, Time};

use super::PAGE_LEN;
use crate::frame::{Magic, Reader, Writer, refuse_newer};
use crate::group::Code;

const MAGIC: Magic = *b"pgp1";
const NANOS: i64 = 1_000_000_000;
const STORED_LEN: usize = 40;
/// Leaves room for the header and the rounding in an `off_t`.
pub(super) const LEN_MAX: u64 = i64::MAX as u64 - 64 * PAGE_LEN;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    /// Random, and drawn again whenever the file has been emptied.
    pub(super) id: u64,
    /// When it was drawn, in nanoseconds since 1970.
    pub(super) born: i64,
    pub(super) len: u64,
}

impl Header {
    pub(super) fn new() -> Self {
        let now = Time::now();
        Self {
            id: rand::random(),
            born: now.seconds.saturating_mul(NANOS).saturating_add(now.nanos.into()),
            len: 0,
        }
    }

    pub(super) fn born_since(self, second: i64) -> bool {
        self.born / NANOS >= second
    }

    pub(super) fn to_bytes(self) -> Vec<u8> {
        Writer::new(MAGIC).number(self.id).number(self.born.cast_unsigned()).number(self.len).finish()
    }

    pub(super) fn parse(stored: &[u8]) -> Option<Self> {
        let (mut body, _) = Reader::open(MAGIC, stored)?;
        Some(Self { id: body.number()?, born: body.number()?.cast_signed(), len: body.number()? })
            .filter(|header| header.len <= LEN_MAX)
    }
}

/// Where a stripe's page lies in a piece.
pub(super) fn offset(stripe: u64) -> u64 {
    stripe.saturating_add(1).saturating_mul(PAGE_LEN)
}

pub(super) fn piece_len(code: &dyn Code, len: u64) -> u64 {
    if len == 0 { 0 } else { offset(len.div_ceil(code.stripe_len())) }
}

/// What one piece says of its file.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    pub(super) header: Option<Header>,
    pub(super) stored_len: u64,
}

impl Claim {
    pub(super) const EMPTY: Self = Self { header: None, stored_len: 0 };

    fn bears_out(&self, code: &dyn Code, wanted: Option<Header>) -> bool {
        match wanted {
            Some(wanted) => {
                self.header.is_some_and(|own| own.id == wanted.id)
                    && self.stored_len >= piece_len(code, wanted.len)
            }
            None => self.stored_len == 0,
        }
    }

    /// The file's length, if the piece is sound in itself.
    pub(super) fn len(&self, code: &dyn Code) -> Option<u64> {
        self.bears_out(code, self.header).then(|| self.header.map_or(0, |header| header.len))
    }
}

pub(super) fn examine(piece: &dyn File) -> Result<Claim> {
    let mut stored = [0; STORED_LEN];
    let read = piece.read_at(0, &mut stored)?;
    let mut header = Header::parse(&stored[..read]);
    if header.is_none() && read > 0 {
        let mut page = [0; PAGE];
        let len = piece.read_at(0, &mut page).unwrap_or(0);
        refuse_newer(MAGIC, &page[..len], "the file")?;
        // A later release may add fields.
        header = Header::parse(&page[..len]);
        // The member may have a copy of its own.
        if header.is_none() && piece.recover(0, &mut stored, &|stored| Header::parse(stored).is_some())? {
            header = Header::parse(&stored);
        }
    }
    Ok(Claim { header, stored_len: piece.len()? })
}

/// The header that the most pieces bear out, and which those are, if they are enough. `None` within is an empty file.
///
/// Headers of one file differ only after a crash between the members, and then the longest was written last.
pub(super) fn elect(code: &dyn Code, claims: &[Option<Claim>]) -> Option<(Option<Header>, Vec<bool>)> {
    let support = |header| {
        claims
            .iter()
            .map(|claim| claim.is_some_and(|claim| claim.bears_out(code, header)))
            .collect::<Vec<_>>()
    };
    let count = |valid: &[bool]| valid.iter().filter(|&&valid| valid).count();
    let candidates = claims.iter().flatten().map(|claim| (claim.header, support(claim.header)));
    let enough = candidates.filter(|(_, valid)| count(valid) >= code.needed());
    enough.max_by_key(|(header, valid)| (header.is_some(), count(valid), header.map(|header| header.len)))
}
