//! Several keys in one tree. What an absent key hides must never be taken for damage, or lost.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use plyfs_core::{
    Access, Errno, Inspect, Kind, NewNode, Node, Ply, Rename, Result, SetXattr, Severity, tree,
};
use plyfs_crypto::Key;
use plyfs_plies::encrypt::{self, Keyring, Protection};
use plyfs_testkit::{MemoryStore, conform, noise, seeds};

fn key(number: u8) -> Key {
    Key::filled(|key| key.fill(number))
}

fn ring(store: &MemoryStore, keys: &[u8], transparent: bool) -> Arc<Keyring> {
    let mut options = encrypt::Options::default();
    options.transparent = transparent;
    let ring = Keyring::new(Arc::new(store.clone()), options);
    ring.expect(&[1, 2].map(|number| key(number).fingerprint()));
    keys.iter().for_each(|&number| assert!(ring.add(&key(number))));
    ring
}

fn names(directory: &dyn Node) -> Vec<String> {
    let mut names: Vec<_> =
        directory.list().unwrap().into_iter().map(|entry| entry.name.into_string().unwrap()).collect();
    names.sort();
    names
}

fn read(directory: &dyn Node, name: &str) -> Result<Vec<u8>> {
    tree::read_small(directory, name, 1 << 16)
}

fn errno<T>(result: Result<T>) -> Errno {
    result.err().expect("it should have failed").errno()
}

fn rename(from: &dyn Node, name: &str, to: &dyn Node, new_name: &str) -> Result<()> {
    from.rename(name.as_ref(), to, new_name.as_ref(), Rename::Replace)
}

/// `mine` and `work/old` are under key 1; `work` and `work/plan` under key 2.
fn two_keys() -> (MemoryStore, Arc<Keyring>, Arc<dyn Node>) {
    let store = MemoryStore::default();
    let ring = ring(&store, &[1, 2], false);
    let work = tree::subdirectory(&*ring.root(), "work", Access::Write).unwrap();
    tree::write_durably(&*ring.root(), "mine", b"mine").unwrap();
    tree::write_durably(&*work, "old", b"old").unwrap();
    work.set_xattr("user.k".as_ref(), b"v", SetXattr::Any).unwrap();
    ring.set_key(Path::new("work"), key(2).fingerprint()).unwrap();
    tree::write_durably(&*work, "plan", b"theirs").unwrap();
    (store, ring, work)
}

#[test]
fn a_ring_of_two_conforms() {
    let store = MemoryStore::default();
    conform(|| ring(&store, &[2, 1], true));
}

#[test]
fn each_key_shows_its_own_entries_and_a_new_one_takes_its_directorys() {
    let (store, both, work) = two_keys();
    let under = |path| both.protection(Path::new(path)).unwrap();
    assert_eq!(
        ["", "mine", "work", "work/old", "work/plan"].map(under),
        [1, 1, 2, 1, 2].map(|number| Protection::Key(key(number).fingerprint()))
    );
    let target = "t".repeat(2000);
    both.root().create("link".as_ref(), &NewNode::symlink(target.as_ref())).unwrap();
    work.create("link".as_ref(), &NewNode::symlink(target.as_ref())).unwrap();

    assert_eq!(names(&*ring(&store, &[1], false).root()), ["link", "mine"]);
    let second = ring(&store, &[2], false);
    let work = second.root().lookup("work".as_ref()).unwrap().node;
    assert_eq!(
        (names(&*second.root()), names(&*work)),
        (vec!["work".into()], vec!["link".into(), "plan".into()])
    );
    assert_eq!(work.lookup("link".as_ref()).unwrap().node.read_link().unwrap(), *target);
    assert_eq!((work.list_xattrs().unwrap().len(), work.xattr("user.k".as_ref()).unwrap()), (1, b"v".into()));
}

#[test]
fn hidden_entries_survive_rmdir_and_repair() {
    let (store, ..) = two_keys();
    let second = ring(&store, &[2], false);
    let work = second.root().lookup("work".as_ref()).unwrap().node;
    work.unlink("plan".as_ref()).unwrap();
    assert_eq!(errno(second.root().rmdir("work".as_ref())), Errno::NOTEMPTY);
    for node in [second.root(), work] {
        let findings = node.inspect(Inspect::Repair, None).unwrap();
        assert!(findings.len() == 1 && findings[0].severity == Severity::Notice, "{findings:?}");
    }
    let both = ring(&store, &[1, 2], false);
    assert_eq!(read(&*both.root().lookup("work".as_ref()).unwrap().node, "old").unwrap(), b"old");
}

