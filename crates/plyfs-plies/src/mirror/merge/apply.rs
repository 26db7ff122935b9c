//! Makes the other side's changes on this side.
//!
//! No step loses anything, and the log says whose change each is. So a merge that is cut short is simply made again.
//! An entry whose name is taken gets a conflict name at first, and its own in the end if that has become free.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use plyfs_core::{Access, Errno, Kind, Node, Rename, Result, downcast};

use super::names::{conflict_name, is_conflict_of};
use super::plan::{Item, Ours, Plan};
use super::stage::{Stage, is_same, merge_attributes};
use crate::copy::{copy_all_attributes, copy_attr};
use crate::faults::if_supported;
use crate::mirror::Tops;
use crate::mirror::changelog::{Author, Change, Path, Record, Subject};
use crate::mirror::fs::{MirrorNode, address};
use crate::mirror::resync::{name_of, remove_if_empty};

/// What becomes of the other side's version of something that is not a directory.
enum Action {
    /// This side has the same.
    Agree,
    /// This staged copy takes the place of this side's file.
    Replace(OsString),
    /// The file has several names, and is edited where it is.
    Edit,
    /// This staged copy goes beside this side's version, or to its own place if there is none.
    Add(OsString),
}

/// An entry that has a conflict name, and waits for its own.
struct Waiting {
    parent: Arc<MirrorNode>,
    name: OsString,
    wanted: OsString,
    /// Whether it is a copy, which is not needed if the same is there already.
    is_copy: bool,
    author: Author,
}

pub struct Merge<'a> {
    tops: &'a Tops,
    plan: &'a Plan,
    stage: &'a Stage<'a>,
    /// This side's directory for each of the other's that it had none for.
    directories: HashMap<Path, Arc<MirrorNode>>,
    /// By their addresses: the entries that are to be moved away, and those that are to be deleted.
    leaving: HashSet<usize>,
    removed: HashSet<usize>,
    /// By their addresses, the other side's files with several names that have been met, and any staged copy of each.
    met: HashMap<usize, Option<Arc<dyn Node>>>,
    waiting: Vec<Waiting>,
    /// Whether something of the other side could not be read.
    pub has_skipped: bool,
}

type Put<'a> = &'a dyn Fn(&dyn Node, &OsStr) -> Result<()>;

fn address_of(node: &Arc<MirrorNode>) -> usize {
    Arc::as_ptr(node).addr()
}

impl<'a> Merge<'a> {
    pub fn new(tops: &'a Tops, plan: &'a Plan, stage: &'a Stage<'a>) -> Self {
        let moving = |item: &'a Item| item.ours.as_ref().filter(|_| item.is_moved);
        let leaving = plan.items.values().filter_map(moving).map(|ours| address_of(&ours.node)).collect();
        let removed = plan.removals.iter().map(|(ours, _)| address_of(&ours.node)).collect();
        let (directories, met, waiting) = Default::default();
        Self { tops, plan, stage, directories, leaving, removed, met, waiting, has_skipped: false }
    }

    /// Returns how many conflict copies it has made.
    pub fn run(&mut self) -> Result<usize> {
        let result = self.run_steps();
        self.act_for(Author::default());
        result
    }

    fn act_for(&self, author: Author) {
        self.tops.shared.log.set_author(author);
    }

    /// Logs what only a merge with a third member needs to know.
    fn tell(&self, author: Author, path: Option<Path>, change: Change) -> Result<()> {
        let (shared, Some(path)) = (&self.tops.shared, path) else { return Ok(()) };
        if shared.members.tags().len() <= 2 {
            return Ok(());
        }
        self.act_for(author);
        shared.log.record(&[Record::new(path, change)], Subject::default())
    }

    fn run_steps(&mut self) -> Result<usize> {
        let (plan, mut actions) = (self.plan, BTreeMap::new());
        for (path, item) in plan.items.iter().filter(|(_, item)| item.theirs.attr.kind != Kind::Directory) {
            actions.extend(self.prepare(item)?.map(|action| (path, action)));
        }
        // Or a power cut could leave a name on a copy that is not whole.
        self.tops.shared.settle()?;
        for (path, item) in &plan.items {
            self.tops.shared.keeper.go_on()?;
            self.carry_out(path, item, actions.remove(path))?;
        }
        for (id, authors) in &plan.gone {
            self.tell(
                Author { points: authors.clone(), lineage: None },
                Some(Path::default()),
                Change::Gone(*id),
            )?;
        }
        for (Ours { parent, name, node, .. }, authors) in &plan.removals {
            self.act_for(Author { points: authors.clone(), lineage: None });
            let is_it = |found: &Arc<MirrorNode>| {
                Arc::ptr_eq(found, node) && self.removed.contains(&address_of(node))
            };
            match parent.child(name)?.filter(|(found, _)| is_it(found)) {
                Some(_) if node.kind == Kind::Directory => _ = remove_if_empty(&**parent, name)?,
                Some(_) => parent.unlink(name)?,
                None => {}
            }
        }
        let waiting = std::mem::take(&mut self.waiting);
        waiting.iter().try_fold(0, |count, waiting| Ok(count + usize::from(self.settle_name(waiting)?)))
    }

