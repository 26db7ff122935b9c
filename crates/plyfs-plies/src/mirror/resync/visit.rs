//! Puts right one marked entry of the member.

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use plyfs_core::litter::is_litter;
use plyfs_core::{Access, Attr, DirEntry, Errno, File, Found, Kind, NewNode, Node, Result, SetXattr};

use super::Resync;
use super::content::{Hooks, Outcome, Update};
use super::marks::Mark;
use super::target::{Entry, name_of};
use crate::copy::{copy_attr, copy_bytes, is_local_xattr, is_same_bytes, make_like, target_of};
use crate::faults::{if_supported, is_unreadable};
use crate::mirror::changelog::{Path, Scope, Top};
use crate::mirror::fs::MirrorNode;

/// What the current members have at a marked path, as it was when the mark was taken.
pub struct Wanted {
    pub node: Arc<MirrorNode>,
    pub attr: Attr,
    /// How many changes the node had had.
    pub changes: u64,
    /// A directory's entries, if they are in doubt.
    pub entries: Vec<DirEntry>,
    /// All the names of a file that has several, if they are known.
    pub names: Option<Vec<Path>>,
}

/// The hooks of one file's update.
struct Visit<'a> {
    resync: &'a Resync<'a>,
    wanted: &'a Wanted,
    name: &'a OsStr,
    compared: Cell<u64>,
}

impl Hooks for Visit<'_> {
    fn advance(&self, compared: u64, written: u64) -> Result<()> {
        self.compared.set(self.compared.get() + compared);
        self.resync.advance(compared, written)
    }

    fn disturb(&self) -> Result<()> {
        self.resync.target.disturb()
    }

    fn check_steady(&self) -> Result<()> {
        if self.wanted.node.order.read().changes == self.wanted.changes {
            Ok(())
        } else {
            Err(Errno::AGAIN.into())
        }
    }

    fn keep(&self) -> Result<Arc<dyn File>> {
        let Attr { owner, mode, .. } = self.wanted.attr;
        let new = NewNode { owner: Some(owner), ..NewNode::new(Kind::File, mode & 0o777) };
        self.disturb().and_then(|()| self.resync.target.link.quarantine().new_file_like(self.name, &new))
    }
}

/// How many bytes of a file of this size a visit compares.
pub fn extent(mark: &Mark, size: u64) -> u64 {
    if mark.is_in_question() {
        size
    } else {
        mark.written.iter().map(|range| range.end.min(size).saturating_sub(range.start)).sum()
    }
}

