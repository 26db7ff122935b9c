//! The stored history of a tree: a root in two copies, each with a checkpoint, and the chain of commits since.

use plyfs_core::{Errno, Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::store::Put;
use crate::tree::Tree;
use crate::vault::{Label, Vault, random_id};

/// A root is read after every commit, so it is kept small.
pub const ROOT_INLINE: usize = 12 << 10;
pub const COMMIT_INLINE: usize = 1 << 20;
/// How often a reader starts again because the writer has moved the root meanwhile.
const ATTEMPTS: usize = 8;

/// One commit, and through its hash all before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// Its number, which only grows.
    pub number: u64,
    /// The SHA-256 of its content.
    pub hash: [u8; 32],
}

impl Head {
    /// The start of a chain.
    pub(crate) fn first(number: u64) -> Self {
        Self { number, hash: rand::random() }
    }

    pub(crate) fn next_number(self) -> u64 {
        self.number.saturating_add(1)
    }

    pub(crate) fn then(self, commit: &[u8]) -> Self {
        Self { number: self.next_number(), hash: Sha256::digest(commit).into() }
    }
}

/// Records, or the objects that hold them.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Payload {
    Inline(Vec<u8>),
    Parts { id: u64, count: u16 },
}

impl Payload {
    /// A payload for `records`. Its parts have yet to be [stored](Self::store).
    pub fn plan(records: &[u8], inline: usize) -> Result<Self> {
        if records.len() <= inline {
            return Ok(Self::Inline(records.into()));
        }
        let count = records.len().div_ceil(Vault::NOTE_MAX).try_into().map_err(|_| Errno::FBIG)?;
        Ok(Self::Parts { id: random_id(), count })
    }

    pub fn parts(&self) -> impl Iterator<Item = Label> + use<> {
        let (id, count) = if let &Self::Parts { id, count } = self { (id, count) } else { (0, 0) };
        (0..count).map(move |index| Label::Part(id, index.into()))
    }

