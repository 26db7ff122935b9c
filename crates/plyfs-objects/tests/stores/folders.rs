//! What others may leave in the folder of a `packed:` or `album:` store.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use plyfs_core::Errno;
use plyfs_objects::SIZES;
use plyfs_objects::store::{Hold, LONGEST, Put, Settings, Url, WHOLE};
use plyfs_testkit::noise;
use rustix::fs::{CWD, FileType, Mode, mknodat};
use tempfile::TempDir;

use crate::suite::{holds, lists, lists_log};
use crate::{fails, local, log_name, name};

#[test]
fn planted_files_give_damage_and_strangers_are_left_out() {
    for (scheme, suffix) in [("packed", ""), ("album", ".png")] {
        let folder = TempDir::new().unwrap();
        let store = local(scheme, folder.path());
        let path = |number| folder.path().join(format!("{}{suffix}", name(number)));
        fs::write(folder.path().join("holiday.png"), "").unwrap();
        symlink("holiday.png", path(0)).unwrap();
        fs::create_dir(path(1)).unwrap();
        mknodat(CWD, path(2), FileType::Fifo, Mode::RWXU, 0).unwrap();
        File::create(path(3)).unwrap().set_len(1 << 40).unwrap();
        for number in 0..3 {
            assert!(store.get(&name(number), 0..100).unwrap_err().is_damage());
        }
        assert_eq!(store.get(&name(3), WHOLE).map_or(LONGEST, |bytes| bytes.len()), LONGEST);
        lists(&store, (0..4).map(name));
    }
}

#[test]
fn only_a_dead_writers_temporary_file_is_swept() {
    let folder = TempDir::new().unwrap();
    let [dead, live, foreign] =
        ["0".repeat(32), "1".repeat(32), "film".into()].map(|stem| folder.path().join(stem + ".part"));
    let files = [&dead, &live, &foreign].map(|path| File::create(path).unwrap());
    files[1].lock().unwrap();
    let store = local("packed", folder.path());
    lists(&store, []);
    assert!(dead.exists(), "a reader must change nothing");
    store.put(&name(0), &noise(0, SIZES[0]), Put::New).unwrap();
    assert_eq!([dead, live, foreign].map(|path| path.exists()), [false, true, true]);
}

#[test]
fn room_shows_in_no_listing_and_becomes_an_object_of_any_size() {
    for scheme in ["packed", "album"] {
        let folder = TempDir::new().unwrap();
        let store = local(scheme, folder.path());
        for (number, size) in (0..).zip([SIZES[0], SIZES[2], SIZES[3]]) {
            let (mut room, object) = (store.room().unwrap(), noise(number, size));
            assert_eq!(room.hold(SIZES[2]).unwrap(), Hold::Allocated);
            assert_eq!(folder.path().read_dir().unwrap().count() as u64, number);
            if number > 0 {
                assert!(room.put(&name(0), &object, Put::New).unwrap_err().is(Errno::EXIST));
            }
            room.put(&name(number), &object, Put::New).unwrap();
            assert!(store.get(&name(number), WHOLE).unwrap() == object);
        }
        assert_eq!(folder.path().read_dir().unwrap().count(), 3);
    }
}

#[test]
fn the_log_is_made_by_a_room_and_leaves_out_a_sync_clients_litter() {
    let folder = TempDir::new().unwrap();
    let (store, log, object) =
        (local("packed", folder.path()), folder.path().join("log"), noise(0, SIZES[0]));
    let mut room = store.room().unwrap();
    room.hold(SIZES[1]).unwrap();
    lists_log(&store, []);
    assert!(!log.exists(), "only a put into the log makes it");
    room.put(&log_name(0), &object, Put::New).unwrap();
    for litter in [".syncthing.#.tmp", "#.sync-conflict-20260101-120000-ABCDEFG", "# (1)", ".DS_Store"] {
        fs::write(log.join(litter.replace('#', &name(1).to_string())), "").unwrap();
    }
    lists_log(&store, [log_name(0)]);
    holds(&store, &log_name(0), &object, WHOLE);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_symlink_in_the_place_of_the_log_is_not_followed() {
    let (folder, elsewhere) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    symlink(elsewhere.path(), folder.path().join("log")).unwrap();
    let store = local("packed", folder.path());
    fails(store.put(&log_name(0), &noise(0, SIZES[0]), Put::New), Errno::IO, "cannot write");
    fails(store.list_log(), Errno::IO, "cannot list");
    assert_eq!(elsewhere.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_missing_folder_is_made_only_on_request() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("a/b");
    let url = Url::parse(format!("packed:{}", path.display())).unwrap().unwrap();
    fails(url.open(&Settings::default()), Errno::NOENT, "does not exist");
    local("packed", &path);
    lists(&url.open(&Settings::default()).unwrap(), []);
}
