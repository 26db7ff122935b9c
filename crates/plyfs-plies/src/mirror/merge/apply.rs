//! Makes the other side's changes on this side.
//!
//! No step loses anything, so a merge that is cut short is simply made again. An entry whose name is taken gets a
//! conflict name at first, and its own in the end if that has become free.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use plyfs_core::{Access, Errno, Kind, Node, Rename, Result, downcast};

use super::names::{are_relatives, attempt_of, conflict_name, is_conflict_of};
use super::plan::{Item, Ours, Plan};
use super::stage::{Stage, is_same, merge_attributes};
use crate::copy::{copy_all_attributes, make_like};
use crate::faults::if_supported;
use crate::mirror::Tops;
use crate::mirror::changelog::Path;
use crate::mirror::fs::{MirrorNode, address};
use crate::mirror::resync::{name_of, remove_if_empty};

/// What becomes of the other side's version of something that is not a directory.
enum Action {
    /// This staged copy takes the place of this side's file.
    Replace(OsString),
    /// This side's file has several names, and is edited where it is.
    Edit,
    /// This staged copy goes beside this side's version, or to its own place if there is none.
    Add(OsString),
}

/// An entry that has been placed, and may still wait for its own name.
struct Waiting {
    parent: Arc<MirrorNode>,
    name: OsString,
    wanted: OsString,
    is_copy: bool,
}

pub struct Merge<'a> {
    tops: &'a Tops,
    plan: &'a Plan,
    stage: &'a Stage<'a>,
    /// This side's directory for each of the other's.
    directories: HashMap<Path, Arc<MirrorNode>>,
    /// By their addresses: the entries that are to be moved away, and those that are to be deleted.
    leaving: HashSet<usize>,
    removed: HashSet<usize>,
    /// By their addresses, the other side's files with several names that have been prepared.
    met: HashSet<usize>,
    waiting: Vec<Waiting>,
    /// Whether something of the other side could not be read.
    pub has_skipped: bool,
}

fn address_of(node: &Arc<MirrorNode>) -> usize {
    Arc::as_ptr(node).addr()
}

/// The entry that `conflict` is a conflict name of, and its other conflict copies.
fn relatives(parent: &MirrorNode, conflict: &OsStr) -> Result<Vec<(OsString, Arc<MirrorNode>)>> {
    let names =
        parent.list()?.into_iter().map(|entry| entry.name).filter(|name| are_relatives(name, conflict));
    names.filter_map(|name| parent.child(&name).map(|found| Some((name, found?.0))).transpose()).collect()
}

impl<'a> Merge<'a> {
    pub fn new(tops: &'a Tops, plan: &'a Plan, stage: &'a Stage<'a>) -> Self {
        let moves = plan
            .items
            .values()
            .filter_map(|item| item.ours.as_ref().filter(|ours| item.is_moved && !ours.is_moved));
        let (leaving, (directories, met, waiting)) =
            (moves.map(|ours| address_of(&ours.node)).collect(), Default::default());
        let removed = plan.removals.iter().map(|ours| address_of(&ours.node)).collect();
        Self { tops, plan, stage, directories, leaving, removed, met, waiting, has_skipped: false }
    }

    /// Returns how many conflict copies it has made.
    pub fn run(&mut self) -> Result<usize> {
        let (plan, mut actions, mut copies) = (self.plan, BTreeMap::new(), HashMap::default());
        for (path, item) in plan.items.iter().filter(|(_, item)| item.theirs.attr.kind != Kind::Directory) {
            actions.extend(self.prepare(item, &mut copies)?.map(|action| (path, action)));
        }
        // Or a power cut could leave a name on a copy that is not whole.
        self.tops.shared.settle()?;
        for (path, item) in &plan.items {
            self.tops.shared.keeper.go_on()?;
            self.carry_out(path, item, actions.remove(path))?;
        }
        for Ours { parent, name, node, .. } in
            plan.removals.iter().filter(|ours| self.removed.contains(&address_of(&ours.node)))
        {
            match parent.child(name)?.filter(|(found, _)| Arc::ptr_eq(found, node)) {
                Some(_) if node.kind == Kind::Directory => _ = remove_if_empty(&**parent, name)?,
                Some(_) => parent.unlink(name)?,
                None => {}
            }
        }
        let (waiting, mut conflicts) = (std::mem::take(&mut self.waiting), 0);
        for waiting in &waiting {
            conflicts += usize::from(self.settle_name(waiting)?);
        }
        // Two names of one file that both sides have moved to the same place are one name.
        let placed = waiting.iter().map(|waiting| (&waiting.parent, &waiting.name));
        for (parent, name) in placed.chain(plan.provisional.iter().map(|ours| (&ours.parent, &ours.name))) {
            let linked =
                parent.child(name)?.filter(|(node, attr)| node.kind != Kind::Directory && attr.links > 1);
            if let Some((node, _)) = linked.filter(|_| attempt_of(name).is_some())
                && relatives(parent, name)?
                    .iter()
                    .any(|(other, twin)| other != name && Arc::ptr_eq(twin, &node))
            {
                parent.unlink(name)?;
            }
        }
        Ok(conflicts)
    }