impl Resync<'_> {
    /// `EAGAIN` says that it has to be done again.
    pub(super) fn visit(&mut self, path: &Path, mark: &Mark, wanted: Option<&Wanted>) -> Result<()> {
        let mut held = self.target.find(path)?;
        let Some(wanted) = wanted else {
            return held
                .filter(|held| self.may_have_gone(mark, held.found.attr.kind))
                .map_or(Ok(()), |held| self.target.discard(path, &held, mark, &mut self.marks));
        };
        // Where only attributes have changed, any other difference is damage, and a scrub's to mend.
        let is_alike = held.as_ref().is_some_and(|held| held.found.attr.kind == wanted.attr.kind);
        if !is_alike && !mark.has_content() {
            return Ok(());
        }
        let twin = self.twin_of(path, mark, wanted, held.as_ref())?;
        if let Some(entry) = &held
            && !(is_alike && self.fits(mark, wanted, &entry.found, twin.as_ref())?)
        {
            self.target.discard(path, entry, mark, &mut self.marks)?;
            held = None;
        }
        let is_new = held.is_none() && twin.is_none();
        let entry = match held {
            Some(held) => held,
            None => self.make(path, wanted, twin)?,
        };
        let node = match wanted.attr.kind {
            Kind::Directory => self
                .expand(path, mark, wanted, &*entry.found.node, is_new)
                .map(|()| Some(entry.found.node))?,
            Kind::File if mark.has_content() => self.file(path, mark, wanted, entry, is_new)?,
            _ => Some(entry.found.node),
        };
        let Some(node) = node else { return Ok(()) };
        self.pair(wanted, &node)?;
        self.attributes(path, mark, wanted, &*node, is_new)
    }

    /// Whether something that only the member has may be so by the user's doing, or is out of date.
    fn may_have_gone(&self, mark: &Mark, kind: Kind) -> bool {
        let least = if kind == Kind::Directory { Scope::Tree } else { Scope::Entry };
        mark.is_created
            || mark.is_unsure
            || !mark.missed.is_empty()
            || (mark.doubt >= Some(least) && (!self.keeps_extra || mark.pair.is_some()))
    }

    /// Whether the member's node, which is of the right kind, can stay.
    fn fits(&self, mark: &Mark, wanted: &Wanted, held: &Found, twin: Option<&Arc<dyn Node>>) -> Result<bool> {
        if let Some(twin) = twin {
            return Ok(Arc::ptr_eq(twin, &held.node));
        }
        if !mark.is_in_question() || held.attr.kind == Kind::Directory {
            return Ok(true);
        }
        if held.attr.links > 1 && !self.may_share(mark, wanted, held)? {
            return Ok(false);
        }
        if held.attr.kind != Kind::Symlink {
            return Ok(held.attr.device == wanted.attr.device);
        }
        let [own, theirs] = [&*wanted.node as &dyn Node, &*held.node].map(|node| readable(target_of(node)));
        let (own, Some(theirs)) = (own?, theirs?) else { return Ok(false) };
        let is_sound = |target: &OsString| self.verifier.as_ref().map(|verifier| verifier.target(target));
        let is_only_sound =
            own.as_ref().is_none_or(|own| is_sound(own) == Some(false) && is_sound(&theirs) == Some(true));
        Ok(own.as_ref() == Some(&theirs) || (is_only_sound && !mark.is_created))
    }

    fn make(&mut self, path: &Path, wanted: &Wanted, twin: Option<Arc<dyn Node>>) -> Result<Entry> {
        let parent = self.target.make_directory(&path.parent().unwrap_or_default(), &mut self.marks)?;
        self.target.disturb()?;
        self.marks.add_parent(path);
        let found = match twin {
            Some(node) => Found { attr: parent.link(name_of(path), &*node)?, node },
            None => make_like(&*wanted.node, &wanted.attr, &*parent, name_of(path))?,
        };
        Ok(Entry { parent, found })
    }

    /// Passes the doubt about a directory on to its entries.
    fn expand(
        &mut self,
        path: &Path,
        mark: &Mark,
        wanted: &Wanted,
        held: &dyn Node,
        is_new: bool,
    ) -> Result<()> {
        let Some(scope) = mark.doubt.filter(|&scope| scope > Scope::Entry) else { return Ok(()) };
        // A disk's `lost+found` and a sync client's marker are that store's own.
        let is_own =
            |name: &OsStr| wanted.node.hides(name) || (wanted.node.top == Some(Top::Root) && is_litter(name));
        let extra = if is_new { Vec::new() } else { held.list()? };
        for entry in wanted.entries.iter().chain(extra.iter().filter(|entry| !is_own(&entry.name))) {
            if scope == Scope::Tree || entry.kind != Kind::Directory {
                self.marks.add(
                    &path.child(&entry.name),
                    &Mark::doubted(if scope == Scope::Tree { scope } else { Scope::Entry }),
                );
            }
        }
        Ok(())
    }

    /// Gives the member's file at the end, unless it goes without one.
    fn file(
        &mut self,
        path: &Path,
        mark: &Mark,
        wanted: &Wanted,
        entry: Entry,
        is_new: bool,
    ) -> Result<Option<Arc<dyn Node>>> {
        let (hooks, mut entry) =
            (Visit { resync: self, wanted, name: name_of(path), compared: Cell::new(0) }, entry);
        let outcome = match readable(wanted.node.open(Access::Read))? {
            None => Outcome::Unreadable,
            Some(source) => {
                let (is_whole, verifier) =
                    (mark.is_in_question() || self.marks.is_resumed, self.verifier.as_deref());
                let update = Update {
                    source: &*source,
                    mark,
                    is_whole,
                    is_wary: self.is_first_sweep,
                    has_gap: self.marks.has_gap,
                    verifier,
                    hooks: &hooks,
                };
                match readable(entry.found.node.open(Access::Write).and_then(|file| update.apply(&*file)))? {
                    Some(Outcome::Unrelated) => hooks.start_afresh(&update, &mut entry, true)?,
                    None => hooks.start_afresh(&update, &mut entry, false)?,
                    Some(outcome) => outcome,
                }
            }
        };
        self.advance(extent(mark, wanted.attr.size).saturating_sub(hooks.compared.get()), 0)?;
        let may_be_another =
            self.marks.has_gap || mark.pair.is_some() || entry.found.attr.size != wanted.attr.size;
        let is_out_of_date = is_new || !mark.missed.is_empty() || (mark.doubt.is_some() && may_be_another);
        if outcome == Outcome::Done || !is_out_of_date {
            return Ok(Some(entry.found.node));
        }
        log::warn!("store `{}` goes without a file that the others cannot read", self.target.link.name);
        self.go_without(path, wanted, &entry.found.node, is_new).map(|()| None)
    }

    /// Takes a file out of the member under all its names, since any that stayed would give old bytes.
    fn go_without(&mut self, path: &Path, wanted: &Wanted, held: &Arc<dyn Node>, is_new: bool) -> Result<()> {
        if held.attr()?.links > 1 && wanted.names.is_none() {
            wanted.node.find_names(wanted.attr.links)?;
        }
        let mark = Mark { is_expendable: is_new, ..Mark::default() };
        for path in wanted.node.places().iter().filter_map(|place| place.path()).chain([path.clone()]) {
            if let Some(entry) = self.target.find(&path)?.filter(|entry| Arc::ptr_eq(&entry.found.node, held))
            {
                self.target.discard(&path, &entry, &mark, &mut self.marks)?;
            }
        }
        Ok(())
    }

    fn attributes(
        &self,
        path: &Path,
        mark: &Mark,
        wanted: &Wanted,
        held: &dyn Node,
        is_new: bool,
    ) -> Result<()> {
        let (attr, now) = (wanted.node.attr()?, held.attr()?);
        if (attr.mode, attr.owner, attr.mtime) != (now.mode, now.owner, now.mtime) {
            copy_attr(&attr, held)?;
        }
        let mut names: Vec<OsString> =
            mark.xattrs.iter().map(|name| OsStr::from_bytes(name).into()).collect();
        // A change of owner takes a file's capabilities away, and a change of mode changes its ACL.
        if mark.is_in_question() || mark.has_mode || is_new {
            names.extend(wanted.node.list_xattrs()?.into_iter().chain(held.list_xattrs()?));
            names.sort();
            names.dedup();
        }
        for name in names.iter().filter(|name| !is_local_xattr(name)) {
            let [own, theirs] = [&*wanted.node as &dyn Node, held].map(|node| value_of(node, name));
            let (own, theirs) = (own?, theirs?);
            let is_changed =
                is_new || mark.is_created || mark.xattrs.iter().any(|changed| changed == name.as_bytes());
            let is_sound = |value: &Option<Vec<u8>>| {
                self.verifier.as_ref().zip(value.as_ref()).map(|(verifier, value)| verifier.xattr(value))
            };
            let is_only_sound = is_sound(&own) == Some(false) && is_sound(&theirs) == Some(true);
            let is_lost = own.is_none()
                && (!mark.is_in_question() || self.keeps_extra)
                && !name.as_bytes().starts_with(b"system.");
            if own == theirs || (!is_changed && (is_only_sound || is_lost)) {
                continue;
            }
            self.target.disturb()?;
            if let Some(old) = theirs.filter(|_| !is_changed || is_only_sound) {
                let kept = self.target.link.quarantine().new_file(name_of(path))?;
                kept.write_at(0, &[name.as_bytes(), b"\n", &old].concat()).and_then(|()| kept.sync(true))?;
            }
            if_supported(own.map_or_else(
                || held.remove_xattr(name),
                |value| held.set_xattr(name, &value, SetXattr::Any),
            ))?;
        }
        Ok(())
    }
}

