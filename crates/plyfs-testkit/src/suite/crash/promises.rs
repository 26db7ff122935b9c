//! What a stack owes its user after a crash.
//!
//! * A file's bytes and length are ones that its [`History`] admits.
//! * No file gives `EIO`. But after a power cut with [`Trial::no_journal`], one that has been empty since its last
//!   sync may. What can be read of it still obeys the first rule.
//! * The names are, all together, as they have been at some moment. A directory's sync rules out the moments
//!   when its entries were others, and a file's sync those when it had no name.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::ops::Range;

use plyfs_core::Kind;

use super::Trial;
use crate::History;
use crate::suite::script::broken;

/// A node's owner in the stack: one more than the place in the script of the step that made it.
pub(super) type Id = usize;
pub(super) const ROOT: Id = 0;
/// No ply gives this mode to a file of its own.
pub(super) const FILE_MODE: u32 = 0o646;
/// A damaged file is read in pieces of this size, so that its other blocks are seen.
pub(super) const PIECE: usize = 2000;

/// A directory, and a name in it.
pub(super) type Place = (Id, OsString);
pub(super) type Names = BTreeMap<Place, Id>;

pub(super) struct Promises {
    trial: Trial,
    /// Every tree that may be found, the present one last.
    trees: Vec<Names>,
    nodes: BTreeMap<Id, Promise>,
}

pub(super) struct Promise {
    pub kind: Kind,
    /// Of its content or target.
    history: History,
    /// What the changes have made of a copy that was cut short, if they may have met only that one.
    pub on_short_copy: Option<History>,
    /// A crash or a failure may have left something other than the present version.
    pub in_doubt: bool,
    /// It has been in a power cut within the limit, and has not been read whole or emptied since.
    pub forfeit: bool,
    /// Damage has cost it bytes, within the limits. It is only fit to be removed.
    pub is_written_off: bool,
    /// It has not changed since all stores were equal.
    pub is_replicated: bool,
    /// It cannot have a hole.
    pub is_dense: bool,
}

/// What could be read of a file or symlink.
#[derive(Default, PartialEq)]
pub(super) struct Reading {
    pub len: u64,
    /// Runs of bytes, by their offsets.
    pub parts: Vec<(usize, Vec<u8>)>,
    /// Why it could not all be read, or what an inspection called damage.
    pub damage: Option<String>,
}

impl Reading {
    fn fits(&self, history: &History) -> Result<(), String> {
        if self.damage.is_none() {
            history.admits_len(self.len)?;
        }
        self.parts.iter().try_for_each(|(at, bytes)| history.admits(*at, bytes))
    }
}

impl Promise {
    pub fn present(&self) -> &[u8] {
        self.history.present()
    }

    /// Whether the suite knows what a change would make of it.
    pub fn is_workable(&self) -> bool {
        !self.is_written_off && (self.forfeit || !self.in_doubt)
    }

    /// Notes a change that is about to be tried. One copy may be only `short` bytes long.
    pub fn change(&mut self, short: Option<usize>, change: impl Fn(&mut Vec<u8>)) {
        if let Some(len) = short {
            self.on_short_copy.get_or_insert_with(|| self.history.cut(len)).change(&change);
        }
        self.history.change(change);
        self.in_doubt = true;
    }

    fn synced(&mut self) {
        if !self.forfeit && !self.in_doubt {
            self.history.synced();
            self.on_short_copy.iter_mut().for_each(History::synced);
        }
    }

    pub fn admits(&self, found: &Reading) -> Result<(), String> {
        if self.forfeit { Ok(()) } else { found.fits(&self.history) }
    }

    /// Whether this may be read of a copy that was cut to `len`.
    pub fn admits_short(&self, len: usize, found: &Reading) -> bool {
        found.fits(self.on_short_copy.as_ref().unwrap_or(&self.history.cut(len))).is_ok()
    }

    /// Whether a change that is not synced may have taken this block out of some copies and not out of others.
    pub fn is_discarding(&self, block: &Range<u64>) -> bool {
        !self.history.is_synced() && self.history.has_lacked(block.start as usize..block.end as usize)
    }

    /// Whether any data could not be read, but for that of one block. A hole is lost with the blocks around it.
    pub fn lacks_more_than(&self, block: Range<u64>, found: &Reading) -> bool {
        let mut pieces = (0..).step_by(PIECE).zip(self.present().chunks(PIECE));
        let is_near = |at: usize| (at as u64) < block.end && block.start < (at + PIECE) as u64;
        let is_read = |at: usize| found.parts.iter().any(|part| part.0 <= at && at < part.0 + part.1.len());
        self.is_dense && !self.in_doubt && pieces.any(|(at, _)| !is_near(at) && !is_read(at))
    }
}

impl Promises {
    pub fn new(trial: &Trial) -> Self {
        let mut promises = Self { trial: trial.clone(), trees: vec![Names::new()], nodes: BTreeMap::new() };
        promises.add(ROOT, Kind::Directory, Vec::new());
        promises
    }

    pub fn add(&mut self, id: Id, kind: Kind, content: Vec<u8>) {
        let promise = Promise {
            kind,
            history: History::new(content),
            on_short_copy: None,
            in_doubt: false,
            forfeit: false,
            is_written_off: false,
            is_replicated: false,
            is_dense: true,
        };
        self.nodes.insert(id, promise);
    }

