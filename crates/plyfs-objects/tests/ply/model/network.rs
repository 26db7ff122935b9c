//! How the objects that one device stores reach the others.

use std::collections::BTreeMap;
use std::sync::Arc;

use plyfs_objects::Store;
use plyfs_objects::store::{Memory, Name, Put, WHOLE};
use rand::RngExt;
use rand::rngs::StdRng;

/// One device's copy of the store, behind a sync client.
#[derive(Clone)]
pub struct Replica {
    pub objects: Arc<Memory>,
    /// What the client has last seen here.
    known: Vec<Name>,
    /// What is on its way here: an object, or its deletion.
    pub inbox: BTreeMap<Name, Option<Arc<[u8]>>>,
}

fn all(store: &Memory) -> Vec<Name> {
    let mut names = [store.list().unwrap(), store.list_log().unwrap()].concat();
    names.sort();
    names
}

impl Replica {
    pub fn new(objects: Arc<Memory>) -> Self {
        Self { known: all(&objects), objects, inbox: BTreeMap::new() }
    }

    pub fn copy(&self) -> Self {
        Self { objects: Arc::new((*self.objects).clone()), ..self.clone() }
    }

    /// Takes each change that is on its way with these odds, whatever their order was.
    pub fn receive(&mut self, dice: &mut StdRng, odds: f64) {
        let arrived: BTreeMap<_, _>;
        (arrived, self.inbox) =
            std::mem::take(&mut self.inbox).into_iter().partition(|_| dice.random_bool(odds));
        for (name, change) in arrived {
            match change {
                Some(object) => self.objects.put(&name, &object, Put::Replace),
                None => self.objects.delete(&name),
            }
            .unwrap();
        }
        self.known = all(&self.objects);
    }
}

/// Sends what has changed in each replica on its way to the others.
pub fn spread(replicas: &mut [Replica]) {
    for source in 0..replicas.len() {
        let Replica { objects, known, .. } = &mut replicas[source];
        let (now, mut changes) = (all(objects), BTreeMap::new());
        for name in now.iter().filter(|name| known.binary_search(name).is_err()) {
            changes.insert(*name, Some(objects.get(name, WHOLE).unwrap().into()));
        }
        changes
            .extend(known.iter().filter(|name| now.binary_search(name).is_err()).map(|name| (*name, None)));
        *known = now;
        let others = replicas.iter_mut().enumerate().filter(|(index, _)| *index != source);
        others.for_each(|(_, replica)| replica.inbox.extend(changes.clone()));
    }
}
