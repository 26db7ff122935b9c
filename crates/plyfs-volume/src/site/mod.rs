//! The stores of a stack that is in use: finding them, opening them whenever the tower asks, and tending them.

mod explain;
mod member_store;
pub(crate) mod members;
mod survey;
mod tree;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::{Condvar, Mutex};
use plyfs_core::health::Condition;
use plyfs_core::{Access, Errno, Node, Ply};
use plyfs_crypto::{Fingerprint, Key};
use plyfs_plies::mirror::Memory;
use plyfs_plies::tower::{Beneath, Ground, Plan, Shape, Tower};

pub(crate) use self::explain::CHOOSE_HINT;
use self::tree::PlannedTree;
use crate::claim::Locks;
use crate::document::Document;
use crate::folder_store::FolderStore;
use crate::grouping::Tree;
use crate::home::Home;
use crate::mark::Mark;
use crate::ops::rewrite::Role;
use crate::places::Places;
use crate::plan::plan;
use crate::remotes::Purpose;
use crate::state::{self, Folders, MirrorMemory};
use crate::trees::Trees;
use crate::watchdog::{self, GLANCE};
use crate::{Claim, Error, ErrorKind, Layer, LayerKind, Result, Stack, editions};

const LOST_MARK: &str = "has lost the mark that says which store it is";

pub(crate) struct Site {
    pub(crate) locks: Arc<Locks>,
    /// Unset until a key has vouched for the stack.
    pub(crate) stack_key: Arc<OnceLock<Key>>,
    /// The volume file whose stack is in use.
    pub(crate) document: Mutex<Document>,
    /// The folders of the stores that are in use, by name.
    connected: Mutex<BTreeMap<String, Weak<FolderStore>>>,
    /// The same for the members of groups, and the file plies beneath those that are encrypt plies.
    member_folders: Mutex<BTreeMap<String, Weak<Home>>>,
    member_plies: Mutex<BTreeMap<String, Weak<dyn Ply>>>,
    /// The name of each store, of either kind, as often as it is connected.
    in_use: Mutex<Vec<String>>,
    /// Whether the tower stands, so that a store that connects has been away.
    standing: AtomicBool,
    /// Whether its towers measure every ply.
    stats: bool,
    /// A deniable volume has none.
    memory: Option<Arc<dyn Memory>>,
    pub(crate) accepts_stale: bool,
    /// Which stack of a rewrite it is. The rewrite then sees to the volume file, and this device keeps nothing of it.
    pub(crate) role: Option<Role>,
    /// A new store that must not become current, since not every volume file names it yet.
    joining: Mutex<Option<String>>,
    joined: Condvar,
    pub(crate) trees: Arc<Trees>,
    _home: Option<Arc<Home>>,
}

impl Site {
    pub(crate) fn new(claim: &Claim, document: &Document, key: Option<&Key>) -> Result<Arc<Self>> {
        let places = &claim.locks.places;
        let stores = document.stack.top().stores().into_iter().filter_map(|store| places.local_path(store));
        let folders = Arc::new(Folders::locate(&Vec::from_iter(stores), claim.mountpoint.as_deref()));
        *places.remotes.folders.lock() = Some(folders.clone());
        let memory = || Arc::new(MirrorMemory::new(&document.id, folders)) as _;
        let site = Self {
            memory: (!document.is_deniable(places) && claim.role.is_none()).then(memory),
            role: claim.role,
            accepts_stale: claim.accepts_stale,
            _home: claim.locks.take_home(&document.stack)?,
            locks: claim.locks.clone(),
            stack_key: Arc::default(),
            document: Mutex::new(document.clone()),
            connected: Mutex::default(),
            member_folders: Mutex::default(),
            member_plies: Mutex::default(),
            in_use: Mutex::default(),
            standing: AtomicBool::new(false),
            stats: claim.stats,
            joining: Mutex::default(),
            joined: Condvar::new(),
            trees: claim.trees.clone(),
        };
        if let Some(key) = key {
            site.unlock(document.stack_key(key)?);
            site.locks.take_objects(&document.id, &document.stack)?;
            site.erase_if_deniable(site.accepts_stale);
        }
        Ok(Arc::new(site))
    }

    pub(crate) fn unlock(&self, stack_key: Key) {
        self.places().remotes.stack_key.get_or_init(|| stack_key.clone());
        self.stack_key.get_or_init(|| stack_key);
    }

    pub(crate) fn places(&self) -> &Places {
        &self.locks.places
    }

