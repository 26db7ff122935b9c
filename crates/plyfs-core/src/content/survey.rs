//! Finds out how long a stored file is, and whether its ends are whole.

use std::sync::Arc;

use super::block::{self, Page, Seal, Stamp};
use super::layout::{self, PAGE_LEN, SIZE_MAX};
use super::node::ContentNode;
use super::note::{Note, Period};
use super::notes::Standing;
use super::scan::{is_authentic, open_any, read_or_spoil, search_back};
use super::{BlockCodec, FileCodec, spare};
use crate::{Error, File, PAGE, Pages, Result, is_zero};

#[derive(Default)]
pub(super) struct Survey {
    /// The stored length.
    pub(super) len: u64,
    /// `None` for an empty file, and for one that is damaged as a whole.
    pub(super) codec: Option<Box<dyn FileCodec>>,
    /// As much of the seal as holds.
    pub(super) seal: Seal,
    /// The end of the last block that authenticates.
    pub(super) size: u64,
    /// How long the file should be, if that is more. It reports this, or no read would reach the damage.
    pub(super) claimed: u64,
    pub(super) first: First,
    /// Whether the file's id follows its last page.
    pub(super) has_spare: bool,
    /// A length up to which every page is durable, or `None` if not even block 0 may be.
    pub(super) durable: Option<u64>,
    /// The version of block 0 that is stored, if its seal waits for a period of this process.
    pub(super) unconfirmed: Option<(Period, Stamp)>,
    /// Set if the file was in flight in a crash, so that its stored seal may say more than holds.
    pub(super) torn: Option<Torn>,
    /// Why the notes could not be read, if they might have said that.
    pub(super) notes_error: Option<Error>,
}

/// What has become of block 0, in a file whose other blocks authenticate.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum First {
    #[default]
    Authentic,
    /// A power cut came before it reached the disk, so it is a hole.
    Unwritten,
    /// It is damaged, and the seal with it.
    Lost,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Torn {
    pub(super) period: Period,
    /// The length in the stored seal.
    pub(super) len: u64,
}

impl Survey {
    pub(super) fn unreadable(len: u64) -> Self {
        let claimed = layout::told_size(len).unwrap_or(layout::start(len / PAGE_LEN)).clamp(1, SIZE_MAX);
        Self { len, claimed, ..Self::default() }
    }

    pub(super) fn is_damaged(&self) -> bool {
        self.claimed > self.size || self.is_headless()
    }

    pub(super) fn is_headless(&self) -> bool {
        self.first == First::Lost
    }

    pub(super) fn reported_size(&self) -> u64 {
        self.size.max(self.claimed)
    }

    /// Whether the stored length tells `stat` the right size.
    pub(super) fn tells_size(&self) -> bool {
        layout::told_size(self.len) == Some(self.size)
    }

    /// Whether it is as a close leaves it, as far as its ends show.
    pub(super) fn is_clean(&self) -> bool {
        let sealed = self.torn.map_or(self.seal.len, |torn| torn.len);
        self.tells_size() && sealed == self.size
    }

    /// The first block that can be a hole. Neither block 0 nor the last block ever is.
    pub(super) fn first_hole(&self) -> u64 {
        if self.seal.holes { 1 } else { layout::blocks(self.seal.len).max(1) }
    }

    /// The error for a damaged file's first block, or else for what lies past `size`.
    pub(super) fn damage(&self) -> Error {
        if self.codec.is_none() || self.claimed <= self.size {
            return Error::damage("the first block is spoilt, or belongs to another file");
        }
        Error::damage(format!("bytes {} to {} are missing or spoilt", self.size, self.claimed - 1))
    }

    /// Finds the last block that authenticates, after block 0, and sets the size by it.
    pub(super) fn find_end(&mut self, file: &dyn File, codec: &dyn FileCodec) -> Result<()> {
        let (pages, mut spoilt_end) = (self.len / PAGE_LEN, 0);
        let sealed = layout::blocks(self.seal.len);
        let mut visit = |index, page: &mut [u8]| match open_any(file, codec, index, page) {
            Page::Authentic(len) => Some(layout::start(index) + len as u64),
            Page::Zero => None,
            // A power cut can leave zeros after the last block, and another copy may still have them.
            Page::Spoilt
                if index >= sealed && file.recover(index * PAGE_LEN, page, &is_zero).unwrap_or(false) =>
            {
                None
            }
            Page::Spoilt => {
                spoilt_end = spoilt_end.max(layout::start(index + 1).min(SIZE_MAX));
                None
            }
        };
        // The search passes over zeros, but another copy may have the last page where this one has none.
        if pages > 1 {
            let mut page = Pages::new(PAGE);
            read_or_spoil(file, pages - 1, &mut page)?;
            let last = visit(pages - 1, &mut page)
                .map_or_else(|| search_back(file, 1..pages - 1, visit), |size| Ok(Some(size)))?;
            self.size = last.unwrap_or(self.size);
        }
        self.claimed = spoilt_end;
        Ok(())
    }
}

/// What is known of the periods of one key.
pub(super) trait Periods {
    fn standing(&self, period: Period) -> Result<Standing>;
    fn broken(&self) -> Result<Vec<Arc<Note>>>;
}

impl Periods for ContentNode {
    fn standing(&self, period: Period) -> Result<Standing> {
        self.content.notes.standing(self.key()?, period)
    }

    fn broken(&self) -> Result<Vec<Arc<Note>>> {
        self.content.notes.broken(self.key()?)
    }
}

