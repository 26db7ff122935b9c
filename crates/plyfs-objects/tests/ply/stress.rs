//! Several writing threads and the ply's own, on a small store whose calls fail at random.

use std::sync::Arc;
use std::thread;

use plyfs_core::{Access, Errno, Inspect, Ply};
use plyfs_objects::store::{Hold, Reach};
use plyfs_testkit::{noise, seeds};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::rig::*;

const THREADS: u64 = 4;
/// Each thread has this much of a file to itself, and shares the file with another.
const PLOT: usize = 200_000;

fn plot(ply: &dyn Ply, name: &str, start: usize) -> Vec<u8> {
    let mut content = load(ply, name).unwrap();
    content.resize(2 * PLOT, 0);
    content[start..][..PLOT].into()
}

/// Writes and syncs. After each sync that succeeds, a copy of the store must have all that was written since the
/// last refusal, and all that an earlier sync has covered.
fn work(line: &Line, ply: &dyn Ply, thread: u64, mut dice: StdRng) -> usize {
    let (name, start) = (format!("f{}", thread / 2), thread as usize % 2 * PLOT);
    let handle = ply.root().lookup(name.as_ref()).unwrap().node.open(Access::Write).unwrap();
    let (mut known, mut checks) = (vec![Some(0); PLOT], 0);
    let mut unsynced = Vec::new();
    for _ in 0..60 {
        let at = dice.random_range(0..PLOT);
        let range = at..PLOT.min(at + dice.random_range(1..90_000));
        let done = match dice.random_range(0..8) {
            0 => {
                let (ballast, root) = (format!("ballast{thread}"), ply.root());
                let _ = root.unlink(ballast.as_ref()).or_else(|_| save(ply, &ballast, &noise(0, 700_000)));
                Ok(())
            }
            1..3 => handle.sync(true).map(|()| {
                let stored = plot(&*line.copy().open(Access::Read), &name, start);
                assert!(
                    known.iter().zip(stored).all(|(known, stored)| known.is_none_or(|byte| byte == stored))
                );
                unsynced.clear();
                checks += 1;
            }),
            kind => {
                let bytes = if kind < 5 { prose } else { noise }(dice.random(), range.len());
                let written = handle.write_at((start + at) as u64, &bytes);
                known.splice(range.clone(), bytes.iter().map(|&byte| written.is_ok().then_some(byte)));
                unsynced.push(range);
                written
            }
        };
        match done {
            Err(error) if error.is(Errno::NOSPC) => {
                unsynced.drain(..).for_each(|range| known[range].fill(None))
            }
            Err(error) => assert!(error.is(Errno::IO) && !error.is_damage(), "{error}"),
            Ok(()) => {}
        }
    }
    checks
}

#[test]
fn nothing_synced_is_lost_and_nothing_is_left_behind() {
    for seed in seeds(4) {
        println!("seed {seed}");
        let (line, mut dice, mut options) =
            (Line::new(), StdRng::seed_from_u64(seed), options(Access::Write));
        options.background = true;
        line.switches.lock().reach = dice.random::<bool>().then_some(Reach::Ranges);
        line.switches.lock().holds =
            [None, Some(Hold::Allocated), None, Some(Hold::Counted)][seed as usize % 4];
        let (empty, ply) = (line.objects.used(), line.try_open(options.clone()).unwrap());
        (0..THREADS / 2).for_each(|index| save(&*ply, &format!("f{index}"), b"").unwrap());
        let mut switches = line.switches.lock();
        switches.capacity = Some(empty + dice.random_range(1 << 20..5 << 20));
        switches.flaky = Some((dice.random_range(10..100), StdRng::seed_from_u64(seed)));
        drop(switches);
        let checks: usize = thread::scope(|scope| {
            let start = |thread| {
                let (line, ply, dice) = (&line, Arc::clone(&ply), StdRng::seed_from_u64(dice.random()));
                scope.spawn(move || work(line, &*ply, thread, dice))
            };
            let threads: Vec<_> = (0..THREADS).map(start).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        assert!(checks > 0);

        line.switches.lock().flaky = None;
        assert_eq!(inspect(&*line.copy().open(Access::Read), Inspect::Look), []);
        ply.root().list().unwrap().iter().for_each(|entry| ply.root().unlink(&entry.name).unwrap());
        ply.close().unwrap();
        let ply = line.try_open(options).unwrap();
        save(&*ply, "last", b"there is room again").unwrap();
        ply.root().unlink("last".as_ref()).unwrap();
        ply.close().unwrap();
        assert_eq!(line.objects.used(), empty);
    }
}
