//! One of a volume's stores, and how it is doing.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use plyfs_objects::store::Url;
use rustix::fs::{self, StatVfsMountFlags};

use crate::home::Home;
use crate::places::Places;
use crate::trees::OpenTree;
use crate::{Layer, LayerKind};

/// A state, and the total and the available bytes.
type Disk = (StoreState, u64, u64);

/// A place that a volume keeps files in. It may keep a folder locked, and its disk busy, until it is dropped.
#[derive(Clone, Debug)]
pub struct Store {
    name: String,
    path: PathBuf,
    url: Option<Url>,
    folder: Option<Arc<Home>>,
    /// What its disk has said, if that is not to be asked again.
    disk: Option<Disk>,
    tree: Option<TreeHealth>,
    /// What is known of an object store beyond its disk.
    state: StoreState,
}

/// Whether a store can be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreState {
    /// It can.
    Ok,
    /// It has no room.
    Full,
    /// Its file system takes no changes.
    ReadOnly,
    /// It is not there.
    Missing,
    /// It gives errors.
    Failed,
    /// It has not answered in time.
    Unresponsive,
}

impl StoreState {
    /// Its word in a report.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Full => "full",
            Self::ReadOnly => "read-only",
            Self::Missing => "missing",
            Self::Failed => "failed",
            Self::Unresponsive => "unresponsive",
        }
    }
}

/// How a store is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// Whether it can be used.
    pub state: StoreState,
    /// The size of its disk, in bytes, or 0 if that is not known.
    pub total: u64,
    /// How many of them are free for use.
    pub available: u64,
    /// For an object store that is in use.
    pub tree: Option<TreeHealth>,
}

/// How the tree in an object store is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TreeHealth {
    /// A number that grows with each commit.
    pub commit: u64,
    /// The bytes that are written, but not in the store yet.
    pub unsent: u64,
    /// How many of those are in this device's spool.
    pub spooled: u64,
    /// Whether it takes writes while the store is away.
    pub has_spool: bool,
    /// Whether the store is away.
    pub is_offline: bool,
    /// When the store last answered, in seconds since 1970.
    pub last_reached: Option<u64>,
    /// How many commits are not shown, since one that they build on is missing.
    pub waiting: usize,
    /// The conflict copies.
    pub conflicts: Vec<PathBuf>,
    /// What the user should know of files in the spool that could not be sent.
    pub notices: Vec<String>,
    /// The bytes that it takes in the store.
    pub stored: u64,
    /// How many of those are still needed.
    pub live: u64,
    /// Why it cannot store anything at present.
    pub trouble: Option<String>,
}

impl OpenTree {
    pub(crate) fn health(&self) -> (StoreState, TreeHealth) {
        let status = self.tree.status();
        let mut tree = TreeHealth {
            commit: status.clock,
            unsent: status.unsent,
            stored: status.stored,
            live: status.live,
            waiting: status.waiting,
            conflicts: status.conflicts,
            trouble: status.trouble,
            ..TreeHealth::default()
        };
        self.local.report(&mut tree);
        let state = match () {
            () if (status.full || self.local.backlog().is_full) && !tree.is_offline => StoreState::Full,
            () if tree.trouble.is_some() => StoreState::Failed,
            () => StoreState::Ok,
        };
        (state, tree)
    }
}

impl Store {
    /// `folder` is that of a folder ply, if it is there.
    pub(crate) fn new(places: &Places, layer: &Layer, folder: Option<Arc<Home>>) -> Self {
        let store = Self::unseen(places, layer, StoreState::Ok);
        let of_url = || places.open(store.url.as_ref()?.local_path()?).ok().map(Arc::new);
        Self { folder: folder.or_else(of_url), disk: None, ..store }
    }

    /// One that is not looked at.
    pub(crate) fn unseen(places: &Places, layer: &Layer, state: StoreState) -> Self {
        let url = match &layer.kind {
            LayerKind::Objects { url } => Some(places.url_of(&layer.name, url)),
            _ => None,
        };
        Self {
            name: layer.name.clone(),
            path: places.address(layer),
            url,
            folder: None,
            disk: Some((state, 0, 0)),
            tree: None,
            state: StoreState::Ok,
        }
    }

    /// Asks its disk now, and lets go of it.
    pub(crate) fn examined(self) -> Self {
        Self { disk: Some(self.disk()), folder: None, ..self }
    }

    /// With what its tree says, if that could be opened.
    pub(crate) fn with(self, open: Option<OpenTree>) -> Self {
        let Some((state, tree)) = open.as_ref().map(OpenTree::health) else {
            return Self { state: StoreState::Missing, ..self };
        };
        Self { tree: Some(tree), state, ..self }
    }

    /// The same for one of several members. The tree's troubles are not this store's.
    pub(crate) fn in_group(self, open: Option<OpenTree>) -> Self {
        let figures = |open: OpenTree| TreeHealth {
            is_offline: false,
            waiting: 0,
            notices: Vec::new(),
            trouble: None,
            ..open.health().1
        };
        Self { tree: open.map(figures), ..self }
    }

    /// The name of its ply.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where it is, or is looked for: a path or a URL.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its folder, if it is on this machine.
    pub fn local_path(&self) -> Option<&Path> {
        self.url.as_ref().map_or(Some(&self.path), Url::local_path)
    }

    /// It may ask its file system, but sends no request to an object store.
    pub fn health(&self) -> Health {
        let (state, total, available) = self.disk.unwrap_or_else(|| self.disk());
        let state = if state == StoreState::Ok { self.state } else { state };
        Health { state, total, available, tree: self.tree.clone() }
    }

    fn disk(&self) -> Disk {
        match &self.folder {
            Some(folder) => folder.call(Self::ask).unwrap_or((StoreState::Unresponsive, 0, 0)),
            None if self.local_path().is_some() => (StoreState::Missing, 0, 0),
            None => (StoreState::Ok, 0, 0),
        }
    }

    fn ask(Home { folder, .. }: &Home) -> Disk {
        let (Ok(stat), Ok(disk)) = (fs::fstat(folder), fs::fstatvfs(folder)) else {
            return (StoreState::Failed, 0, 0);
        };
        let state = match () {
            () if stat.st_nlink == 0 => StoreState::Missing,
            () if disk.f_flag.contains(StatVfsMountFlags::RDONLY) => StoreState::ReadOnly,
            () if disk.f_blocks > 0 && disk.f_bavail == 0 => StoreState::Full,
            () => StoreState::Ok,
        };
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        (state, bytes(disk.f_blocks), bytes(disk.f_bavail))
    }
}