#[test]
fn an_entry_that_has_lost_its_name_is_not_given_up_for_being_under_another_key() {
    for keys in [&[1][..], &[1, 2], &[2, 1]] {
        let store = MemoryStore::default();
        let top = ring(&store, &[2], false).root();
        tree::write_durably(&*top, "f".repeat(200), b"theirs").unwrap();
        let file = top.lookup("f".repeat(200).as_ref()).unwrap().node;
        file.set_xattr("user.k".as_ref(), b"v", SetXattr::Any).unwrap();
        top.create("l".repeat(200).as_ref(), &NewNode::symlink("target".as_ref())).unwrap();
        for side in names(&*store.root()).iter().filter(|name| name.starts_with('1')) {
            store.root().unlink(side.as_ref()).unwrap();
            let spares =
                store.private(plyfs_core::Access::Read).unwrap().lookup("long-names".as_ref()).unwrap().node;
            spares.lookup("used".as_ref()).unwrap().node.unlink(side.as_ref()).unwrap();
        }
        // With the keys at hand, and then with all.
        let entries = [keys, &[1, 2]].map(|keys| {
            let top = ring(&store, keys, false).root();
            top.inspect(Inspect::Repair, None).unwrap();
            let entries: Vec<_> =
                names(&*top).iter().map(|name| top.lookup(name.as_ref()).unwrap().node).collect();
            entries.iter().for_each(|node| drop(node.inspect(Inspect::Repair, None).unwrap()));
            entries
        });
        let of_kind = |kind| entries[1].iter().find(|node| node.kind() == kind).unwrap();
        assert_eq!(crate::read(&**of_kind(Kind::File)).unwrap(), b"theirs");
        assert_eq!(of_kind(Kind::File).xattr("user.k".as_ref()).unwrap(), b"v");
        assert_eq!(of_kind(Kind::Symlink).read_link().unwrap(), "target");
    }
}

#[test]
fn an_entry_never_changes_key_by_moving() {
    let (_, ring, work) = two_keys();
    let (root, mine) = (ring.root(), ring.root().lookup("mine".as_ref()).unwrap().node);
    assert_eq!(errno(rename(&*root, "mine", &*work, "mine")), Errno::XDEV);
    assert_eq!(errno(rename(&*work, "plan", &*root, "plan")), Errno::XDEV);
    assert_eq!(errno(work.link("mine".as_ref(), &*mine)), Errno::XDEV);
    assert_eq!(errno(work.create("old".as_ref(), &NewNode::new(Kind::File, 0o600))), Errno::EXIST);
    rename(&*work, "old", &*work, "older").unwrap();
    assert_eq!(ring.protection(Path::new("work/older")).unwrap(), Protection::Key(key(1).fingerprint()));
    // As an editor saves.
    rename(&*work, "plan", &*work, "older").unwrap();
    assert_eq!((names(&*work), read(&*work, "older").unwrap()), (vec!["older".into()], b"theirs".into()));
}

#[test]
fn removing_a_key_fails_its_open_files_and_loses_nothing() {
    let (_, ring, work) = two_keys();
    let (theirs, mine) =
        (tree::open_or_create(&*work, "plan").unwrap(), tree::open_or_create(&*ring.root(), "mine").unwrap());
    theirs.write_at(0, &noise(1, 9000)).unwrap();
    assert!(ring.remove(key(2).fingerprint()) && !ring.remove(key(2).fingerprint()));
    assert_eq!([errno(theirs.read_at(0, &mut [0])), errno(theirs.write_at(0, b"x"))], [Errno::NOKEY; 2]);
    assert_eq!(errno(tree::open_or_create(&*work, "new")), Errno::NOKEY);
    assert_eq!((names(&*ring.root()), mine.len().unwrap()), (vec!["mine".into()], 4));
    drop(theirs);
    ring.add(&key(2));
    assert_eq!(read(&*work, "plan").unwrap(), noise(1, 9000));
    assert_eq!(work.lookup("plan".as_ref()).unwrap().node.inspect(Inspect::Look, None).unwrap(), []);
}