impl Visit<'_> {
    /// Replaces a file that is unrelated to the source, or that does not read. The old one is kept unless the user has
    /// replaced it, and the new one is sound.
    fn start_afresh(&self, update: &Update<'_>, entry: &mut Entry, is_readable: bool) -> Result<Outcome> {
        let (Update { source, mark, .. }, Entry { parent, found }) = (update, &mut *entry);
        if is_readable && readable(is_same_bytes(*source, &*found.node.open(Access::Read)?))? == Some(true) {
            return Ok(Outcome::Done);
        }
        self.check_steady()?;
        // Nothing but damage empties a file on one member and leaves it on another that has missed no deletion.
        if self.resync.keeps_extra && mark.missed.is_empty() && source.len()? == 0 {
            return Ok(Outcome::Done);
        }
        let (is_sound, quarantine) = (update.is_sound()?, self.resync.target.link.quarantine());
        if !is_readable && !is_sound {
            return Ok(Outcome::Unreadable);
        }
        self.resync.shared.members.probe_all()?;
        self.disturb()?;
        let is_replaced = mark.is_expendable || (mark.cut == Some(0) && !mark.is_created);
        let must_keep = !(is_replaced && is_sound);
        if must_keep && found.attr.links <= 1 {
            quarantine.take(&**parent, self.name)?;
            *found = make_like(&*self.wanted.node, &self.wanted.attr, &**parent, self.name)?;
        }
        let file = found.node.open(Access::Write)?;
        if must_keep && found.attr.links > 1 {
            let kept = self.keep()?;
            readable(copy_bytes(&*file, &*kept, &|| self.advance(0, 0))).and_then(|_| kept.sync(true))?;
        }
        file.set_len(0)?;
        update.apply(&*file)
    }
}

/// `None` for what is damaged, or lies on a bad sector.
pub fn readable<T>(result: Result<T>) -> Result<Option<T>> {
    result.map(Some).or_else(|error| if is_unreadable(&error) { Ok(None) } else { Err(error) })
}

fn value_of(node: &dyn Node, name: &OsStr) -> Result<Option<Vec<u8>>> {
    match node.xattr(name) {
        Err(error) if error.is(Errno::NODATA) || error.is(Errno::OPNOTSUPP) || error.is_damage() => Ok(None),
        value => value.map(Some),
    }
}