    pub(crate) fn document(&self) -> Document {
        self.document.lock().clone()
    }

    pub(crate) fn stack(&self) -> Stack {
        self.document.lock().stack.clone()
    }

    pub(crate) fn is_deniable(&self) -> bool {
        self.document.lock().is_deniable(self.places())
    }

    pub(crate) fn is_standing(&self) -> bool {
        self.standing.load(Ordering::Acquire)
    }

    /// See [`state::erase`].
    pub(crate) fn erase_if_deniable(&self, is_asked: bool) {
        if let Some(stack_key) = self.stack_key.get().filter(|_| self.is_deniable()) {
            state::erase(&self.places().remotes.folders(), &self.document(), stack_key, is_asked);
        }
    }

    /// Has this device keep the way into a volume that it is using for the first time.
    pub(crate) fn keep_entrance(&self) {
        let (stack, places) = (self.stack(), self.places());
        let (Some(tree), Some(stack_key)) = (stack.lowest_lone_tree(), self.stack_key.get()) else {
            return;
        };
        let Some(open) = self.trees.opened(tree.name).filter(|open| open.local.works_offline()) else {
            return;
        };
        let away: Vec<_> =
            open.group.health().into_iter().filter(|it| it.condition != Condition::Current).collect();
        for member in tree.members().into_iter().filter(|member| away.iter().all(|it| it.name != member.name))
        {
            let (name, LayerKind::Objects { url }) = (&member.name, &member.kind) else { continue };
            let (folders, purpose) =
                (places.remotes.folders(), if tree.is_spread() { Purpose::Look } else { Purpose::Use });
            if !member.is_local()
                && state::entrances::is_missing(&folders, name, &places.url_of(name, url), stack_key)
            {
                // Reading the record is what keeps it.
                let _ = places.visit(name, url, purpose);
            }
        }
    }

    pub(crate) fn stack_key(&self) -> Result<&Key> {
        let locked = || Error::refused("the volume is mounted locked", "run `plyfs key add` first");
        self.stack_key.get().ok_or_else(locked)
    }

    pub(crate) fn mark(&self, name: &str) -> Result<Mark> {
        Ok(Mark::new(self.document.lock().id, name, &self.places().origin, self.stack_key()?))
    }

    pub(crate) fn tower(self: &Arc<Self>, keys: Vec<Key>, all_keys: Vec<Fingerprint>) -> OwnTower {
        let mut ground = Ground::locked(self.document.lock().id);
        (ground.keys, ground.all_keys) = (keys, all_keys);
        (ground.access, ground.stats) = (self.locks.access, self.stats);
        (ground.memory, ground.accepts_stale) = (self.memory.clone(), self.accepts_stale);
        ground.is_draining = self.role == Some(Role::Old);
        ground.stack_key = self.stack_key.clone();
        OwnTower { tower: Tower::new(self.plan(self.stack().top()), ground), trees: self.trees.clone() }
    }

    pub(crate) fn plan(self: &Arc<Self>, layer: &Layer) -> Plan {
        let stores = layer.stores().len();
        let on_files = |store: &Layer| {
            let (site, store) = (self.clone(), store.clone());
            Shape::Store(Arc::new(move |access| {
                let connected = site.connect(&store, access, stores == 1, &Beneath::default());
                connected.map_err(|error| plyfs_core::Error::new(Errno::NODEV, error.to_string()))
            }))
        };
        plan(layer, &on_files, &|Tree { head, .. }| {
            let is_alone = head.stores().len() == stores;
            Shape::Tree(Arc::new(PlannedTree { site: self.clone(), head: head.clone(), is_alone }))
        })
    }

    /// The folder of the store `name`, if it is that store. Nothing is written to one that is not.
    pub(crate) fn find(&self, name: &str, path: &Path) -> Result<Home> {
        self.recognise(name, path, self.places().open(&self.places().path_of(name, path))?)
    }