    /// `copies` has the staged node for each of the other side's that has several names.
    fn prepare(&mut self, item: &Item, copies: &mut HashMap<usize, Arc<dyn Node>>) -> Result<Option<Action>> {
        let (key, is_linked) = (address(&item.theirs.node), item.theirs.attr.links > 1);
        match &item.ours {
            // It has been met under another name.
            Some(_) if is_linked && !self.met.insert(key) && !(item.is_link && copies.contains_key(&key)) => {
                return Ok(None);
            }
            None if !item.is_wanted && !item.is_edited() => return Ok(None),
            Some(ours) if !item.is_edited() || is_same(&*item.theirs.node, &*ours.node)? => return Ok(None),
            Some(ours) if !ours.is_edited() && ours.node.kind == Kind::File => {
                // On a copy first, also to find out whether it can be done.
                match self.stage.edited(item, ours)? {
                    Some(_) if ours.attr.links > 1 || item.is_link || is_linked => {
                        return Ok(Some(Action::Edit));
                    }
                    Some((name, _)) => return Ok(Some(Action::Replace(name))),
                    None => {}
                }
            }
            _ => {}
        }
        if let Some(copy) = copies.get(&key) {
            return self.stage.link(&**copy).map(|name| Some(Action::Add(name)));
        }
        let Some((name, copy)) = self.stage.copy(item)? else {
            self.has_skipped = true;
            return Ok(None);
        };
        copies.extend(is_linked.then_some((key, copy)));
        Ok(Some(Action::Add(name)))
    }

    fn carry_out(&mut self, path: &Path, item: &Item, action: Option<Action>) -> Result<()> {
        let staged = &*self.stage.directory;
        let Some(ours) = &item.ours else {
            return match action {
                Some(Action::Add(_)) if self.has_relative_like(path, item)? => Ok(()),
                Some(Action::Add(name)) => self
                    .place(path, true, |to, new| staged.rename(&name, to, new, Rename::NoReplace))
                    .map(drop),
                None if item.is_wanted && item.theirs.attr.kind == Kind::Directory => {
                    self.directory(path).map(drop)
                }
                _ => Ok(()),
            };
        };
        match &action {
            Some(Action::Replace(name)) => {
                ours.parent.rewrite(&ours.name, (downcast(staged)?, name), item.edits())?
            }
            Some(Action::Edit) => {
                self.has_skipped |= !self.stage.apply(item, &*ours.node.open(Access::Write)?)?;
                merge_attributes(item, ours, &*ours.node, true)?;
            }
            Some(Action::Add(_)) => {}
            None => merge_attributes(item, ours, &*ours.node, false)?,
        }
        let mut beside = (ours.parent.clone(), ours.name.clone());
        if item.is_link {
            // A new name goes with the version that was given it.
            return match action {
                Some(Action::Add(name)) => {
                    self.place(path, true, |to, new| staged.rename(&name, to, new, Rename::NoReplace))
                }
                _ => self.place(path, true, |to, new| to.link(new, &*ours.node).map(drop)),
            }
            .map(drop);
        }
        if item.is_moved
            && !ours.is_moved
            && !self.directory(&path.parent().unwrap_or_default())?.is_within(&ours.node)
        {
            beside = self
                .place(path, false, |to, new| ours.parent.rename(&ours.name, to, new, Rename::NoReplace))?;
        }
        if item.is_moved && ours.is_moved && is_conflict_of(&ours.name, name_of(path)) {
            let (parent, name) = (ours.parent.clone(), ours.name.clone());
            self.waiting.push(Waiting { parent, name, wanted: name_of(path).into(), is_copy: false });
        }
        self.leaving.remove(&address_of(&ours.node));
        let Some(Action::Add(name)) = action else { return Ok(()) };
        self.place_at(beside.0, &beside.1, true, |to, new| staged.rename(&name, to, new, Rename::NoReplace))
    }

