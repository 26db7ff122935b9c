//! What a stack owes its user after a crash.
//!
//! * A file's bytes and length are ones that its [`History`] admits.
//! * No file gives `EIO`. But after a power cut with [`Trial::no_journal`], one that has been empty since its last
//!   sync may. What can be read of it still obeys the first rule.
//! * The names are, all together, as they have been at some moment. A directory's sync rules out the moments
//!   when its entries were others, and a file's sync those when it had no name.

use std::collections::BTreeMap;
use std::ffi::OsString;

use plyfs_core::Kind;

use super::Trial;
use crate::History;

/// A node's place in [`Promises::nodes`], and its owner in the stack.
pub(super) type Id = usize;
pub(super) const ROOT: Id = 0;

/// A directory, and a name in it.
pub(super) type Place = (Id, OsString);
pub(super) type Names = BTreeMap<Place, Id>;

pub(super) struct Promises {
    trial: Trial,
    /// Every tree that may be found, the present one last.
    trees: Vec<Names>,
    pub nodes: Vec<Promise>,
}

pub(super) struct Promise {
    pub kind: Kind,
    /// Of its content or target.
    history: History,
    /// A crash or a failure may have left something other than the present version.
    pub in_doubt: bool,
    /// It has been in a power cut within the limit, and has not been read whole or emptied since.
    pub forfeit: bool,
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

impl Promise {
    pub fn present(&self) -> &[u8] {
        self.history.present()
    }

    /// Notes a change that is about to be tried.
    pub fn change(&mut self, change: impl FnOnce(&mut Vec<u8>)) {
        self.history.change(change);
        self.in_doubt = true;
    }

    fn synced(&mut self) {
        if !self.forfeit {
            self.history.synced();
        }
    }
}

impl Promises {
    pub fn new(trial: Trial) -> Self {
        let mut promises = Self { trial, trees: vec![Names::new()], nodes: Vec::new() };
        promises.add(Kind::Directory, Vec::new());
        promises
    }

    pub fn add(&mut self, kind: Kind, content: Vec<u8>) -> Id {
        self.nodes.push(Promise { kind, history: History::new(content), in_doubt: false, forfeit: false });
        self.nodes.len() - 1
    }

    pub fn names(&self) -> &Names {
        self.trees.last().expect("there is always one")
    }

    pub fn is_named(&self, id: Id) -> bool {
        self.names().values().any(|&named| named == id)
    }

    /// Notes a change that is about to be tried.
    pub fn change_names(&mut self, change: impl FnOnce(&mut Names)) {
        let mut next = self.names().clone();
        change(&mut next);
        self.trees.push(next);
    }

    pub fn file_synced(&mut self, id: Id) {
        self.nodes[id].synced();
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
        self.nodes.iter_mut().for_each(Promise::synced);
    }

    pub fn crashed(&mut self, power_cut: bool) {
        for node in self.nodes.iter_mut().filter(|node| node.kind == Kind::File) {
            node.in_doubt = true;
            node.forfeit |= power_cut && self.trial.no_journal && node.history.has_been_empty();
        }
    }

    /// Whether each name is as it was in some tree that may be found, and no node is lost that all of them have.
    fn is_mixture(&self, found: &Names) -> bool {
        let mut places = self.trees.iter().chain([found]).flat_map(Names::keys);
        let has = |names: &Names, id: &Id| names.values().any(|named| named == id);
        places.all(|place| self.trees.iter().any(|names| names.get(place) == found.get(place)))
            && self
                .names()
                .values()
                .all(|id| has(found, id) || !self.trees.iter().all(|names| has(names, id)))
    }

    /// Holds the names that were found to the promise. They become the present ones.
    pub fn judge_names(&mut self, found: Names) {
        let brief = |names: &Names| names.iter().map(|(place, id)| (show(place), *id)).collect::<Vec<_>>();
        assert!(
            self.trees.contains(&found) || (self.trial.mixed_names && self.is_mixture(&found)),
            "broken promise: the names are\n{:?}\nbut should be one of\n{}",
            brief(&found),
            self.trees.iter().map(|names| format!("{:?}\n", brief(names))).collect::<String>()
        );
        self.trees.retain(|names| *names != found);
        self.trees.push(found);
    }

    /// Holds what was read to the promise. If it is the whole file, it becomes the present version.
    pub fn judge(&mut self, id: Id, mut found: Reading) {
        let node = &mut self.nodes[id];
        if let Some(damage) = &found.damage {
            assert!(node.forfeit, "broken promise: node {id} is damaged: {damage}");
        }
        if !(node.forfeit && self.trial.arbitrary_bytes) {
            let length = if found.damage.is_some() { Ok(()) } else { node.history.admits_len(found.len) };
            let bytes = || found.parts.iter().try_for_each(|(at, bytes)| node.history.admits(*at, bytes));
            length
                .and_then(|()| bytes())
                .unwrap_or_else(|wrong| panic!("broken promise: node {id}: {wrong}"));
        }
        if found.damage.is_none() {
            let (_, bytes) = found.parts.pop().expect("it was read in one piece");
            if bytes != node.present() {
                assert!(node.in_doubt, "broken promise: node {id} has changed by itself");
                node.history.change(|present| *present = bytes);
            }
            (node.in_doubt, node.forfeit) = (false, false);
        }
    }
}

/// A place, short enough for a message.
pub(super) fn show((directory, name): &Place) -> String {
    let name = name.to_string_lossy();
    if name.len() > 8 {
        format!("{directory}/{}*{}", &name[..1], name.len())
    } else {
        format!("{directory}/{name}")
    }
}
