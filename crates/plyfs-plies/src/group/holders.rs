//! Closes what open files still hold in a member that has gone.
//!
//! Otherwise its disk could not be unmounted. And a ply may write when a file is closed, which must not happen
//! through an old link after the member has caught up through a new one.

use std::sync::Arc;

use super::Shared;
use super::slot::Link;

pub(super) fn is_among(id: u64, links: &[Arc<Link>]) -> bool {
    links.iter().any(|link| link.id == id)
}

impl Shared {
    /// Lets go of the nodes and files of members that are no longer current.
    pub(super) fn let_go(&self) {
        drop(self.keyed());
        self.forget_journals();
        self.open_files.live().iter().for_each(|file| file.keep_only(&self.active()));
    }
}
