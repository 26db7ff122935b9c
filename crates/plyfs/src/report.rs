//! What a daemon says of itself. These are the fields of `status --json` and `stats --json`, so they only ever grow.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use plyfs_volume::{
    Assembly, Condition, Figures, Layer, LayerKind, MemberHealth, Store, StoreState, TreeHealth,
};
use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::output::{count, date, quoted, shown, size, tell};
use crate::progress::part;

/// So many conflict copies are named, and no more, since a reply has a limit.
const NAMED_CONFLICTS: usize = 100;

#[derive(Debug, Deserialize, Serialize)]
pub struct Live {
    pub pid: u32,
    pub id: String,
    pub idle_seconds: u64,
    pub open_handles: usize,
    pub degraded: bool,
    pub stack: PlyReport,
    pub damage: DamageReport,
    pub volume_file: Vec<String>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct DamageReport {
    pub count: u64,
    pub recent: Vec<String>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct PlyReport {
    pub name: String,
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cipher: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub names: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parity: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag: Option<LagReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub differences: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub store: Option<StoreReport>,
    /// The objects ply on top of it. The URLs of its group repeat the figures.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objects: Option<ObjectsReport>,
    pub over: Vec<PlyReport>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct StoreReport {
    pub path: String,
    pub health: String,
    pub total_bytes: u64,
    pub available_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objects: Option<ObjectsReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sync_client: Option<String>,
}

/// The tree of an objects ply.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct ObjectsReport {
    pub commit: u64,
    pub unsent_bytes: u64,
    pub stored_bytes: u64,
    pub live_bytes: u64,
    /// Always false, since there is no lease any more.
    pub advisory_lease: bool,
    pub trouble: Option<String>,
    pub offline: bool,
    pub has_spool: bool,
    pub spooled_bytes: u64,
    /// In seconds since 1970.
    pub last_reached: Option<u64>,
    pub waiting_commits: usize,
    pub conflict_count: usize,
    pub conflicts: Vec<String>,
    pub spool_notices: Vec<String>,
}

impl ObjectsReport {
    fn new(tree: TreeHealth) -> Self {
        Self {
            commit: tree.commit,
            unsent_bytes: tree.unsent,
            stored_bytes: tree.stored,
            live_bytes: tree.live,
            advisory_lease: false,
            trouble: tree.trouble,
            offline: tree.is_offline,
            has_spool: tree.has_spool,
            spooled_bytes: tree.spooled,
            last_reached: tree.last_reached,
            waiting_commits: tree.waiting,
            conflict_count: tree.conflicts.len(),
            conflicts: tree.conflicts.iter().take(NAMED_CONFLICTS).map(shown).collect(),
            spool_notices: tree.notices,
        }
    }
}

/// Changes that exist nowhere but in the spool.
#[derive(Debug, Deserialize, Serialize)]
pub struct Waiting {
    bytes: u64,
    why: Option<String>,
}

impl Waiting {
    pub fn of(assembly: &Assembly) -> Option<Self> {
        assembly.backlog().map(|backlog| Self { bytes: backlog.bytes, why: backlog.trouble })
    }

    pub fn failure(&self, volume: &Path) -> Failure {
        let why = self.why.iter().map(|why| format!(": {why}")).collect::<String>();
        Failure::degraded(
            format!("{} of changes wait on this device, and are not in the store yet{why}", size(self.bytes)),
            format!("the next writable mount sends them, and so does `plyfs sync {}`", quoted(volume)),
        )
    }
}

/// A line of `device list`.
#[derive(Debug, Deserialize, Serialize)]
pub struct DeviceReport {
    pub id: String,
    pub name: String,
    /// In seconds since 1970.
    pub last_seen: i64,
    pub mounted: bool,
    pub counted: bool,
    pub this_device: bool,
}

impl DeviceReport {
    /// All the devices of a volume, or the one that this forgets.
    pub fn of(assembly: &Assembly, forget: Option<&str>) -> plyfs_volume::Result<Vec<Self>> {
        let devices = match forget {
            Some(device) => vec![assembly.forget_device(device)?],
            None => assembly.devices()?,
        };
        let report = |device: plyfs_volume::Device| Self {
            id: device.id,
            name: device.name,
            last_seen: device.last_seen,
            mounted: device.is_mounted,
            counted: device.is_counted,
            this_device: device.is_this,
        };
        Ok(devices.into_iter().map(report).collect())
    }
}

/// Why a ply is not current.
#[derive(Debug, Deserialize, Serialize)]
pub struct LagReport {
    pub condition: String,
    pub reason: String,
    pub copied_bytes: u64,
    /// In seconds since 1970.
    pub last_current: Option<i64>,
    pub resync: Option<ResyncReport>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct ResyncReport {
    pub done_bytes: u64,
    pub total_bytes: u64,
}

impl Live {
    /// The name of the ply that the user means by `word`.
    pub fn ply_called(&self, word: &OsStr) -> plyfs_volume::Result<String> {
        let plies = self.stack.all();
        let names: Vec<_> = plies.iter().map(|ply| &*ply.name).collect();
        let stores =
            plies.iter().filter_map(|ply| Some((&*ply.name, PathBuf::from(&ply.store.as_ref()?.path))));
        plyfs_volume::ply_called(word, &self.id, &names, &stores.collect::<Vec<_>>())
    }
}

impl LagReport {
    fn new(health: &MemberHealth) -> Self {
        let condition = match health.condition {
            Condition::Missing => "missing",
            Condition::Stale => "stale",
            Condition::CatchingUp => "catching-up",
            Condition::Diverged => "diverged",
            Condition::Ejected => "ejected",
            _ => "failed",
        };
        let progress = health.progress.filter(|_| health.condition == Condition::CatchingUp);
        Self {
            condition: condition.into(),
            reason: health.reason.clone(),
            copied_bytes: health.copied,
            last_current: health.last_current.map(|time| time.seconds),
            resync: progress
                .map(|progress| ResyncReport { done_bytes: progress.done, total_bytes: progress.total }),
        }
    }

    /// Such as `stale (it has missed changes)`.
    pub fn text(&self) -> String {
        let state = match (self.condition.as_str(), &self.resync) {
            ("catching-up", Some(resync)) if resync.total_bytes > 0 => {
                format!("being resynced ({})", part(resync.done_bytes, resync.total_bytes))
            }
            ("catching-up", _) if self.copied_bytes == 0 => "being resynced".into(),
            ("catching-up", _) => format!("being resynced ({} copied)", part(self.copied_bytes, 0)),
            (condition, _) => format!("{condition} ({})", self.reason),
        };
        state + &self.last_current.map(|time| format!("; last current {}", date(time))).unwrap_or_default()
    }
}

/// What is asked of an assembly once for the whole report.
struct Facts<'a> {
    assembly: &'a Assembly,
    stores: Vec<Store>,
    lagging: BTreeMap<String, MemberHealth>,
    differences: BTreeMap<String, u64>,
    trees: BTreeMap<String, TreeHealth>,
}

impl PlyReport {
    /// The whole stack.
    pub fn of(assembly: &Assembly) -> Self {
        let (lagging, differences) = (assembly.lagging(), assembly.differences());
        let (stores, trees) = (assembly.stores(), assembly.tree_healths());
        Self::new(assembly.stack().top(), &Facts { assembly, stores, lagging, differences, trees })
    }

    /// This ply and all under it, parents first.
    pub fn all(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.over.iter().flat_map(Self::all)).collect()
    }

    /// Whether every store is there, current, and like its copies.
    pub fn is_healthy(&self) -> bool {
        let is_usable = |store: &StoreReport| ["ok", "full", "read-only"].contains(&&*store.health);
        let is_well =
            |ply: &Self| ply.differences.is_none() && ply.objects.iter().all(|it| it.trouble.is_none());
        self.all().iter().all(|ply| ply.lag.is_none() && is_well(ply) && ply.store.iter().all(is_usable))
    }

    /// The tree that is on top of it, or in it.
    pub fn tree(&self) -> Option<&ObjectsReport> {
        self.objects.as_ref().or(self.store.as_ref().and_then(|store| store.objects.as_ref()))
    }

    pub fn warn(&self) {
        for shortfall in self.shortfalls() {
            tell("warning", &format!("the volume is degraded: {shortfall}"));
        }
        self.advice().into_iter().for_each(|advice| tell("hint", advice));
        self.cautions().iter().for_each(|caution| tell("warning", caution));
    }

    /// A line for each of the topmost plies that are not current.
    pub fn shortfalls(&self) -> Vec<String> {
        let Some(lag) = &self.lag else { return self.over.iter().flat_map(Self::shortfalls).collect() };
        let place = self.store.iter().map(|store| format!(" at {}", store.path)).collect::<String>();
        vec![format!("`{}`{place} is {}", self.name, lag.text().replacen("failed", "out of use", 1))]
    }

    /// What to do about a store that is missing, has failed or has diverged, if there is one.
    pub fn advice(&self) -> Option<&'static str> {
        match self.lag.as_ref().map(|lag| lag.condition.as_str()) {
            Some("missing" | "failed") => {
                Some("it is resynced once it is back; if it is lost, run `plyfs store replace`")
            }
            Some("diverged") => Some(
                "a writable mount or `plyfs check --repair` merges the copies of a mirror; a volume that is read-only until `plyfs upgrade` needs `plyfs store prefer`",
            ),
            _ => self.over.iter().find_map(Self::advice),
        }
    }

