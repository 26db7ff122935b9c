//! Letting go of a store that the volume can do without, so that its disk can be unplugged.

use std::path::Path;
use std::sync::Arc;

use plyfs_core::Errno;
use plyfs_core::health::Condition;
use plyfs_objects::store::group::Group;
use rustix::fs::{self, AtFlags, CWD, StatxFlags};

use crate::places::Places;
use crate::{Assembly, Error, Layer, Result, Stack, watchdog};

/// Linux 6.8 and later then give a mount an id that is never used again. Older ones give the plain id.
const MNT_ID_UNIQUE: StatxFlags = StatxFlags::from_bits_retain(0x4000);

/// What is at a store's path: it changes when the disk is unmounted, mounted again or swapped.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Seat {
    mount: u64,
    inode: u64,
    birth: (i64, u32),
}

impl Seat {
    /// It opens nothing, which would make the disk busy.
    fn at(path: &Path) -> Self {
        let (own, wanted) = (path.to_owned(), StatxFlags::INO | StatxFlags::BTIME | MNT_ID_UNIQUE);
        let found = watchdog::run(path, move || fs::statx(CWD, own, AtFlags::NO_AUTOMOUNT, wanted).ok());
        found.flatten().map_or_else(Self::default, |found| Self {
            mount: found.stx_mnt_id,
            inode: found.stx_ino,
            birth: (found.stx_btime.tv_sec, found.stx_btime.tv_nsec),
        })
    }
}

impl Places {
    fn seat(&self, store: &Layer) -> Seat {
        self.local_path(store).map(|path| Seat::at(&path)).unwrap_or_default()
    }

    /// Fails while `store` is ejected, and its disk has not been away since.
    pub(crate) fn refuse_ejected(&self, store: &Layer) -> Result<()> {
        let Some(seat) = self.ejected.lock().get(&store.name).copied() else { return Ok(()) };
        if self.seat(store) == seat {
            let message = format!("{} is ejected", self.address(store).display());
            return Err(Error::refused(message, "attach its disk again"));
        }
        self.ejected.lock().remove(&store.name);
        Ok(())
    }

    /// Whether the folder that the user named would keep the disk of `store` busy.
    fn is_held_by_home(&self, store: &Layer, others: &[&Layer]) -> bool {
        let device = |store: &Layer| Some(self.open(&self.local_path(store)?).ok()?.identity()?.0);
        let Some(home) = &self.home else { return false };
        let own = home.identity().map(|(device, _)| device);
        // Where the other copies are on that disk too, it is not about to be unplugged.
        let is_alone_there = || own == device(store) && others.iter().all(|other| device(other) != own);
        self.local_path(store).is_some_and(|path| path == home.path) || is_alone_there()
    }
}

impl Assembly {
    /// Fails if the volume was opened by way of the disk of the store `name`, which stays busy while it is open.
    pub fn check_release(&self, name: &str) -> Result<()> {
        let (stack, places) = (self.stack(), self.site.places());
        let others: Vec<_> = stack.top().stores().into_iter().filter(|store| store.name != name).collect();
        if !stack.ejectable(name)?.1.stores().iter().any(|store| places.is_held_by_home(store, &others)) {
            return Ok(());
        }
        let message = format!(
            "cannot eject `{name}`: the volume is mounted by way of {}, on its disk",
            places.name.display()
        );
        Err(Error::refused(
            message,
            "unmount the volume; to go on without that disk, mount it by another store",
        ))
    }

    pub(crate) fn eject(&self, name: &str) -> Result<()> {
        let (stack, places) = (self.stack(), self.site.places());
        let (mirror, copy) = stack.ejectable(name)?;
        let refuse =
            |why: &dyn std::fmt::Display, hint| Error::refused(format!("cannot eject `{name}`: {why}"), hint);
        match self.lagging().get(&copy.name) {
            _ if places.is_ejected(name) => return Ok(()),
            Some(health)
                if health.condition == Condition::Missing && !self.site.is_there(stack.store(name)?) =>
            {
                return Err(refuse(&health.reason, "attach its disk to bring it up to date"));
            }
            _ => {}
        }
        let seats: Vec<_> =
            copy.stores().iter().map(|store| (store.name.clone(), places.seat(store))).collect();
        // It may have been attached a moment ago.
        let _ = self.catch_up();
        places.ejected.lock().extend(seats);
        let ejected = match self.group_of(&stack, &mirror.name) {
            Some(group) => self.eject_member(&group, &copy.name),
            None => self.tower.eject(&mirror.name, copy.member_name()),
        };
        if let Err(error) = ejected {
            copy.stores().iter().for_each(|store| _ = places.ejected.lock().remove(&store.name));
            return Err(refuse(&error, "`plyfs status` shows how the stores are; another must be current"));
        }
        for tree in stack.trees().iter().filter(|tree| copy.all().iter().any(|it| it.name == tree.head.name))
        {
            self.site.trees.disconnect(tree.name);
        }
        Ok(())
    }

    /// The group that has the ply `name`, if that is in use.
    pub(crate) fn group_of(&self, stack: &Stack, name: &str) -> Option<Arc<Group>> {
        Some(self.site.trees.opened(stack.tree_of(name)?.name)?.group)
    }

    fn eject_member(&self, group: &Group, name: &str) -> plyfs_core::Result<()> {
        let refuse = |why: &str| Err(plyfs_core::Error::new(Errno::BUSY, why));
        plyfs_core::Ply::settle(self)?;
        match group.health().into_iter().find(|health| health.name == name) {
            Some(health) if health.condition != Condition::Current => return refuse(&health.reason),
            _ if !group.can_spare(name) => return refuse("the other stores that are current are not enough"),
            _ => {}
        }
        self.site.settle_member(name)?;
        group.release(name);
        Ok(())
    }

    /// Has the ply above the store `name` look for it at once, even if it is ejected.
    pub(crate) fn reattach(&self, name: &str) {
        let (stack, places) = (self.stack(), self.site.places());
        let Ok((mirror, copy)) = stack.ejectable(name) else { return };
        copy.stores().iter().for_each(|store| _ = places.ejected.lock().remove(&store.name));
        // `lagging` says if it is not found.
        match self.group_of(&stack, &mirror.name) {
            Some(group) => group.reconnect(),
            None => _ = self.tower.reattach(&mirror.name, copy.member_name()),
        }
    }
}
