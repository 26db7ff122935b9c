//! Conflict copies of the volume file, and a volume file that changes beneath a mount.

use crate::keys::recover;
use crate::scene::{Outcome, Scene, VOLUME_FILE};

const COPY: &str = "vault/plyfs.sync-conflict-20300101-000000-AAAAAAA.toml";

fn passwd(scene: &Scene, old: &str, new: &str, flags: &str) -> Outcome {
    scene
        .run(&format!("passwd vault --passphrase-file {old} --new-passphrase-file {new} --kdf cheap {flags}"))
}

/// Two devices have changed `pw`, to `ours` and to `theirs`, and their volume files have these names.
fn diverged(ours: &str, theirs: &str) -> Scene {
    let scene = Scene::filled();
    let base = scene.read(VOLUME_FILE);
    let versions = ["ours", "theirs"].map(|name| {
        scene.write(name, name);
        scene.write(VOLUME_FILE, &base);
        passwd(&scene, "pw", name, "").ok();
        scene.read(VOLUME_FILE)
    });
    std::fs::remove_file(scene.path(VOLUME_FILE)).unwrap();
    scene.write(ours, &versions[0]);
    scene.write(theirs, &versions[1]);
    scene
}

fn assert_settled(scene: &Scene, working: &[&str], ended: &[&str]) {
    assert_eq!(scene.shell("ls vault | grep -i plyfs").ok().out, "plyfs.toml\n");
    working.iter().for_each(|secret| scene.opens_with(secret));
    for secret in ended {
        scene.try_mount(secret).fails(12, "wrong passphrase");
    }
}

#[test]
fn either_passphrase_opens_the_volume_until_the_conflict_is_settled() {
    for (ours, theirs) in [
        (VOLUME_FILE, COPY),
        (VOLUME_FILE, "vault/plyfs (Ann's conflicted copy 2030-01-01).toml"),
        (VOLUME_FILE, "vault/plyfs (conflicted copy 2030-01-01 093612).toml"),
        ("vault/plyfs.toml.conflict1", "vault/plyfs.toml.conflict2"),
        ("vault/plyfs.toml..path1", "vault/plyfs.toml..path2"),
        (VOLUME_FILE, "vault/PLYFS.TOML"),
        (VOLUME_FILE, "vault/plyfs-LAPTOP.toml"),
        ("vault/plyfs-LAPTOP-safeBackup-0001.toml", "vault/plyfs 2.toml"),
    ] {
        let scene = diverged(ours, theirs);
        scene.opens_with("ours");
        assert!(
            scene.run("check vault --json --passphrase-file ours").ok().says(theirs).out.contains(theirs)
        );
        scene.try_mount("theirs").ok().says(&format!("{theirs} is a conflict copy of the volume file"));
        assert!(scene.run("status vault").ok().out.contains(theirs));
        assert_eq!(scene.shell("ls -A mnt").ok().out, "note\n");
        scene.run("passwd vault").fails(1, "--conflicts keep");
        passwd(&scene, "theirs", "new", "--conflicts drop").ok();
        assert_eq!(scene.status()["volume_file"], serde_json::json!([]));
        scene.unmount();
        assert_settled(&scene, &["new"], &["pw", "ours", "theirs"]);
    }
}

#[test]
fn keeping_ends_only_the_passphrase_that_is_changed() {
    for (changed, other) in [("ours", "theirs"), ("theirs", "ours")] {
        let scene = diverged(VOLUME_FILE, COPY);
        passwd(&scene, changed, "new", "--conflicts keep").ok();
        assert_settled(&scene, &["new", other], &[changed]);
    }
}

#[test]
fn dropping_spares_a_passphrase_that_every_version_has() {
    let scene = Scene::filled();
    scene.write(COPY, scene.read(VOLUME_FILE));
    recover(&scene, "key").ok();
    scene.write("third", "third");
    passwd(&scene, "key", "third", "--conflicts drop").ok();
    assert_settled(&scene, &["pw", "third"], &["new"]);
}

