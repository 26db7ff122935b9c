//! Changes to the content of files. Until it is committed each can be undone, for when a full store refuses it.

use std::ops::Range;

use plyfs_core::Result;

use super::inode::Body;
use super::{DRAFT, Extent, Id, Placed, Stage, Tree, bound, span};

pub struct Edit {
    pub range: Range<u64>,
    pub displaced: Vec<Placed>,
    pub size_before: u64,
    /// Where the new bytes are, unless it made a hole.
    pack: Option<u64>,
    /// Whether the bytes are the same as before, and only lie elsewhere.
    pub is_move: bool,
}

impl Tree {
    /// Sets no time.
    pub fn write(&mut self, id: Id, placed: Placed) -> Result<()> {
        let range = span(&placed);
        let size = self.get(id)?.meta.size.max(range.end);
        if placed.1.pack >= DRAFT && self.continue_draft(id, placed) {
            self.touch(id)?.meta.size = size;
            return Ok(());
        }
        self.edit(id, range, Some(placed.1), size)
    }

    /// Puts a copy of some bytes in their place. Other devices see no change.
    pub fn move_bytes(&mut self, id: Id, placed: Placed) -> Result<()> {
        let size_before = self.get(id)?.meta.size;
        self.begin_edits(id);
        let (range, pack) = (span(&placed), Some(placed.1.pack));
        let displaced = self.replace(id, range.clone(), Some(placed));
        self.add_edit(id, Edit { range, displaced, size_before, pack, is_move: true });
        Ok(())
    }

    /// Adds a write to the edit that began its draft, if it can. Otherwise each small write would be an edit.
    fn continue_draft(&mut self, id: Id, placed @ (_, extent): Placed) -> bool {
        if self.is_at(id, placed) {
            return true;
        }
        let Range { start, end } = span(&placed);
        let follows =
            extent.at > 0 && self.is_at(id, (start - 1, Extent { at: extent.at - 1, len: 1, ..extent }));
        let is_open = |last: &Edit| {
            follows && last.pack == Some(extent.pack) && (last.range.start..=last.range.end).contains(&start)
        };
        let last = self.changes.edits.get_mut(&id).and_then(|edits| edits.pop_if(|last| is_open(last)));
        let Some(mut last) = last else { return false };
        if last.range.end < end {
            last.displaced.extend(self.replace(id, last.range.end..end, None));
            last.range.end = end;
        }
        self.replace(id, start..end, Some(placed));
        self.changes.edits.entry(id).or_default().push(last);
        true
    }

    /// Moves bytes from a draft into a pack. That is no change, since the edits that wrote them are not committed.
    pub fn pack_draft(&mut self, id: Id, placed: Placed) {
        self.replace(id, span(&placed), Some(placed));
    }

    pub fn punch(&mut self, id: Id, range: Range<u64>) -> Result<()> {
        self.edit(id, range, None, self.get(id)?.meta.size)
    }

    pub fn set_len(&mut self, id: Id, len: u64) -> Result<()> {
        self.edit(id, len..u64::MAX, None, len)
    }

    fn edit(&mut self, id: Id, range: Range<u64>, extent: Option<Extent>, size: u64) -> Result<()> {
        let size_before = std::mem::replace(&mut self.touch(id)?.meta.size, size);
        let is_emptied = extent.is_none() && range == (0..u64::MAX);
        if !is_emptied {
            self.begin_edits(id);
        }
        let displaced = self.replace(id, range.clone(), extent.map(|extent| (range.start, extent)));
        let pack = extent.map(|extent| extent.pack);
        self.add_edit(id, Edit { range, displaced, size_before, pack, is_move: false });
        Ok(())
    }

    fn begin_edits(&mut self, id: Id) {
        self.changes.bound += self.first_edit_bound(id);
    }

    fn add_edit(&mut self, id: Id, edit: Edit) {
        if !self.changes.edits.contains_key(&id) {
            self.add_reminders(self.get(id).map_or(0, |inode| inode.parent));
        }
        self.changes.edits.entry(id).or_insert_with(|| Vec::with_capacity(1)).push(edit);
        self.changes.bound += bound::EDIT;
    }

    /// Puts `new` in the place of all that lies in `range`, and returns that.
    pub(super) fn replace(
        &mut self,
        id: Id,
        range: Range<u64>,
        new: impl IntoIterator<Item = Placed>,
    ) -> Vec<Placed> {
        let Some(Body::File(extents)) = self.inodes.get_mut(&id).map(|inode| &mut inode.body) else {
            return Vec::new();
        };
        let displaced = extents.clear(range);
        for (_, extent) in &displaced {
            self.packs
                .entry(extent.pack)
                .and_modify(|pack| pack.live = pack.live.saturating_sub(extent.len.into()));
        }
        for placed @ (_, extent) in new {
            self.packs.entry(extent.pack).and_modify(|pack| pack.live += u64::from(extent.len));
            extents.fill(placed);
        }
        displaced
    }

    fn is_sent(&self, pack: u64) -> bool {
        self.packs.get(&pack).is_some_and(|pack| pack.stage != Stage::Unsent)
    }

    /// Whether some of the file's bytes are in no stored pack.
    pub fn is_unsent(&self, id: Id) -> bool {
        let Ok(extents) = self.get(id).and_then(|inode| inode.extents()) else { return false };
        let mut edits = self.changes.edits.get(&id).into_iter().flatten();
        edits.any(|edit| extents.slice(edit.range.clone()).any(|(_, extent)| !self.is_sent(extent.pack)))
    }

    /// The bytes of the files that have been renamed over others since the last commit.
    pub fn replacing_len(&self) -> u64 {
        self.changes.replacing_len
    }

    /// Whether one of those has bytes in no stored pack.
    pub fn has_unsent_replacement(&self) -> bool {
        self.changes.replacing.iter().any(|&id| self.is_unsent(id))
    }

    /// What files that have replaced others hold of unsent packs: whole files, the smallest first, up to `room` bytes.
    pub fn unsent_replacements(&self, mut room: u64) -> Vec<(Id, Placed)> {
        let unsent = |&id: &Id| {
            let all = self.get(id).and_then(|inode| inode.extents()).ok()?.all();
            let extents: Vec<_> = all.filter(|(_, extent)| !self.is_sent(extent.pack)).collect();
            Some((extents.iter().map(|(_, extent)| u64::from(extent.len)).sum::<u64>(), id, extents))
        };
        let mut files: Vec<_> = self.changes.replacing.iter().filter_map(unsent).collect();
        files.sort_unstable_by_key(|&(len, id, _)| (len, id));
        let fitting = files.into_iter().map_while(|(len, id, extents)| {
            room = room.checked_sub(len)?;
            Some(extents.into_iter().map(move |placed| (id, placed)))
        });
        fitting.flatten().collect()
    }

    /// Takes the file back to just before its first write that is in no stored pack.
    pub fn undo_unsent(&mut self, id: Id) {
        let Some(mut edits) = self.changes.edits.remove(&id) else { return };
        let first = edits.iter().position(|edit| edit.pack.is_some_and(|pack| !self.is_sent(pack)));
        for edit in edits.split_off(first.unwrap_or(edits.len())).into_iter().rev() {
            self.replace(id, edit.range, edit.displaced);
            if let Ok(inode) = self.touch(id) {
                inode.meta.size = edit.size_before;
            }
        }
        self.changes.edits.insert(id, edits);
    }
}
