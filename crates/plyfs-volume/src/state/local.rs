//! The layers that this device puts between one tree and its store, which is a group.
//!
//! From the top: the cache of packs, the spool, the kept history, the fence, the store. So the kept history is what the store has,
//! and the spool adds what it has yet to take.

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use plyfs_core::Access;
use plyfs_crypto::Key;
use plyfs_objects::store::group::Group;
use plyfs_objects::store::{Await, Backlog, Cached, Fence, Kept, Roles, Serving, Spool, Writing};
use plyfs_objects::{Device, Head, Objects, Options, Store, Vault};

use super::chore::Chore;
use super::contact::Contact;
use super::seen::Seen;
use super::{Marks, Shelf};
use crate::grouping::Tree;
use crate::heads::Heads;
use crate::site::Site;
use crate::{Error, ObjectOptions, Result, TreeHealth};

const REACHED: &str = "reached";
/// How long after a commit the memory of it is durable, and the offline files follow it.
const PAUSE: Duration = Duration::from_secs(3);
/// How often a mount that keeps offline files looks for changes, also while nobody uses it.
const WATCH: Duration = Duration::from_secs(60);

pub(crate) struct Local {
    /// What the tree is opened on.
    pub(crate) store: Arc<dyn Store>,
    pub(crate) spool: Option<Arc<Spool>>,
    fence: Option<Fence>,
    pub(crate) marks: Option<Arc<Marks>>,
    cache: Option<Arc<Cached<Arc<dyn Store>>>>,
    device: Device,
    is_alone: AtomicBool,
    memory: Arc<Memory>,
    chore: Arc<Chore>,
    /// Keeps the shelf from being cleared.
    hold: Mutex<Option<File>>,
}

/// What must become durable a little after each commit.
struct Memory {
    seen: Seen,
    /// The tree's heads, until the store has them. A spool may be lost, and that must not pass for a rollback.
    shown: Mutex<Option<Vec<Head>>>,
    /// Nothing is noted or tidied for a tree that was refused.
    is_started: AtomicBool,
    spool: Option<Arc<Spool>>,
    kept: Option<Arc<Kept>>,
    contact: Arc<Contact>,
    shelf: Option<Shelf>,
}

impl Memory {
    /// Takes in the tree's `heads`, if they have changed. Says whether the newest have been noted.
    fn note(&self, heads: Option<&[Head]>) -> bool {
        let mut shown = self.shown.lock();
        *shown = heads.map(Vec::from).or(shown.take());
        let is_stored = |_: &mut Vec<Head>| {
            self.is_started.load(Ordering::Relaxed)
                && self.spool.as_ref().is_none_or(|spool| spool.is_drained())
        };
        shown.take_if(is_stored).inspect(|heads| self.seen.note(heads));
        shown.is_none()
    }

    /// Says whether nothing is left to do.
    fn save(&self, may_fetch: bool) -> bool {
        let is_noted = self.note(None);
        if let Some(kept) = self.kept.as_ref().filter(|_| !self.seen.is_off()) {
            kept.tidy(may_fetch);
        }
        self.seen.warn_once(self.seen.save());
        // Only a tree with a kept history opens while its store is away, and then has to tell.
        if let (Some(shelf), Some(_), Some(time)) = (&self.shelf, &self.kept, self.contact.last_reached())
            && (!may_fetch || shelf.number(REACHED) < time.checked_sub(60))
        {
            shelf.raise(REACHED, time);
        }
        is_noted
    }
}

/// The tree's shelf, unless the volume is to leave nothing on this device, or cannot.
fn shelf_for(site: &Site, tree: Tree<'_>, key: &Key) -> Option<Shelf> {
    let (places, document) = (site.places(), site.document());
    // It has no revision while it is being made, and a device that only makes a volume is none of its writers.
    if document.revision == 0 || site.role.is_some() {
        return None;
    }
    let shelf = Shelf::of(&places.remotes.folders(), key.fingerprint());
    if document.is_deniable(places) {
        let shelf = shelf.ok()?;
        let is_doubted = shelf.has_seen_past(&document);
        if is_doubted {
            log::warn!(
                "{} has an older volume file than this device has seen, so the volume is not taken to be deniable; \
                 --degraded accepts it",
                site.place_of(tree)
            );
        }
        return (is_doubted || Spool::has_backlog(&shelf.spool())).then_some(shelf);
    }
    let warn = |why: &String| {
        log::warn!(
            "this device keeps nothing of {} ({why}), so the volume does not work offline, and a rollback goes \
             unnoticed; set XDG_STATE_HOME to a folder of your own, outside the volume and its mount",
            site.place_of(tree)
        );
    };
    shelf
        .and_then(|shelf| shelf.make().map(|()| shelf))
        .inspect(|shelf| shelf.note(&document))
        .inspect_err(warn)
        .ok()
}

