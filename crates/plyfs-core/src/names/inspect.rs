//! What a check says of a directory's entries.

use std::ffi::{OsStr, OsString};

use parking_lot::RwLockWriteGuard;

use super::directory::Directory;
use super::{RECOVERED, stored};
use crate::{DirEntry, Errno, Finding, Inspect, Judge, Rename, Result, background};

/// Knows a side file by its hash.
struct Side<'a>(&'a str);

impl Judge for Side<'_> {
    fn page(&self, _: u64, page: &[u8]) -> bool {
        (stored::SEALED_MIN..=stored::SEALED_MAX.min(page.len()))
            .step_by(16)
            .any(|len| stored::hash(&page[..len]) == self.0)
    }

    fn target(&self, _: &OsStr) -> bool {
        false
    }

    fn xattr(&self, _: &OsStr, _: &[u8]) -> bool {
        false
    }
}

/// What a listing shows to be amiss.
struct Amiss {
    findings: Vec<Finding>,
    /// The entries that have lost their names: the name that each is reported under, its stored one, and why.
    misnamed: Vec<(OsString, OsString, &'static str)>,
    /// Whether every key was at hand. An entry could be of any, and the wrong one would make its content look damaged.
    may_rename: bool,
    sides: Vec<(OsString, String)>,
}

impl Directory {
    pub(super) fn inspect_entries(&self, how: Inspect) -> Result<Vec<Finding>> {
        let mut amiss = self.amiss(how, &self.changing.write())?;
        let mut findings = Vec::new();
        // No walk of the tree comes by the side files.
        for (side, hash) in &amiss.sides {
            background::pause()?;
            let below =
                match self.child.lookup(side).and_then(|found| found.node.inspect(how, Some(&Side(hash)))) {
                    Err(error) if error.is(Errno::NOENT) || error.is(Errno::STALE) => continue,
                    below => below?,
                };
            findings.extend(below.into_iter().map(|finding| Finding { range: None, ..finding.about(side) }));
        }
        let alone = (how == Inspect::Repair && !amiss.misnamed.is_empty()).then(|| self.changing.write());
        if let Some(alone) = &alone {
            amiss = self.amiss(how, alone)?;
        }
        findings.extend(amiss.findings);
        for (shown, entry, problem) in amiss.misnamed {
            let mut finding = Finding::damage(problem).about(&shown);
            if alone.is_some() && amiss.may_rename {
                finding.repair = Some(format!("named it {}", self.adopt(&entry)?));
                self.catalog().0.aliases.remove(&shown);
            }
            findings.push(finding);
        }
        findings.sort_by(|a, b| a.entry.cmp(&b.entry));
        Ok(findings)
    }

    fn amiss(&self, how: Inspect, _alone: &RwLockWriteGuard<'_, ()>) -> Result<Amiss> {
        let ring = &self.names.ring;
        let (generation, was_complete) = (ring.keys().generation, ring.is_complete());
        let others = self.relist()?;
        let complete = was_complete && ring.is_complete() && ring.keys().generation == generation;
        if how == Inspect::Repair {
            self.keep_spares(&others);
        }
        let mut findings = Vec::new();
        let (mut scopes, aliases) = {
            let (catalog, _) = self.catalog();
            (catalog.scopes.clone(), catalog.aliases.all())
        };
        scopes.sort_unstable();
        if scopes.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            findings.push(Finding::notice(
                "its entries were made in several directories, which have been merged",
            ));
        }
        let mut misnamed = Vec::new();
        for (name, alias) in aliases {
            match stored::long_hash(&alias.entry) {
                // Not repaired, since the next read may succeed.
                Some(hash) if others.unreadable.contains(&hash) => findings.push(
                    Finding::damage("the store cannot read its long name, so it is listed under a hash")
                        .about(name),
                ),
                Some(hash) if alias.sealed_name == *hash => {
                    misnamed.push((name, alias.entry, "its long name is lost, so it is listed under a hash"))
                }
                _ if alias.sealed_name == name => {
                    findings.push(Finding::notice("its stored name has changed letter case").about(name))
                }
                _ => findings.push(Finding::notice("it is a conflict copy").about(name)),
            }
        }
        for entry in others.foreign {
            findings
                .push(Finding::notice("the store holds this unknown file, which is kept").about(entry.name));
        }
        for (side, _) in others.sides.iter().filter(|(_, hash)| !others.long_hashes.contains(hash)) {
            findings.push(Finding::notice("the store holds this long name, which no entry uses").about(side));
        }
        if !complete && !others.unopened.is_empty() {
            findings.push(Finding::notice(format!(
                "{} of its entries are under other keys, and were left out",
                others.unopened.len()
            )));
        }
        for DirEntry { name, .. } in others.unopened.into_iter().filter(|_| complete) {
            misnamed.push((
                name.clone(),
                name,
                "this stored name fails authentication, so its entry is hidden",
            ));
        }
        Ok(Amiss { findings, misnamed, may_rename: complete, sides: others.sides })
    }

    /// Gives a stored entry a new name. Nothing in a file or under a directory depends on the old one.
    fn adopt(&self, entry: &OsStr) -> Result<String> {
        let mut number = stored::number(entry);
        loop {
            let name = format!("{RECOVERED}{number}");
            match self.claiming(&OsString::from(&name), self.new_cover()?, |to| {
                self.child.rename(entry, &*self.child, &to.entry, Rename::NoReplace)
            }) {
                Err(error) if error.is(Errno::EXIST) => number += 1,
                renamed => return renamed.and_then(|()| self.child.sync_entries()).map(|()| name),
            }
        }
    }
}
