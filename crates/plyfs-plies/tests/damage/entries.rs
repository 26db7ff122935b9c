//! Damaged names, symlinks and extended attributes.

use std::ffi::OsString;

use plyfs_core::{Access, Inspect, Kind, NewNode, Ply, Rename, SetXattr, tree};
use plyfs_crypto::Cipher;

use crate::{Volume, damage, entry, inspect, names, read};

/// The same base 32 or base 64 text with another character in the middle.
fn altered(text: &OsString) -> OsString {
    let mut text = text.to_str().unwrap().to_owned();
    text.replace_range(20..21, if &text[20..21] == "a" { "b" } else { "a" });
    text.into()
}

#[test]
fn a_spoilt_name_hides_its_entry_until_it_is_given_another() {
    let volume = Volume::new(Cipher::standard(), true);
    let folder = tree::subdirectory(&*volume.top(), "folder", Access::Write).unwrap();
    tree::write_durably(&*folder, "inner", b"kept").unwrap();
    let (store, stored) = (volume.store_top(), names(&*volume.store_top()).remove(0));
    store.rename(&stored, &*store, &altered(&stored), Rename::NoReplace).unwrap();
    tree::write_durably(&*volume.top(), "other", b"").unwrap();

    let top = volume.top();
    assert_eq!(damage(&*top, Inspect::Look)[0].entry, Some(altered(&stored)));
    assert_eq!(names(&*top), ["other"]);
    assert_eq!(damage(&*top, Inspect::Repair).len(), 1);
    let recovered = entry(&*top, &names(&*top)[1]);
    assert_eq!(read(&*entry(&*recovered, "inner")).unwrap(), b"kept");
    assert_eq!([volume.top(), recovered].map(|node| inspect(&*node, Inspect::Look)), [[], []]);
}

#[test]
fn an_entry_outlives_its_side_file() {
    for (spoilt, how) in [(false, Inspect::Repair), (true, Inspect::Repair), (false, Inspect::Look)] {
        let volume = Volume::new(Cipher::standard(), true);
        tree::write_durably(&*volume.top(), "n".repeat(200), b"kept").unwrap();
        let (store, side) = (volume.store_top(), names(&*volume.store_top()).remove(1));
        let spares = entry(&*entry(&*volume.store.private(Access::Read).unwrap(), "long-names"), "used");
        // With its spare, the side file comes back by itself.
        for loses_spare in [false, true] {
            assert_eq!(names(&*volume.top()), ["n".repeat(200).as_str()]);
            assert!(entry(&*store, &side).attr().unwrap().size > 200);
            if spoilt { tree::write_durably(&*store, &side, b"junk") } else { store.unlink(&side) }.unwrap();
            loses_spare.then(|| spares.unlink(&side).unwrap());
        }

        let top = volume.top();
        let hash = names(&*top).remove(0);
        assert_eq!(read(&*entry(&*top, &hash)).unwrap(), b"kept");
        assert_eq!(damage(&*top, how)[0].entry.as_ref(), Some(&hash));
        if how == Inspect::Repair {
            let name = names(&*top).remove(0);
            assert!(name.to_str().unwrap().starts_with("recovered-"));
            assert_eq!(read(&*entry(&*top, name)).unwrap(), b"kept");
            assert_eq!(names(&*store).contains(&side), spoilt);
        } else {
            top.unlink(&hash).unwrap();
        }
        assert_eq!(damage(&*volume.top(), Inspect::Look), []);
    }
}

#[test]
fn a_spoilt_symlink_is_moved_aside_under_each_of_its_names() {
    for (plain_names, target_len) in [(true, 30), (true, 3000), (false, 30)] {
        let volume = Volume::new(Cipher::standard(), !plain_names);
        let (store, target) = (volume.store_top(), OsString::from("t".repeat(target_len)));
        volume.top().create("bad".as_ref(), &NewNode::symlink(&target)).unwrap();
        let stored = names(&*store).remove(0);
        let spoilt = altered(&entry(&*store, &stored).read_link().unwrap());
        store.unlink(&stored).and_then(|()| store.create(&stored, &NewNode::symlink(&spoilt))).unwrap();

        let top = volume.top();
        let bad = entry(&*top, "bad");
        top.link("twin".as_ref(), &*bad).unwrap();
        top.create("good".as_ref(), &NewNode::symlink(&target)).unwrap();
        assert!(bad.read_link().unwrap_err().is_damage());
        assert_eq!((damage(&*top, Inspect::Look).len(), damage(&*bad, Inspect::Look).len()), (0, 1));

        assert_eq!(damage(&*top, Inspect::Repair).len(), 2);
        assert_eq!(names(&*top), ["good"]);
        assert_eq!(entry(&*top, "good").read_link().unwrap(), target);
        assert_eq!(bad.attr().unwrap().links, 2, "it was deleted");
        if plain_names {
            assert_eq!(volume.quarantined()[0].read_link().unwrap(), spoilt);
        }
    }
}

#[test]
fn a_long_symlink_that_lost_its_file_is_damaged() {
    let volume = Volume::new(Cipher::standard(), false);
    let link =
        volume.top().create("link".as_ref(), &NewNode::symlink("t".repeat(3000).as_ref())).unwrap().node;
    let files = entry(&*volume.store.private(Access::Read).unwrap(), "symlinks");
    files.unlink(&names(&*files)[0]).unwrap();
    assert_eq!(damage(&*link, Inspect::Look).len(), 1);
    volume.top().unlink("link".as_ref()).unwrap();
}

#[test]
fn a_spoilt_or_moved_attribute_goes_to_the_quarantine() {
    for (kind, moved) in [(Kind::File, false), (Kind::File, true), (Kind::Directory, false)] {
        let volume = Volume::new(Cipher::standard(), false);
        let node = volume.top().create("node".as_ref(), &NewNode::new(kind, 0o700)).unwrap().node;
        let stored = entry(&*volume.store_top(), "node");
        node.set_xattr("user.bad".as_ref(), b"1", SetXattr::Any).unwrap();
        let bad = stored.list_xattrs().unwrap().remove(0);
        node.set_xattr("user.good".as_ref(), b"2", SetXattr::Any).unwrap();
        let good = stored.list_xattrs().unwrap().into_iter().find(|name| *name != bad).unwrap();
        let mut value = stored.xattr(if moved { &good } else { &bad }).unwrap();
        value[12] ^= u8::from(!moved);
        stored.set_xattr(&bad, &value, SetXattr::Any).unwrap();

        assert!(node.xattr("user.bad".as_ref()).unwrap_err().is_damage());
        assert_eq!([Inspect::Look, Inspect::Repair].map(|how| damage(&*node, how).len()), [1, 1]);
        assert_eq!(inspect(&*node, Inspect::Look), []);
        assert_eq!(node.xattr("user.good".as_ref()).unwrap(), b"2");
        assert_eq!(
            read(&*volume.quarantined()[0]).unwrap(),
            [bad.as_encoded_bytes(), b"\n", &value].concat()
        );
    }
}
