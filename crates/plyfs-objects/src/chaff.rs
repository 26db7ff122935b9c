//! Objects that belong to no volume, and are recorded nowhere. Any hidden volume could be more of them.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use plyfs_core::{Errno, Error, Result};
use rand::rngs::SysRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, RngExt, TryRng};

use crate::SIZES;
use crate::store::{Area, Name, Put, Store};

const UPLOADS: usize = 4;

/// An object of random bytes.
pub(crate) fn noise(size: usize) -> Result<Vec<u8>> {
    let mut object = vec![0; size];
    let filled = SysRng.try_fill_bytes(&mut object);
    filled.map(|()| object).map_err(|why| Error::new(Errno::IO, format!("cannot get random bytes: {why}")))
}

/// Sizes that add up to `amount`, rounded up to the smallest.
///
/// Volumes differ in their mix, so each run draws its own. Like any volume, it has a good many small objects.
fn sizes(amount: u64, rng: &mut impl Rng) -> Vec<usize> {
    let mut left = amount.div_ceil(SIZES[0] as u64) * SIZES[0] as u64;
    let mut sizes = vec![SIZES[0]; rng.random_range(0..=48).min(left / SIZES[0] as u64) as usize];
    left -= (sizes.len() * SIZES[0]) as u64;
    let weights = SIZES.map(|size| (size, rng.random_range(1..=if size < 4 << 20 { 8 } else { 32 })));
    while let Ok(&(size, _)) =
        weights.choose_weighted(rng, |&(size, weight)| if size as u64 <= left { weight } else { 0u32 })
    {
        sizes.push(size);
        left -= size as u64;
    }
    sizes.shuffle(rng);
    sizes
}

/// Adds `amount` bytes of chaff, and tells `progress` the size of each object that is stored. After a failure it
/// takes them back, as far as it can: later nobody could tell which objects may go.
pub fn add_chaff(store: &dyn Store, amount: u64, progress: &(dyn Fn(u64) + Sync)) -> Result<()> {
    let pending = Mutex::new(sizes(amount, &mut rand::rng()));
    let (stored, failed) = (Mutex::new(Vec::new()), AtomicBool::new(false));
    let next = || pending.lock().pop().filter(|_| !failed.load(Ordering::Relaxed));
    let upload = || {
        while let Some(size) = next() {
            let name = Name(rand::random(), Area::Flat);
            let put = noise(size).and_then(|object| store.put(&name, &object, Put::New));
            put.inspect_err(|_| failed.store(true, Ordering::Relaxed))?;
            stored.lock().push(name);
            progress(size as u64);
        }
        Ok::<(), Error>(())
    };
    let outcome = std::thread::scope(|scope| {
        let others: Vec<_> = (1..UPLOADS)
            .filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, upload).ok())
            .collect();
        let own = upload();
        let join = |thread: std::thread::ScopedJoinHandle<'_, _>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        others.into_iter().map(join).fold(own, Result::and)
    });
    outcome.inspect_err(|_| _ = stored.lock().iter().try_for_each(|name| store.delete(name)))
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn the_sizes_are_those_of_objects_and_add_up() {
        let rng = &mut rand::rngs::StdRng::seed_from_u64(1);
        for amount in [0, 1, 4096, 4097, 1 << 20, 100_000_000, 5 << 30] {
            let sizes = sizes(amount, rng);
            assert!(sizes.iter().all(|size| SIZES.contains(size)));
            assert_eq!(sizes.iter().sum::<usize>() as u64, amount.next_multiple_of(4096));
            assert!(amount < 1 << 30 || SIZES.iter().all(|size| sizes.contains(size)));
        }
    }
}
