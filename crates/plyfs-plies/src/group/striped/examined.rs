//! A striped file as a scrub sees it, while it may be open and written.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::{Access, File, Pages, Result};

use super::{PAGE_LEN, Striped, header};
use crate::group::node::GroupNode;
use crate::group::overwrite::Piece;
use crate::group::slot::Link;

/// Ranges of a piece that have been changed.
pub(super) type Rewritten = Mutex<Vec<Range<u64>>>;

pub(in crate::group) struct Examined {
    /// What the file's handles share. It goes on using a piece that has been spoilt since it was opened.
    live: Arc<Striped>,
    /// The pieces that are sound now, under the same overlay. Its state is not used.
    sound: Arc<Striped>,
}

impl GroupNode {
    /// Opens every piece afresh.
    pub(in crate::group) fn examine(&self) -> Result<Examined> {
        let live = self.striped(Access::Read)?;
        // Between changes, and not while the journal is being applied.
        let opened = {
            let _still = (live.state.read(), self.order.read());
            Striped::open(self, Access::Read)?
        };
        let sound = self.shared.open_files.add(Striped {
            node: self.arc(),
            code: live.code.clone(),
            state: Default::default(),
            pieces: Mutex::new(std::mem::take(&mut opened.pieces.lock())),
            overlay: live.overlay.clone(),
            watchers: Mutex::default(),
        });
        Ok(Examined { live, sound })
    }
}

impl Examined {
    pub(in crate::group) fn len(&self) -> u64 {
        self.live.state.read_recursive().len()
    }

    pub(in crate::group) fn file(&self, link: &Link) -> Option<Arc<dyn File>> {
        self.sound.piece(link, Access::Read).ok()
    }

    /// What one member holds of these stripes, or will once the journal has been applied.
    pub(in crate::group) fn read(&self, link: &Link, stripes: Range<u64>) -> Result<Pages> {
        let overlay = self.sound.overlay.lock().excerpt(stripes.clone());
        let mut shard = Pages::new(((stripes.end - stripes.start) * PAGE_LEN) as usize);
        self.sound.read_shard(link, &overlay, stripes.start, &mut shard).map(|()| shard)
    }

    /// Runs `call` while the file cannot change. One that `writes` to a piece must be part of a change, and finds the
    /// journal applied.
    pub(in crate::group) fn unchanging<T>(
        &self,
        writes: bool,
        call: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (shared, _state) = (&self.live.node.shared, self.live.state.read());
        if writes && !self.live.overlay.lock().is_empty() {
            shared.flush(&mut shared.journal.lock(), &self.live)?;
        }
        call()
    }

    /// What a member should hold, made from the sound pieces alone. It notes what changes from now on.
    pub(in crate::group) fn rebuilt(&self, link: &Link) -> Rebuilt<'_> {
        let rewritten = Arc::default();
        self.live.watchers.lock().push(Arc::downgrade(&rewritten));
        Rebuilt { file: self, index: link.index, rewritten }
    }

    /// Has the file's handles open a piece again, now that it has been replaced.
    pub(in crate::group) fn reopen(&self, link: &Link) {
        let _old: Vec<_> = self.live.pieces.lock().extract_if(.., |piece| piece.link == link.id).collect();
    }
}

pub(in crate::group) struct Rebuilt<'a> {
    file: &'a Examined,
    index: usize,
    rewritten: Arc<Rewritten>,
}

impl Rebuilt<'_> {
    /// What has changed since the last call, in order.
    pub(in crate::group) fn take_rewritten(&self) -> Vec<Range<u64>> {
        let mut ranges = std::mem::take(&mut *self.rewritten.lock());
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            kept.end = if touches { kept.end.max(next.end) } else { kept.end };
            touches
        });
        ranges
    }
}

impl Piece for Rebuilt<'_> {
    fn len(&self) -> Result<u64> {
        Ok(header::piece_len(&*self.file.live.code, self.file.len()))
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.file.sound.expected(&self.file.live.state.read_recursive(), self.index, offset, bytes)
    }

    fn next_data(&self, offset: u64) -> Result<Option<u64>> {
        self.file.sound.next_in_pieces(offset)
    }
}