#[test]
fn with_no_key_the_tree_is_read_only_and_shows_stored_names() {
    let (store, ..) = two_keys();
    let (locked, stored) = (ring(&store, &[], false), names(&*store.root()));
    let root = locked.root();
    assert_eq!(names(&*root), stored);
    let held: Vec<_> = stored.iter().map(|name| root.lookup(name.as_ref()).unwrap()).collect();
    let file = held.iter().find(|found| found.attr.kind == Kind::File).unwrap();
    assert_eq!((file.attr.size, errno(file.node.open(Access::Read))), (4, Errno::NOKEY));
    assert_eq!(
        [errno(root.unlink(stored[0].as_ref())), errno(tree::open_or_create(&*root, "new"))],
        [Errno::ROFS; 2]
    );
    locked.add(&key(2));
    assert_eq!(read(&*root.lookup("work".as_ref()).unwrap().node, "plan").unwrap(), b"theirs");
}

#[test]
fn a_transparent_ring_shows_plain_entries_and_encrypts_new_ones() {
    let store = MemoryStore::default();
    let old = tree::subdirectory(&*store.root(), "old", Access::Write).unwrap();
    ["kept", "saved", ".DS_Store"]
        .into_iter()
        .for_each(|name| tree::write_durably(&*old, name, b"plain").unwrap());
    let ring = ring(&store, &[1], true);
    let top = ring.root().lookup("old".as_ref()).unwrap().node;
    tree::write_durably(&*top, "draft", b"secret").unwrap();
    rename(&*top, "draft", &*top, "saved").unwrap();
    assert_eq!(
        (names(&*top), read(&*top, "kept").unwrap()),
        ([".DS_Store", "kept", "saved"].map(String::from).into(), b"plain".into())
    );
    assert_eq!(
        (read(&*top, "saved").unwrap(), errno(read(&*old, "saved"))),
        (b"secret".into(), Errno::NOENT)
    );
    assert_eq!(ring.protection(Path::new("old/kept")).unwrap(), Protection::Plain);
    ring.set_key(Path::new("old"), key(1).fingerprint()).unwrap();
    assert_eq!((errno(store.root().lookup("old".as_ref())), names(&*top).len()), (Errno::NOENT, 3));
}

/// Keys come and go while files are written and removed. Each name must show exactly when its key is there.
#[test]
fn random_changes_of_keys_match_a_model() {
    for seed in seeds(30) {
        let (store, mut model, mut held) =
            (MemoryStore::default(), BTreeMap::<String, (u8, Vec<u8>)>::new(), Vec::new());
        let ring = ring(&store, &[], false);
        for (step, roll) in noise(seed, 180).chunks(3).enumerate() {
            let (number, root) = (1 + roll[1] % 2, ring.root());
            let name = format!("{}{}", "n".repeat(usize::from(roll[1] % 3) * 60), roll[2] % 4);
            let visible = model.get(&name).map(|(owner, _)| held.contains(owner));
            match roll[0] % 5 {
                0 if ring.add(&key(number)) => held.push(number),
                1 if ring.remove(key(number).fingerprint()) => held.retain(|&other| other != number),
                2 | 3 if !held.is_empty() && visible != Some(false) => {
                    let content = noise(seed + step as u64, usize::from(roll[2]) * 40);
                    tree::write_durably(&*root, &name, &content).unwrap();
                    model.entry(name).or_insert((held[0], Vec::new())).1 = content;
                }
                4 if visible == Some(true) => {
                    root.unlink(name.as_ref()).map(|()| _ = model.remove(&name)).unwrap()
                }
                _ => {}
            }
            if !held.is_empty() {
                let found: Vec<_> =
                    names(&*root).into_iter().map(|name| (read(&*root, &name).unwrap(), name)).collect();
                let shown = model.iter().filter(|(_, (owner, _))| held.contains(owner));
                assert!(
                    found.into_iter().eq(shown.map(|(name, (_, content))| (content.clone(), name.clone()))),
                    "seed {seed}, step {step}"
                );
            }
        }
    }
}
