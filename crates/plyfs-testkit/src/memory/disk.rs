//! What a power cut may leave of a store.
//!
//! Names change in order, as in a journal: a cut keeps the first so many changes, and any sync commits them
//! all. Nothing else has an order. Each page of a file, its length, its times, its mode and owner, and its
//! extended attributes are left as they were at any moment since that file's last sync, each at a moment of
//! its own. Cutting and punching count as new, empty versions of their pages, so these too may be kept in part.
//!
//! But emptying a file is one step, as under a journal: the file is left as it was before or after that, and never
//! with pages from both. A disk that `tears_emptying` makes no such exception.

use std::collections::BTreeMap;

use rand::RngExt;
use rand::rngs::StdRng;

use crate::reference::{Content, Id, Inode, Tree};

/// Each list starts with what is durable and ends with the present. The default disk records nothing.
#[derive(Default)]
pub(super) struct Disk {
    names: Vec<Tree>,
    nodes: BTreeMap<Id, Versions>,
    pub ignores_syncs: bool,
    pub tears_emptying: bool,
    pub power_cuts: u64,
}

struct Versions {
    /// A run of versions for each time that the file has been emptied, and one for the time before.
    content: Vec<Vec<Content>>,
    attributes: Vec<Inode>,
}

impl Disk {
    /// Takes `tree` as durable, and records its changes from now on.
    pub fn start(&mut self, tree: &mut Tree) {
        self.nodes.clear();
        self.names.clear();
        self.record_names(tree);
    }

    fn record_names(&mut self, tree: &mut Tree) {
        self.names.push(tree.clone());
        for id in tree.ids() {
            self.nodes.entry(id).or_insert_with(|| {
                let inode = tree.inode(id);
                Versions { content: vec![vec![inode.content.clone()]], attributes: vec![inode.clone()] }
            });
        }
    }

    pub fn names_changed(&mut self, tree: &mut Tree) {
        if !self.names.is_empty() {
            self.record_names(tree);
        }
    }

    pub fn attributes_changed(&mut self, id: Id, inode: &mut Inode) {
        if let Some(versions) = self.nodes.get_mut(&id) {
            let content = std::mem::take(&mut inode.content);
            versions.attributes.push(inode.clone());
            inode.content = content;
        }
    }

    pub fn content_changed(&mut self, id: Id, inode: &mut Inode) {
        if let Some(versions) = self.nodes.get_mut(&id) {
            if inode.content.len() == 0 && !self.tears_emptying {
                versions.content.push(Vec::new());
            }
            versions.content.last_mut().expect("there is always one").push(inode.content.clone());
        }
        self.attributes_changed(id, inode);
    }

    pub fn commit_names(&mut self) {
        keep_last(&mut self.names);
    }

    pub fn sync(&mut self, id: Id, attributes: bool) {
        let Some(versions) = self.nodes.get_mut(&id).filter(|_| !self.ignores_syncs) else { return };
        keep_last(&mut versions.content);
        keep_last(&mut versions.content[0]);
        if attributes {
            keep_last(&mut versions.attributes);
        }
        self.commit_names();
    }

    pub fn sync_all(&mut self, tree: &mut Tree) {
        if !self.names.is_empty() {
            self.start(tree);
        }
    }

    /// Replaces `tree` with one of the states that a power cut could leave.
    pub fn cut_power(&mut self, tree: &mut Tree, rng: &mut StdRng) {
        self.power_cuts += 1;
        *tree = self.names.swap_remove(picker(rng)(self.names.len()));
        for id in tree.ids() {
            let (inode, versions) = (tree.inode(id), &self.nodes[&id]);
            let run = &versions.content[picker(rng)(versions.content.len())];
            inode.content = Content::mix(run, picker(rng));
            inode.mix_attributes(&versions.attributes, picker(rng));
        }
        self.start(tree);
    }
}

fn keep_last<T>(versions: &mut Vec<T>) {
    versions.drain(..versions.len().saturating_sub(1));
}

/// Chooses among versions with a bias of its own, since even choices would hardly ever lose just one page of many.
fn picker(rng: &mut StdRng) -> impl FnMut(usize) -> usize {
    let (oldest, newest) = [(0, 0), (0, 0), (4, 4), (0, 8), (8, 0)][rng.random_range(0..5)];
    move |count| match rng.random_range(0..10) {
        roll if roll < oldest => 0,
        roll if roll < oldest + newest => count - 1,
        _ => rng.random_range(0..count),
    }
}
