//! The testkit's crash suite, with each object standing as a symlink in its store.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::tree::optional;
use plyfs_core::{Access, NewNode, Node, Ply, Rename, Result, Space};
use plyfs_objects::store::{Name, Put, Reach, clip};
use plyfs_objects::{Objects, Store};
use plyfs_testkit::{Trial, survive};

use crate::rig::{key, options};

pub struct Links {
    pub root: Arc<dyn Node>,
    /// What each target stands for.
    pub contents: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl Store for Links {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        let mut contents = self.contents.lock();
        let (target, root) = (contents.len().to_string(), &*self.root);
        contents.push(bytes.into());
        optional(root.unlink("part".as_ref()))?;
        root.create("part".as_ref(), &NewNode::symlink(target.as_ref()))?;
        let how = if how == Put::New { Rename::NoReplace } else { Rename::Replace };
        root.rename("part".as_ref(), root, name.to_string().as_ref(), how)?;
        root.sync_entries()
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        let target = self.root.lookup(name.to_string().as_ref())?.node.read_link()?;
        let content = &self.contents.lock()[target.to_str().unwrap().parse::<usize>().unwrap()];
        Ok(content[clip(range, content.len())].into())
    }

    fn delete(&self, name: &Name) -> Result<()> {
        optional(self.root.unlink(name.to_string().as_ref())).map(drop)
    }

    fn list(&self) -> Result<Vec<Name>> {
        Ok(self.root.list()?.iter().filter_map(|entry| Name::parse(entry.name.to_str()?)).collect())
    }

    fn space(&self) -> Option<Space> {
        None
    }

    fn reach(&self) -> Reach {
        Reach::Local
    }
}

#[test]
fn kills_power_cuts_failures_and_full_stores() {
    let contents = Arc::<Mutex<Vec<_>>>::default();
    let tally = survive(Trial { seeds: 16, drops_when_full: true, ..Trial::default() }, |stores, is_new| {
        let store = Arc::new(Links { root: stores[0].root(), contents: contents.clone() });
        if is_new {
            contents.lock().clear();
            Objects::create(store.clone(), &key(), Default::default())?;
        }
        Ok(Objects::open(store, &key(), options(Access::Write))? as Arc<dyn Ply>)
    });
    println!("{tally:?}");
    assert!(tally.kills > 0 && tally.power_cuts > 0 && tally.failures > 0 && tally.unreadable == 0);
}
