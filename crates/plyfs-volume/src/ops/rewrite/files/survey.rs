//! Looks at the old tree before anything is moved, for what would stop the move halfway.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use plyfs_core::{Access, Error, Finding, Found, Inspect, Kind, Owner, Result, Severity};
use rustix::process::{getegid, geteuid, getgroups};

use super::Source;
use super::ledger::Directories;
use crate::ops::copy::bytes;
use crate::ops::links::Links;
use crate::ops::rewrite::Observer;
use crate::ops::walk::{Place, Visitor, walk};

/// What a tree holds, and how many of its entries are in the way.
#[derive(Default)]
pub(in super::super) struct Survey {
    pub(in super::super) bytes: AtomicU64,
    pub(in super::super) damaged: AtomicU64,
    /// Those that only root could make anew.
    pub(in super::super) foreign: AtomicU64,
    /// Those of a transparent volume that are not encrypted.
    pub(in super::super) plain: AtomicU64,
    pub(super) directories: Mutex<Directories>,
}

struct Surveyor<'a> {
    source: &'a Source<'a>,
    /// Without one, no content is read and nothing is judged.
    observer: Option<&'a dyn Observer>,
    links: Links<()>,
    survey: Survey,
}

impl Source<'_> {
    /// Reads everything, and tells `observer` what is damaged.
    pub(in super::super) fn examine(&self, observer: &dyn Observer) -> Survey {
        self.survey(Some(observer))
    }

    pub(super) fn survey(&self, observer: Option<&dyn Observer>) -> Survey {
        let surveyor =
            Surveyor { source: self, observer, links: Links::default(), survey: Survey::default() };
        walk(&plyfs_core::Ply::root(self.ply), &surveyor);
        surveyor.survey
    }
}

fn may_own(Owner { uid, gid }: Owner) -> bool {
    let is_in_group = || getgroups().is_ok_and(|groups| groups.iter().any(|group| group.as_raw() == gid));
    geteuid().is_root() || uid == geteuid().as_raw() && (gid == getegid().as_raw() || is_in_group())
}

impl Surveyor<'_> {
    fn damage(&self, place: &Place<()>, finding: Finding) {
        self.survey.damaged.fetch_add(1, Relaxed);
        self.observer.inspect(|observer| observer.found(place.path(), finding));
    }

    fn examine(&self, place: &Place<()>, found: &Found, observer: &dyn Observer) -> Result<()> {
        let is_device = matches!(found.attr.kind, Kind::CharDevice | Kind::BlockDevice);
        let is_foreign =
            place.parent.is_some() && !may_own(found.attr.owner) || is_device && !geteuid().is_root();
        self.survey.foreign.fetch_add(is_foreign.into(), Relaxed);
        self.survey.plain.fetch_add((place.parent.is_some() && self.source.is_plain(found)).into(), Relaxed);
        for finding in found.node.inspect(Inspect::Glance, None)? {
            if finding.severity == Severity::Damage && finding.range.is_none() {
                self.damage(place, finding);
            }
        }
        observer.advanced(1, 0);
        if found.attr.kind == Kind::Symlink {
            found.node.read_link()?;
        } else if found.attr.kind == Kind::File {
            let file = found.node.open(Access::Read)?;
            let count = |_, piece: &[u8]| {
                observer.advanced(0, piece.len() as u64);
                Ok(())
            };
            for lost in bytes::read(&*file, 0..file.len()?, count)? {
                self.damage(place, Finding::damage(lost.cause()).at(lost.range));
            }
        }
        Ok(())
    }
}

impl Visitor for Surveyor<'_> {
    type State = ();

    fn visit(&self, place: &Place<()>, found: &Found) -> Result<Option<()>> {
        if self.source.stays(place, found) || self.links.share(found, |met| met.replace(()).is_some()) {
            return Ok(None);
        }
        match found.attr.kind {
            Kind::Directory => self.survey.directories.lock().insert(&place.path(), &found.attr),
            Kind::File => _ = self.survey.bytes.fetch_add(found.attr.size, Relaxed),
            _ => {}
        }
        if let Some(Err(error)) = self.observer.map(|observer| self.examine(place, found, observer)) {
            self.fail(place, error);
        }
        Ok(Some(()))
    }

    fn fail(&self, place: &Place<()>, error: Error) {
        self.damage(place, Finding::damage(format!("cannot read it: {error}")));
    }
}
