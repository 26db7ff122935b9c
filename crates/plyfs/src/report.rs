//! What a daemon says of itself. These are the fields of `status --json` and `stats --json`, so they only ever grow.

use std::collections::BTreeMap;

use plyfs_volume::{Assembly, Condition, Figures, Layer, LayerKind, MemberHealth, Store};
use serde::{Deserialize, Serialize};

use crate::output::{size, tell};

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
    pub store: Option<StoreReport>,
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
}

/// The tree in an object store.
#[derive(Debug, Deserialize, Serialize)]
pub struct ObjectsReport {
    pub commit: u64,
    pub unsent_bytes: u64,
    pub stored_bytes: u64,
    pub live_bytes: u64,
    pub advisory_lease: bool,
    pub trouble: Option<String>,
}

/// Why a ply is not current.
#[derive(Debug, Deserialize, Serialize)]
pub struct LagReport {
    pub condition: String,
    pub reason: String,
    pub copied_bytes: u64,
}

impl LagReport {
    fn new(health: &MemberHealth) -> Self {
        let condition = match health.condition {
            Condition::Missing => "missing",
            Condition::Stale => "stale",
            Condition::CatchingUp => "catching-up",
            Condition::Diverged => "diverged",
            _ => "failed",
        };
        Self { condition: condition.into(), reason: health.reason.clone(), copied_bytes: health.copied }
    }

    /// Such as `stale (it has missed changes)`.
    pub fn text(&self) -> String {
        match self.condition.as_str() {
            "catching-up" if self.copied_bytes == 0 => "catching up".into(),
            "catching-up" => format!("catching up ({} copied)", size(self.copied_bytes)),
            "diverged" => format!("diverged ({}; unmount, and run `plyfs store prefer`)", self.reason),
            condition => format!("{condition} ({})", self.reason),
        }
    }
}

impl PlyReport {
    /// The whole stack.
    pub fn of(assembly: &Assembly) -> Self {
        Self::new(assembly.stack().top(), &assembly.stores(), &assembly.lagging())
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

    /// What to do about a store that is missing or has failed, if there is one.
    pub fn advice(&self) -> Option<&'static str> {
        match self.lag.as_ref().map(|lag| lag.condition.as_str()) {
            Some("missing" | "failed") => {
                Some("it catches up once it is back; if it is lost, run `plyfs store replace`")
            }
            _ => self.over.iter().find_map(Self::advice),
        }
    }

    /// A line for each object store that cannot keep a second writer out, and for each that is in trouble.
    pub fn cautions(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.over.iter().flat_map(Self::cautions).collect();
        if let Some(StoreReport { path, objects: Some(objects), .. }) = &self.store {
            let advisory = "cannot keep a second writer out, so the lease is only advisory: write from one machine at a time";
            lines.extend(objects.advisory_lease.then(|| format!("{path} {advisory}")));
            lines.extend(objects.trouble.iter().map(|trouble| format!("{path} is failing: {trouble}")));
        }
        lines
    }

    fn new(layer: &Layer, stores: &[Store], lagging: &BTreeMap<String, MemberHealth>) -> Self {
        let lag = lagging.get(&layer.name).map(LagReport::new);
        let parity = if let LayerKind::Erasure { parity, .. } = layer.kind { Some(parity) } else { None };
        let (cipher, names) = match layer.kind {
            LayerKind::Encrypt { cipher, names, .. } => Some((cipher.name.to_owned(), names)),
            _ => None,
        }
        .unzip();
        let store = stores.iter().find(|store| store.name() == layer.name).map(|store| {
            let (path, health) = (store.path().display().to_string(), store.health());
            StoreReport {
                path,
                health: lag
                    .as_ref()
                    .filter(|_| health.state == plyfs_volume::StoreState::Ok)
                    .map_or(health.state.name(), |lag| &lag.condition)
                    .into(),
                total_bytes: health.total,
                available_bytes: health.available,
                objects: health.tree.map(|tree| ObjectsReport {
                    commit: tree.commit,
                    unsent_bytes: tree.unsent,
                    stored_bytes: tree.stored,
                    live_bytes: tree.live,
                    advisory_lease: tree.advisory,
                    trouble: tree.trouble,
                }),
            }
        });
        let over = layer.over.iter().map(|child| Self::new(child, stores, lagging)).collect();
        Self {
            name: layer.name.clone(),
            kind: layer.kind.name().into(),
            cipher,
            names,
            parity,
            lag,
            store,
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
