//! The trace ply: that it changes nothing, and what it counts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use plyfs_core::{Access, Errno, Node, Ply, Result, tree};
use plyfs_crypto::{Cipher, Key};
use plyfs_plies::health::Condition;
use plyfs_plies::tower::{Ground, Plan, Shape, Tower};
use plyfs_plies::{encrypt, folder, trace};
use plyfs_testkit::{MemoryStore, conform, noise};

fn ply(name: &str, shape: Shape, over: impl Into<Vec<Plan>>) -> Plan {
    Plan { name: name.into(), shape, over: over.into() }
}

fn store(name: &str, open: impl Fn() -> Result<Arc<dyn Ply>> + Send + Sync + 'static) -> Plan {
    ply(name, Shape::Store(Arc::new(move |_| open())), [])
}

fn memory(name: &str) -> Plan {
    let memory = MemoryStore::default();
    store(name, move || Ok(Arc::new(memory.clone())))
}

fn encrypted(name: &str, over: Plan) -> Plan {
    let mut options = encrypt::Options::default();
    options.cipher = Cipher::named("deterministic").unwrap();
    ply(name, Shape::Encrypt(options), [over])
}

/// The same, with a trace on top of every ply.
fn traced(mut plan: Plan) -> Plan {
    plan.over = plan.over.into_iter().map(traced).collect();
    ply(&format!("over-{}", plan.name), Shape::Trace, [plan])
}

fn tower(plan: &Plan, stats: bool) -> Arc<Tower> {
    let mut ground = Ground::new(Key::filled(|key| key.fill(7)), [1; 16]);
    ground.stats = stats;
    Tower::new(plan.clone(), ground)
}

fn created(plan: &Plan, stats: bool) -> Arc<Tower> {
    tower(plan, stats).create(&plan.name).unwrap();
    tower(plan, stats)
}

#[test]
fn conforms_alone() {
    let store = MemoryStore::default();
    conform(|| trace::over(Arc::new(store.clone()), Arc::default(), None));
}

#[test]
fn conforms_on_every_ply_of_a_stack() {
    let plan = encrypted("secret", ply("copies", Shape::Mirror, [memory("a"), traced(memory("b"))]));
    created(&plan, true);
    conform(|| tower(&plan, true).open().unwrap());
}

/// Every file under `path`, with its content.
fn files(top: &Path, path: &Path, found: &mut BTreeMap<PathBuf, Vec<u8>>) {
    for path in path.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            files(top, &path, found);
        } else {
            found.insert(path.strip_prefix(top).unwrap().into(), std::fs::read(path).unwrap());
        }
    }
}

/// It has a store under a mirror, and one with a switch.
fn every_rule(top: &Path) -> Plan {
    let [a, b] = ["a", "b"].map(|name| {
        let path = top.join(name);
        std::fs::create_dir(&path).unwrap();
        store(name, move || folder::open(&path, Access::Write))
    });
    ply("copies", Shape::Mirror, [a, encrypted("inner", b)])
}

#[test]
fn neither_traces_nor_stats_change_the_groups_or_what_is_stored() {
    let content = noise(1, 30_000);
    let outcomes = [(false, false), (true, false), (false, true)].map(|(traces, stats)| {
        let top = tempfile::tempdir().unwrap();
        let plain = every_rule(top.path());
        let writer = created(&if traces { traced(plain.clone()) } else { plain.clone() }, stats);
        let ply = writer.open().unwrap();
        tree::write_durably(&*ply.root(), "file", &content).and_then(|()| ply.settle()).unwrap();
        let groups = writer.with_members().into_iter().map(|name| (writer.members(&name), name));
        let groups: Vec<_> = groups.collect();
        drop(ply);

        let mut stored = BTreeMap::new();
        files(top.path(), top.path(), &mut stored);
        // Records hold random marks, so they are judged by whether they serve the plain plan.
        for (path, bytes) in &mut stored {
            if path.starts_with("a/.plyfs") || path.starts_with("b/.plyfs") {
                bytes.clear();
            }
        }
        let reader = tower(&plain, false);
        let ply = reader.open().unwrap();
        assert!(
            reader
                .with_members()
                .iter()
                .flat_map(|name| reader.members(name))
                .all(|member| member.condition == Condition::Current)
        );
        assert_eq!(tree::read_small(&*ply.root(), "file", content.len()).unwrap(), content);
        (groups, stored)
    });
    assert_eq!(outcomes[0].0.len(), 1);
    for (groups, stored) in &outcomes[1..] {
        assert_eq!(groups, &outcomes[0].0);
        assert!(stored == &outcomes[0].1, "{:?} and {:?} differ", stored.keys(), outcomes[0].1.keys());
    }
}

