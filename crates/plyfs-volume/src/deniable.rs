//! Whether a volume is deniable, so that it leaves nothing on the local disk.
//!
//! The setting is under the MAC of the stack. So no store can turn it off, to have traces left, or on, to have an old
//! state accepted.

use std::path::Path;

use plyfs_crypto::Key;
use plyfs_objects::store::Url;

use crate::copies::Versions;
use crate::document::Document;
use crate::places::Places;
use crate::{Assembly, Result, Stack, Unlocked, Volume, editions, state};

/// Why a new volume is deniable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Deniability {
    /// That was [asked for](Stack::deniable).
    Asked,
    /// One of its stores holds pictures.
    Pictures,
    /// One of its stores held objects already, so it may be meant to hide among them.
    SharedStore,
}

/// What still shows a volume that has been made deniable.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Traces {
    /// Whether this device keeps changes that the store has yet to take.
    pub has_unsent: bool,
    /// The stores that have commits under `log/`.
    pub logs: Vec<Url>,
}

impl Stack {
    /// The same stack, for a volume that leaves nothing on the local disk.
    pub fn deniable(self) -> Self {
        self.with_deniable(Some(true))
    }

    /// With no setting, a volume is deniable if it has a picture store, or no folder. `origin` is its own folder.
    pub(crate) fn is_deniable(&self, origin: &Path) -> bool {
        let has_folder = self.folders().next().is_some() || !origin.as_os_str().is_empty();
        self.deniable.unwrap_or_else(|| !has_folder || self.has_pictures())
    }
}

impl Document {
    pub(crate) fn is_deniable(&self, places: &Places) -> bool {
        self.stack.is_deniable(&places.origin)
    }

    fn with_deniable(self, is_deniable: bool, stack_key: &Key) -> Self {
        let stack = self.stack.clone().with_deniable(Some(is_deniable));
        self.restacked(&stack, stack_key)
    }

    /// With other plies. Those must not change a setting that was left to its default.
    pub(crate) fn with_plies(self, stack: &Stack, places: &Places, stack_key: &Key) -> Self {
        let setting = self.stack.deniable.or(stack.has_objects().then(|| self.is_deniable(places)));
        self.restacked(&stack.clone().with_deniable(setting), stack_key)
    }
}

impl Versions {
    /// The volume file, but deniable if a conflict copy is: a change made elsewhere must not undo that unnoticed.
    pub(crate) fn in_force(&self, stack_key: &Key) -> Document {
        let is_on =
            |version: &Document| version.stack.deniable == Some(true) && version.is_authentic(stack_key);
        let main = self.main.clone();
        if self.all().any(is_on) { main.with_deniable(true, stack_key) } else { main }
    }
}

/// Writes the volume file with that setting, unless it has it. Gives the volume file as it is then.
fn set(places: &Places, known: &Document, stack_key: &Key, is_deniable: bool) -> Result<Document> {
    if known.stack.is_kernel() {
        return Err(crate::kernel::has_no_plies(&places.name));
    }
    let now = editions::Editions::again(places, known)?.trusted(places, stack_key)?.in_force(stack_key);
    if now.is_deniable(places) == is_deniable {
        return Ok(now);
    }
    editions::revise(places, known, stack_key, |now| {
        now.check(places, None)
            .map_err(|error| error.with_hint("settle that first, with `plyfs passwd --conflicts`"))?;
        Ok(now.merged(stack_key, None).with_deniable(is_deniable, stack_key))
    })
}

/// The stores that are there, and have anything in their log area.
fn logs(places: &Places, document: &Document) -> Vec<Url> {
    let remotes = places.remote_keepers(document).into_iter().map(|(remote, _)| remote);
    remotes
        .filter(|remote| remote.store.list_log().is_ok_and(|log| !log.is_empty()))
        .map(|it| it.url)
        .collect()
}

impl Volume {
    /// Whether it leaves nothing on the local disk: no spool, no cache, and no memory of what it has seen.
    pub fn is_deniable(&self) -> bool {
        match self.places.remotes.stack_key.get() {
            Some(stack_key) => self.versions().in_force(stack_key).is_deniable(&self.places),
            None => self.versions().main.is_deniable(&self.places),
        }
    }
}

impl Unlocked<'_> {
    /// Makes the volume deniable or not. Making it so removes what this device has kept of it, but for changes that
    /// are unsent. If the volume is in use on this device, call [`Assembly::set_deniable`] instead.
    pub fn set_deniable(&self, is_deniable: bool) -> Result<Traces> {
        let (places, stack_key) = (&self.volume.places, self.versions.stack_key(&self.key)?);
        self.volume.check_editable()?;
        let document = set(places, &self.versions.main, &stack_key, is_deniable)?;
        if !is_deniable {
            return Ok(Traces::default());
        }
        let logs = logs(places, &document);
        Ok(Traces { has_unsent: state::erase(&places.remotes.folders(), &document, &stack_key, true), logs })
    }
}

impl Assembly {
    /// Whether the volume is deniable, as far as this assembly has seen.
    pub fn is_deniable(&self) -> bool {
        self.site.is_deniable()
    }

    /// Makes the volume deniable or not. The stores go on being used as they are. What this device has kept of a
    /// deniable volume is removed when they are closed.
    pub fn set_deniable(&self, is_deniable: bool) -> Result<Traces> {
        let (places, stack_key, _alone) = (self.site.places(), self.site.stack_key()?, self.changing.lock());
        let known = self.site.document();
        let now = set(places, &known, stack_key, is_deniable)?;
        // The stack may have been changed elsewhere, and the site keeps the one that is in use.
        *self.site.document.lock() = known.with_deniable(is_deniable, stack_key);
        if !is_deniable {
            return Ok(Traces::default());
        }
        let logs = logs(places, &now);
        Ok(Traces { has_unsent: state::erase(&places.remotes.folders(), &now, stack_key, true), logs })
    }
}