    /// A line for each thing that is amiss with a store, beyond its not being current.
    pub fn cautions(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.over.iter().flat_map(Self::cautions).collect();
        let name = &self.name;
        lines.extend(self.differences.map(|number| {
            format!(
                "`{name}` differs from the other copies in {}: it is damaged, or was changed from outside; \
                 run `plyfs check --repair`",
                count(number, "place", "places")
            )
        }));
        if let Some(StoreReport { path, health, sync_client, .. }) = &self.store {
            lines.extend(
                (health == StoreState::Unresponsive.name()).then(|| format!("{path} does not answer")),
            );
            lines.extend(sync_client.iter().map(|client| {
                format!(
                    "{client} syncs {path}, which is one copy of a mirror, so deleted files may come back; \
                     move `{name}` elsewhere, or to a packed: store, with `plyfs store replace`"
                )
            }));
        }
        if let Some(objects) = self.tree() {
            let path = self.store.as_ref().map_or_else(|| format!("`{name}`"), |store| store.path.clone());
            let meanwhile =
                if objects.has_spool { "; changes wait on this device until it is back" } else { "" };
            lines.extend(objects.trouble.iter().map(|trouble| match objects.offline {
                true => format!("{path} is away{meanwhile}: {trouble}"),
                false => format!("{path} is failing: {trouble}"),
            }));
            lines.extend((objects.waiting_commits > 0).then(|| {
                format!(
                    "{path} lacks a commit, so {} not shown until it arrives",
                    count(objects.waiting_commits as u64, "later commit is", "later commits are")
                )
            }));
            lines.extend(objects.spool_notices.iter().cloned());
        }
        lines
    }

