//! Gives back the room of a file's blocks, over a child that [is draining](crate::Vitals::is_draining).

use std::sync::Arc;

use super::layout::{self, PAGE_LEN};
use super::node::ContentNode;
use crate::{Access, File, Result, draining};

impl ContentNode {
    /// The child takes no seal with the hole flag, so a block that has been punched reads as damage. The first and the
    /// last block stay, so the file opens as before, and has its size.
    pub(super) fn open_to_drain(&self) -> Result<Arc<dyn File>> {
        let (reader, stored) = (self.handle(Access::Read)?, self.child.open(Access::Write)?);
        let size = reader.open.shared()?.stored.size;
        Ok(draining::punch_only(Arc::new(reader), move |offset, len| {
            let first = layout::blocks(offset.min(size)).max(1);
            let end = layout::block_of(offset.saturating_add(len).min(size));
            let end = end.min(layout::blocks(size).saturating_sub(1));
            if first < end { stored.punch_hole(first * PAGE_LEN, (end - first) * PAGE_LEN) } else { Ok(()) }
        }))
    }
}