impl ContentNode {
    pub(super) fn survey(&self, file: &dyn File) -> Result<Survey> {
        Surveyor(self).survey(file, &*self.codec()?)
    }
}

pub(super) struct Surveyor<'a>(pub(super) &'a dyn Periods);

impl Surveyor<'_> {
    pub(super) fn survey(&self, file: &dyn File, codecs: &dyn BlockCodec) -> Result<Survey> {
        let mut first = Pages::new(PAGE);
        read_or_spoil(file, 0, &mut first)?;
        let stored = self.survey_from(file, codecs, &first)?;
        if stored.codec.is_some() || stored.len < PAGE_LEN {
            return Ok(stored);
        }
        let mut other = Pages::new(PAGE);
        if find_other_first(file, codecs, &first, stored.len, &mut other) {
            return self.survey_from(file, codecs, &other);
        }
        if !stored.is_damaged() {
            return Ok(stored);
        }
        if is_newer(codecs, &first) {
            return Err(Error::newer("the file"));
        }
        self.survey_without_first(file, codecs, &first, stored)
    }

    fn survey_from(&self, file: &dyn File, codecs: &dyn BlockCodec, first: &[u8]) -> Result<Survey> {
        let len = file.len()?;
        let pages = len / PAGE_LEN;
        let (empty, unreadable) = (Survey { len, ..Survey::default() }, Survey::unreadable(len));
        if pages == 0 {
            return Ok(if len == 0 { empty } else { unreadable });
        }
        if is_zero(first) {
            let used = search_back(file, 1..pages, |_, page| (!block::is_blank(page)).then_some(()))?;
            return Ok(if used.is_some() { unreadable } else { empty });
        }
        let Some(codec) = codecs.resume(&block::header(first)) else { return Ok(unreadable) };
        let mut opened = Pages::new(PAGE);
        opened.copy_from_slice(first);
        let Page::Authentic(first_len) = block::open(&*codec, 0, &mut opened) else { return Ok(unreadable) };

        let mut stored = Survey { seal: block::read_seal(&opened), size: first_len as u64, ..empty };
        stored.find_end(file, &*codec)?;
        // Alone among pages that fail, block 0 may as well have come from another file, unless the spare id says no.
        if layout::blocks(stored.size) <= 1
            && stored.claimed > 0
            && spare::find(file, len)? != Some(block::file_id(codec.header()))
        {
            return Ok(unreadable);
        }
        self.weigh_seal(&mut stored, block::stamp(first), first_len as u64);
        // A seal that ends inside the last spoilt block knows the size better than that block's end does.
        let ends_inside = stored.seal.len > stored.size
            && layout::blocks(stored.seal.len) == layout::blocks(stored.claimed)
            && layout::told_size(len) == Some(stored.seal.len);
        let claimed = if ends_inside { stored.seal.len } else { stored.claimed.max(stored.seal.len) };
        stored.claimed = if claimed > stored.size { claimed } else { 0 };
        if let Some(error) = stored.notes_error.as_ref().filter(|_| stored.is_damaged()) {
            return Err(error.clone());
        }
        stored.has_spare = spare::is_present(file, &*codec, &stored)?;
        Ok(Survey { codec: Some(codec), ..stored })
    }

    /// Works out how much of the seal holds, and how much of the file is durable.
    fn weigh_seal(&self, stored: &mut Survey, stamp: Stamp, first_len: u64) {
        let seal = stored.seal;
        let Some(pending) = seal.pending else {
            // Block 0 vouches for its own payload with no sync.
            stored.durable = Some(seal.len).filter(|&len| layout::blocks(len) > 1);
            return;
        };
        stored.durable = Some(seal.durable_len()).filter(|&len| len > 0);
        match self.0.standing(pending.period) {
            Ok(Standing::Open(note)) if !note.confirms(&stamp) => {
                stored.unconfirmed = Some((pending.period, stamp));
            }
            Ok(Standing::Broken(note)) if !note.confirms(&stamp) => {
                stored.torn = Some(Torn { period: pending.period, len: seal.len });
                let len = seal.durable_len().max(first_len.min(seal.len));
                stored.seal = Seal { len, pending: None, ..seal };
            }
            Ok(_) => (stored.durable, stored.seal.pending) = (Some(seal.len), None),
            Err(error) => stored.notes_error = Some(error),
        }
    }
}

/// Asks the child for another block 0. If the one at hand is authentic but alone, only one that fits the last page
/// will do.
fn find_other_first(
    file: &dyn File,
    codecs: &dyn BlockCodec,
    first: &[u8],
    len: u64,
    other: &mut [u8],
) -> bool {
    let codec_of =
        |page: &[u8]| codecs.resume(&block::header(page)).filter(|codec| is_authentic(&**codec, 0, page));
    let (mut last, index) = (Pages::zeroed(PAGE), len / PAGE_LEN - 1);
    let alone = codec_of(first).is_some() && read_or_spoil(file, index, &mut last).is_ok();
    let fits =
        |page: &[u8]| codec_of(page).is_some_and(|codec| !alone || is_authentic(&*codec, index, &last));
    other.copy_from_slice(first);
    file.recover(0, other, &fits).is_ok_and(|found| found)
}

/// If block 0 opens under a header of this version, the stored one is merely spoilt.
fn is_newer(codecs: &dyn BlockCodec, first: &[u8]) -> bool {
    let opens = |codec: &dyn FileCodec| block::open(codec, 0, &mut first.to_vec()) != Page::Spoilt;
    let header = block::header(first);
    codecs.is_newer(&header) && !codecs.guess(&header).iter().any(|codec| opens(&**codec))
}
