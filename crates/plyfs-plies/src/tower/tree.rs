//! An objects ply in a tower. Its group works on objects, so the tower leaves that to the caller, and builds only the
//! encrypt plies that are its members, with all that is below them.

use std::sync::{Arc, Weak};

use plyfs_core::{Errno, Error, Ply, Result};

use super::build::Context;
use super::{Shape, Tower};
use crate::trace::Probe;

/// Makes and opens an objects ply.
pub trait Tree: Send + Sync {
    /// Readies it for its first use. The file plies beneath its group have been readied.
    fn create(&self, beneath: &Beneath) -> Result<()>;

    /// It is called again if it has failed.
    fn open(&self, beneath: &Beneath) -> Result<Arc<dyn Ply>>;
}

/// What a group gets from its tower. It does not keep the tower alive.
#[derive(Clone, Default)]
pub struct Beneath(Weak<Tower>);

impl Beneath {
    /// Builds the encrypt ply `name`, which is a member of a group.
    pub fn open(&self, name: &str) -> Result<Arc<dyn Ply>> {
        let tower = self.0.upgrade().ok_or_else(|| Error::new(Errno::NODEV, "the volume is closed"))?;
        let ((plan, above), context) = (tower.locate(name)?, Context::default());
        match (&plan.shape, &plan.over[..]) {
            // The only member has the name of the objects ply, and is measured with it.
            (Shape::Tree(_), [member]) => tower.unmeasured(member, plan.below(above), &context),
            _ => tower.build(&plan, above, &context),
        }
    }

    /// For the ply `name` of a group, if that is being measured.
    pub fn probe(&self, name: &str) -> Option<Probe> {
        let tower = self.0.upgrade()?;
        tower.probe(&tower.locate(name).ok()?.0)
    }
}

impl Tower {
    /// For a group that gains members while it is in use.
    pub fn beneath(self: &Arc<Self>) -> Beneath {
        Beneath(Arc::downgrade(self))
    }
}
