//! A code that deals an object out to its children, so that their room adds up.

use std::sync::Arc;

use plyfs_core::Result;
use plyfs_crypto::Key;
use plyfs_objects::store::Memory;
use plyfs_objects::store::group::{Code, Group, Member, Plan, Scheme, Setup};
use plyfs_objects::{Layout, Objects, Options, Store};
use plyfs_testkit::conform;

/// Over so many children.
struct Stripe(usize);

impl Code for Stripe {
    fn width(&self) -> usize {
        self.0
    }

    fn needed(&self) -> usize {
        self.0
    }

    fn data(&self) -> usize {
        self.0
    }

    // The group has dealt the bytes out already. A code with parity would compute it here.
    fn encode(&self, _shards: &mut [Vec<u8>]) -> Result<()> {
        Ok(())
    }

    fn decode(&self, _shards: &mut [Vec<u8>], _present: &[bool]) -> Result<()> {
        Ok(())
    }
}

/// Puts the code, over three stores in memory, through the conformance suite.
pub fn main() -> Result<()> {
    let members = ["a", "b", "c"].map(|name| {
        let store: Arc<dyn Store> = Arc::new(Memory::default());
        Plan::Member(Member::new(name, move || Ok(store.clone())))
    });
    let plan = Plan::Coded(Scheme::coded(Stripe(members.len())), members.into());
    let key = Key::filled(|key| key.fill(1));
    let group = Group::open(Setup::new(plan, "stripe", key.clone()))?;
    Objects::create(group.clone(), &key, Layout::default())?;
    let mut options = Options::default();
    options.group = Some(group.clone());
    conform(|| Objects::open(group.clone(), &key, options.clone()).expect("all the stores are there"));
    println!("the stripe code conforms");
    Ok(())
}
