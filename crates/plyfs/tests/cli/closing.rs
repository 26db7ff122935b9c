//! Closing a volume that has object stores, as every command that writes does last.

use std::fs;

use plyfs_core::{Kind, NewNode, Ply};
use plyfs_volume::{Access, Secret, Sharing, Volume};

use crate::scene::Scene;

#[test]
fn a_second_close_gives_the_outcome_of_the_first() {
    for (stores, gone) in [
        ("--mirror packed:a packed:b", &[][..]),
        ("--mirror packed:a packed:b", &["a"]),
        ("--mirror packed:a packed:b", &["a", "b"]),
        ("--split packed:a packed:b", &["b"]),
        ("--erasure packed:a packed:b packed:c", &["b", "c"]),
    ] {
        let scene = Scene::empty();
        // Deniable, or this process would leave its state in the real home folder.
        scene.run(&format!("init vault {stores} --deniable --kdf cheap --passphrase-file pw")).ok();
        let volume = Volume::open(&scene.path("vault")).unwrap();
        let unlocked = volume.unlock(&Secret::new(b"correct horse").unwrap()).unwrap();
        let ply = volume.claim(Access::Write, Sharing::Alone).unwrap().assemble(&unlocked).unwrap();
        let (_, file) =
            ply.root().create_open(Some("file".as_ref()), &NewNode::new(Kind::File, 0o600)).unwrap();
        file.write_at(0, b"unsent").unwrap();
        drop(file);
        gone.iter().for_each(|store| fs::remove_dir_all(scene.path(store)).unwrap());

        let [first, second] = [(); 2].map(|()| ply.close().map_err(|error| error.to_string()));
        assert_eq!(
            first.is_ok(),
            stores.starts_with("--mirror") && gone.len() < 2,
            "{stores} {gone:?}: {first:?}"
        );
        assert_eq!(first, second, "{stores} {gone:?}");
    }
}