    pub fn store(
        &self,
        records: &[u8],
        mut put: impl FnMut(usize, Label, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut parts = self.parts().zip(records.chunks(Vault::NOTE_MAX)).enumerate();
        parts.try_for_each(|(index, (label, part))| put(index, label, part))
    }

    pub fn fetch(&self, vault: &Vault) -> Result<Vec<u8>> {
        let mut records = if let Self::Inline(records) = self { records.clone() } else { Vec::new() };
        for label in self.parts() {
            records.extend_from_slice(&vault.get(label)?.ok_or_else(|| vault.missing(label))?);
        }
        Ok(records)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Commit {
    pub previous: Head,
    /// Tells apart the commits of two writers that say the same.
    pub session: u64,
    pub records: Payload,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Root {
    /// The chain reaches at least this far.
    pub head: Head,
    /// The last commit that the records include.
    pub checkpoint: Head,
    pub records: Payload,
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("every length is known")
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    postcard::from_bytes(body).map_err(|_| Error::damage("an object is malformed"))
}

/// `None` if the bytes are damaged. Other errors stay.
fn if_sound<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_damage() => Ok(None),
        other => other.map(Some),
    }
}

impl Vault {
    pub(crate) fn root(&self, copy: u64) -> Result<Option<Root>> {
        self.get(Label::Root(copy))?.map(|body| decode(&body)).transpose()
    }

    pub(crate) fn put_root(&self, copy: u64, root: &Root, how: Put) -> Result<()> {
        self.put(Label::Root(copy), &encode(root), how)
    }

    /// The number of the newest commit that the root knows of, unless neither copy can tell. The first whole copy
    /// answers, or `both`: a writer that has stalled may have put an old root over one.
    pub(crate) fn root_reach(&self, both: bool) -> Result<Option<u64>> {
        let reach = |copy| if_sound(self.root(copy)).map(|root| root.flatten().map(|root| root.head.number));
        match reach(0)? {
            first if both || first.is_none() => Ok(first.max(reach(1)?)),
            first => Ok(first),
        }
    }

    /// The whole copies of the root. `ENOENT` if there is none, whole or not.
    fn roots(&self) -> Result<[Option<Root>; 2]> {
        match [if_sound(self.root(0))?, if_sound(self.root(1))?] {
            [Some(None), Some(None)] => {
                Err(Error::new(Errno::NOENT, "the store holds no tree of this volume"))
            }
            copies => Ok(copies.map(Option::flatten)),
        }
    }
}

/// How far a tree has got, and which objects say so.
pub struct Chain {
    pub head: Head,
    pub checkpoint: Head,
    /// The length of the checkpoint's records, and of all records since.
    pub checkpoint_len: usize,
    pub commits_len: usize,
    /// How many nodes the checkpoint has.
    pub checkpoint_nodes: usize,
    /// The copies as they are stored, if they are whole.
    pub roots: [Option<Root>; 2],
    /// The commits since the checkpoint, and their parts.
    pub objects: Vec<Label>,
    /// Whether the root or the chain is in a state that only a new checkpoint mends.
    pub is_frail: bool,
}

/// The next commit of a chain, not yet applied.
pub struct Link {
    pub head: Head,
    pub payload: Payload,
    pub records: Vec<u8>,
}

/// What is known of a history from elsewhere.
#[derive(Clone, Copy, Default)]
pub struct Expected {
    pub remembered: Option<Head>,
    /// The highest number of a commit that was in the store before.
    pub listed: u64,
    /// Whether to go on from the last whole state if the history falls short.
    pub salvage: bool,
}

impl Chain {
    pub fn next(&self, vault: &Vault) -> Result<Option<Link>> {
        let Some(body) = vault.get(Label::Commit(self.head.next_number()))? else { return Ok(None) };
        let commit: Commit = decode(&body)?;
        if commit.previous != self.head || self.head.number == u64::MAX {
            return Err(Error::damage(format!("commit {} is of another history", self.head.next_number())));
        }
        Ok(Some(Link {
            head: self.head.then(&body),
            records: commit.records.fetch(vault)?,
            payload: commit.records,
        }))
    }

    pub fn extend(&mut self, link: &Link) {
        self.head = link.head;
        self.commits_len += link.records.len();
        self.objects.extend(link.payload.parts().chain([Label::Commit(link.head.number)]));
    }

    /// The objects that the history needs, but for the root itself.
    pub fn needs(&self) -> impl Iterator<Item = Label> {
        self.roots.iter().flatten().flat_map(|root| root.records.parts()).chain(self.objects.iter().copied())
    }

    /// Reads the newest state.
    pub fn load(vault: &Vault, expected: Expected) -> Result<(Self, Tree)> {
        let mut roots = vault.roots()?;
        for _ in 0..ATTEMPTS {
            let loaded = Self::load_either(vault, &roots, expected);
            if loaded.as_ref().is_err_and(|error| !error.is_damage()) {
                return loaded;
            }
            // A writer deletes the commits behind its root, which would look like their end.
            let now = vault.roots()?;
            if std::mem::replace(&mut roots, now) == roots {
                return loaded;
            }
        }
        Err(Error::new(Errno::AGAIN, "its writer changes it faster than it can be read"))
    }

    fn load_either(vault: &Vault, roots: &[Option<Root>; 2], expected: Expected) -> Result<(Self, Tree)> {
        let mut copies: Vec<_> = roots.iter().flatten().collect();
        copies.sort_by_key(|root| std::cmp::Reverse(root.checkpoint.number));
        let mut failure = None;
        for salvage in [false].into_iter().chain(expected.salvage.then_some(true)) {
            for root in &copies {
                match Self::load_from(vault, roots, root, Expected { salvage, ..expected }) {
                    Err(error) if error.is_damage() => failure = failure.or(Some(error)),
                    Ok((mut chain, tree)) => {
                        chain.is_frail |= failure.is_some();
                        return Ok((chain, tree));
                    }
                    failed => return failed,
                }
            }
        }
        Err(failure.unwrap_or_else(|| Error::damage("both copies of the tree's root are damaged")))
    }

    fn load_from(
        vault: &Vault,
        roots: &[Option<Root>; 2],
        root: &Root,
        expected: Expected,
    ) -> Result<(Self, Tree)> {
        let (records, mut tree) = (root.records.fetch(vault)?, Tree::default());
        tree.replay(&records)?;
        let mut chain = Self {
            head: root.checkpoint,
            checkpoint: root.checkpoint,
            checkpoint_len: records.len(),
            commits_len: 0,
            checkpoint_nodes: tree.len(),
            roots: roots.clone(),
            objects: Vec::new(),
            is_frail: roots
                .iter()
                .any(|copy| copy.as_ref().is_none_or(|copy| copy.checkpoint != root.checkpoint)),
        };
        let noted = roots.iter().flatten().map(|root| root.head.number).fold(expected.listed, u64::max);
        match chain.replay(vault, &mut tree, noted, expected.remembered) {
            Err(error) if error.is_damage() && expected.salvage => {
                log::warn!("going on from commit {}: {error}", chain.head.number);
                // Past every number that has been used, so that none is used twice.
                let remembered = expected.remembered.map_or(0, |head| head.number);
                chain.head = Head::first(noted.max(remembered).max(chain.head.number).saturating_add(2));
                (chain.checkpoint, chain.is_frail) = (chain.head, true);
            }
            replayed => replayed?,
        }
        Ok((chain, tree))
    }

    fn replay(&mut self, vault: &Vault, tree: &mut Tree, noted: u64, remembered: Option<Head>) -> Result<()> {
        let mut is_forked = false;
        loop {
            is_forked |= remembered.is_some_and(|head| head.number == self.head.number && head != self.head);
            let Some(link) = self.next(vault)? else { break };
            tree.replay(&link.records)?;
            self.extend(&link);
        }
        let number = self.head.number;
        match remembered {
            _ if number < noted => Err(Error::damage(format!("commit {} of {noted} is missing", number + 1))),
            Some(head) if is_forked || number < head.number => Err(Error::damage(format!(
                "it has been rolled back: it is at commit {number}, and lacks the remembered commit {}",
                head.number
            ))),
            _ => Ok(()),
        }
    }
}
