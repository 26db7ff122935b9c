//! Conflict copies of the volume file, which a sync client makes when two devices have changed it. In an
//! object store they are kept in the record.
//!
//! Which version keeps the name is the client's whim, and rclone renames both. So the slots of every version
//! open the volume, until the user says what is to become of those that the versions disagree on. Slots are
//! not authenticated in the volume file either, so a copy gives a stranger nothing new.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use plyfs_crypto::{Fingerprint, Key};
use plyfs_objects::store::Url;
use plyfs_plies::folder::{VOLUME_FILE, is_reserved};
use rustix::fs::{Dir, OFlags};

use crate::document::{Document, MAX_SLOTS, MAX_WORK};
use crate::home::Home;
use crate::places::Places;
use crate::slot::{PassphraseSlot, Slot};
use crate::{Error, Link, Result, editions};

/// Further copies are reported, but not read.
const MAX_COPIES: usize = 16;

const IN_USE: &str =
    "Its passphrases open the volume too, until `plyfs passwd --conflicts keep` or `drop` settles it";

/// What becomes of the slots that are in some versions of the volume file, but not in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Disputed {
    /// They all go on opening the volume.
    Keep,
    /// Those of the key in hand are removed.
    Drop,
}

/// The names of the conflict copies in `home`, in order.
pub(crate) fn names(home: &Home) -> Vec<OsString> {
    if home.kernel.is_some() {
        return Vec::new();
    }
    home.call(list_names).unwrap_or_default()
}

fn list_names(home: &Home) -> Vec<OsString> {
    let entries = Dir::read_from(&home.folder).into_iter().flatten().map_while(|entry| entry.ok());
    let mut names: Vec<OsString> = entries
        .map(|entry| OsStr::from_bytes(entry.file_name().to_bytes()).to_owned())
        .filter(|name| name.as_bytes().get(..5).is_some_and(|start| start.eq_ignore_ascii_case(b"plyfs")))
        .collect();
    // Where letter case does not count, `PLYFS.TOML` is the volume file itself.
    let folds_case = home.has_file() && !names.iter().any(|name| name == VOLUME_FILE);
    let own = LazyCell::new(|| home.document().ok().flatten().or_else(|| home.spare().ok().flatten()));
    names.retain(|name| match name.to_string_lossy().to_ascii_lowercase() {
        lower if lower == VOLUME_FILE => name != VOLUME_FILE && !folds_case,
        lower if is_reserved(name) && (lower.contains("conflict") || lower.contains("..path")) => {
            !lower.ends_with(".partial")
        }
        lower => lower.ends_with(".toml") && own.as_ref().is_some_and(|own| is_version_of(own, home, name)),
    });
    names.sort();
    names
}

/// Whether a file whose name does not say so is a version of the volume file `own`. OneDrive only adds the host's name.
pub(crate) fn is_version_of(own: &Document, home: &Home, name: &OsStr) -> bool {
    // Where names and contents are stored as they are, it may be a copy that the user keeps among their files.
    if own.stack.exposure().iter().any(|seen| seen.names && seen.contents) {
        return false;
    }
    let bytes = home.read_from(name.as_ref(), OFlags::NOFOLLOW).ok().flatten();
    bytes.is_some_and(|bytes| Document::parse(&bytes, name.as_ref()).is_ok_and(|copy| copy.id == own.id))
}

/// The copies that can be parsed.
pub(crate) fn read(home: &Home) -> Vec<(OsString, Document)> {
    let parse = |name: OsString| Some((name.clone(), home.parse(Path::new(&name)).ok()??));
    names(home).into_iter().take(MAX_COPIES).filter_map(parse).collect()
}

/// Where a conflict copy is.
#[derive(Clone)]
pub(crate) enum Source {
    /// In the home, under this name.
    File(OsString),
    Record(Url),
}

/// A volume file, and those of its conflict copies whose slots are used.
#[derive(Clone)]
pub(crate) struct Versions {
    pub(crate) main: Document,
    pub(crate) copies: Vec<(Source, Document)>,
    /// The slots of all, each once.
    pub(crate) slots: Vec<Slot>,
}

impl Versions {
    pub(crate) fn alone(main: Document) -> Self {
        Self { slots: main.slots.clone(), main, copies: Vec::new() }
    }

