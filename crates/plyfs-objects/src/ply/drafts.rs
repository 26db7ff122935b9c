//! Small writes, gathered in memory so that they are compressed and stored as whole pieces.
//!
//! A *draft* holds what has been written to one window of a file, an aligned range of [`PIECE`] bytes. The file's
//! extents point into it as into a pack, so only they say which of its bytes count. The open pack always has room
//! for all drafts, so moving them there cannot fail.

use std::collections::BTreeMap;
use std::ops::Range;

use plyfs_core::Result;

use super::State;
use crate::pack::{PIECE, compress};
use crate::tree::{DRAFT, Extent, Id, Placed, Tree};

const WINDOW: u64 = PIECE as u64;

#[derive(Default)]
pub struct Drafts {
    /// By the number that stands for a pack in their extents. None is used twice.
    all: BTreeMap<u64, Draft>,
    /// By file and window.
    numbers: BTreeMap<(Id, u64), u64>,
    made: u64,
    /// The sum of their lengths.
    len: usize,
}

struct Draft {
    id: Id,
    window: u64,
    /// Where its bytes start in the window.
    start: usize,
    bytes: Vec<u8>,
}

impl Draft {
    fn range(&self) -> Range<usize> {
        self.start..self.start + self.bytes.len()
    }

    /// Its range once it covers `new` too.
    fn widened(&self, new: Range<usize>) -> Range<usize> {
        self.start.min(new.start)..self.range().end.max(new.end)
    }

    fn write(&mut self, at: usize, data: &[u8]) {
        let range = self.widened(at..at + data.len());
        self.bytes.splice(..0, std::iter::repeat_n(0, self.start - range.start));
        self.bytes.resize(range.len(), 0);
        self.start = range.start;
        self.bytes[at - self.start..][..data.len()].copy_from_slice(data);
    }

    fn get(&self, extent: Extent) -> &[u8] {
        &self.bytes[extent.at as usize - self.start..][..extent.len as usize]
    }

    /// What its file still holds of it.
    fn extents(&self, number: u64, tree: &Tree) -> impl Iterator<Item = Placed> {
        let window = self.window * WINDOW..(self.window + 1) * WINDOW;
        let extents = tree.get(self.id).and_then(|inode| inode.extents()).ok();
        extents
            .map(|all| all.slice(window))
            .into_iter()
            .flatten()
            .filter(move |(_, extent)| extent.pack == number)
    }
}

/// Cuts a write of less than a piece where a window ends: each part's window, its place there, and its bytes.
fn by_window(offset: u64, data: &[u8]) -> impl Iterator<Item = (u64, usize, &[u8])> {
    let (window, at) = (offset / WINDOW, (offset % WINDOW) as usize);
    let (first, second) = data.split_at(data.len().min(PIECE - at));
    [(window, at, first), (window + 1, 0, second)].into_iter().filter(|(.., part)| !part.is_empty())
}

impl Drafts {
    /// The most that they take in a pack.
    pub fn len(&self) -> usize {
        self.len
    }

    /// How much a write adds to that.
    pub fn growth(&self, id: Id, offset: u64, data: &[u8]) -> usize {
        let growth = |(window, at, part): (u64, usize, &[u8])| match self.find(id, window) {
            Some(draft) => draft.widened(at..at + part.len()).len() - draft.bytes.len(),
            None => part.len(),
        };
        by_window(offset, data).map(growth).sum()
    }

    /// The bytes of an extent, if that lies in a draft.
    pub fn get(&self, extent: Extent) -> Option<&[u8]> {
        Some(self.all.get(&extent.pack)?.get(extent))
    }

    /// The bytes that files hold of them.
    pub fn live(&self, tree: &Tree) -> u64 {
        let extents = self.all.iter().flat_map(|(&number, draft)| draft.extents(number, tree));
        extents.map(|(_, extent)| u64::from(extent.len)).sum()
    }

    fn find(&self, id: Id, window: u64) -> Option<&Draft> {
        self.all.get(self.numbers.get(&(id, window))?)
    }

    fn write(&mut self, id: Id, window: u64, at: usize, data: &[u8]) -> Extent {
        let number = *self.numbers.entry((id, window)).or_insert_with(|| {
            self.made += 1;
            DRAFT + self.made
        });
        let draft = self.all.entry(number).or_insert(Draft { id, window, start: at, bytes: Vec::new() });
        self.len -= draft.bytes.len();
        draft.write(at, data);
        self.len += draft.bytes.len();
        Extent { pack: number, at: at as u32, packed: 0, skip: 0, len: data.len() as u32 }
    }

    fn take(&mut self, number: u64) -> Option<Draft> {
        let draft = self.all.remove(&number)?;
        self.numbers.remove(&(draft.id, draft.window));
        self.len -= draft.bytes.len();
        Some(draft)
    }
}

impl State {
    /// Writes less than a piece. The open pack must have room for its [growth](Drafts::growth).
    pub(super) fn draft(&mut self, id: Id, offset: u64, data: &[u8]) -> Result<()> {
        for (window, at, part) in by_window(offset, data) {
            let extent = self.outbox.drafts.write(id, window, at, part);
            self.tree.write(id, (window * WINDOW + at as u64, extent))?;
            // A writer that has filled a window and gone on to the next is unlikely to come back.
            let drafts = &self.outbox.drafts;
            let previous = window.checked_sub(1).filter(|_| at == 0);
            if let Some(&number) = previous.and_then(|previous| drafts.numbers.get(&(id, previous)))
                && drafts.all[&number].range().end == PIECE
            {
                self.pack_draft(number);
            }
        }
        Ok(())
    }

    pub(super) fn pack_all_drafts(&mut self) {
        let numbers: Vec<_> = self.outbox.drafts.numbers.values().copied().collect();
        numbers.into_iter().for_each(|number| self.pack_draft(number));
    }

    pub(super) fn pack_drafts_of(&mut self, id: Id) {
        let numbers: Vec<_> =
            self.outbox.drafts.numbers.range((id, 0)..=(id, u64::MAX)).map(|(_, &number)| number).collect();
        numbers.into_iter().for_each(|number| self.pack_draft(number));
    }

    fn pack_draft(&mut self, number: u64) {
        let Some(draft) = self.outbox.drafts.take(number) else { return };
        for (offset, extent) in draft.extents(number, &self.tree).collect::<Vec<_>>() {
            let piece = draft.get(extent);
            let packed = self.add_to_open(piece, compress(piece).as_deref());
            self.tree.pack_draft(draft.id, (offset, packed));
        }
    }
}
