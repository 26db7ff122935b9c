//! The changes of a mirror that [is draining](crate::tower::Ground::is_draining).
//!
//! Some of its members can take no log, so they are made on the current members with none. After a kill, an entry
//! is whole as long as any of them has it.

use std::ffi::OsStr;
use std::sync::Arc;

use plyfs_core::{Access, Errno, File, Kind, Result, draining, tree};

use super::entries::remove_from;
use super::file::if_held;
use super::{MirrorFile, MirrorNode};
use crate::faults::if_supported;

impl MirrorNode {
    pub(super) fn drain(&self, name: &OsStr, kind: Kind) -> Result<()> {
        let (node, attr) = self.child(name)?.ok_or(Errno::NOENT)?;
        let _order = self.order.write();
        node.find_parts();
        node.refuse_unless_empty()?;
        for link in self.shared.members.current().iter() {
            if_held(self.part(link), |part| tree::optional(remove_from(&*part, name, kind)).map(drop))?;
        }
        node.lose_name(self, name, attr.links);
        Ok(())
    }

    pub(super) fn open_to_drain(&self) -> Result<Arc<dyn File>> {
        let node = self.arc();
        Ok(draining::punch_only(Arc::new(MirrorFile::open(self.arc(), Access::Read)?), move |offset, len| {
            node.shared.members.current().iter().try_for_each(|link| {
                if_held(node.part(link), |part| {
                    if_supported(part.open(Access::Write)?.punch_hole(offset, len))
                })
            })
        }))
    }
}
