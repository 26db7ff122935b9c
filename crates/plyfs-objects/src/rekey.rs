//! Moving a tree from one key to another, an object at a time.
//!
//! An object keeps its label and its body, so chains, devices and hashes stay as they are. Sealing an object anew always
//! gives the same bytes, so any step may be repeated.

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use plyfs_core::tree::optional;
use plyfs_core::{Access, Errno, Error, Result, Space};
use plyfs_crypto::{Cipher, Key, ObjectKeys};

use crate::Sizes;
use crate::chaff::noise;
use crate::crew::in_parallel;
use crate::history::{Head, Root};
use crate::pack::FRAME;
use crate::ply::{RESERVE, put_reserve};
pub use crate::store::group::member_key;
use crate::store::{Area, Await, Name, Put, Reach, Role, Roles, Spool, Store, WHOLE, clip};
use crate::vault::{Label, STAMP_LEN, Vault};

/// So many objects are on their way at once, to a server.
const AT_ONCE: usize = 4;
/// Its presence says that the tree's key is given up. It holds noise.
pub(crate) const MARKER: Label = Label::Note(u64::MAX);

/// Stores the marker that every [`Fence`](crate::store::Fence) of this tree looks for.
pub fn retire(store: Arc<dyn Store>, key: &Key) -> Result<()> {
    let vault = Vault::new(store, key);
    vault.store.put(&vault.name(MARKER), &noise(vault.sizes.fit(0).ok_or(Errno::INVAL)?)?, Put::Replace)
}

/// Whether `store` has the marker under `key`. For a member of a group, see [`member_key`].
pub fn is_retired(store: Arc<dyn Store>, key: &Key) -> Result<bool> {
    let vault = Vault::new(store, key);
    Ok(optional(vault.store.get(&vault.name(MARKER), 0..1))?.is_some())
}

/// The packs and history that a sync client has brought under the old key since the move. They wait until their device
/// [hands them in](Move::hand_in). The default is none.
#[derive(Default)]
pub struct Late {
    /// The labels that the new key has.
    moved: Option<HashSet<[u8; 16]>>,
    /// Those that can be read under the old key, if the rest is given up.
    whole: Option<HashSet<[u8; 16]>>,
}

impl Late {
    fn has(&self, label: [u8; 16]) -> bool {
        matches!(Label::of_tree(label, Area::Flat), Some(Label::Pack(..) | Label::Log(..)))
            && self.moved.as_ref().is_some_and(|moved| !moved.contains(&label))
            && self.whole.as_ref().is_none_or(|whole| whole.contains(&label))
    }
}

/// Deletes all that is named under `key`, but for the marker and what is `late`. For a member of a group, see
/// [`member_key`].
pub fn purge(store: Arc<dyn Store>, key: &Key, late: &Late) -> Result<()> {
    let vault = Vault::new(store, key);
    let (mut names, marker) = (list_all(&*vault.store)?, vault.name(MARKER));
    names.retain(|name| *name != marker && vault.keys.label(&name.0).is_some_and(|label| !late.has(label)));
    vault.at_once(&names, |name| vault.store.delete(name)).map(drop)
}

fn list_all(store: &dyn Store) -> Result<Vec<Name>> {
    let log = store
        .list_log()
        .or_else(|error| if error.is(Errno::OPNOTSUPP) { Ok(Vec::new()) } else { Err(error) });
    Ok([store.list()?, log?].concat())
}

/// One side of a move.
#[derive(Clone, Copy)]
struct Sealed<'a> {
    keys: &'a ObjectKeys,
    name: Name,
}

/// Seals `object` anew, and says whether all of it authenticated. What did not is left as zeros, which never do.
fn reseal(object: &mut [u8], pack_cipher: Option<&Cipher>, from: Sealed<'_>, to: Sealed<'_>) -> bool {
    let (ciphers, frames): (_, Vec<_>) = match pack_cipher {
        Some(cipher) => (
            [from, to].map(|side| side.keys.cipher_of(cipher, &side.name.0)),
            object.chunks_mut(FRAME).collect(),
        ),
        None => {
            let (stamp, frame) = object.split_at_mut(STAMP_LEN.min(object.len()));
            ([from, to].map(|side| side.keys.cipher(&[&side.name.0[..], stamp].concat())), vec![frame])
        }
    };
    let mut is_whole = true;
    for (index, frame) in (0..).zip(frames) {
        if ciphers[0].open(index, frame) {
            ciphers[1].seal(index, frame);
        } else {
            frame.fill(0);
            is_whole = false;
        }
    }
    is_whole
}