    /// Passes `folder` on if it is the store `name`.
    pub(crate) fn recognise(&self, name: &str, path: &Path, folder: Home) -> Result<Home> {
        let (places, document) = (self.places(), self.document());
        folder.refuse_newer()?;
        if self.role == Some(Role::New) {
            // It has yet to get its mark. The rewrite has made this after looking at the old one.
            let staging = folder.staging().map_err(|errno| Error::system("write in", &folder.path, errno));
            return staging.map(|_| folder);
        }
        // With no key, any one store may have made the stack up. It gets no say over a folder that knows another.
        let agrees = |copy: &Document| copy.id == document.id && copy.stack.table == document.stack.table;
        let is_disputed = self.stack_key.get().is_none() && !folder.has_copy(agrees);
        // A stack that may be locked gives no store any plaintext, so a false mark gains nothing.
        let counts =
            |mark: &Mark| self.stack_key.get().map_or(mark.id == document.id, |key| mark.is_authentic(key));
        let why = match Mark::read(&folder).filter(counts) {
            _ if is_disputed && folder.holds(&document.id) => "has another stack in its volume file",
            _ if is_disputed => "holds none of the volume",
            Some(mark) if mark.name == name => return Ok(folder),
            Some(_) => "is another store of the volume",
            None if places.is_all(&document.stack) && places.is_home(&folder) => return Ok(folder),
            None if folder.call(|_| ()).is_none() => return Err(Error::silent(&folder.path)),
            None if !folder.holds(&document.id) => "holds none of the volume",
            None if document.stack.folders().filter(|(_, other)| *other == path).count() > 1 => LOST_MARK,
            // A lost mark does no harm if the stack names the very place, or gives no store any plaintext.
            None if folder.path == path || places.is_all(&document.stack) => return Ok(folder),
            None if document.stack.is_member(name) => return Ok(folder),
            None if matches!(document.stack.top().kind, LayerKind::Encrypt { names: true, .. }) => {
                return Ok(folder);
            }
            None => LOST_MARK,
        };
        Err(Error::new(ErrorKind::NotFound, format!("{} {why}", folder.path.display()), "attach its disk"))
    }

    /// Whether a store answers, and holds the volume.
    pub(crate) fn is_there(&self, store: &Layer) -> bool {
        match &store.kind {
            LayerKind::Folder { path } => self.find(&store.name, path).is_ok(),
            LayerKind::Objects { url } => self.places().visit(&store.name, url, Purpose::Look).is_ok(),
            _ => false,
        }
    }

    /// Opens a store that holds files, or the objects ply on top of `store`. If it is not `alone`, the volume may do without it.
    pub(crate) fn connect(
        self: &Arc<Self>,
        store: &Layer,
        access: Access,
        alone: bool,
        beneath: &Beneath,
    ) -> Result<Arc<dyn Ply>> {
        let name = store.name.as_str();
        self.places().refuse_ejected(store)?;
        let (ply, locked): (Arc<dyn Ply>, _) = match (Tree::at(store), &store.kind) {
            (Some(tree), _) => (self.trees.connect(self, tree, beneath, alone)?, None),
            (None, LayerKind::Folder { path }) => {
                let locked = FolderStore::lock(self, name, path)?;
                let ply = locked.ply(access)?;
                self.connected.lock().insert(name.to_owned(), Arc::downgrade(&locked));
                (ply, Some(locked))
            }
            _ => return Err(crate::kernel::has_no_plies(&self.places().name)),
        };
        if self.is_standing() && self.joining.lock().is_none() {
            self.tend_aside();
        }
        Ok(Arc::new(Connected { ply, in_use: self.use_store(name), site: self.clone(), _locked: locked }))
    }

    fn use_store(self: &Arc<Self>, name: &str) -> InUse {
        self.note_use(|in_use| in_use.push(name.to_owned()));
        InUse { name: name.to_owned(), site: Arc::downgrade(self) }
    }

    /// The folder of the store `name`, if that is in use.
    pub(crate) fn folder_in_use(&self, name: &str) -> Option<Arc<Home>> {
        let store = self.connected.lock().get(name).and_then(Weak::upgrade);
        store.map(|store| store.folder()).or_else(|| self.member_folders.lock().get(name)?.upgrade())
    }

    /// A dead server need not be waited for while a mirror has a whole copy in use on this machine, or a spool stands in.
    fn note_use(&self, change: impl FnOnce(&mut Vec<String>)) {
        let (stack, places, mut in_use) = (self.stack(), self.places(), self.in_use.lock());
        change(&mut in_use);
        let is_at_hand = |store: &&Layer| store.is_local() && in_use.contains(&store.name);
        for tree in stack.trees() {
            let has_spool = self.trees.set_alone(tree.name, stack.is_alone(tree));
            for member in tree.members() {
                let (name, LayerKind::Objects { url }) = (&member.name, &member.kind) else { continue };
                let has_spare = stack.spares_of(name).any(|spare| spare.stores().iter().all(is_at_hand));
                places.remotes.set_expendable(&places.url_of(name, url), has_spare || has_spool);
            }
        }
    }

