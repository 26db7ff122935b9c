//! The root, in two copies: it shows that a store holds a tree, and says how that is laid out.

use plyfs_core::{Errno, Error, Result, Time};
use plyfs_crypto::{CIPHERS, Cipher};

use super::{Chains, Checkpoint, End, Head, with_damage};
use crate::store::{Area, Put};
use crate::tree::{Moment, ROOT, Scope, Tree};
use crate::vault::{Label, VERSION, Vault};

/// What is settled when a tree is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// Where commits and checkpoints lie. [`Area::Flat`] hides that there are any, and costs more to list.
    pub area: Area,
    /// What seals the content of files.
    pub cipher: &'static Cipher,
}

impl Default for Layout {
    fn default() -> Self {
        Self { area: Area::Log, cipher: Cipher::standard() }
    }
}

impl Layout {
    pub(crate) fn to_bytes(self) -> [u8; 2] {
        [(self.area == Area::Log).into(), self.cipher.number]
    }

    pub(crate) fn parse(body: &[u8]) -> Result<Self> {
        let &[area @ 0..=1, number, ..] = body else {
            return Err(Error::damage("the tree's root is malformed"));
        };
        let cipher = CIPHERS.iter().find(|cipher| cipher.number == number && !cipher.deterministic);
        let area = if area == 1 { Area::Log } else { Area::Flat };
        Ok(Self { area, cipher: cipher.ok_or_else(|| Error::newer("the tree's cipher"))? })
    }

    /// The same, as far as the store allows it.
    pub(crate) fn fitted(self, vault: &Vault) -> Result<Self> {
        match (self.area == Area::Log).then(|| vault.store.list_log()) {
            Some(Err(error)) if error.is(Errno::OPNOTSUPP) => Ok(Self { area: Area::Flat, ..self }),
            listed => listed.transpose().map(|_| self),
        }
    }
}

/// One copy, as it is found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Root {
    Missing,
    Damaged,
    Format1,
    Whole(Layout),
}

impl Root {
    pub fn read(vault: &Vault, copy: u64) -> Result<Self> {
        let read = vault.get_versioned(Label::Root(copy)).and_then(|found| match found {
            None => Ok(Self::Missing),
            Some((VERSION, body)) => Layout::parse(&body).map(Self::Whole),
            Some(_) => Ok(Self::Format1),
        });
        Ok(with_damage(read)?.unwrap_or(Self::Damaged))
    }
}

pub(crate) fn exists(vault: &Vault) -> Result<bool> {
    Ok(Root::read(vault, 0)? != Root::Missing || Root::read(vault, 1)? != Root::Missing)
}

/// Makes an empty tree: a checkpoint of the chain 0, and then the root.
pub(crate) fn create(vault: &Vault, layout: Layout) -> Result<()> {
    let (layout, mut tree) = (layout.fitted(vault)?, Tree::default());
    tree.add_top(ROOT);
    tree.snapshot(Scope::All, Moment { writer: 0, number: 0, clock: 1 }, true);
    let chains = Chains::founded(
        Head { writer: 0, number: 0, hash: rand::random() },
        End::Clean,
        Time::now().seconds,
    )?;
    let checkpoint = Checkpoint { chains, records: tree.checkpoint() }.seal(vault, 0)?;
    for copy in 1..=2 {
        checkpoint
            .store(copy, |entry, body| vault.put(Label::Log(layout.area, entry), body, Put::Replace))?;
    }
    (0..2).try_for_each(|copy| vault.put(Label::Root(copy), &layout.to_bytes(), Put::New))
}

/// Writes each copy that is not whole. Some stores remove an object before they replace it, so a copy of format 1
/// goes after one that is lost anyway.
pub(crate) fn mend_roots(
    vault: &Vault,
    layout: Layout,
    put: impl Fn(Label, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut copies = [(0, Root::read(vault, 0)?), (1, Root::read(vault, 1)?)];
    copies.sort_by_key(|(_, root)| *root == Root::Format1);
    let mut unsound = copies.iter().filter(|(_, root)| !matches!(root, Root::Whole(_)));
    unsound.try_for_each(|&(copy, _)| put(Label::Root(copy), &layout.to_bytes()))
}
