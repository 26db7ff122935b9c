//! The spare copy of a large file's id, without which one bad sector in its header would cost the whole file.
//!
//! It lies just after the last page, where the stored length reaches anyway and no reader looks for a block.

use super::FileCodec;
use super::block::{self, FileId, ID_LEN};
use super::layout::{self, PAGE_LEN};
use super::scan::{is_local, search_back};
use super::survey::Survey;
use crate::{File, Pages, Result, is_zero};

/// A longer file has one. It takes a page of the disk.
const SIZE_MIN: u64 = 1 << 20;

/// The id of a file with a repeatable codec needs no copy, since it is always the same.
pub(super) fn is_due(codec: &dyn FileCodec, size: u64) -> bool {
    size > SIZE_MIN && !codec.is_repeatable()
}

fn read(file: &dyn File, index: u64) -> Result<Option<FileId>> {
    let mut id = FileId::default();
    match file.read_at(index * PAGE_LEN, &mut id) {
        Err(error) if is_local(&error) => Ok(None),
        read => Ok((read? == ID_LEN && !is_zero(&id)).then_some(id)),
    }
}

pub(super) fn is_present(file: &dyn File, codec: &dyn FileCodec, stored: &Survey) -> Result<bool> {
    let id = block::file_id(codec.header());
    Ok(is_due(codec, stored.size) && read(file, layout::blocks(stored.size))? == Some(id))
}

/// Whether something else lies in its place, as when a power cut has kept a new block but not the new length.
pub(super) fn is_overwritten(file: &dyn File, stored: &Survey) -> Result<bool> {
    Ok(stored.size > SIZE_MIN && !stored.has_spare && read(file, layout::blocks(stored.size))?.is_some())
}

/// What may be the spare id of a file with this stored length.
pub(super) fn find(file: &dyn File, len: u64) -> Result<Option<FileId>> {
    if let Some(id) = read(file, len / PAGE_LEN)? {
        return Ok(Some(id));
    }
    // A power cut may have left the file longer.
    let last = search_back(file, 1..len / PAGE_LEN, |_, page| {
        Some(page.first_chunk().copied().filter(|_| block::is_blank(page)))
    });
    Ok(last?.flatten())
}

/// Writes it after a file of `size`, with zeros up to the stored length `len`.
pub(super) fn write(file: &dyn File, codec: &dyn FileCodec, size: u64, len: u64) -> Result<()> {
    let edge = layout::blocks(size) * PAGE_LEN;
    let mut excess = Pages::zeroed((len - edge) as usize);
    excess[..ID_LEN].copy_from_slice(&block::file_id(codec.header()));
    file.write_at(edge, &excess)
}

/// Erases one that would otherwise lie in a hole, where earlier versions of plyfs take it for damage.
pub(super) fn erase(file: &dyn File, index: u64) -> Result<()> {
    file.write_at(index * PAGE_LEN, &FileId::default())
}
