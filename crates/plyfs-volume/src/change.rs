//! A change of stores as the user asks for it, and what can be found wrong with it before any secret is known.

use std::path::{Path, PathBuf};

use crate::document::Document;
use crate::home::Home;
use crate::mark::Mark;
use crate::paths::is_within;
use crate::places::Places;
use crate::sync_clients::refuse_synced_copies;
use crate::vacancy::{refuse_overlap, refuse_strangers, refuse_unfit};
use crate::{Error, Layer, LayerKind, Result, Stack, Unlocked, Volume, parse_url, relocate};

/// What [`Assembly::change`](crate::Assembly::change) does. Plies go by name, and paths are absolute, or URLs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Change {
    /// Makes another copy of a store.
    Add {
        /// An empty folder, or a URL.
        new: PathBuf,
        /// The store to copy. It may be left out if all stores are copies of each other.
        beside: Option<String>,
    },
    /// Moves a store, or rebuilds one that is lost.
    Replace {
        /// The store.
        old: String,
        /// An empty folder, or a URL.
        new: PathBuf,
    },
    /// Drops one copy of a mirror.
    Remove {
        /// The copy, or the only store under it.
        old: String,
    },
    /// Brings a store that the volume can do without up to date, and lets go of it until its disk has been away.
    Eject {
        /// The store.
        store: String,
    },
    /// Records that a store is now found elsewhere.
    Move {
        /// The store.
        store: String,
        /// Where it is.
        to: PathBuf,
    },
}

/// Whether two absolute paths or URLs name one store.
pub(crate) fn is_same(a: &Path, b: &Path) -> bool {
    let is_same = |a: &Path, b: &Path| is_within(a, b) && is_within(b, a);
    match [a, b].map(|address| parse_url(address).ok().flatten()) {
        [None, None] => is_same(a, b),
        [Some(a), Some(b)] if a.scheme() == b.scheme() => {
            a == b || a.local_path().zip(b.local_path()).is_some_and(|(a, b)| is_same(a, b))
        }
        _ => false,
    }
}

/// The folder of the store at a path or a URL, if it is on this machine.
fn local(address: &Path) -> Option<PathBuf> {
    parse_url(address).ok()?.map_or(Some(address.into()), |url| url.local_path().map(Into::into))
}

/// Refuses a `new` place for the store `name` of `stack` that overlaps another store. Copies of one mirror may take
/// turns at the very same path.
pub(crate) fn refuse_crowded(
    places: &Places,
    document: &Document,
    stack: &Stack,
    name: &str,
    new: &Path,
) -> Result<()> {
    let Some(folder) = local(new) else { return Ok(()) };
    let mirror = |name: &str| stack.mirror_of(name).map(|mirror| &mirror.name);
    let takes_turns = |store: &Layer| {
        let LayerKind::Folder { path } = &store.kind else { return false };
        mirror(name).is_some()
            && mirror(name) == mirror(&store.name)
            && is_same(&places.address(store), new)
            && places.present(&document.id, &store.name, path).is_none()
    };
    let others = stack.top().stores().into_iter().filter(|store| store.name != name && !takes_turns(store));
    let others: Vec<_> = others.filter_map(|store| places.local_path(store)).collect();
    refuse_overlap(&folder, &others, places.home.as_ref().map(|home| &*home.path))
}

