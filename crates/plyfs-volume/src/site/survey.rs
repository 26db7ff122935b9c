//! How the stores of a stack in use are doing, for a report.

use std::sync::Arc;
use std::time::Instant;

use super::Site;
use crate::watchdog::{self, GLANCE};
use crate::{Layer, LayerKind, Store, StoreState};

impl Site {
    /// Looks at all stores at once, and briefly.
    pub(crate) fn stores(self: &Arc<Self>) -> Vec<Store> {
        let (stack, places, limit) = (self.stack(), self.places(), Instant::now() + GLANCE);
        let start = |layer: &Layer| {
            let (site, own, address) = (self.clone(), layer.clone(), places.address(layer));
            let path = places.local_path(layer).unwrap_or(address);
            (!places.is_ejected(&layer.name))
                .then(|| watchdog::start(&path, move || site.store(&own).examined()))
        };
        let calls: Vec<_> = stack.top().stores().into_iter().map(|layer| (layer, start(layer))).collect();
        let finish = |(layer, call): (&Layer, Option<watchdog::Call<Store>>)| match call {
            Some(call) => call
                .wait_until(limit)
                .unwrap_or_else(|| Store::unseen(places, layer, StoreState::Unresponsive)),
            None => Store::unseen(places, layer, StoreState::Ok),
        };
        calls.into_iter().map(finish).collect()
    }

    fn store(&self, layer: &Layer) -> Store {
        let (name, LayerKind::Folder { path }) = (&layer.name, &layer.kind) else {
            let (stack, store) = (self.stack(), Store::new(self.places(), layer, None));
            let Some(tree) = stack.tree_of(&layer.name) else { return store };
            let open = self.trees.opened(tree.name);
            return if tree.is_spread() { store.in_group(open) } else { store.with(open) };
        };
        let folder = self.folder_in_use(name).or_else(|| self.find(name, path).ok().map(Arc::new));
        Store::new(self.places(), layer, folder)
    }
}
