//! Whether a volume is deniable, so that it leaves nothing on the local disk.
//!
//! The setting is under the MAC of the stack. So no store can turn it off, to have traces left, or on, to have an old
//! state accepted.

use crate::Volume;
use crate::document::Document;
use crate::places::Places;

impl Document {
    /// A volume file with no setting is deniable if it has a picture store, or no folder.
    pub(crate) fn is_deniable(&self, places: &Places) -> bool {
        let has_folder = self.stack.folders().next().is_some() || !places.origin.as_os_str().is_empty();
        self.stack.deniable.unwrap_or_else(|| !has_folder || self.stack.has_pictures())
    }
}

impl Volume {
    /// Whether it leaves nothing on the local disk: no spool, no cache, and no memory of what it has seen.
    pub fn is_deniable(&self) -> bool {
        self.versions().main.is_deniable(&self.places)
    }
}