    fn new(layer: &Layer, facts: &Facts<'_>) -> Self {
        let Facts { assembly, stores, lagging, differences, trees } = facts;
        let lag = lagging.get(&layer.name).map(LagReport::new);
        let parity = if let LayerKind::Erasure { parity, .. } = layer.kind { Some(parity) } else { None };
        let (cipher, names) = match layer.kind {
            LayerKind::Encrypt { cipher, names, .. } => Some((cipher.name.to_owned(), names)),
            _ => None,
        }
        .unzip();
        let cipher = cipher.or_else(|| Some(assembly.stack().objects_cipher(&layer.name)?.name.to_owned()));
        let store = stores.iter().find(|store| store.name() == layer.name).map(|store| {
            let (path, health) = (store.path().display().to_string(), store.health());
            StoreReport {
                path,
                health: lag
                    .as_ref()
                    .filter(|_| matches!(health.state, StoreState::Ok | StoreState::Unresponsive))
                    .map_or(health.state.name(), |lag| &lag.condition)
                    .into(),
                total_bytes: health.total,
                available_bytes: health.available,
                objects: health.tree.map(ObjectsReport::new),
                sync_client: assembly.sync_client(&layer.name).map(Into::into),
            }
        });
        let over = layer.over.iter().map(|child| Self::new(child, facts)).collect();
        Self {
            name: layer.name.clone(),
            kind: layer.kind.name().into(),
            cipher,
            names,
            parity,
            lag,
            differences: differences.get(&layer.name).copied(),
            store,
            objects: trees.get(&layer.name).cloned().map(ObjectsReport::new),
            over,
        }
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub struct PlyStats {
    pub name: String,
    pub kind: String,
    pub figures: Option<Measured>,
    pub over: Vec<PlyStats>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Measured {
    pub calls: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub own_ns: u64,
    pub p50_ns: u64,
    pub p99_ns: u64,
}

impl PlyStats {
    pub fn of(assembly: &Assembly, layer: &Layer) -> Self {
        let figures =
            assembly.figures(&layer.name).map(|Figures { calls, read, written, own, p50, p99, .. }| {
                let [own_ns, p50_ns, p99_ns] = [own, p50, p99].map(|time| time.as_nanos() as u64);
                Measured { calls, read_bytes: read, written_bytes: written, own_ns, p50_ns, p99_ns }
            });
        let over = layer.over.iter().map(|child| Self::of(assembly, child)).collect();
        Self { name: layer.name.clone(), kind: layer.kind.name().into(), figures, over }
    }
}
