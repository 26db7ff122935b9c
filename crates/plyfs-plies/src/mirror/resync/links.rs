//! Keeps the names of one file on one file in the member too. A second copy would go stale at the next write.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use plyfs_core::{Access, Errno, Found, Kind, Node, Result};

use super::Resync;
use super::marks::Mark;
use super::target::Entry;
use super::visit::{Wanted, readable};
use crate::copy::is_same_bytes;
use crate::mirror::changelog::Path;
use crate::mirror::fs::{MirrorNode, address};

/// The member's file for each that has several names on either side. Both are held, to keep their addresses.
#[derive(Default)]
pub struct Twins {
    by_source: HashMap<usize, (Arc<MirrorNode>, Arc<dyn Node>)>,
    claimed: HashSet<usize>,
}

impl Resync<'_> {
    /// The file that the member has for `wanted` under another name, if any.
    pub(super) fn twin_of(
        &self,
        path: &Path,
        mark: &Mark,
        wanted: &Wanted,
        held: Option<&Entry>,
    ) -> Result<Option<Arc<dyn Node>>> {
        if wanted.attr.kind == Kind::Directory || (held.is_some() && !mark.is_in_question()) {
            return Ok(None);
        }
        if let Some((_, twin)) = self.twins.by_source.get(&Arc::as_ptr(&wanted.node).addr()) {
            // Its last name may have gone since.
            return Ok(twin.attr().is_ok_and(|attr| attr.links > 0).then(|| twin.clone()));
        }
        if wanted.attr.links <= 1 || (mark.is_fresh && mark.doubt.is_none()) || self.visits_all {
            return Ok(None);
        }
        let Some(names) = &wanted.names else {
            wanted.node.find_names(wanted.attr.links)?;
            // The walk may not have met it, if it has just lost its other names.
            let is_known = wanted.node.knows_names(wanted.attr.links) || wanted.node.attr()?.links <= 1;
            return if is_known { Err(Errno::AGAIN.into()) } else { Ok(None) };
        };
        for name in names.iter().filter(|name| *name != path && !self.marks.effective(name).is_in_question())
        {
            if let Some(other) =
                self.target.find(name)?.filter(|other| other.found.attr.kind == wanted.attr.kind)
            {
                return Ok(Some(other.found.node));
            }
        }
        Ok(None)
    }

    /// Whether a file that has other names in the member may be written for `wanted`, which has no known twin.
    pub(super) fn may_share(&self, mark: &Mark, wanted: &Wanted, held: &Found) -> Result<bool> {
        if (mark.is_created && !self.marks.is_resumed) || self.twins.claimed.contains(&address(&held.node)) {
            return Ok(false);
        }
        if held.attr.kind != Kind::File {
            return Ok(held.attr.links == wanted.attr.links);
        }
        let compare = || {
            let (own, theirs) = (wanted.node.open(Access::Read)?, held.node.open(Access::Read)?);
            let id = |file| {
                self.verifier
                    .as_ref()
                    .map_or(Ok(None), |verifier| verifier.examine(file).map(|examined| examined.id))
            };
            let is_same_id = id(&*own)?.is_some() && id(&*own)? == id(&*theirs)? && !mark.is_created;
            // A conflict copy has the id of the file that it parted from.
            Ok((is_same_id && self.has_no_other_name(wanted, held)?)
                || (held.attr.links == wanted.attr.links && is_same_bytes(&*own, &*theirs)?))
        };
        Ok(readable(compare())?.unwrap_or(false))
    }

    /// Whether each name of the member's file is one that `wanted` has.
    fn has_no_other_name(&self, wanted: &Wanted, held: &Found) -> Result<bool> {
        let Some(names) = &wanted.names else { return Ok(held.attr.links <= wanted.attr.links) };
        let mut shared = 0;
        for name in names {
            shared += u32::from(
                self.target.find(name)?.is_some_and(|other| Arc::ptr_eq(&other.found.node, &held.node)),
            );
        }
        Ok(held.attr.links <= shared)
    }

    /// Notes that `node` is the member's file for `wanted`.
    pub(super) fn pair(&mut self, wanted: &Wanted, node: &Arc<dyn Node>) -> Result<()> {
        if wanted.attr.kind != Kind::Directory && (wanted.attr.links > 1 || node.attr()?.links > 1) {
            let Twins { by_source, claimed } = &mut self.twins;
            let earlier =
                by_source.insert(Arc::as_ptr(&wanted.node).addr(), (wanted.node.clone(), node.clone()));
            earlier.into_iter().for_each(|(_, earlier)| _ = claimed.remove(&address(&earlier)));
            claimed.insert(address(node));
        }
        Ok(())
    }
}
