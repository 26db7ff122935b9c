//! Finds again the open files of a ply, without keeping them open.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

pub(crate) struct Registry<T>(Mutex<Vec<Weak<T>>>);

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Registry<T> {
    pub(crate) fn add(&self, item: T) -> Arc<T> {
        let (item, mut all) = (Arc::new(item), self.0.lock());
        if all.len() == all.capacity() {
            all.retain(|item| item.strong_count() > 0);
            let live = all.len();
            all.reserve(live);
        }
        all.push(Arc::downgrade(&item));
        item
    }

    pub(crate) fn live(&self) -> Vec<Arc<T>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
