//! What a check says of a directory's entries.

use std::ffi::{OsStr, OsString};

use super::directory::Directory;
use super::{RECOVERED, stored};
use crate::{DirEntry, Errno, Finding, Inspect, Judge, Rename, Result};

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

impl Directory {
    pub(super) fn inspect_entries(&self, how: Inspect) -> Result<Vec<Finding>> {
        let (_, others) = self.relist()?;
        if how == Inspect::Repair {
            self.keep_spares(&others);
        }
        let mut findings = Vec::new();
        // No walk of the tree comes by the side files.
        for (side, hash) in &others.sides {
            let below = self.child.lookup(side)?.node.inspect(how, Some(&Side(hash)))?;
            findings.extend(below.into_iter().map(|finding| Finding { range: None, ..finding.about(side) }));
        }
        let (mut scopes, aliases) = {
            let (catalog, _) = self.catalog();
            (catalog.scopes.clone(), catalog.aliases.clone())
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
        for (side, _) in others.sides.into_iter().filter(|(_, hash)| !others.long_hashes.contains(hash)) {
            findings.push(Finding::notice("the store holds this long name, which no entry uses").about(side));
        }
        let complete = self.names.ring.is_complete();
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
        for (shown, entry, problem) in misnamed {
            let mut finding = Finding::damage(problem).about(&shown);
            // It could be of any key, and the wrong one would make its content look damaged.
            if how == Inspect::Repair && complete {
                finding.repair = Some(format!("named it {}", self.adopt(&entry)?));
                self.catalog().0.aliases.remove(&shown);
            }
            findings.push(finding);
        }
        findings.sort_by(|a, b| a.entry.cmp(&b.entry));
        Ok(findings)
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