    /// `None` if there is neither a volume file nor a copy to stand in for it.
    pub(crate) fn read(home: &Home) -> Result<Option<Self>> {
        let (main, copies) = (home.document()?, read(home));
        let stand_in = || {
            let id = home.spare().ok().flatten().map(|spare| spare.id);
            let own = copies.iter().map(|(_, copy)| copy).filter(|copy| id.is_none_or(|id| copy.id == id));
            own.max_by_key(|copy| copy.revision).cloned()
        };
        let Some(mut versions) = main.or_else(stand_in).map(Self::alone) else { return Ok(None) };
        copies.into_iter().for_each(|(name, copy)| versions.add(Source::File(name), copy));
        Ok(Some(versions))
    }

    pub(crate) fn add(&mut self, source: Source, copy: Document) {
        let mut slots = self.slots.clone();
        slots.extend(copy.slots.iter().filter(|slot| !self.slots.contains(slot)).cloned());
        // A wrong passphrase is tried on them all, so the limits of one file hold for the lot.
        if copy.id == self.main.id && slots.len() <= MAX_SLOTS && Slot::work(&slots) <= MAX_WORK {
            self.slots = slots;
            self.copies.push((source, copy));
        }
    }

    /// The names of the copies that are files in the home.
    pub(crate) fn files(&self) -> impl Iterator<Item = &OsString> {
        self.copies.iter().filter_map(|(source, _)| match source {
            Source::File(name) => Some(name),
            Source::Record(_) => None,
        })
    }

    /// A line for a store whose record has conflict copies.
    pub(crate) fn record_notice(&self) -> Option<String> {
        self.copies.iter().find_map(|(source, _)| match source {
            Source::File(_) => None,
            Source::Record(url) => Some(format!("{url} holds a conflict copy of the volume file. {IN_USE}")),
        })
    }