    fn prepare(&mut self, item: &Item) -> Result<Option<Action>> {
        let (key, is_linked) = (address(&item.theirs.node), item.theirs.attr.links > 1);
        if item.ours.is_none() && !item.is_wanted && !item.mark.is_edited() {
            return Ok(None);
        }
        if let Some(copy) = self.met.get(&key) {
            let copy = copy.as_ref().filter(|_| item.is_link || item.ours.is_none());
            return copy.map(|copy| self.stage.link(&**copy).map(Action::Add)).transpose();
        }
        self.met.extend(is_linked.then_some((key, None)));
        match &item.ours {
            Some(_) if !item.mark.is_edited() => return Ok(None),
            Some(ours) if is_same(&*item.theirs.node, &*ours.node)? => return Ok(Some(Action::Agree)),
            // On a copy first, also to find out whether it can be done.
            Some(ours) if !ours.is_edited() && ours.node.kind == Kind::File => match self
                .stage
                .edited(item, ours)?
            {
                Some(_) if ours.attr.links > 1 || item.is_link || is_linked => return Ok(Some(Action::Edit)),
                Some(name) => return Ok(Some(Action::Replace(name))),
                None => {}
            },
            _ => {}
        }
        let Some((name, copy)) = self.stage.copy(item)? else {
            self.has_skipped = true;
            return Ok(None);
        };
        self.met.extend(is_linked.then_some((key, Some(copy))));
        Ok(Some(Action::Add(name)))
    }

    fn carry_out(&mut self, path: &Path, item: &Item, action: Option<Action>) -> Result<()> {
        let stage = self.stage;
        let staged = |name: OsString| {
            move |to: &dyn Node, new: &OsStr| stage.directory.rename(&name, to, new, Rename::NoReplace)
        };
        let Some(ours) = &item.ours else {
            return match action {
                Some(Action::Add(name)) => self.place(path, item.author_of_new(), &staged(name)),
                None if item.is_wanted && item.theirs.attr.kind == Kind::Directory => {
                    self.directory(path).map(drop)
                }
                _ => Ok(()),
            };
        };
        if let Some(author) = item.author_of_agreed(ours, matches!(action, Some(Action::Agree))) {
            self.tell(author, ours.path(), Change::Merged)?;
        }
        self.act_for(item.author());
        let mut copy = None;
        match action {
            Some(Action::Replace(name)) => {
                ours.parent.rewrite(&ours.name, (downcast(&*stage.directory)?, &name), item.edits())?
            }
            Some(Action::Edit) => {
                self.has_skipped |= !stage.apply(item, &*ours.node.open(Access::Write)?)?;
                merge_attributes(item, ours, &*ours.node, true)?;
            }
            Some(Action::Add(name)) => copy = Some(staged(name)),
            Some(Action::Agree) | None => merge_attributes(item, ours, &*ours.node, false)?,
        }
        if item.is_link {
            // A new name goes with the version that was given it.
            let link = |to: &dyn Node, new: &OsStr| to.link(new, &*ours.node).map(drop);
            return match copy {
                Some(copy) => self.place(path, item.author_of_conflict(ours), &copy),
                None => self.place(path, item.author_of_new(), &link),
            };
        }
        let (parent, name) = self.follow_move(path, item, ours)?;
        copy.map_or(Ok(()), |copy| self.place_at(parent, &name, item.author_of_conflict(ours), true, &copy))
    }

    /// Moves this side's entry as the other side has, unless this side has too. Gives the place that it wants.
    fn follow_move(&mut self, path: &Path, item: &Item, ours: &Ours) -> Result<(Arc<MirrorNode>, OsString)> {
        let (own, wanted) = ((ours.parent.clone(), ours.name.clone()), name_of(path));
        let is_placed = !ours.mark.authors.placed.is_empty();
        let is_waiting =
            is_conflict_of(&ours.name, wanted) && (item.is_moved || item.mark.is_created || is_placed);
        if ours.is_moved || !(item.is_moved || is_waiting) {
            return Ok(own);
        }
        let parent = self.directory(&path.parent().unwrap_or_default())?;
        self.leaving.remove(&address_of(&ours.node));
        match Arc::ptr_eq(&parent, &ours.parent) {
            true if ours.name == wanted => {}
            // A merge that was cut short has left it there.
            true if is_waiting => {
                let (name, author, is_copy) = (ours.name.clone(), item.author(), item.mark.is_created);
                self.waiting.push(Waiting {
                    parent: parent.clone(),
                    name,
                    wanted: wanted.into(),
                    is_copy,
                    author,
                });
            }
            _ if !item.is_moved => return Ok(own),
            _ if parent.is_within(&ours.node) => {
                return self.tell(item.author_of_refusal(), ours.node.path(), Change::Merged).map(|()| own);
            }
            _ => {
                let rename =
                    |to: &dyn Node, new: &OsStr| ours.parent.rename(&ours.name, to, new, Rename::NoReplace);
                self.place_at(parent.clone(), wanted, item.author(), false, &rename)?;
            }
        }
        Ok((parent, wanted.into()))
    }

