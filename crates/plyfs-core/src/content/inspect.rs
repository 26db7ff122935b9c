//! Finds the damage in a node's content, while the node may be in use.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use super::layout::{self, PAGE_LEN};
use super::node::ContentNode;
use super::scan::BATCH;
use super::watch::Watch;
use super::xattr::Stored;
use crate::{Access, Finding, Inspect, Judge, Kind, Node, PAGE, Pages, Result, background};

/// A judge that vouches for no page once the file has been emptied, since the pages that it knows are outdated.
struct UntilEmptied<'a>(&'a dyn Judge, &'a Watch<'a>);

impl Judge for UntilEmptied<'_> {
    fn page(&self, index: u64, page: &[u8]) -> bool {
        self.0.page(index, page) && !self.1.changes().was_emptied
    }

    fn target(&self, target: &OsStr) -> bool {
        self.0.target(target)
    }

    fn xattr(&self, name: &OsStr, value: &[u8]) -> bool {
        self.0.xattr(name, value)
    }
}

impl ContentNode {
    pub(super) fn inspect_content(&self, how: Inspect) -> Result<Vec<Finding>> {
        let watch = self.watch();
        let mut findings = self.inspect_child(how, &watch)?;
        // What no key at hand opens may be under another, so it is only given up by one who has them all.
        let gives_up = how == Inspect::Repair && self.content.ring.is_complete();
        match self.kind() {
            Kind::File if how != Inspect::Glance => {
                findings.extend(self.inspect_file(how, gives_up, &watch)?)
            }
            Kind::Symlink => match self.read_link() {
                Err(error) if error.is_damage() => findings.push(Finding::damage(error.to_string())),
                read => drop(read?),
            },
            Kind::Directory if gives_up => {
                self.restore_keys()?;
                findings.extend(self.set_symlinks_aside()?);
            }
            _ => {}
        }
        if Arc::ptr_eq(&self.child, &self.content.child.root()) {
            findings.extend(self.content.inspect_notes(how)?);
        }
        for name in self.spoilt_xattrs()? {
            let finding = Finding::damage("an extended attribute fails authentication");
            if !gives_up {
                findings.push(finding);
            } else if let Some(kept) = self.set_xattr_aside(&name)? {
                findings.push(Finding { repair: Some(format!("moved it to {kept}")), ..finding });
            }
        }
        Ok(findings)
    }

    fn inspect_child(&self, how: Inspect, watch: &Watch<'_>) -> Result<Vec<Finding>> {
        if background::is_on() && self.kind() == Kind::File && how != Inspect::Glance {
            // All of a small file is read under its lock next, and should be in the store's cache by then.
            let file = self.child.open(Access::Read)?;
            let _ = background::idle_io(|| file.read_at(0, &mut Pages::new(BATCH as usize * PAGE)));
        }
        let judge = self.unchanging(|_| self.authenticity(how))?;
        let findings = self.child.inspect(how, Some(&UntilEmptied(&judge, watch)));
        let is_repaired = |findings: &Vec<Finding>| findings.iter().any(|finding| finding.repair.is_some());
        if let Some(open) =
            self.open_file().filter(|_| findings.as_ref().map_or(how == Inspect::Repair, is_repaired))
        {
            open.0.write().in_doubt = true;
        }
        let mut findings = findings?;
        if watch.changes().was_emptied {
            findings.retain(|finding| finding.range.is_none() || finding.repair.is_some());
        }
        for range in findings.iter_mut().filter_map(|finding| finding.range.as_mut()) {
            *range = layout::start(range.start / PAGE_LEN)..layout::start(range.end.div_ceil(PAGE_LEN));
        }
        Ok(findings)
    }

    /// Their stored names.
    fn spoilt_xattrs(&self) -> Result<Vec<OsString>> {
        let spoilt = |stored| if let Stored::Spoilt(name) = stored { Some(name) } else { None };
        Ok(self.stored_xattrs()?.into_iter().filter_map(spoilt).collect())
    }

    /// Says where it has gone, unless the user has replaced or removed it meanwhile.
    fn set_xattr_aside(&self, name: &OsStr) -> Result<Option<String>> {
        let Ok(value) = self.child.xattr(name) else { return Ok(None) };
        let (kept, file) = self.quarantine()?;
        file.write_at(0, &[name.as_bytes(), b"\n", &value].concat())?;
        file.sync(true)?;
        let _alone = self.content.replacing.write();
        if !self.spoilt_xattrs()?.iter().any(|spoilt| spoilt == name) {
            return Ok(None);
        }
        self.child.remove_xattr(name).map(|()| Some(kept))
    }
}
