//! A tower as the crash and merge suites drive it: with no threads, and with a device's memory.

use std::sync::Arc;

use plyfs_core::{Ply, Result};
use plyfs_crypto::Key;
use plyfs_plies::health::Condition;
use plyfs_plies::mirror::Memory;
use plyfs_plies::tower::{Ground, Plan, Tower};
use plyfs_testkit::{Device, Stack, Start};

use crate::shapes;

struct Remembered(Device);

impl Memory for Remembered {
    fn load(&self, mirror: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.0.load(mirror))
    }

    fn save(&self, mirror: &str, bytes: &[u8]) -> Result<()> {
        self.0.save(mirror, bytes)
    }
}

struct Tended {
    top: Arc<dyn Ply>,
    tower: Arc<Tower>,
    plan: Plan,
}

pub fn open(text: &str, start: Start) -> Result<Box<dyn Stack>> {
    let plan = shapes::plan(text, Arc::new(move |index, _| Ok(start.stores.open(index))));
    let mut ground = Ground::new(Key::filled(|key| key.fill(7)), [9; 16]);
    (ground.access, ground.background, ground.accepts_stale) = (start.access, false, start.accepts_stale);
    ground.memory = Some(Arc::new(Remembered(start.device)));
    ground.exact_records = start.exact_records.unwrap_or(ground.exact_records);
    let tower = Tower::new(plan.clone(), ground);
    if start.new {
        tower.create(&plan.name)?;
    }
    Ok(Box::new(Tended { top: tower.open()?, tower, plan }))
}

fn depth(plan: &Plan) -> usize {
    usize::from(plan.over.len() > 1) + plan.over.iter().map(depth).max().unwrap_or(0)
}

impl Stack for Tended {
    fn top(&self) -> &dyn Ply {
        &*self.top
    }

    /// A round for each level, since an inner ply may only come back in the round before.
    fn resync(&self) -> Result<()> {
        (0..depth(&self.plan)).for_each(|_| _ = self.tower.catch_up());
        self.tower.catch_up()
    }

    fn behind(&self) -> Vec<String> {
        let (mut pending, mut behind) = (vec![&self.plan], Vec::new());
        while let Some(plan) = pending.pop() {
            pending.extend(&plan.over);
            let members = self.tower.members(&plan.name).into_iter();
            behind.extend(
                members
                    .filter(|member| member.condition != Condition::Current)
                    .map(|member| format!("{} is {:?}: {}", member.name, member.condition, member.reason)),
            );
        }
        behind
    }
}