    pub fn node(&self, id: Id) -> &Promise {
        &self.nodes[&id]
    }

    pub fn node_mut(&mut self, id: Id) -> &mut Promise {
        self.nodes.get_mut(&id).expect("a node is never forgotten")
    }

    pub fn names(&self) -> &Names {
        self.trees.last().expect("there is always one")
    }

    pub fn is_named(&self, id: Id) -> bool {
        self.names().values().any(|&named| named == id)
    }

    pub fn is_surely_named(&self, id: Id) -> bool {
        self.trees.iter().all(|names| names.values().any(|&named| named == id))
    }

    /// Everywhere that a node may be found.
    pub fn places(&self, id: Id) -> BTreeSet<Place> {
        self.trees
            .iter()
            .flatten()
            .filter(|(_, named)| **named == id)
            .map(|(place, _)| place.clone())
            .collect()
    }

    pub fn has_written_off(&self) -> bool {
        self.names().values().any(|&id| self.node(id).is_written_off)
    }

    /// Notes that a node, and so the path of all that is in it, may no longer be the same in all stores.
    pub fn touched(&mut self, id: Id) {
        let inside: Vec<_> =
            self.names().iter().filter(|(place, _)| place.0 == id).map(|(_, &id)| id).collect();
        inside.into_iter().chain([id]).for_each(|id| self.node_mut(id).is_replicated = false);
    }

    pub fn all_equal(&mut self) {
        for id in self.names().clone().into_values() {
            let node = self.node_mut(id);
            node.is_replicated = node.is_workable() && !node.forfeit && node.history.is_synced();
        }
    }

    /// Notes a change that is about to be tried.
    pub fn change_names(&mut self, change: impl FnOnce(&mut Names)) {
        let mut next = self.names().clone();
        change(&mut next);
        self.trees.push(next);
    }

    pub fn file_synced(&mut self, id: Id) {
        self.node_mut(id).synced();
        if self.is_named(id) {
            self.trees.retain(|names| names.values().any(|&named| named == id));
        }
    }

    pub fn directory_synced(&mut self, id: Id) {
        let present = self.names().clone();
        let inside = |entry: &(&Place, &Id)| entry.0.0 == id;
        self.trees.retain(|names| names.iter().filter(inside).eq(present.iter().filter(inside)));
    }

    pub fn all_synced(&mut self) {
        self.trees.drain(..self.trees.len() - 1);
        self.nodes.values_mut().for_each(Promise::synced);
    }

    pub fn crashed(&mut self, power_cut: bool) {
        for node in self.nodes.values_mut().filter(|node| node.kind == Kind::File) {
            node.forfeit |= power_cut && self.trial.no_journal && node.history.has_been_empty();
            node.in_doubt |= node.forfeit || !node.history.is_synced();
            node.is_dense &= !node.in_doubt;
            node.is_replicated &= !node.in_doubt;
        }
    }

    /// Holds the names that were found to the promise, but for those of the `elusive`. They become the present ones.
    pub fn judge_names(&mut self, found: Names, elusive: &BTreeSet<Id>) {
        let firm = |names: &Names| -> Names {
            names
                .iter()
                .filter(|(_, id)| !elusive.contains(id))
                .map(|(place, &id)| (place.clone(), id))
                .collect()
        };
        if !self.trees.contains(&found) {
            let (trees, found): (Vec<_>, _) = (self.trees.iter().map(firm).collect(), firm(&found));
            if !trees.contains(&found) {
                let brief = |names: &Names| {
                    format!("{:?}", names.iter().map(|(place, id)| (show(place), id)).collect::<Vec<_>>())
                };
                let trees = trees.iter().map(brief).collect::<Vec<_>>().join("\n");
                broken(
                    "the names are wrong",
                    format!("they are\n{}\nbut should be one of\n{trees}", brief(&found)),
                );
            }
        }
        self.trees.retain(|names| *names != found);
        self.trees.push(found);
    }

    /// Holds what was read to the promise. If it is the whole file, it becomes the present version.
    pub fn judge(&mut self, id: Id, mut found: Reading) {
        let node = self.node_mut(id);
        if node.is_written_off {
            return;
        }
        if let Some(damage) = found.damage.as_ref().filter(|_| !node.forfeit) {
            broken("a file is damaged", format!("node {id}: {damage}"));
        }
        if let Err(wrong) = found.fits(&node.history) {
            broken("a file reads wrongly", format!("node {id}: {wrong}"));
        }
        node.is_dense &= !node.in_doubt;
        if found.damage.is_none() {
            let (_, bytes) = found.parts.pop().expect("it was read in one piece");
            if bytes != node.present() {
                if !node.in_doubt {
                    broken("a file has changed by itself", format!("node {id}"));
                }
                node.history.change(|present| *present = bytes);
            }
            (node.in_doubt, node.forfeit) = (false, false);
        }
    }
}

/// A place, short enough for a message.
pub(super) fn show((directory, name): &Place) -> String {
    let name = name.to_string_lossy();
    if name.len() > 40 {
        format!("{directory}/{}*{}", &name[..1], name.len())
    } else {
        format!("{directory}/{name}")
    }
}
