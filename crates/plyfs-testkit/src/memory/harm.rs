//! Damages a stored file behind the process's back, and looks for its copies.

use std::ffi::OsString;

use plyfs_core::{Kind, PAGE};

use super::{Machine, State};
use crate::reference::{Content, Id};

/// The owner and mode by which the stored copies of a user's file are known, under whatever name.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    pub uid: u32,
    pub mode: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Harm {
    /// The byte at this offset changes.
    Rot(u64),
    /// This page is zeroed.
    Zero(u64),
    /// It is cut to this length, which may be zero.
    Cut(u64),
    Delete,
}

impl State {
    /// The directory, name and node of each file under `top`, or of each that has the `mark`.
    fn files(&mut self, top: Option<Id>, mark: Option<Mark>) -> Vec<(Id, OsString, Id)> {
        let (mut pending, mut found) = (Vec::from_iter(top), Vec::new());
        while let Some(directory) = pending.pop() {
            for (name, id) in self.tree.entries(directory).expect("it is a directory").clone() {
                let attr = self.tree.inode(id).attr();
                match attr.kind {
                    Kind::Directory => pending.push(id),
                    Kind::File
                        if mark.is_none_or(|mark| (attr.owner.uid, attr.mode) == (mark.uid, mark.mode)) =>
                    {
                        found.push((directory, name, id));
                    }
                    _ => {}
                }
            }
        }
        found
    }

    fn contents(&mut self, top: Option<Id>, mark: Option<Mark>) -> Vec<Content> {
        self.files(top, mark).into_iter().map(|(_, _, id)| self.tree.inode(id).content.clone()).collect()
    }
}

impl Machine {
    /// What a store's tree holds of a file.
    pub(crate) fn stored(&self, store: usize, mark: Mark) -> Option<Content> {
        let state = &mut *self.state(store);
        state.contents(Some(state.root), Some(mark)).pop()
    }

    /// Every file in its private directory, where a quarantine is.
    pub(crate) fn private_files(&self, store: usize) -> Vec<Content> {
        let state = &mut *self.state(store);
        state.contents(state.private, None)
    }

    /// Damages a store's copy of a file, and makes all of the store durable. No time of the file moves.
    pub(crate) fn harm(&self, store: usize, mark: Mark, harm: Harm) {
        let state = &mut *self.state(store);
        let (directory, name, id) =
            state.files(Some(state.root), Some(mark)).pop().expect("the store has the file");
        let content = &mut state.tree.inode(id).content;
        match harm {
            Harm::Rot(offset) => {
                let mut byte = [0];
                content.read(offset, &mut byte);
                content.write(offset, &[!byte[0]]);
            }
            Harm::Zero(page) => content.write(page * PAGE as u64, &[0; PAGE]),
            Harm::Cut(len) => content.set_len(len),
            Harm::Delete => {
                state.tree.remove(directory, &name, false).expect("it is a file");
                state.reap(id);
            }
        }
        state.disk.start(&mut state.tree);
    }
}