    pub(crate) fn passphrase_slots(&self) -> impl Iterator<Item = &PassphraseSlot> {
        self.slots.iter().filter_map(Slot::passphrase)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Document> {
        [&self.main].into_iter().chain(self.copies.iter().map(|(_, copy)| copy))
    }

    /// The keys of all, since each may have entries.
    pub(crate) fn fingerprints(&self) -> Vec<Fingerprint> {
        let all: BTreeSet<_> =
            self.all().flat_map(|version| &version.keys).map(|key| key.fingerprint).collect();
        all.into_iter().collect()
    }

    /// The links of all, each once.
    pub(crate) fn links(&self) -> Vec<Link> {
        let mut links = Vec::new();
        for link in self.all().flat_map(|version| &version.chain).filter_map(Link::read) {
            links.extend((!links.contains(&link)).then_some(link));
        }
        links
    }

    /// Fails unless `key` is in one of them, and vouches for the volume file's stack.
    pub(crate) fn stack_key(&self, key: &Key) -> Result<Key> {
        let mut entries = self.all().flat_map(|version| &version.keys);
        let found = entries.find_map(|entry| entry.vouch(&self.main.id, &self.main.stack, key));
        // A key that only a copy lists vouches for that copy's stack, and the stack key then for the file's.
        let by_copy = || self.all().find_map(|copy| copy.vouch(key)).filter(|it| self.main.is_authentic(it));
        found.or_else(by_copy).ok_or_else(|| {
            Error::damaged(format!("the key {} does not vouch for the stack", key.fingerprint()))
        })
    }

    fn is_disputed(&self, slot: &Slot) -> bool {
        !self.all().all(|version| version.slots.contains(slot))
    }

    fn is_disputed_link(&self, link: &Link) -> bool {
        !self.all().all(|version| version.chain.iter().any(|table| Link::read(table) == Some(*link)))
    }

    /// Refuses what [`merged`](Self::merged) cannot settle without a loss that the user has not chosen.
    pub(crate) fn check(&self, places: &Places, disputed: Option<Disputed>) -> Result<()> {
        for (source, copy) in &self.copies {
            let place = match source {
                Source::File(name) => places.name.join(name).display().to_string(),
                Source::Record(url) => format!("in {url}"),
            };
            let refuse = |what, hint| Err(Error::refused(format!("the conflict copy {place} {what}"), hint));
            match source {
                _ if copy.stack.table == self.main.stack.table => {}
                Source::File(_) => {
                    let hint = "keep the right one as plyfs.toml, and move the other out of the folder";
                    return refuse("has another stack", hint);
                }
                Source::Record(_) if disputed.is_none() => {
                    let hint =
                        "add `--conflicts keep` or `drop`; the stack that `plyfs check --json` shows stays";
                    return refuse("has another stack", hint);
                }
                Source::Record(_) => {}
            }
            if disputed.is_none()
                && (self.slots.iter().any(|slot| self.is_disputed(slot))
                    || self.links().iter().any(|link| self.is_disputed_link(link)))
            {
                return refuse(
                    "is one of several versions of the volume file, whose passphrases or chains differ",
                    "add `--conflicts keep` to keep those passphrases, or `--conflicts drop` to end them",
                );
            }
        }
        Ok(())
    }

    /// The one document that takes the place of all. `key` is the key in hand, or the stack key.
    pub(crate) fn merged(&self, key: &Key, disputed: Option<Disputed>) -> Document {
        let (stack_key, key) = (self.stack_key(key).unwrap_or_else(|_| key.clone()), key.fingerprint());
        let mut merged = self.in_force(&stack_key);
        merged.revision = self.copies.iter().map(|(_, copy)| copy.revision).fold(merged.revision, u32::max);
        // Another key's slot may be the only way to that key.
        let dropped = |slot: &Slot| {
            disputed == Some(Disputed::Drop) && self.is_disputed(slot) && slot.key() == Some(key)
        };
        merged.slots = self.slots.iter().filter(|slot| !dropped(slot)).cloned().collect();
        for (_, copy) in &self.copies {
            for entry in &copy.clone().restacked(&merged.stack, &stack_key).keys {
                let is_new = !merged.has_key(entry.fingerprint);
                merged.keys.extend(is_new.then(|| entry.clone()));
            }
            for link in &copy.chain {
                let is_new = merged.chain.iter().all(|known| Link::read(known) != Link::read(link));
                merged.chain.extend(is_new.then(|| link.clone()));
            }
        }
        if disputed == Some(Disputed::Drop) {
            // A link may be the only way to a key that has no slot.
            let is_dropped =
                |link: Link| link.from == key && self.is_disputed_link(&link) && merged.has_slot_for(link.to);
            merged.chain = merged
                .chain
                .iter()
                .filter(|table| !Link::read(table).is_some_and(is_dropped))
                .cloned()
                .collect();
        }
        merged
    }
}

/// What has become of the volume file since it was read as `known`, and what lies beside it.
pub(crate) fn notices(places: &Places, known: &Document) -> Vec<String> {
    let Some(home) = &places.home else { return editions::notices(places, known) };
    if home.call(|_| ()).is_none() {
        return Vec::new();
    }
    // Its file system may have died, and been mounted again.
    let returned =
        (home.kernel.is_none() && !home.is_alive()).then(|| places.open(&home.path).ok()).flatten();
    let home = returned.as_ref().unwrap_or(home);
    let file = home.file_path();
    let (file, mut notices, mut used) = (file.display(), Vec::new(), Vec::new());
    // An older revision is what a store has that was away.
    let is_restacked = |now: &Document| {
        now.stack.table != known.stack.table
            && (now.revision >= known.revision || places.is_all(&known.stack))
    };
    match Versions::read(home) {
        Ok(Some(now)) if now.main.id != known.id || is_restacked(&now.main) => {
            notices.push(format!("{file} has been replaced by one of another volume or stack"));
        }
        Ok(Some(now)) => used = now.files().cloned().collect::<Vec<_>>(),
        Ok(None) => notices.push(format!("the volume file is lost; `plyfs recover` writes {file} again")),
        Err(error) => notices.push(format!("the volume file is no longer usable: {error}")),
    }
    notices.extend(names(home).into_iter().map(|name| {
        let advice = if used.contains(&name) {
            IN_USE
        } else {
            "plyfs cannot use it; look at it, and move it out of the folder"
        };
        format!("{} is a conflict copy of the volume file. {advice}", home.path.join(name).display())
    }));
    notices.extend(editions::notices(places, known));
    notices
}