fn open_cache(
    store: &Arc<dyn Store>,
    key: &Key,
    shelf: Option<&Shelf>,
    options: &ObjectOptions,
) -> plyfs_core::Result<Option<Cached<Arc<dyn Store>>>> {
    if let Some((folder, size)) = &options.cache {
        return Cached::new(store.clone(), folder.join(key.fingerprint().to_string()), *size).map(Some);
    }
    let Some(shelf) = shelf else { return Ok(None) };
    let cache = match (&shelf.cache, options.cache_size) {
        (Some(folder), Some(size)) => {
            Cached::new(store.clone(), folder, size).map_err(|error| error.to_string())
        }
        (Some(folder), None) => return Ok(Cached::guest(store.clone(), folder).ok()),
        (None, Some(_)) => Err("its folder is inside the volume or its mount".into()),
        (None, None) => return Ok(None),
    };
    let warn = |why: &String| log::warn!("there is no cache ({why}); set XDG_CACHE_HOME, or give --cache");
    Ok(cache.inspect_err(warn).ok())
}

impl Local {
    /// If the tree is not `alone`, a ply above can do without it, and has to hear of an outage.
    pub(crate) fn new(
        site: &Site,
        tree: Tree<'_>,
        (group, key): (Arc<Group>, &Key),
        (options, named): (&ObjectOptions, Option<&Heads>),
        is_alone: bool,
    ) -> plyfs_core::Result<Self> {
        let (shelf, access) = (shelf_for(site, tree, key), site.locks.access);
        let hold = Mutex::new(shelf.as_ref().and_then(Shelf::hold));
        let is_remote = site.stack().is_remote(tree);
        let works_offline = is_alone && is_remote;
        let roles: Arc<dyn Roles> = Arc::new(Vault::new(group.clone(), key));
        let reached = shelf.as_ref().and_then(|shelf| shelf.number(REACHED));
        let refuge =
            shelf.as_ref().map(Shelf::spool).filter(|it| is_alone && !is_remote && !Spool::has_backlog(it));
        let fence = site.role.is_none().then(|| Fence::new(group.clone(), key, refuge));
        let fenced = fence.clone().map_or(group as Arc<dyn Store>, |fence| Arc::new(fence));
        let contact = Arc::new(Contact::new(fenced, reached));
        let (mut store, mut kept, mut spool): (Arc<dyn Store>, _, _) = (contact.clone(), None, None);
        if let Some(shelf) = shelf.as_ref().filter(|_| works_offline) {
            let serving = if options.checks { Serving::Never } else { Serving::First };
            store = kept
                .insert(Arc::new(Kept::new(store, roles.clone(), &shelf.file("history"), serving)?))
                .clone();
        }
        // A store that has moved, or has joined a mirror, is still owed what waits.
        if let Some(shelf) =
            shelf.as_ref().filter(|shelf| works_offline || Spool::has_backlog(&shelf.spool()))
        {
            let awaits = if options.waits_only_for_spool { Await::Spool } else { Await::Store };
            let opened = Spool::open(store, roles.clone(), &shelf.spool(), access, awaits)?;
            opened.bypass(!works_offline);
            store = spool.insert(Arc::new(opened)).clone();
        }
        let cache = if options.checks {
            None
        } else {
            open_cache(&store, key, shelf.as_ref().filter(|_| is_remote), options)?
        };
        let cache = cache.map(Arc::new);
        if let Some(cache) = &cache {
            store = Arc::new(Writing::new(cache.clone(), roles));
        }
        let marks = (shelf.as_ref().filter(|_| works_offline).zip(cache.clone()))
            .map(|(shelf, cache)| Arc::new(Marks::new(shelf.file("offline"), key, cache)));

        let mut device = Device::here(super::folder().as_deref());
        device.is_transient = shelf.is_none();
        let own = shelf.as_ref().map(|shelf| Heads::own(shelf.file("seen")));
        let seen = Seen::new(key.fingerprint(), own, named.cloned());
        let (shown, is_started, chore) = Default::default();
        let memory = Arc::new(Memory { seen, shown, is_started, spool: spool.clone(), kept, contact, shelf });
        Ok(Self { store, spool, fence, marks, cache, device, is_alone: is_alone.into(), memory, chore, hold })
    }

    pub(crate) fn remembered(&self) -> Result<Vec<Head>> {
        self.memory.seen.remembered()
    }

    /// The options that open the tree on these layers.
    pub(crate) fn options(&self, remembered: &[Head]) -> Options {
        let mut options = Options::default();
        (options.device, options.remembered) = (self.device.clone(), remembered.into());
        options.cache = self.cache.clone().map(|cache| cache as Arc<dyn Store>);
        options.spool = self.spool.clone().filter(|_| self.works_offline());
        let memory = self.memory.clone();
        let chores: Vec<_> =
            self.marks.iter().map(|marks| marks.chore.clone()).chain([self.chore.clone()]).collect();
        options.witness = Some(Arc::new(move |heads| {
            memory.note(Some(heads));
            chores.iter().for_each(|chore| chore.wake());
        }));
        options
    }