    /// Writes the volume file with `stack`. A store that the old one has not gets it last.
    pub(crate) fn record(&self, stack: &Stack) -> Result<()> {
        let (places, known, stack_key) = (self.places(), self.document(), self.stack_key()?);
        *self.document.lock() = editions::revise(places, &known, stack_key, |now| {
            if now.main.stack.table != known.stack.table {
                let message = "the volume's stack has been changed elsewhere since it was opened";
                return Err(Error::refused(message, "unmount the volume, and run this again"));
            }
            now.check(places, None)?;
            Ok(now.merged(stack_key, None).with_plies(stack, places, stack_key))
        })?;
        // The stack is written, and a group refuses a second writer by itself.
        let _ = self.locks.take_objects(&known.id, stack);
        self.note_use(|_| ());
        self.tend();
        Ok(())
    }

    /// Like [`tend`](Self::tend), for a caller that must not be held up by a store that hangs.
    pub(crate) fn tend_aside(self: &Arc<Self>) {
        self.standing.store(true, Ordering::Release);
        let site = self.clone();
        watchdog::aside(GLANCE, move || site.tend());
    }

    /// Renews the volume file, the spare and the mark of every folder that is there, now and when one comes back.
    /// A full disk must not stop a mount, so each may fail.
    pub(crate) fn tend(&self) {
        self.standing.store(true, Ordering::Release);
        let (places, document) = (self.places(), self.document());
        let tends = self.locks.access != Access::Read && self.role.is_none();
        let Some(stack_key) = self.stack_key.get().filter(|_| tends) else {
            return;
        };
        if !places.is_all(&document.stack) {
            let _ = self.mark_all();
            editions::spread(places, &document, stack_key);
        }
        for folder in places.keepers(&document) {
            if folder.spare().map_or_else(|error| error.kind() == ErrorKind::Damaged, |spare| spare.is_none())
            {
                let _ = folder.edit().and_then(|editor| editor.save_spare(&document));
            }
        }
    }

    /// Goes on past a store that fails, and returns the first error.
    pub(crate) fn mark_all(&self) -> Result<()> {
        let mark = |(name, path)| self.find(name, path).map_or(Ok(()), |store| self.mark(name)?.put(&store));
        self.stack()
            .folders()
            .filter(|(name, _)| !self.places().is_ejected(name))
            .map(mark)
            .fold(Ok(()), Result::and)
    }

    /// Keeps the store `name` from becoming current while `work` runs.
    pub(crate) fn while_joining<T>(&self, name: &str, work: impl FnOnce() -> T) -> T {
        *self.joining.lock() = Some(name.to_owned());
        let outcome = work();
        *self.joining.lock() = None;
        self.joined.notify_all();
        outcome
    }
}

/// A tower whose trees are let go of with it. The plies beneath their groups would keep the site alive.
pub(crate) struct OwnTower {
    tower: Arc<Tower>,
    trees: Arc<Trees>,
}

impl Deref for OwnTower {
    type Target = Arc<Tower>;

    fn deref(&self) -> &Arc<Tower> {
        &self.tower
    }
}

impl Drop for OwnTower {
    fn drop(&mut self) {
        self.trees.drop_all();
    }
}

/// Counts a store as in use for as long as it lives.
struct InUse {
    name: String,
    site: Weak<Site>,
}

impl Drop for InUse {
    fn drop(&mut self) {
        let Some(site) = self.site.upgrade() else { return };
        site.note_use(|in_use| {
            in_use.iter().position(|name| *name == self.name).map(|index| in_use.swap_remove(index));
        });
    }
}

/// A store that is locked for as long as it is in use.
struct Connected {
    ply: Arc<dyn Ply>,
    in_use: InUse,
    site: Arc<Site>,
    _locked: Option<Arc<FolderStore>>,
}

impl Ply for Connected {
    fn root(&self) -> Arc<dyn Node> {
        self.ply.root()
    }

    fn private(&self, access: Access) -> plyfs_core::Result<Arc<dyn Node>> {
        self.ply.private(access)
    }

    fn settle(&self) -> plyfs_core::Result<()> {
        // A store is settled before it is called current.
        let Site { joining, joined, .. } = &*self.site;
        joined.wait_while(&mut joining.lock(), |joining| joining.as_ref() == Some(&self.in_use.name));
        self.ply.settle()
    }

    fn vitals(&self) -> plyfs_core::Vitals {
        self.ply.vitals()
    }
}