#[test]
fn only_traces_measure_unless_asked_and_they_count_exactly() {
    let tower = created(&ply("watch", Shape::Trace, [encrypted("secret", memory("a"))]), false);
    let ply = tower.open().unwrap();
    let file = tree::open_or_create(&*ply.root(), "file").unwrap();
    file.write_at(0, &[1; 10_000]).unwrap();
    file.read_at(9000, &mut [0; 4096]).unwrap();
    file.write_at(u64::MAX, b"refused").unwrap_err();
    drop(file);
    let figures = tower.figures("watch").unwrap();
    assert_eq!((figures.calls, figures.written, figures.read), (5, 10_000, 1000));
    assert!(Duration::ZERO < figures.p50 && figures.p50 <= figures.p99);
    assert_eq!(["secret", "a", "none"].map(|name| tower.figures(name)), [None; 3]);
}

#[test]
fn a_member_keeps_its_figures_when_it_is_opened_again() {
    let (there, disk) = (Arc::new(AtomicBool::new(true)), MemoryStore::default());
    let plugged = there.clone();
    let b = store("b", move || {
        if plugged.load(Ordering::SeqCst) { Ok(Arc::new(disk.clone())) } else { Err(Errno::NODEV.into()) }
    });
    let tower = created(&ply("copies", Shape::Mirror, [memory("a"), b]), true);
    for round in 1..=2 {
        there.store(false, Ordering::SeqCst);
        let ply = tower.open().unwrap();
        tree::write_durably(&*ply.root(), format!("file-{round}"), &noise(round, 100_000)).unwrap();
        there.store(true, Ordering::SeqCst);
        tower.catch_up().and_then(|()| ply.settle()).unwrap();
        assert!(tower.figures("b").unwrap().written >= round * 100_000);
        assert_eq!(tower.figures("copies").unwrap().written, round * 100_000);
    }
}

/// A store that is slow to settle.
struct Slow(MemoryStore);

const NAP: Duration = Duration::from_millis(100);

impl Ply for Slow {
    fn root(&self) -> Arc<dyn Node> {
        self.0.root()
    }

    fn private(&self, access: Access) -> Result<Arc<dyn Node>> {
        self.0.private(access)
    }

    fn settle(&self) -> Result<()> {
        std::thread::sleep(NAP);
        self.0.settle()
    }
}

#[test]
fn waiting_for_a_member_on_another_thread_is_not_a_groups_own_time() {
    let disk = MemoryStore::default();
    let slow = store("slow", move || Ok(Arc::new(Slow(disk.clone()))));
    let tower = created(&ply("copies", Shape::Mirror, [memory("a"), slow]), true);
    let (ply, start) = (tower.open().unwrap(), Instant::now());
    tree::write_durably(&*ply.root(), "file", b"text").and_then(|()| ply.settle()).unwrap();
    let [copies, slow] = ["copies", "slow"].map(|name| tower.figures(name).unwrap().own);
    assert!(slow >= NAP && copies + NAP <= start.elapsed(), "{copies:?} and {slow:?}");
}
