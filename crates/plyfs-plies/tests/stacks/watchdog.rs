//! Stores of a mirror that hang.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use plyfs_core::{Access, Node, Ply, Result, tree};
use plyfs_crypto::Key;
use plyfs_plies::health::Condition;
use plyfs_plies::tower::{Ground, Tower};
use plyfs_testkit::MemoryStore;

use crate::rig::Running;
use crate::shapes;

const PATIENCE: Duration = Duration::from_secs(1);

/// Hangs at the start of a segment, while its lock is held for writing.
#[derive(Default)]
struct Hanging(MemoryStore, RwLock<()>);

impl Ply for Hanging {
    fn root(&self) -> Arc<dyn Node> {
        self.0.root()
    }

    fn private(&self, access: Access) -> Result<Arc<dyn Node>> {
        drop(self.1.read());
        self.0.private(access)
    }

    fn settle(&self) -> Result<()> {
        self.0.settle()
    }
}

#[test]
fn a_store_that_hangs_is_dropped_and_taken_back_but_the_last_is_waited_for() {
    for (first, last) in [(0, 1), (1, 0)] {
        let stores: [Arc<Hanging>; 2] = Default::default();
        let (opened, mut ground) = (stores.clone(), Ground::new(Key::filled(|key| key.fill(7)), [9; 16]));
        ground.patience = PATIENCE;
        let plan = shapes::plan("m(.,.)", Arc::new(move |index, _| Ok(opened[index].clone())));
        let tower = Tower::new(plan, ground);
        tower.create("m0").unwrap();
        let running = Running { top: tower.open().unwrap(), tower };
        let dropped = [(format!("s{first}"), Condition::Failed)];

        let first_hang = stores[first].1.write();
        running.write("f", 0, b"one");
        running.top.settle().unwrap();
        assert_eq!(running.behind(), dropped);

        thread::scope(|scope| {
            let _last_hang = stores[last].1.write();
            let writer = scope.spawn(|| running.write("f", 3, b" two"));
            thread::sleep(2 * PATIENCE);
            assert_eq!(running.behind(), dropped);
            assert!(!writer.is_finished());
        });

        drop(first_hang);
        let deadline = Instant::now() + Duration::from_secs(60);
        while !running.behind().is_empty() {
            assert!(Instant::now() < deadline, "{:?}", running.behind());
            thread::sleep(Duration::from_millis(20));
        }
        for store in &stores {
            assert_eq!(tree::read_small(&*store.root(), "f", 99).unwrap(), b"one two");
        }
    }
}
