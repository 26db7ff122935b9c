use std::sync::Arc;

use plyfs_core::{Access, Errno, Node, Ply, Result};
use plyfs_plies::tower::Tower;
use plyfs_testkit::{Trial, survive};

use crate::shapes;

/// Has stale stores catch up whenever the suite settles the stack, as a keeper thread would in its own time.
struct Tended(Arc<Tower>, Arc<dyn Ply>);

impl Ply for Tended {
    fn root(&self) -> Arc<dyn Node> {
        self.1.root()
    }

    fn private(&self, access: Access) -> Result<Arc<dyn Node>> {
        self.1.private(access)
    }

    fn settle(&self) -> Result<()> {
        // Twice, for a group that only comes back in the first round. A store that fails just stays behind.
        let _ = self.0.catch_up().and(self.0.catch_up());
        self.1.settle()
    }
}

/// Whether one encrypt ply stands on another.
fn stacks_encryption(text: &str) -> bool {
    let mut above = Vec::new();
    text.as_bytes().windows(2).any(|pair| {
        match pair {
            [kind, b'('] => above.push(*kind),
            [_, b')'] => _ = above.pop(),
            _ => {}
        }
        above.iter().filter(|kind| **kind == b'e').count() > 1
    })
}

fn check(text: &str, seeds: u64) {
    let spare = shapes::spare(&shapes::plan(text, Arc::new(|_, _| Err(Errno::NOENT.into()))));
    let coded = text.contains(['r', 'R', 'x']);
    let trial = Trial {
        stores: shapes::stores(text),
        away: spare,
        mixed_names: coded,
        // Over another encrypt ply, one stands on a split into one share.
        no_journal: coded || stacks_encryption(text),
        copies_unreadable: !text[1..].contains('e'),
        arbitrary_bytes: coded && !text.starts_with('e'),
        seeds,
        ..Trial::default()
    };
    println!("stack {text}");
    let tally = survive(trial, |stores, new| {
        let plan = shapes::plan(text, Arc::new(move |index, _| Ok(stores[index].clone())));
        let tower = shapes::tower(plan.clone(), Access::Write, false);
        if new {
            tower.create(&plan.name)?;
        }
        let top = tower.open()?;
        Ok(Arc::new(Tended(tower, top)))
    });
    println!("{tally:?}");
    assert!(tally.kills > 0 && tally.power_cuts > 0 && (spare == 0 || tally.degraded > 0));
}

#[test]
fn mirror() {
    ["m(.,.)", "e(m(.,.,.))", "m(e(.),e(.))"].into_iter().for_each(|text| check(text, 8));
}

#[test]
fn erasure() {
    ["r(.,.,.)", "e(r(.,.,.))", "e(R(.,.,.,.,.))", "r(e(.),e(.),e(.))"]
        .into_iter()
        .for_each(|text| check(text, 8));
}

#[test]
fn split() {
    ["x(.,.)", "e(x(.,.,.))", "x(e(.),e(.))"].into_iter().for_each(|text| check(text, 8));
}

#[test]
fn encrypt_over_encrypt() {
    check("e(e(.))", 8);
}

#[test]
fn mirror_of_erasure_sets() {
    check("e(m(r(.,.,.),r(.,.,.)))", 4);
}

#[test]
fn random_stacks() {
    let count = std::env::var("PLYFS_STACKS").map_or(6, |count| count.parse().unwrap());
    (0..count).for_each(|seed| check(&shapes::random(seed), 2));
}