    fn known_directory(&self, path: &Path) -> Option<Arc<MirrorNode>> {
        match self.plan.items.get(path).and_then(|item| item.ours.as_ref()) {
            _ if path.parent().is_none() => Some(self.tops.top(path).clone()),
            Some(ours) => Some(ours.node.clone()),
            None => self.directories.get(path).cloned(),
        }
    }

    /// This side's directory for the other's at `path`. It is made if this side has none, or has deleted it.
    fn directory(&mut self, path: &Path) -> Result<Arc<MirrorNode>> {
        let (plan, lacking) =
            (self.plan, path.ancestors().take_while(|above| self.known_directory(above).is_none()));
        for path in lacking.collect::<Vec<_>>().into_iter().rev() {
            let parent = path.parent().and_then(|above| self.known_directory(&above));
            let (parent, item) = parent.zip(plan.items.get(&path)).ok_or(Errno::STALE)?;
            let directory = self.make_directory(parent, name_of(&path), item)?;
            self.directories.insert(path, directory);
        }
        Ok(self.known_directory(path).ok_or(Errno::STALE)?)
    }

    /// A directory that has the name already, and keeps it, stands for the new one.
    fn make_directory(
        &mut self,
        parent: Arc<MirrorNode>,
        name: &OsStr,
        item: &Item,
    ) -> Result<Arc<MirrorNode>> {
        let (theirs, held) = (&item.theirs, parent.child(name)?.map(|(node, _)| node));
        let is_waiting = self.waiting.iter().any(|one| Arc::ptr_eq(&one.parent, &parent) && one.name == name);
        let stays = |held: &Arc<MirrorNode>| !is_waiting && !self.leaving.contains(&address_of(held));
        if let Some(held) = held.filter(|held| held.kind == Kind::Directory && stays(held)) {
            // Then the other side has deleted it, and made another.
            let is_renewed = self.removed.remove(&address_of(&held));
            let mut is_emptied = is_renewed;
            for entry in if is_renewed { held.list()? } else { Vec::new() } {
                let is_going = |node| self.removed.contains(&node) || self.leaving.contains(&node);
                is_emptied &= held.child(&entry.name)?.is_none_or(|(node, _)| is_going(address_of(&node)));
            }
            self.tell(
                item.author_of_new(),
                held.path(),
                if is_emptied { Change::Renewed } else { Change::Merged },
            )?;
            if is_renewed {
                self.act_for(Author { lineage: None, ..item.author() });
                held.list_xattrs()?.iter().try_for_each(|name| if_supported(held.remove_xattr(name)))?;
                copy_all_attributes(&*theirs.node, &theirs.attr, &*held)?;
            }
            return Ok(held);
        }
        let (stage, (staged, node)) = (self.stage, self.stage.copy_directory(item)?);
        let rename = |to: &dyn Node, new: &OsStr| stage.directory.rename(&staged, to, new, Rename::NoReplace);
        self.place_at(parent, name, item.author_of_new(), false, &rename)?;
        if theirs.attr.mode & 0o200 == 0 {
            copy_attr(&theirs.attr, &*node)?;
        }
        Ok(downcast::<MirrorNode>(&*node)?.arc())
    }

    /// Has `put` make a copy or a link for the other side's at `path`.
    fn place(&mut self, path: &Path, author: Author, put: Put<'_>) -> Result<()> {
        let parent = self.directory(&path.parent().unwrap_or_default())?;
        self.place_at(parent, name_of(path), author, true, put)
    }

    fn place_at(
        &mut self,
        parent: Arc<MirrorNode>,
        wanted: &OsStr,
        author: Author,
        is_copy: bool,
        put: Put<'_>,
    ) -> Result<()> {
        let mut name = wanted.to_owned();
        for attempt in 1.. {
            if parent.child(&name)?.is_none() {
                break;
            }
            name = conflict_name(wanted, attempt);
        }
        self.act_for(author.clone());
        put(&*parent, &name)?;
        self.waiting.extend((name != wanted).then(|| Waiting {
            parent,
            name,
            wanted: wanted.into(),
            is_copy,
            author,
        }));
        Ok(())
    }

    /// Gives an entry its own name if that is free, and drops it if the same is there. Says whether it stays a
    /// conflict copy.
    fn settle_name(&self, Waiting { parent, name, wanted, is_copy, author }: &Waiting) -> Result<bool> {
        let Some((node, _)) = parent.child(name)? else { return Ok(false) };
        self.act_for(author.clone());
        if parent.child(wanted)?.is_none() {
            return parent.rename(name, &**parent, wanted, Rename::NoReplace).map(|()| false);
        }
        let earlier =
            std::iter::once(wanted.clone()).chain((1..).map(|attempt| conflict_name(wanted, attempt)));
        for other in earlier.take_while(|other| other != name) {
            let Some((other, _)) = parent.child(&other)? else { continue };
            if Arc::ptr_eq(&other, &node) || (*is_copy && is_same(&*other, &*node)?) {
                return parent.unlink(name).map(|()| false);
            }
        }
        Ok(true)
    }
}
