//! Puts the trees of a coded group's members back in agreement after a crash.
//!
//! Whatever was synced is on all of them. So an entry that too few have was being made or removed, and goes; one
//! that enough have is completed; and a file whose pieces do not fit together held nothing synced, and is emptied.
//! A store that has lost files looks the same, so pieces that are older than the crash's changes are set aside.

use std::ffi::OsString;
use std::sync::Arc;

use foldhash::HashMap;
use plyfs_core::litter::is_litter;
use plyfs_core::{Access, Attr, Errno, Found, Kind, NewNode, Node, Rename, Result, tree};

use super::PAGE_LEN;
use super::leftovers::Leftovers;
use crate::faults::{is_fault, is_full};
use crate::group::chores::copy_attributes;
use crate::group::entries::remove_from;
use crate::group::node::{GroupNode, address};
use crate::group::slot::Link;
use crate::group::{Code, Shared};

/// One name, in the order of the links: each member's directory, and what it has there.
pub(super) struct Row {
    directory: Arc<GroupNode>,
    pub(super) parents: Arc<[Arc<dyn Node>]>,
    pub(super) name: OsString,
    pub(super) held: Vec<Option<Found>>,
}

pub(super) struct Walk<'a> {
    pub(super) shared: &'a Shared,
    pub(super) code: &'a dyn Code,
    pub(super) links: &'a [Arc<Link>],
    pub(super) since: i64,
    pub(super) leftovers: Leftovers,
    /// For each part that has several names, the parts in all the members that were found beside it.
    twins: HashMap<usize, Vec<Option<Arc<dyn Node>>>>,
    /// Names that some member lacks. They wait for the end, since it may have the node under another.
    incomplete: Vec<Row>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(
        shared: &'a Shared,
        code: &'a dyn Code,
        links: &'a [Arc<Link>],
        since: i64,
        leftovers: Leftovers,
    ) -> Self {
        Self { shared, code, links, since, leftovers, twins: HashMap::default(), incomplete: Vec::new() }
    }

    pub(super) fn run(mut self, mut pending: Vec<Arc<GroupNode>>) -> Result<()> {
        while let Some(directory) = pending.pop() {
            let parents: Arc<[_]> =
                self.links.iter().map(|link| directory.part(link)).collect::<Result<_>>()?;
            let attrs = parents.iter().map(|part| part.attr()).collect::<Result<Vec<_>>>()?;
            let changed = attrs.iter().any(|attr| attr.ctime.seconds >= self.since);
            for entry in directory.entries()? {
                let held = parents
                    .iter()
                    .map(|part| tree::optional(part.lookup(&entry.name)))
                    .collect::<Result<_>>()?;
                pending.extend(self.entry(
                    Row { directory: directory.clone(), parents: parents.clone(), name: entry.name, held },
                    changed,
                )?);
            }
            for (at, part) in parents.iter().enumerate().filter(|_| changed) {
                self.on(at, copy_attributes(&*parents[0], &attrs[0], &**part))?;
            }
        }
        std::mem::take(&mut self.incomplete).iter_mut().try_for_each(|row| self.complete(row))
    }

    /// A member that cannot be written to, as when it is full, is left out of the next attempt if it can be spared.
    pub(super) fn on<T>(&self, at: usize, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| _ = is_fault(error) && self.shared.exclude(&self.links[at], error))
    }

    /// Returns the node if it is a directory.
    fn entry(&mut self, mut row: Row, changed: bool) -> Result<Option<Arc<GroupNode>>> {
        let count = |kind| row.held.iter().flatten().filter(|found| found.attr.kind == kind).count();
        let kind = row
            .held
            .iter()
            .flatten()
            .map(|found| found.attr.kind)
            .find(|&kind| count(kind) >= self.code.needed());
        if kind.is_none() && (!changed || is_litter(&row.name)) {
            return Ok(None);
        }
        let recent = |found: &Found| {
            found.attr.ctime.seconds >= self.since || self.leftovers.serials.contains(&found.attr.serial)
        };
        let recent = row.held.iter().flatten().any(recent);
        self.remove(&mut row, |found| Some(found.attr.kind) != kind)?;
        let Some(model) = row.held.iter().flatten().next().cloned() else { return Ok(None) };
        if recent || (changed && row.held.iter().any(Option::is_none)) {
            let mut newest = None;
            match model.attr.kind {
                Kind::File => newest = self.file(&mut row)?,
                Kind::Symlink => {
                    let target = model.node.read_link()?;
                    self.remove(&mut row, |found| found.node.read_link().is_ok_and(|own| own != target))?;
                }
                _ => {}
            }
            if let Some(source) =
                newest.and_then(|at| row.held[at].as_ref()).or(row.held.iter().flatten().next())
            {
                for (at, found) in
                    row.held.iter().enumerate().filter_map(|(at, found)| Some((at, found.as_ref()?)))
                {
                    self.on(at, copy_attributes(&*source.node, &source.attr, &*found.node))?;
                }
            }
        }
        if model.attr.kind == Kind::Directory {
            self.complete(&mut row)?;
            return Ok(row.directory.find(&row.name)?.map(|(node, _)| node));
        }
        self.rejoin(&mut row)?;
        self.remember_twins(&row);
        if row.held.iter().any(Option::is_none) {
            self.incomplete.push(row);
        }
        Ok(None)
    }

    /// A piece that was taken for another file's has been replaced under one name only. If some member shows that
    /// this name is a link to a file met before, it becomes one in all.
    fn rejoin(&self, row: &mut Row) -> Result<()> {
        let twins = row.held.iter().flatten().find_map(|found| self.twins.get(&address(&found.node)));
        for (at, (held, twin)) in row.held.iter_mut().zip(twins.into_iter().flatten()).enumerate() {
            let (Some(held), Some(twin)) = (held, twin) else { continue };
            if !Arc::ptr_eq(&held.node, twin) {
                let linked = self.shared.aside(&self.links[at]).and_then(|(aside, name)| {
                    aside.link(name.as_ref(), &**twin)?;
                    aside.rename(name.as_ref(), &*row.parents[at], &row.name, Rename::Replace)
                });
                self.on(at, linked)?;
                *held = Found { node: twin.clone(), attr: twin.attr()? };
            }
        }
        Ok(())
    }

    fn remember_twins(&mut self, row: &Row) {
        if row.held.iter().flatten().any(|found| found.attr.links > 1) || row.held.iter().any(Option::is_none)
        {
            for found in row.held.iter().flatten() {
                let twins =
                    self.twins.entry(address(&found.node)).or_insert_with(|| vec![None; row.held.len()]);
                for (twin, held) in twins.iter_mut().zip(&row.held).filter(|(twin, _)| twin.is_none()) {
                    *twin = held.as_ref().map(|found| found.node.clone());
                }
            }
        }
    }

    /// Takes entries out of the members. What may be a stranger's, rather than a piece, is only moved aside.
    fn remove(&self, row: &mut Row, unwanted: impl Fn(&Found) -> bool) -> Result<()> {
        for (at, parent) in row.parents.iter().enumerate() {
            let Some(found) = row.held[at].take_if(|found| unwanted(found)) else { continue };
            let claim = if found.attr.kind == Kind::File { self.examine(&found)? } else { None };
            let ours = match found.attr.kind {
                Kind::File => {
                    claim.is_none_or(|claim| claim.header.is_some() || claim.stored_len % PAGE_LEN == 0)
                }
                Kind::Directory => found.node.list()?.is_empty(),
                _ => true,
            };
            let aside = || self.shared.set_aside(&self.links[at], &**parent, &row.name);
            let remove = || remove_from(&**parent, &row.name, found.attr.kind);
            let gone = if self.is_worth_keeping(&found, claim) {
                aside().or_else(|error| if is_full(&error) { remove() } else { Err(error) })
            } else if ours {
                remove()
            } else {
                aside()
            };
            self.on(at, gone)?;
        }
        Ok(())
    }

    /// Gives the entry to the members that lack it.
    fn complete(&mut self, row: &mut Row) -> Result<()> {
        let Some(model) =
            row.held.iter().flatten().next().cloned().filter(|_| row.held.iter().any(Option::is_none))
        else {
            return Ok(());
        };
        let target = if model.attr.kind == Kind::Symlink { model.node.read_link()? } else { OsString::new() };
        let node = row.node()?;
        // Opened now, it takes none of the new pieces for sound before they are.
        let _open = match node.contents.as_ref().map(|_| node.striped(Access::Read)).transpose() {
            Err(error) if error.is_damage() => return Ok(()),
            open => open?,
        };
        for (at, parent) in
            row.parents.iter().enumerate().filter(|(at, _)| row.held[*at].is_none()).collect::<Vec<_>>()
        {
            let twin = row
                .held
                .iter()
                .flatten()
                .find_map(|found| self.twins.get(&address(&found.node))?[at].clone());
            let copy = match twin {
                Some(twin) => self.on(at, parent.link(&row.name, &*twin)).map(|_| twin)?,
                None => {
                    let copy =
                        self.on(at, parent.create(&row.name, &NewNode::like(&model.attr, &target)))?.node;
                    if model.attr.kind == Kind::File {
                        self.fill(at, &node, &*copy)?;
                    }
                    self.on(at, copy_attributes(&*model.node, &model.attr, &*copy)).map(|()| copy)?
                }
            };
            row.held[at] = Some(Found { node: copy, attr: Attr { links: 2, ..model.attr } });
        }
        if model.attr.kind != Kind::Directory {
            self.remember_twins(row);
        }
        Ok(())
    }
}

impl Row {
    pub(super) fn node(&self) -> Result<Arc<GroupNode>> {
        Ok(self.directory.find(&self.name)?.ok_or(Errno::STALE)?.0)
    }
}
