use std::sync::Arc;

use plyfs_core::{Access, Inspect, Ply};
use plyfs_objects::Store;
use plyfs_objects::store::{Hold, Reach};
use plyfs_plies::tower::{Ground, Plan, Shape, Tower};
use plyfs_testkit::{conform_with_seeds, noise};

use crate::rig::*;

#[test]
fn alone() {
    for (reach, background) in [(Reach::Local, false), (Reach::Ranges, true), (Reach::Objects, true)] {
        let (line, mut options) = (Line::new(), options(Access::Write));
        (line.switches.lock().reach, options.background) = (Some(reach), background);
        line.switches.lock().holds = (reach == Reach::Local).then_some(Hold::Allocated);
        conform_with_seeds(3, || line.try_open(options.clone()).unwrap());
    }
}

fn tower(shape: Shape, lines: &[Arc<Line>]) -> Arc<Tower> {
    let store = |(index, line): (usize, &Arc<Line>)| {
        let (line, open) = (line.clone(), parking_lot::Mutex::new(None));
        let open =
            move |access| Ok(open.lock().get_or_insert_with(|| line.open(access)).clone() as Arc<dyn Ply>);
        Plan { name: format!("s{index}"), shape: Shape::Store(Arc::new(open)), over: vec![] }
    };
    let mut ground = Ground::new(key(), [9; 16]);
    ground.background = false;
    Tower::new(
        Plan { name: "top".into(), shape, over: lines.iter().enumerate().map(store).collect() },
        ground,
    )
}

fn made(shape: &Shape, stores: usize) -> Vec<Arc<Line>> {
    let lines: Vec<_> = (0..stores).map(|_| Line::new()).collect();
    tower(shape.clone(), &lines).create("top").unwrap();
    lines
}

#[test]
fn under_other_plies() {
    let mut encrypt = plyfs_plies::encrypt::Options::default();
    encrypt.settle_period = std::time::Duration::ZERO;
    for (shape, stores) in [(Shape::Mirror, 2), (Shape::Encrypt(encrypt), 1)] {
        let lines = made(&shape, stores);
        conform_with_seeds(1, || tower(shape.clone(), &lines).open().unwrap());
    }
}

#[test]
fn a_lost_pack_is_made_good_by_the_other_stores() {
    for (shape, stores) in [(Shape::Mirror, 2), (Shape::Mirror, 3)] {
        for (victim, settled) in (0..stores).flat_map(|victim| [(victim, true), (victim, false)]) {
            println!("store {victim} of {stores}, settled: {settled}");
            let (lines, content) = (made(&shape, stores), noise(1, 400_000));
            let open = || tower(shape.clone(), &lines).open().unwrap();
            let store = &lines[victim].objects;
            let before = store.list().unwrap();
            let ply = open();
            save(&*ply, "file", &content).unwrap();
            if settled {
                ply.settle().unwrap();
            }
            drop(ply);
            let is_pack =
                |name: &_| !before.contains(name) && store.get(name, 0..PACK).unwrap().len() == PACK;
            store.delete(&store.list().unwrap().into_iter().find(is_pack).unwrap()).unwrap();
            let repairing = tower(shape.clone(), &lines);
            let ply = repairing.open().unwrap();
            repairing.catch_up().unwrap();
            assert!(!inspect(&*ply, Inspect::Repair).is_empty() || !settled);
            drop((ply, repairing));
            // A mirror keeps the copy that it has replaced.
            let mut findings = inspect(&*open(), Inspect::Look);
            findings.retain(|finding| !finding.problem.contains("in its quarantine"));
            assert_eq!(findings, []);
            assert!(load(&*open(), "file").unwrap() == content);
        }
    }
}