    /// Whether a conflict copy of the other side's is of a version that stays under a related name here.
    fn has_relative_like(&mut self, path: &Path, item: &Item) -> Result<bool> {
        if attempt_of(name_of(path)).is_none() {
            return Ok(false);
        }
        let parent = self.directory(&path.parent().unwrap_or_default())?;
        for (_, other) in relatives(&parent, name_of(path))? {
            if !self.is_going(&other) && is_same(&*other, &*item.theirs.node)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_going(&self, node: &Arc<MirrorNode>) -> bool {
        self.leaving.contains(&address_of(node)) || self.removed.contains(&address_of(node))
    }

    /// This side's directory for the other's at `path`. It is made if this side has none, or has deleted it.
    fn directory(&mut self, path: &Path) -> Result<Arc<MirrorNode>> {
        let plan = self.plan;
        let known = |this: &Self, path: &Path| match plan.items.get(path).and_then(|item| item.ours.as_ref())
        {
            _ if path.parent().is_none() => Some(this.tops.top(path).clone()),
            Some(ours) => Some(ours.node.clone()),
            None => this.directories.get(path).cloned(),
        };
        let lacking: Vec<_> = path.ancestors().take_while(|above| known(self, above).is_none()).collect();
        for path in lacking.iter().rev() {
            let (parent, theirs) =
                (path.parent().and_then(|above| known(self, &above)), plan.items.get(path));
            let (parent, theirs) = parent.zip(theirs.map(|item| &item.theirs)).ok_or(Errno::STALE)?;
            let held = parent.child(name_of(path))?.map(|(node, _)| node);
            let held =
                held.filter(|node| node.kind == Kind::Directory && !self.leaving.contains(&address_of(node)));
            let mut earlier = plan
                .provisional_for(&parent, name_of(path))
                .filter(|ours| ours.node.kind == Kind::Directory && !ours.is_moved);
            let resume = || {
                let Ours { name, node, .. } = earlier.next()?.clone();
                self.waiting.push(Waiting {
                    parent: parent.clone(),
                    name,
                    wanted: name_of(path).into(),
                    is_copy: false,
                });
                Some(node)
            };
            let directory = match held.or_else(resume) {
                // The other side has deleted it, and made a new one.
                Some(directory) if self.removed.remove(&address_of(&directory)) => {
                    directory
                        .list_xattrs()?
                        .iter()
                        .try_for_each(|name| if_supported(directory.remove_xattr(name)))?;
                    copy_all_attributes(&*theirs.node, &theirs.attr, &*directory).map(|()| directory)?
                }
                Some(directory) => directory,
                None => {
                    let made = std::cell::Cell::new(None);
                    self.place_at(parent, name_of(path), false, |to, new| {
                        let node = make_like(&*theirs.node, &theirs.attr, to, new)?.node;
                        made.set(Some(downcast::<MirrorNode>(&*node)?.arc()));
                        copy_all_attributes(&*theirs.node, &theirs.attr, &*node)
                    })?;
                    made.take().ok_or(Errno::STALE)?
                }
            };

            self.directories.insert(path.clone(), directory);
        }
        Ok(known(self, path).ok_or(Errno::STALE)?)
    }

    /// Has `put` make an entry for the other side's at `path`, and gives its directory and the name that it wants.
    fn place(
        &mut self,
        path: &Path,
        is_copy: bool,
        put: impl Fn(&dyn Node, &OsStr) -> Result<()>,
    ) -> Result<(Arc<MirrorNode>, OsString)> {
        let parent = self.directory(&path.parent().unwrap_or_default())?;
        self.place_at(parent.clone(), name_of(path), is_copy, put).map(|()| (parent, name_of(path).into()))
    }

    fn place_at(
        &mut self,
        parent: Arc<MirrorNode>,
        wanted: &OsStr,
        is_copy: bool,
        put: impl Fn(&dyn Node, &OsStr) -> Result<()>,
    ) -> Result<()> {
        let mut name = wanted.to_owned();
        for attempt in 1.. {
            if parent.child(&name)?.is_none() {
                break;
            }
            name = conflict_name(wanted, attempt);
        }
        put(&*parent, &name)?;
        self.waiting.push(Waiting { parent, name, wanted: wanted.into(), is_copy });
        Ok(())
    }

    /// Gives an entry its own name if that is free, and drops a copy of what is there already. Says whether it stays
    /// a conflict copy.
    fn settle_name(&self, Waiting { parent, name, wanted, is_copy }: &Waiting) -> Result<bool> {
        let Some((node, _)) = parent.child(name)? else { return Ok(false) };
        let is_twin = |other: &OsStr| match parent.child(other)?.filter(|_| other != name) {
            Some((other, _)) => Ok(Arc::ptr_eq(&other, &node) || (*is_copy && is_same(&*other, &*node)?)),
            None => Ok::<_, plyfs_core::Error>(false),
        };
        let is_free = name == wanted || parent.child(wanted)?.is_none();
        let earlier =
            std::iter::once(wanted.clone()).chain((1..).map(|attempt| conflict_name(wanted, attempt)));
        for other in earlier.take_while(|other| !is_free && other != name) {
            if is_twin(&other)? {
                return parent.unlink(name).map(|()| false);
            }
        }
        if !is_free {
            return Ok(true);
        }
        for earlier in self.plan.provisional_for(parent, wanted) {
            if is_twin(&earlier.name)? {
                parent.unlink(&earlier.name)?;
            }
        }
        if name != wanted {
            parent.rename(name, &**parent, wanted, Rename::NoReplace)?;
        }
        Ok(false)
    }
}