    /// Has the store asked first from now on. Says whether the kept history may have been read in its place so far.
    pub(crate) fn prefer_store(&self, options: &ObjectOptions) -> bool {
        let kept = self.memory.kept.as_ref().filter(|_| !options.checks);
        kept.inspect(|kept| kept.serve(Serving::InOutage)).is_some()
    }

    /// Accepts an older state than the one that was seen: a writer for good, and a reader for now.
    pub(crate) fn go_back(&self, access: Access, failed: impl Fn(plyfs_core::Error) -> Error) -> Result<()> {
        if access == Access::Read {
            self.memory.seen.switch_off();
            return Ok(());
        }
        // Its deletes could be of what the older state needs.
        self.spool.iter().try_for_each(|spool| spool.set_aside()).map_err(failed)?;
        self.memory.seen.forget()
    }

    /// Begins the work in the background, once `tree` has been opened against `remembered`.
    pub(crate) fn start(
        &self,
        tree: &Arc<Objects>,
        remembered: &[Head],
        follows_marks: bool,
    ) -> plyfs_core::Result<()> {
        let memory = self.memory.clone();
        memory.seen.passed(remembered);
        let heads = tree.status().heads;
        // What the witness has been told meanwhile is newer.
        memory.shown.lock().get_or_insert(heads);
        memory.is_started.store(true, Ordering::Relaxed);
        memory.note(None);
        self.spool.iter().try_for_each(|spool| spool.start())?;
        self.chore.start("plyfs-remember", PAUSE, move || (!memory.save(true)).then_some(PAUSE))?;
        self.chore.wake();
        if let Some(marks) = self.marks.as_ref().filter(|_| follows_marks) {
            let (own, tree) = (marks.clone(), Arc::downgrade(tree));
            marks.chore.start("plyfs-offline", PAUSE, move || keep_current(&own, &tree))?;
            marks.chore.wake();
        }
        Ok(())
    }

    /// Says whether the tree has all the volume's stores. It may join a mirror, or be left alone, while it is in use.
    /// Returns whether that is news.
    pub(crate) fn set_alone(&self, is_alone: bool) -> bool {
        let was_alone = self.is_alone.swap(is_alone, Ordering::Relaxed);
        if was_alone != is_alone {
            self.spool.iter().for_each(|spool| spool.bypass(!self.works_offline()));
        }
        was_alone != is_alone
    }

    /// Whether the volume goes on while the store is away.
    pub(crate) fn works_offline(&self) -> bool {
        self.is_alone.load(Ordering::Relaxed) && self.memory.kept.is_some()
    }

    pub(crate) fn remember(&self) -> Result<()> {
        self.memory.note(None);
        self.memory.kept.iter().for_each(|kept| kept.sync());
        self.memory.seen.save()
    }

    /// Its spool, or the one that has taken its place when the volume's key was given up.
    pub(crate) fn any_spool(&self) -> Option<Arc<Spool>> {
        self.spool.clone().or_else(|| self.fence.as_ref()?.spool())
    }

    pub(crate) fn backlog(&self) -> Backlog {
        self.any_spool().map(|spool| spool.backlog()).unwrap_or_default()
    }

    /// Why the store is away, if that is known.
    pub(crate) fn outage(&self) -> Option<plyfs_core::Error> {
        self.memory.contact.outage()
    }

    /// Adds what the tree itself does not know.
    pub(crate) fn report(&self, health: &mut TreeHealth) {
        let (backlog, outage) = (self.backlog(), self.outage());
        (health.unsent, health.spooled) = (health.unsent + backlog.bytes, backlog.bytes);
        (health.has_spool, health.is_offline) = (self.works_offline(), outage.is_some());
        health.last_reached = self.memory.contact.last_reached();
        health.trouble = outage.map(|error| error.to_string()).or(backlog.trouble).or(health.trouble.take());
        health.notices = self.spool.iter().flat_map(|spool| spool.notices()).collect();
    }

    /// Tries once more to send what waits, and ends the work in the background. Nothing can be written afterwards.
    pub(crate) fn close(&self) {
        self.spool.iter().for_each(|spool| _ = spool.send());
        self.finish();
        self.any_spool().iter().for_each(|spool| spool.close());
        self.hold.lock().take();
    }

    fn finish(&self) {
        self.marks.iter().for_each(|marks| marks.chore.stop());
        self.chore.stop();
        if self.memory.is_started.load(Ordering::Relaxed) {
            self.memory.save(false);
            self.memory.is_started.store(false, Ordering::Relaxed);
        }
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.finish();
    }
}

fn keep_current(marks: &Marks, tree: &Weak<Objects>) -> Option<Duration> {
    let tree = tree.upgrade()?;
    let refreshed = if marks.is_empty() { Ok(()) } else { tree.refresh() };
    if let Err(error) = marks.fetch(&tree, false).and(refreshed) {
        log::debug!("the offline files are not current: {error}");
    }
    (!marks.is_empty()).then_some(WATCH)
}
