//! The copies of a file that differ in length: which of them are used, and what is left to the others.

use std::num::NonZeroU64;
use std::sync::Arc;

use plyfs_core::{Access, Attr, File, Result};

use super::{MirrorFile, MirrorNode};
use crate::mirror::members::{Answers, Link};

impl MirrorFile {
    /// Opens every copy. If they differ in length, some have been cut or added to.
    pub(super) fn compare_lengths(&self) -> Result<()> {
        let (links, mut logged) = (self.node.shared.members.current(), self.node.order.write());
        let measure =
            |link: &Arc<Link>| Some((link.clone(), self.file(link).and_then(|file| file.len()).ok()?));
        let lens: Answers<_> = links.iter().filter_map(measure).collect();
        let Some(longest) = lens.iter().map(|(_, len)| *len).max() else {
            logged.len = self.ask(|file| file.len())?;
            return Ok(());
        };
        logged.len = longest;
        let votes = |len: u64| lens.iter().filter(|other| other.1 == len).count();
        let rank = |(link, len): &(Arc<Link>, u64)| (self.has_sound_end(link, *len), votes(*len), *len);
        let right = if votes(longest) == lens.len() {
            longest
        } else {
            lens.iter().map(rank).max().map_or(0, |best| best.2)
        };
        let witness = lens.iter().find(|(_, len)| *len == right).map(|(link, _)| link.id);
        self.node.state.lock().witness = witness.filter(|&id| id != lens[0].0.id).and_then(NonZeroU64::new);
        for (link, _) in lens.iter().filter(|(_, len)| *len != right) {
            link.set_differs(self.node.path(), true);
            let mut files = self.handles.files.lock();
            let _closed = files.iter_mut().find(|(id, _)| *id == link.id).and_then(|(_, file)| file.take());
            drop(files);
        }
        Ok(())
    }

    /// How good a copy's end looks to the plies that authenticate, below this one and above.
    fn has_sound_end(&self, link: &Link, len: u64) -> (bool, bool, bool) {
        let Ok(file) = self.file(link) else { return Default::default() };
        // Without the notes, which are in this very ply. A file in flight in a crash has one length after its resync.
        let examined = self
            .node
            .shared
            .verifier()
            .and_then(|verifier| verifier.examine(&*file).ok())
            .unwrap_or_default();
        let opens = examined.judge.is_some();
        (file.read_at(len.saturating_sub(1), &mut [0]).is_ok(), opens && !examined.is_damaged, opens)
    }

    pub fn has_outvoted(&self) -> bool {
        self.handles.files.lock().iter().any(|(_, file)| file.is_none())
    }

    /// A copy that is not used because of its length. That was a guess, so a page of it that authenticates counts.
    pub fn outvoted(&self, link: &Link) -> Option<Arc<dyn File>> {
        let is_out = self.handles.files.lock().iter().any(|(id, file)| *id == link.id && file.is_none());
        is_out.then(|| self.node.part(link).and_then(|part| part.open(Access::Read)).ok())?
    }
}

impl MirrorNode {
    /// The lead's attributes, with the length that opening the file has found.
    pub(super) fn witnessed(&self, attr: Attr) -> Attr {
        let Some(id) = self.state.lock().witness else { return attr };
        let links = self.shared.members.current();
        let right =
            links.iter().find(|link| link.id == id.get()).and_then(|link| self.part(link).ok()?.attr().ok());
        right.map_or(attr, |right| Attr { size: right.size, blocks: right.blocks, ..attr })
    }
}