/// How a move is going.
pub trait Observer: Sync {
    /// So many objects are left.
    fn planned(&self, objects: u64);

    /// An object of this size has been moved.
    fn moved(&self, bytes: u64);

    /// Says whether to move what is left of a damaged object. If not, it stays under the old key.
    fn damaged(&self, why: &Error) -> bool;

    /// Comes before each deletion, and must fail unless every put so far is durable everywhere.
    fn confirm(&self) -> Result<()>;
}

/// How many objects are in both forms at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// As many as serve the store, until it is full.
    Full,
    /// One.
    OneByOne,
}

/// A tree under its old key and under its new one.
pub struct Move {
    old: Vault,
    new: Vault,
}

impl Move {
    /// Reads the root, under whichever key has it.
    pub fn new(old: (Arc<dyn Store>, &Key), new: (Arc<dyn Store>, &Key)) -> Result<Self> {
        let [mut old, mut new] = [old, new].map(|(store, key)| Vault::new(store, key));
        let mut failure = Error::damage("both copies of the tree's root are damaged");
        for (is_new, copy) in [(true, 0), (true, 1), (false, 0), (false, 1)] {
            match Root::read(if is_new { &new } else { &old }, copy) {
                Ok(Root::Whole(layout)) => {
                    (old.cipher, new.cipher) = (layout.cipher, layout.cipher);
                    return Ok(Self { old, new });
                }
                Ok(_) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn convert(&self, label: Label, object: &mut [u8], from: &Vault, to: &Vault) -> bool {
        let [from, to] = [from, to].map(|vault| Sealed { keys: &vault.keys, name: vault.name(label) });
        reseal(object, matches!(label, Label::Pack(..)).then_some(self.new.cipher), from, to)
            && self.new.sizes.contains(object.len())
    }

    fn old_labels(&self) -> Result<Vec<Label>> {
        Ok(list_all(&*self.old.store)?.iter().filter_map(|name| self.old.label(name)).collect())
    }

    /// What a [`purge`] has to spare. With `spares_parts`, that includes objects of which too few shards have arrived.
    pub fn late(&self, spares_parts: bool) -> Result<Late> {
        let labels = |vault: &Vault| -> Result<_> {
            Ok(list_all(&*vault.store)?.iter().filter_map(|name| vault.keys.label(&name.0)).collect())
        };
        let whole = (!spares_parts).then(|| labels(&self.old)).transpose()?;
        Ok(Late { moved: Some(labels(&self.new)?), whole })
    }

    /// Moves every object, and says how many stay because they are damaged. No writer may be at work.
    pub fn run(&self, pace: Pace, observer: &dyn Observer) -> Result<usize> {
        // The reserve holds nothing, and its room serves the move.
        (0..RESERVE.len() as u64).try_for_each(|index| self.old.delete(Label::Reserve(index)))?;
        let mut threads =
            if pace == Pace::OneByOne || self.new.store.reach() == Reach::Local { 1 } else { AT_ONCE };
        let (mut met, mut left) = (HashSet::new(), 0);
        // A listing may lag behind.
        loop {
            let mut labels = self.old_labels()?;
            labels.retain(|label| !matches!(label, Label::Reserve(_)) && met.insert(*label));
            if labels.is_empty() {
                break;
            }
            observer.planned(labels.len() as u64);
            while !labels.is_empty() {
                let batch = labels.split_off(labels.len().saturating_sub(threads));
                let copy = |&label: &Label| Ok((label, self.copy(label, observer)));
                let (mut copied, had_company) = (Vec::new(), batch.len() > 1);
                for (label, outcome) in in_parallel(threads, &batch, copy)? {
                    match outcome {
                        Ok(true) => copied.push(label),
                        Ok(false) => left += 1,
                        // It may fit once the others have made room.
                        Err(error) if had_company && (error.is(Errno::NOSPC) || error.is(Errno::DQUOT)) => {
                            threads = 1;
                            labels.push(label);
                        }
                        Err(error) => return Err(error),
                    }
                }
                observer.confirm()?;
                in_parallel(threads, &copied, |&label| self.old.delete(label))?;
            }
        }
        // A writer puts back what does not fit. The first object says that all are there, so it comes last.
        match (0..RESERVE.len()).rev().try_for_each(|index| put_reserve(&self.new, index)) {
            Err(error) if !error.is(Errno::NOSPC) => Err(error),
            _ => Ok(left),
        }
    }

    /// Says whether the old object may go.
    fn copy(&self, label: Label, observer: &dyn Observer) -> Result<bool> {
        let name = self.old.name(label);
        let (mut object, failure) = match self.old.store.get(&name, WHOLE) {
            Ok(object) => (object, None),
            Err(error) => (Vec::new(), Some(error)),
        };
        if !self.convert(label, &mut object, &self.old, &self.new) {
            // A deletion that was cut short leaves too few shards.
            if self.has_whole(label) {
                return Ok(true);
            }
            let why = match failure {
                Some(error) if error.is(Errno::NOENT) => return Ok(true),
                Some(error) if !error.is_damage() => return Err(error),
                Some(error) => error,
                None => Error::damage(format!("the object {name} has been changed")),
            };
            if !observer.damaged(&why) {
                return Ok(false);
            }
            // Only a pack has parts that authenticate by themselves.
            if object.is_empty() || !matches!(label, Label::Pack(..)) {
                return Ok(true);
            }
            object.resize(self.new.sizes.fit(object.len()).unwrap_or(self.new.sizes.largest()), 0);
        }
        self.put_verified(label, &object, Put::Replace)?;
        observer.moved(object.len() as u64);
        Ok(true)
    }

    fn has_whole(&self, label: Label) -> bool {
        let read = self.new.store.get(&self.new.name(label), WHOLE);
        read.is_ok_and(|mut object| self.convert(label, &mut object, &self.new, &self.old))
    }

    fn put_verified(&self, label: Label, object: &[u8], how: Put) -> Result<()> {
        let name = self.new.name(label);
        self.new.store.put(&name, object, how)?;
        if self.new.store.get(&name, WHOLE)? != object {
            return Err(Error::new(
                Errno::IO,
                format!("the store has not kept the object {name} as it was sent"),
            ));
        }
        Ok(())
    }

    /// Takes in what one device has written under the old key since the move: the spool in `spool`, and what a sync
    /// client has brought to the store since. Of the latter, history counts only up to the `seen` heads, since anyone
    /// with the old key could have written the rest.
    pub fn hand_in(self, spool: &Path, seen: &[Head]) -> Result<()> {
        let is_seen = |writer, number| seen.iter().any(|head| head.writer == writer && head.number >= number);
        let mut late = self.old_labels()?;
        late.retain(|label| match label {
            Label::Pack(..) => true,
            Label::Log(_, entry) => is_seen(entry.writer, entry.number.into()),
            _ => false,
        });
        // A commit follows its packs and its parts.
        late.sort_by_key(|label| if let Label::Log(_, entry) = label { Some(entry.part == 0) } else { None });
        for label in late {
            let Some(mut object) = optional(self.old.store.get(&self.old.name(label), WHOLE))? else {
                continue;
            };
            if self.convert(label, &mut object, &self.old, &self.new) {
                if !self.new.has(label)? {
                    self.put_verified(label, &object, Put::New)?;
                }
                self.old.delete(label)?;
            }
        }
        if !Spool::has_backlog(spool) {
            return Ok(());
        }
        let view = Arc::new(OldView(self));
        Spool::open(view.clone(), view, spool, Access::Write, Await::Store)?.send()
    }
}

/// The tree under its new key, as a spool with the old one would see it.
struct OldView(Move);

impl OldView {
    fn label(&self, name: &Name) -> Result<Label> {
        Ok(self.0.old.label(name).ok_or(Errno::NOENT)?)
    }
}

impl Roles for OldView {
    fn role(&self, name: &Name) -> Option<Role> {
        self.0.old.role(name)
    }

    fn roots(&self) -> Vec<Name> {
        self.0.old.roots()
    }
}

impl Store for OldView {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        let (label, mut object) = (self.label(name)?, bytes.to_vec());
        // The spool has a sum of its own, and sends the good frames of a pack that fails it.
        self.0.convert(label, &mut object, &self.0.old, &self.0.new);
        self.0.put_verified(label, &object, how)
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        let (Move { old, new }, label) = (&self.0, self.label(name)?);
        let mut object = new.store.get(&new.name(label), WHOLE)?;
        self.0.convert(label, &mut object, new, old);
        Ok(object[clip(range, object.len())].to_vec())
    }

    fn delete(&self, name: &Name) -> Result<()> {
        self.0.new.delete(self.label(name)?)
    }

    fn list(&self) -> Result<Vec<Name>> {
        Ok(self.0.new.inventory(Area::Flat)?.into_iter().map(|label| self.0.old.name(label)).collect())
    }

    fn space(&self) -> Option<Space> {
        self.0.new.store.space()
    }

    fn reach(&self) -> Reach {
        self.0.new.store.reach()
    }

    fn sizes(&self) -> Sizes {
        self.0.new.sizes
    }
}
