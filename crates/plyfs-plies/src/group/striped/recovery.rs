//! Finishes what a crash interrupted in a group, before it is used. It can itself be interrupted.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use plyfs_core::{Access, Result};

use super::entry::Entry;
use super::leftovers::{self, Leftovers};
use super::reconcile::Walk;
use super::rename;
use crate::group::catch_up::CLOCK_SLACK;
use crate::group::slot::Link;
use crate::group::{Code, Trees};

impl Trees {
    pub(in crate::group) fn recover(&self) -> Result<()> {
        let shared = &self.shared;
        if !shared.is_unsettled() {
            return Ok(());
        }
        loop {
            let links = shared.active();
            let Err(error) = self.recover_on(&**shared.scheme.code(), &links) else { break };
            // It can be run again, without a member that has failed meanwhile.
            links.iter().for_each(|link| shared.suspect(link));
            if shared.active().len() == links.len() {
                return Err(error);
            }
        }
        shared.settle()
    }

    fn recover_on(&self, code: &dyn Code, links: &[Arc<Link>]) -> Result<()> {
        let shared = &self.shared;
        let journals =
            links.iter().map(|link| leftovers::read(link, shared.level)).collect::<Result<Vec<_>>>()?;
        let agreed = leftovers::agreed(&journals);
        let leftovers = Leftovers::new(&agreed, links, code.width());
        if shared.access == Access::Read {
            shared.journal.lock().unapplied = leftovers;
            return Ok(());
        }
        shared.change(|| {
            // After a kill the journals may still be only in memory, and nothing is applied before they are durable.
            shared.each_at_once(|link| link.ply.settle())?;
            // Nothing else is journalled between a rename and its end.
            if let Some(versions @ [Entry::Rename { .. }, ..]) = agreed.last().map(Vec::as_slice) {
                links.iter().zip(versions).try_for_each(|(link, entry)| rename::redo(link, entry))?;
            }
            let since = shared.roster.lock().common.since.saturating_sub(CLOCK_SLACK);
            Walk::new(shared, code, links, since, leftovers)
                .run(vec![self.root.clone(), self.private.clone()])?;
            shared.each_at_once(|link| link.ply.settle())?;
            shared.restart(&mut shared.journal.lock(), true)
        })?;
        shared.unsettled.store(false, Ordering::Release);
        Ok(())
    }
}
