//! Reading directories, through the kernel's cache of them and past it.

use std::collections::BTreeSet;
use std::fs;
use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};
use std::time::Duration;

use plyfs_testkit::{noise, seeds};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::harness::{Setup, Volume};

#[test]
fn an_entry_that_stays_is_listed_once_whatever_else_happens() {
    let volume = Volume::new();
    let folder = volume.path("");
    let lasting: BTreeSet<_> = (0..1500).map(|index| format!("{index:0100}")).collect();
    lasting.iter().for_each(|name| fs::write(folder.join(name), "").unwrap());
    let names =
        || fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    for seed in seeds(4) {
        let mut dice = noise(seed, 10_000).into_iter();
        // Every other reader starts in the cache.
        assert!(seed % 2 == 0 || names().count() >= lasting.len());
        let mut seen = Vec::new();
        for name in names().filter(|name| lasting.contains(name)) {
            seen.push(name);
            let other = folder.join(format!("other-{}", dice.next().unwrap() % 32));
            match dice.next().unwrap() {
                0 => assert!(names().count() >= lasting.len()),
                1 => assert!(names().next().is_some()),
                2..32 => fs::remove_file(&other).or_else(|_| fs::write(&other, "")).unwrap(),
                _ => {}
            }
            // Long enough for the cached listing to expire.
            if seed == 1 && seen.len() == 500 {
                std::thread::sleep(Duration::from_millis(1200));
            }
        }
        seen.sort();
        assert!(seen.iter().eq(&lasting), "seed {seed}: {} entries of {}", seen.len(), lasting.len());
    }
}

#[test]
fn an_entry_that_arrives_beneath_shows_even_if_the_time_is_set_back() {
    Volume::new().outside(
        r#"mkdir mount/folder
        touch mount/folder/file
        file=$(stored mount/folder/file) folder=$(stored mount/folder)
        arrive() { mv "$1" "$2"; touch -d @1000 "$folder"; }
        lists() { equal "$(ls mount/folder)" "$1"; }
        arrive "$file" away
        soon lists ''
        lists ''
        arrive away "$file"
        soon lists file"#,
    );
}

/// How often `work` has the daemon read a stored directory.
fn readings(stored: &Path, work: impl FnOnce()) -> usize {
    let watcher = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
    // Opens too, or the kernel would merge each close with the one before.
    inotify::add_watch(&watcher, stored, WatchFlags::OPEN | WatchFlags::CLOSE_NOWRITE).unwrap();
    work();
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut events = inotify::Reader::new(&watcher, &mut buffer);
    let mut count = 0;
    while let Ok(event) = events.next() {
        assert!(!event.events().contains(ReadFlags::QUEUE_OVERFLOW));
        count +=
            usize::from(event.file_name().is_none() && event.events().contains(ReadFlags::CLOSE_NOWRITE));
    }
    count
}

#[test]
fn a_directory_far_beyond_the_cache_is_not_read_again_and_again() {
    let mut volume = Volume::with(Setup { flags: &["-o", "cached_files=50"], ..Setup::default() });
    // Some sixteen replies, or more from a kernel before 6.16.
    volume.inside("mkdir wide; cd wide; seq -f %060g 2500 | xargs touch");
    let stored = PathBuf::from(volume.outside(r#"realpath "$(stored mount/wide)""#).trim());
    for command in ["ls -f wide", "ls -l wide", "find wide -size -2", "rm -rv wide"] {
        volume.remount();
        let count = readings(&stored, || assert!(volume.inside(command).lines().count() >= 2500));
        // Once for the entries, and once to move the atime.
        assert!((1..=2).contains(&count), "{command}: {count}");
    }
}