impl Change {
    /// Gives the name of the new store, if an earlier run has put it in the stack already.
    pub(crate) fn check(&self, places: &Places, document: &Document) -> Result<Option<String>> {
        let stack = &document.stack;
        if stack.is_kernel() {
            return Err(crate::kernel::has_no_plies(&places.name));
        }
        // An upgrade needs every store, so one that has moved must be found.
        if !matches!(self, Self::Move { .. }) {
            stack.need_writable(&places.name)?;
        }
        let (new, old) = match self {
            Self::Add { new, .. } => (new, None),
            Self::Replace { old, new } => (new, Some(old.as_str())),
            Self::Remove { old } => return stack.copy_with(old).map(|_| None),
            Self::Eject { store } => return stack.ejectable(store).map(|_| None),
            Self::Move { store, to } => return relocate::moved(places, document, store, to).map(|_| None),
        };
        let is_there = |store: &Layer| match &store.kind {
            LayerKind::Folder { path } => places.present(&document.id, &store.name, path).is_some(),
            // One that is to be replaced can be started afresh where it is, whatever is left there.
            _ => Some(&*store.name) != old,
        };
        let stores = stack.top().stores();
        if let Some(store) =
            stores.iter().find(|store| is_same(&places.address(store), new) && is_there(store))
        {
            let name = store.name.as_str();
            let mirror = |name: &str| stack.mirror_of(name).map(|mirror| &mirror.name);
            let is_apart =
                |old: &&str| *old != name && (mirror(old).is_none() || mirror(old) != mirror(name));
            return match old.filter(|old| stack.layer(old).is_ok()).filter(is_apart) {
                Some(old) => {
                    let message =
                        format!("{} is the store `{name}`, which is no copy of `{old}`", new.display());
                    Err(Error::refused(message, "choose an empty folder"))
                }
                None => Ok(Some(name.to_owned())),
            };
        }
        // The new stack is made once now, so that a limit is met before anything is written.
        let name = stack.fresh_name("store");
        let next = match (self, old) {
            (_, Some(old)) => stack.store(old).and_then(|_| stack.with_substitute(old, &name, new))?,
            (Self::Add { beside: Some(beside), .. }, _) => {
                stack.with_copy(stack.copies(Some(beside))?[0], &name, new)?
            }
            _ => stack.with_copy(stack.copies(None)?[0], &name, new)?,
        };
        refuse_crowded(places, document, &next, &name, new)?;
        // A new disk may be where the lost one was, but not in the one that is copied.
        let copied = stores.iter().find(|store| Some(&*store.name) == old && is_there(store));
        if let Some((folder, copied)) = local(new).zip(copied.and_then(|store| places.local_path(store))) {
            refuse_overlap(&folder, &[copied], None)?;
        }
        refuse_synced_copies(places, Some(stack), &next)?;
        if let Some(url) = parse_url(new)? {
            return refuse_strangers(&url).map(|()| None);
        }
        if !new.try_exists().map_err(|error| Error::system("open", new, error))? {
            return Ok(None);
        }
        // A store gets its volume file only once the stack names it, so one without is from an interrupted run.
        let folder = places.open(new)?;
        if Mark::read(&folder).is_some_and(|mark| mark.id == document.id && stack.layer(&mark.name).is_err())
            && !folder.has_file()
            && !folder.holds(&document.id)
        {
            return Ok(None);
        }
        refuse_unfit(&folder, &[], false)
            .map(|()| None)
            .map_err(|error| error.with_hint("choose an empty folder, since a new store is overwritten"))
    }
}

impl Volume {
    /// Whether `path` was dropped from the stack, but still has some of the volume file: it was away at the time,
    /// or the change was interrupted. Of a URL, only [`Unlocked::release`] can tell.
    #[doc(hidden)]
    pub fn is_former_store(&self, path: &Path) -> bool {
        matches!(parse_url(path), Ok(Some(_))) || former(&self.versions().main, path).is_some()
    }

    /// Fails, with no secret, if `change` would be refused. Says whether it would only finish an earlier one.
    pub fn check_change(&self, change: &Change) -> Result<bool> {
        self.check_editable()?;
        Ok(change.check(&self.places, &self.versions().main)?.is_some())
    }
}

impl Unlocked<'_> {
    /// Finishes dropping a store that the stack no longer has. Any other folder is left alone.
    ///
    /// An object store always needs this, after [`mend_pointers`](Self::mend_pointers).
    pub fn release(&self, path: &Path) -> Result<()> {
        if let Some(url) = parse_url(path)? {
            return self.release_remote(&url);
        }
        // One with no mark may be a backup from the time when the volume was one folder.
        let marked = former(&self.versions.main, path).filter(|folder| Mark::read(folder).is_some());
        marked.map_or(Ok(()), |folder| self.volume.places.release(&folder))
    }
}

fn former(document: &Document, path: &Path) -> Option<Home> {
    let folder = Home::open(path).ok().filter(|folder| folder.holds(&document.id))?;
    Mark::read(&folder).is_none_or(|mark| document.stack.layer(&mark.name).is_err()).then_some(folder)
}