#[test]
fn an_equal_copy_does_not_keep_the_old_passphrase_alive() {
    let scene = Scene::filled();
    scene.write(COPY, scene.read(VOLUME_FILE));
    passwd(&scene, "pw", "new", "").ok();
    assert_settled(&scene, &["new"], &["pw"]);
}

#[test]
fn a_copy_that_cannot_be_used_is_reported_and_left_alone() {
    let (scene, stranger) = (Scene::filled(), Scene::new());
    let costly = scene.read(VOLUME_FILE).replace("memory_kib = 64", "memory_kib = 2097152");
    let costly = costly.replace("passes = 1", "passes = 8");
    let slot = &costly[costly.find("[[slot]]").unwrap()..];
    for text in
        ["<<<".into(), "format = 7".into(), stranger.read(VOLUME_FILE), costly.clone() + &slot.repeat(7)]
    {
        scene.write(COPY, &text);
        passwd(&scene, "pw", "pw", "--conflicts drop").ok().says("cannot use it");
        scene.opens_with("pw");
        assert_eq!(scene.read(COPY), text);
    }
    scene.shell(&format!("rm {COPY}; mkfifo {COPY}")).ok();
    scene.opens_with("pw");
}

#[test]
fn a_copy_cannot_change_the_stack() {
    let scene = Scene::filled();
    scene.write(COPY, scene.read(VOLUME_FILE).replace("cipher =", "names = false\ncipher ="));
    scene.opens_with("pw");
    passwd(&scene, "pw", "new", "--conflicts drop").fails(1, "another stack");
    std::fs::remove_file(scene.path(VOLUME_FILE)).unwrap();
    scene.try_mount("pw").fails(1, "was altered");
}

#[test]
fn a_mount_outlives_its_volume_file_and_says_what_became_of_it() {
    let (scene, stranger) = (diverged("ours.toml", "theirs.toml"), Scene::new());
    scene.write("stranger.toml", stranger.read(VOLUME_FILE));
    scene.shell("cp ours.toml vault/plyfs.toml; cp ours pw").ok();
    scene.mount("");
    for (change, notice) in [
        ("cp stranger.toml vault/plyfs.toml", "another volume"),
        ("echo '<' > vault/plyfs.toml", "no longer usable"),
        ("rm vault/plyfs.toml", "is lost"),
        ("cp theirs.toml next; mv next vault/plyfs.toml", "[]"),
    ] {
        scene.shell(&format!("{change}; echo more >> mnt/log")).ok();
        assert!(scene.status()["volume_file"].to_string().contains(notice), "{change}");
    }
    scene.unmount();
    assert_eq!(scene.read(VOLUME_FILE), scene.read("theirs.toml"));
    assert_settled(&scene, &["theirs"], &["ours"]);
}

#[test]
fn a_file_that_is_only_named_like_a_copy_is_the_users() {
    Scene::new().script(
        r#"
        mv vault/plyfs.toml stranger.toml; folder='low = { kind = "folder", path = "." }'
        for top in 'kind = "encrypt", names = false' 'kind = "encrypt", transparent = true' 'kind = "trace"'; do
          rm -rf vault in/*; printf 'top = { %s, over = "low" }\n%s\n' "$top" "$folder" > stack
          ply init vault --stack stack --kdf cheap
          echo mine > in/plyfs-notes.toml; cp stranger.toml in/plyfs-other.toml; cp vault/plyfs.toml in/plyfs-backup.toml
          ply import vault in
          if [[ $top == *transparent* ]]; then cp stranger.toml in/plyfs-plain.toml; cp stranger.toml vault/plyfs-plain.toml; fi
          ply passwd vault --new-passphrase-file new --kdf cheap --conflicts drop 2> said; status 1 grep conflict said
          status 12 ply ls vault
          by new passwd vault --new-passphrase-file pw --kdf cheap; whole vault
        done
        "#,
    );
}
