//! Reading a history of format 1: a root in two copies, each with a checkpoint, and the chain of commits since.

use plyfs_core::{Errno, Error, Result};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::lease::Lease;
use super::records::OldTree;
use crate::history::{self, Chains, Checkpoint, End, Layout, decode, with_damage};
use crate::store::Area;
use crate::vault::{Label, VERSION, Vault};

/// How often a reader starts again because the writer has moved the root meanwhile.
const ATTEMPTS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
struct Head {
    number: u64,
    hash: [u8; 32],
}

/// Records, or the objects that hold them.
#[derive(Clone, PartialEq, Deserialize)]
enum Payload {
    Inline(Vec<u8>),
    Parts { id: u64, count: u16 },
}

impl Payload {
    fn fetch(&self, vault: &Vault) -> Result<Vec<u8>> {
        let (id, count) = match self {
            Self::Inline(records) => return Ok(records.clone()),
            &Self::Parts { id, count } => (id, count),
        };
        let mut records = Vec::new();
        for label in (0..count).map(|index| Label::Part(id, index.into())) {
            records.extend_from_slice(&vault.get(label)?.ok_or_else(|| vault.missing(label))?);
        }
        Ok(records)
    }
}

#[derive(Deserialize)]
struct Commit {
    previous: Head,
    _session: u64,
    records: Payload,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Root {
    /// The chain reaches at least this far.
    head: Head,
    /// The last commit that the records include.
    checkpoint: Head,
    records: Payload,
}

type Roots = [Option<Root>; 2];

/// The whole copies.
fn roots(vault: &Vault) -> Result<Roots> {
    let read = |copy| {
        let body = vault.get_versioned(Label::Root(copy))?.filter(|(version, _)| *version < VERSION);
        body.map(|(_, body)| decode(&body)).transpose()
    };
    Ok([with_damage(read(0))?.unwrap_or(None), with_damage(read(1))?.unwrap_or(None)])
}

/// What is wrong with the copies of the root and their checkpoints. Opening has read the commits.
pub fn audit(vault: &Vault) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    for root in roots(vault)? {
        let read = root.ok_or_else(|| Error::damage("it is missing or has been changed"));
        let damage = with_damage(read.and_then(|root| root.records.fetch(vault)))?.err();
        problems.extend(damage.map(|why| format!("a copy of the tree's checkpoint is unusable: {why}")));
    }
    Ok(problems)
}

/// How far a history has got.
#[derive(Clone)]
pub struct State {
    head: Head,
    roots: Roots,
    /// What a migration that has begun has put in the place of the next commit.
    pub(super) marker: Option<Layout>,
    /// Whether it has gone on from the last whole state.
    pub is_salvaged: bool,
}

impl State {
    pub(super) fn next(&self) -> Label {
        Label::Commit(self.head.number.saturating_add(1))
    }

    /// Whether there is more to read.
    pub fn has_moved(&self, vault: &Vault) -> Result<bool> {
        Ok(self.marker.is_none() && vault.has(self.next())? || roots(vault)? != self.roots)
    }

    fn replay(&mut self, vault: &Vault, tree: &mut OldTree, noted: u64) -> Result<()> {
        while let Some((version, body)) = vault.get_versioned(self.next())? {
            if version == VERSION {
                self.marker = Some(Layout::parse(&body)?);
                return Ok(());
            }
            let (commit, number): (Commit, _) = (decode(&body)?, self.head.number.saturating_add(1));
            if commit.previous != self.head || number == u64::MAX {
                return Err(Error::damage(format!("commit {number} is of another history")));
            }
            tree.replay(&commit.records.fetch(vault)?)?;
            self.head = Head { number, hash: Sha256::digest(&*body).into() };
        }
        match self.head.number {
            number if number < noted => {
                Err(Error::damage(format!("commit {} of {noted} is missing", number + 1)))
            }
            _ => Ok(()),
        }
    }
}

/// The newest state. With `salvage`, the last whole one if the history is broken.
pub fn read(vault: &Vault, salvage: bool) -> Result<(State, Checkpoint)> {
    // A writer that has not closed the tree has not noted its last commit in the root.
    let inventory =
        (salvage || Lease::read(vault)?.is_some()).then(|| vault.inventory(Area::Flat)).transpose()?;
    let number = |label: &Label| if let Label::Commit(number) = label { Some(*number) } else { None };
    let listed = inventory.iter().flatten().filter_map(number).max().unwrap_or(0);
    let mut copies = roots(vault)?;
    for _ in 0..ATTEMPTS {
        let loaded = with_damage(read_either(vault, &copies, listed, salvage))?;
        // A writer deletes the commits behind its root, which would look like their end.
        if std::mem::replace(&mut copies, roots(vault)?) != copies {
            continue;
        }
        let (state, tree) = loaded?;
        let head = history::Head { writer: 0, number: state.head.number, hash: state.head.hash };
        let chains = Chains::founded(head, End::Untidy, 0)?;
        let records = tree.into_checkpoint(chains.number(0).unwrap_or(0));
        return Ok((state, Checkpoint { chains, records }));
    }
    Err(Error::new(Errno::AGAIN, "its writer changes it faster than it can be read"))
}

fn read_either(vault: &Vault, roots: &Roots, listed: u64, may_salvage: bool) -> Result<(State, OldTree)> {
    let mut copies: Vec<_> = roots.iter().flatten().collect();
    copies.sort_by_key(|root| std::cmp::Reverse(root.checkpoint.number));
    let noted = copies.iter().map(|root| root.head.number).fold(listed, u64::max);
    let read = |root: &Root, salvage: bool| {
        let mut state =
            State { head: root.checkpoint, roots: roots.clone(), marker: None, is_salvaged: false };
        let mut tree = OldTree::default();
        tree.replay(&root.records.fetch(vault)?)?;
        match state.replay(vault, &mut tree, noted) {
            Err(error) if error.is_damage() && salvage => {
                log::warn!("going on from commit {}: {error}", state.head.number);
                // Past every number that has been used, so that none is used twice.
                let number = noted.max(state.head.number).saturating_add(2);
                (state.head, state.is_salvaged) = (Head { number, hash: rand::random() }, true);
            }
            replayed => replayed?,
        }
        Ok((state, tree))
    };
    let mut failure = None;
    for salvage in [false].into_iter().chain(may_salvage.then_some(true)) {
        for root in &copies {
            match with_damage(read(root, salvage))? {
                Err(damage) => failure = failure.or(Some(damage)),
                loaded => return loaded,
            }
        }
    }
    Err(failure.unwrap_or_else(|| Error::damage("both copies of the tree's root are damaged")))
}
