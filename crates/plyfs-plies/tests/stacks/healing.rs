//! Silent damage to one store is read around, found and repaired.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use plyfs_core::{Access, Inspect, SetXattr};
use plyfs_testkit::noise;

use crate::rig::{Rig, Running};
use crate::shapes;

const STACKS: [&str; 2] = ["e(m(.,.))", "m(e(.),e(.))"];

pub fn put(path: &Path, offset: u64, bytes: &[u8]) {
    File::options().write(true).open(path).unwrap().write_all_at(bytes, offset).unwrap();
}

fn last_page(path: &Path) -> u64 {
    (fs::metadata(path).unwrap().len() / 4096 - 1) * 4096
}

type Damage = (&'static str, fn(&Path));

pub const DAMAGE: [Damage; 9] = [
    ("a changed page", |path| put(path, 5 * 4096 + 77, b"rot")),
    ("a zeroed page", |path| put(path, 7 * 4096, &[0; 4096])),
    ("a changed first page", |path| put(path, 20, b"rot")),
    ("a changed second page", |path| put(path, 4096 + 20, b"rot")),
    ("a changed last page", |path| put(path, last_page(path) + 9, b"rot")),
    ("a cut", |path| File::options().write(true).open(path).unwrap().set_len(3 * 4096).unwrap()),
    ("an emptied file", |path| fs::write(path, b"").unwrap()),
    ("a deleted file", |path| fs::remove_file(path).unwrap()),
    ("a deleted directory", |path| fs::remove_dir_all(path.parent().unwrap()).unwrap()),
];

pub fn fill(running: &Running) {
    running.write("d/large", 0, &noise(1, 150_000));
    running.write(&format!("d/{}", "long".repeat(50)), 0, b"small");
    running.node("d/large").set_xattr("user.k".as_ref(), b"v", SetXattr::Any).unwrap();
    running.symlink("d/link", "large");
}

fn filled(text: &str) -> Rig {
    let rig = Rig::new(text);
    fill(&rig.open());
    rig
}

#[test]
fn any_damage_to_one_store_is_read_around_and_repaired() {
    for text in STACKS {
        let rig = filled(text);
        let expected = rig.open().contents();
        for (store, (name, damage)) in
            (0..shapes::stores(text)).flat_map(|store| DAMAGE.map(|damage| (store, damage)))
        {
            println!("{name} in store {store}");
            damage(&rig.largest(store));
            assert_eq!(rig.try_open(Access::Read, false).unwrap().contents(), expected);
            assert_ne!(rig.check(Inspect::Look), []);
            let left: Vec<_> =
                rig.check(Inspect::Repair).into_iter().filter(|finding| finding.repair.is_none()).collect();
            assert_eq!((left, rig.check(Inspect::Look)), (vec![], vec![]));
            assert_eq!(rig.open().contents(), expected);
        }
    }
}

#[test]
fn reading_mends_the_page_that_it_had_to_read_around() {
    for text in STACKS {
        let rig = filled(text);
        let expected = rig.open().contents();
        for (_, damage) in &DAMAGE[..2] {
            damage(&rig.largest(0));
            let mtime = || rig.largest(0).metadata().unwrap().modified().unwrap();
            let before = mtime();
            assert_eq!(rig.open().contents(), expected);
            assert_eq!((rig.check(Inspect::Look), mtime()), (vec![], before));
        }
    }
}

#[test]
fn every_store_may_have_lost_another_page() {
    for text in STACKS {
        let rig = filled(text);
        let expected = rig.open().contents();
        (0..shapes::stores(text))
            .for_each(|store| put(&rig.largest(store), (3 + 4 * store as u64) * 4096 + 50, b"rot"));
        assert_eq!(rig.try_open(Access::Read, false).unwrap().contents(), expected);
        rig.check(Inspect::Repair);
        assert_eq!((rig.check(Inspect::Look), rig.open().contents()), (vec![], expected));
    }
}

#[test]
fn a_spoilt_copy_does_not_win_by_being_longer() {
    let spoilers: [fn(&Path); 3] = [
        |path| fs::write(path, noise(7, 300_000)).unwrap(),
        |path| fs::write(path, [0; 300_000]).unwrap(),
        |path| [5 * 4096, 200_000].into_iter().for_each(|at| put(path, at, &noise(7, 9000))),
    ];
    for (store, spoil) in (0..2).flat_map(|store| spoilers.map(|spoil| (store, spoil))) {
        let rig = filled("e(m(.,.))");
        // With two names, a copy is replaced where it is.
        rig.open().link("d/large", "twin");
        let expected = rig.open().contents();
        spoil(&rig.largest(store));
        let (running, mut start) = (rig.try_open(Access::Read, false).unwrap(), vec![0; 4000]);
        running.node("twin").open(Access::Read).unwrap().read_at(0, &mut start).unwrap();
        assert!(start == noise(1, 150_000)[..4000]);
        rig.check(Inspect::Repair);
        assert_eq!((rig.check(Inspect::Look), rig.open().contents()), (vec![], expected));
    }
}

#[test]
fn an_older_and_shorter_copy_is_replaced_and_kept() {
    for text in ["e(m(.,.))", "e(m(.,.,.))", "m(e(.),e(.))"] {
        for (store, linked) in [(0, false), (0, true), (1, false), (1, true)] {
            let rig = filled(text);
            let old = fs::read(rig.largest(store)).unwrap();
            rig.open().write("d/large", 100_000, &noise(2, 90_000));
            if linked {
                rig.open().link("d/large", "twin");
            }
            let expected = rig.open().contents();
            fs::write(rig.largest(store), &old).unwrap();
            rig.check(Inspect::Repair);
            assert_eq!((rig.check(Inspect::Look), rig.open().contents()), (vec![], expected));
            if text.starts_with('e') {
                let aside = fs::read_dir(rig.store(store).join(".plyfs/plies/aside-0")).unwrap();
                assert!(aside.flatten().any(|kept| fs::read(kept.path()).unwrap() == old));
            }
        }
    }
}

#[test]
fn what_a_mirror_keeps_of_plain_files_is_closed_to_other_users() {
    use std::os::unix::fs::MetadataExt;
    let rig = filled("m(.,.,.)");
    DAMAGE[0].1(&rig.largest(0));
    rig.check(Inspect::Repair);
    assert_eq!(rig.store(0).join(".plyfs/plies/aside-0").metadata().unwrap().mode() & 0o077, 0);
}

#[test]
fn without_authentication_only_a_majority_decides() {
    for (text, decided) in [("m(.,.)", false), ("m(.,.,.)", true)] {
        let rig = filled(text);
        let (expected, good) = (rig.open().contents(), fs::read(rig.largest(1)).unwrap());
        DAMAGE[0].1(&rig.largest(0));
        assert_eq!(
            rig.check(Inspect::Repair).iter().map(|finding| finding.repair.is_some()).collect::<Vec<_>>(),
            [decided]
        );
        assert_eq!(rig.open().contents() == expected, decided);
        assert!(fs::read(rig.largest(1)).unwrap() == good);
    }
}

#[test]
fn a_restored_name_is_one_file_with_the_others_again() {
    for text in ["m(.,.)", "m(.,.,.)"] {
        for (store, lost) in [(0, "d/a"), (1, "d/a"), (0, "d"), (1, "d")] {
            let rig = Rig::new(text);
            rig.open().write("d/a", 0, &noise(1, 20_000));
            rig.open().link("d/a", "e/b");
            let path = rig.store(store).join(lost);
            fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
            assert!(rig.check(Inspect::Repair).iter().all(|finding| finding.repair.is_some()));
            rig.open().write("e/b", 0, &noise(2, 20_000));
            let contents = rig.without(&[1 - store]).try_open(Access::Read, false).unwrap().contents();
            assert_eq!(contents["/d/a"], contents["/e/b"], "{lost} of store {store}");
        }
    }
}
