//! The steps that every change to a volume's keys, chains and slots takes.

use plyfs_crypto::{Cost, Key};

use crate::copies::Versions;
use crate::document::Document;
use crate::pointers::{door, point};
use crate::slot::Slot;
use crate::{Result, Secret, Unlocked, editions};

impl Unlocked<'_> {
    /// Makes a slot for `key`, has `change` put it in the volume file, and gives its id. The pointers go first, so
    /// that a kill leaves the old way in.
    pub(crate) fn revise_with_slot(
        &self,
        key: &Key,
        passphrase: &Secret,
        cost: Cost,
        change: impl FnOnce(&Versions, Slot) -> Result<Document>,
    ) -> Result<String> {
        let (places, known) = (&self.volume.places, &self.versions.main);
        let slot = Slot::new(&known.id, key, passphrase, cost)?;
        // A pointer in one store is of no use if the passphrase is another volume's in the next.
        if known.stack.urls().count() > 1 {
            for (remote, _) in places.remote_keepers(known) {
                remote.refuse_taken(&mut door(&remote, passphrase))?;
            }
        }
        point(places, known, &slot, passphrase, key)?;
        let document = editions::revise(places, known, &self.key, |now| change(now, slot.clone()))?;
        // A mount that started in between has taken them for those of a slot that is gone.
        point(places, &document, &slot, passphrase, key).map(|()| slot.id().to_owned())
    }

    /// Changes the volume file as it is under the lock.
    pub(crate) fn revise_keys(&self, change: impl FnOnce(&mut Document) -> Result<()>) -> Result<()> {
        let change = |now: &Versions| self.changed(now, change);
        editions::revise(&self.volume.places, &self.versions.main, &self.key, change).map(drop)
    }

    pub(crate) fn changed(
        &self,
        now: &Versions,
        change: impl FnOnce(&mut Document) -> Result<()>,
    ) -> Result<Document> {
        now.check(&self.volume.places, None)?;
        let mut document = now.merged(&self.key, None);
        change(&mut document).map(|()| document)
    }
}
