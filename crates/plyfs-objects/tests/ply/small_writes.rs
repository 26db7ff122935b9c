//! Small and unaligned writes cost the store what large ones do.

use std::sync::Arc;

use plyfs_core::{Access, Ply};
use plyfs_objects::Objects;
use plyfs_testkit::noise;

use crate::rig::*;

/// Lines that shrink well together, and not one by one.
fn log(seed: u64, len: usize) -> Vec<u8> {
    let line = |byte| format!("the request for item {byte} was answered in time\n").into_bytes();
    noise(seed, len / 40).into_iter().flat_map(line).take(len).collect()
}

/// What `write` adds to a store: objects of its packs, and all objects.
fn cost(write: impl FnOnce(&Arc<Objects>), expected: &[(&str, &[u8])]) -> (u64, usize) {
    let (line, mut options) = (Line::new(), options(Access::Write));
    options.pack_size = 8 << 20;
    let (empty, ply) = (line.objects.used(), line.try_open(options).unwrap());
    write(&ply);
    let check =
        |ply: &dyn Ply| assert!(expected.iter().all(|(name, bytes)| load(ply, name).unwrap() == *bytes));
    check(&*ply);
    ply.close().unwrap();
    check(&*line.open(Access::Read));
    (ply.status().stored, line.objects.used() - empty)
}

#[test]
fn appends_to_two_files_in_turn_are_stored_like_whole_files() {
    for content in [log, noise] {
        let (one, two) = (content(1, 450_000), content(2, 450_000));
        let files = [("one", &one[..]), ("two", &two[..])];
        let in_steps = |step: usize| {
            let write = |ply: &Arc<Objects>| {
                for (at, (name, bytes)) in
                    (0..one.len()).step_by(step).flat_map(|at| files.map(|file| (at, file)))
                {
                    file(&**ply, name).write_at(at as u64, &bytes[at..bytes.len().min(at + step)]).unwrap();
                }
            };
            cost(write, &files)
        };
        let whole = in_steps(one.len());
        [100, 4096, 10_240].into_iter().for_each(|step| assert_eq!(in_steps(step), whole, "{step} bytes"));
    }
}

#[test]
fn bytes_that_are_written_again_and_again_are_stored_once() {
    let content = noise(1, 200_000);
    let files = [("file", &content[..])];
    // As an encrypt ply above does it: each append writes its whole page again, and then the first page.
    let write = |ply: &Arc<Objects>| {
        let file = file(&**ply, "file");
        for end in (100..=content.len()).step_by(100) {
            let start = (end - 100) / 4096 * 4096;
            file.write_at(start as u64, &content[start..end]).unwrap();
            file.write_at(0, &content[..end.min(4096)]).unwrap();
        }
    };
    assert_eq!(cost(write, &files), cost(|ply| save(&**ply, "file", &content).unwrap(), &files));
}

#[test]
fn compaction_joins_the_lines_of_a_log_that_were_synced_one_by_one() {
    let (line, content) = (Line::new(), log(1, 100_000));
    let ply = line.open(Access::Write);
    let file = file(&*ply, "log");
    for (index, bytes) in content.chunks(100).enumerate() {
        file.write_at(index as u64 * 100, bytes).and_then(|()| file.sync(true)).unwrap();
    }
    assert!(ply.status().stored < content.len() as u64 / 2, "{}", ply.status().stored);
    assert!(load(&*line.copy().open(Access::Read), "log").unwrap() == content);
}
