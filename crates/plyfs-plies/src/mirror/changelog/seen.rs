//! What this device has seen of a mirror, so that it is never shown less.

use std::sync::Arc;

use super::{History, Point};
use crate::mirror::{Memory, Setup};

const VERSION: u8 = 1;

#[derive(Default)]
pub struct Seen {
    memory: Option<Arc<dyn Memory>>,
    mirror: String,
    /// The heads of the lines that it has been on and that have not been merged, the latest last.
    pub heads: Vec<Point>,
}

impl Seen {
    pub fn load(setup: &Setup) -> Self {
        let mut seen = Self { memory: setup.memory.clone(), mirror: setup.name.clone(), heads: Vec::new() };
        match seen.memory.as_ref().map_or(Ok(None), |memory| memory.load(&seen.mirror)) {
            Ok(None) => {}
            Ok(Some(bytes)) => match postcard::from_bytes(&bytes) {
                Ok((VERSION, heads)) => seen.heads = heads,
                _ => log::warn!(
                    "what this device remembers of `{}` is damaged, so it starts anew",
                    seen.mirror
                ),
            },
            Err(error) => seen.give_up(&error),
        }
        seen
    }

    fn give_up(&mut self, error: &plyfs_core::Error) {
        log::warn!("this device cannot remember which stores of `{}` are stale: {error}", self.mirror);
        self.memory = None;
    }

    /// Whether `history` has all that has been seen.
    pub fn is_within(&self, history: &History) -> bool {
        self.heads.iter().all(|&head| history.has(head, None))
    }

    /// Notes that `history` has been seen. With `only`, what it lacks is given up.
    pub fn note(&mut self, history: &History, only: bool) {
        let (head, mut heads) = (history.head(), self.heads.clone());
        let is_passed = |seen: Point| {
            history.has(seen, None) && (seen.era != head.era || seen.generation <= head.generation)
        };
        heads.retain(|&seen| !only && !is_passed(seen) && seen != head);
        // A released record has no generation, and no key has vouched for it.
        heads.extend(Some(head).filter(|head| head.generation > 0));
        if heads == self.heads {
            return;
        }
        self.heads = heads;
        let bytes = postcard::to_allocvec(&(VERSION, &self.heads)).expect("a vector takes any length");
        if let Some(Err(error)) = self.memory.as_ref().map(|memory| memory.save(&self.mirror, &bytes)) {
            log::warn!("this device cannot remember which stores of `{}` are stale: {error}", self.mirror);
        }
    }

    pub fn rename(&mut self, mirror: &str) {
        (self.mirror, self.heads) = (mirror.into(), Vec::new());
    }
}
