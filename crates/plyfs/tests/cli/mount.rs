use std::fs::{self, File};
use std::io::{ErrorKind, Write};

use rustix::process::Signal;

use crate::scene::{Outcome, Scene, eventually, is_running, signal};

#[test]
fn unmount_returns_when_the_daemon_is_gone() {
    let scene = Scene::new();
    let daemon = scene.mount("--threads 2 -o noexec,nosuid");
    scene.write("mnt/note", "canary");
    scene.shell("grep \"$PWD/mnt \" /proc/mounts | grep -q noexec").ok();
    scene.run("unmount vault").fails(1, "/mnt`");
    scene.unmount();
    assert!(!is_running(daemon));
    scene.run("unmount mnt").fails(1, "not a plyfs mount");
    scene.opens_with("pw");
}

#[test]
fn a_wrong_passphrase_leaves_nothing() {
    let scene = Scene::new();
    scene.try_mount("new").fails(12, "wrong passphrase");
    assert!(!scene.path("mnt").exists());
}

#[test]
fn mistakes_are_reported_before_the_passphrase_is_asked_for() {
    let scene = Scene::new();
    scene.write("full/file", "");
    std::os::unix::fs::symlink("vault/.plyfs", scene.path("link")).unwrap();
    for (words, status, error) in [
        ("vault pw", 1, "Not a directory"),
        ("vault pw/below", 1, "cannot make the folder"),
        ("vault full", 1, "not empty"),
        ("vault vault/in/side", 1, "is inside the store"),
        ("vault link", 1, "is inside the store"),
        ("vault . -o nonempty", 1, "contains the store"),
        ("nowhere mnt", 1, "does not exist"),
        ("full mnt", 1, "not a volume"),
        ("vault/plyfs.toml mnt", 1, "not a folder"),
        ("vault mnt -o bogus", 2, "bogus"),
        ("vault mnt --idle 0s", 2, "1s"),
        ("vault mnt --threads 0", 2, "--threads"),
    ] {
        scene.run(&format!("mount {words}")).fails(status, error);
    }
    assert!(!scene.path("vault/in").exists());
    scene.run("mount vault full -o nonempty --passphrase-file pw").ok();
    scene.run("unmount full").ok();
}

#[test]
fn a_second_mount_is_refused_naming_the_first() {
    let scene = Scene::new();
    scene.run("init other --kdf cheap --passphrase-file pw").ok();
    for first in ["", "--read-only"] {
        let named =
            format!("already mounted on {} (process {})", scene.path("mnt").display(), scene.mount(first));
        for second in ["vault two", "vault two --read-only", "vault mnt", "other mnt"] {
            scene.run(&format!("mount {second}")).fails(1, &named);
        }
        scene.unmount();
    }
}

#[test]
fn a_program_that_has_the_volume_open_keeps_a_mount_out() {
    use plyfs_volume::{Access, ErrorKind, Secret};
    let scene = Scene::new();
    let open =
        |access| plyfs_volume::open(scene.path("vault"), &Secret::new(b"correct horse").unwrap(), access);
    let readers = [open(Access::Read).unwrap(), open(Access::Read).unwrap()];
    assert!(matches!(open(Access::Write).err().unwrap().kind(), ErrorKind::InUse { .. }));
    scene.run("mount vault mnt --read-only").fails(1, "is in use by");
    drop(readers);
    scene.mount("");
    assert!(open(Access::Read).is_err());
    scene.unmount();
}

#[test]
fn a_dead_mount_is_shown_and_cleared() {
    let scene = Scene::filled();
    let crash = |dir: &str| {
        scene.run(&format!("mount vault {dir} --passphrase-file pw")).ok();
        signal(scene.status()["pid"].as_i64().unwrap() as i32, Signal::KILL);
        eventually(|| scene.status()["state"] == "dead");
    };
    for dir in ["mnt", "vault"] {
        crash(dir);
        let report = scene.run(&format!("status {dir}"));
        assert!(report.status == Some(4) && report.out.contains("dead"), "{report:?}");
        scene.run(&format!("unmount {dir}/")).ok().says("cleared a dead mount");
        crash(dir);
        scene.run(&format!("mount vault {dir} --passphrase-file pw")).ok().says("cleared a dead mount");
        assert_eq!(scene.read(&format!("{dir}/note")), "canary");
        scene.run(&format!("unmount {dir}")).ok();
        assert!(!scene.is_mounted());
    }
}

#[test]
fn a_volume_mounts_on_its_own_folder() {
    let scene = Scene::filled();
    scene.run("mount vault vault --passphrase-file pw").ok();
    assert_eq!(scene.read("vault/note"), "canary");
    for command in ["mount vault mnt", "init vault", "recover vault"] {
        scene.run(command).fails(1, "already mounted");
    }
    scene.run("passwd vault --passphrase-file pw --new-passphrase-file new --kdf cheap").ok();
    assert_eq!(fs::read_dir(scene.path("vault")).unwrap().count(), 1);
    assert_eq!(scene.status()["stack"]["over"][0]["store"]["health"], "ok");
    scene.run("unmount vault").ok();
    scene.opens_with("new");
}

#[test]
fn a_busy_mount_stays_unless_detached() {
    let scene = Scene::new();
    let daemon = scene.mount("");
    let mut file = File::create(scene.path("mnt/note")).unwrap();
    scene.run("unmount mnt").fails(1, "busy").says(&format!("({})", std::process::id()));
    scene.run("unmount mnt --lazy").ok().says("detached");
    assert!(!scene.is_mounted());
    file.write_all(b"canary").unwrap();
    drop(file);
    eventually(|| !is_running(daemon));
    scene.opens_with("pw");
}

#[test]
fn a_bind_mount_keeps_the_daemon() {
    let scene = Scene::filled();
    let daemon = scene.mount("");
    scene.shell("mkdir bound; mount --bind mnt bound; $PLYFS unmount mnt").ok().says("still mounted on");
    assert_eq!(scene.read("bound/note"), "canary");
    scene.run("unmount bound").ok();
    assert!(!is_running(daemon));
}

#[test]
fn a_read_only_mount_changes_nothing() {
    let scene = Scene::filled();
    fs::remove_dir_all(scene.path("vault/.plyfs")).unwrap();
    let listing = || scene.shell("find vault -printf '%p %s %C@\n'").ok().out;
    let before = listing();
    for flag in ["--read-only", "-o ro"] {
        scene.mount(flag);
        assert_eq!(scene.status()["read_only"], true);
        assert_eq!(scene.read("mnt/note"), "canary");
        assert_eq!(fs::write(scene.path("mnt/note"), "").unwrap_err().kind(), ErrorKind::ReadOnlyFilesystem);
        scene.unmount();
    }
    assert_eq!(listing(), before);
}

#[test]
fn status_shows_the_stack_and_damage() {
    let scene = Scene::new();
    scene.mount("");
    scene.write("mnt/big", vec![7; 100_000]);
    scene.unmount();
    scene.shell("printf damage | dd of=\"$(find vault -size +90k)\" bs=1 seek=9000 conv=notrunc").ok();
    scene.mount("");
    assert_eq!(scene.status()["damage"]["count"], 0);
    fs::read(scene.path("mnt/big")).unwrap_err();
    assert!(scene.status()["damage"]["count"].as_u64().unwrap() > 0);
    let text = scene.run("status mnt/big").ok().out;
    let store = format!("\n   └─ store: folder, {}, ok, ", scene.path("vault").display());
    for part in ["\n└─ secret: encrypt, aes-256-gcm\n", &store, "damage met"] {
        assert!(text.contains(part), "{text}");
    }
    scene.unmount();
    scene.run("status mnt").fails(1, "not a plyfs mount");
}

#[test]
fn odd_paths_work_and_stay_text() {
    let scene = Scene::empty();
    let (volume, dir) = ("v ,ro=\\é#", "m \n\x1b[31m\\040");
    let run = |words: &str, paths: &[&str]| Outcome::of(scene.command(words).args(paths), "").ok();
    run("init --kdf cheap --passphrase-file pw", &[volume]);
    run("mount --passphrase-file pw", &[volume, dir]);
    let shown = scene.command("status").arg(volume).output().unwrap().stdout;
    run("unmount", &[dir]);
    let shown = String::from_utf8(shown).unwrap();
    assert!(shown.contains(r"m \n\u{1b}[31m\040: mounted read-write"), "{shown}");
}

#[test]
fn a_path_need_not_be_utf8() {
    let script = r#"v=$'caf\xe9'; trap 'umount -l "$v" 2> /dev/null || true' EXIT
        $PLYFS init "$v" --kdf cheap < pw; $PLYFS mount "$v" "$v" < pw
        cat pw new | $PLYFS passwd "$v" --kdf cheap; $PLYFS unmount "$v""#;
    Scene::empty().shell(script).ok();
}

#[test]
fn a_mount_may_follow_a_foreign_unmount_at_once() {
    let scene = Scene::filled();
    scene
        .shell("for n in {1..10}; do $PLYFS mount vault mnt < pw; echo $n > mnt/n; fusermount3 -u mnt; done")
        .ok();
    scene.mount("");
    assert_eq!(scene.read("mnt/n"), "10\n");
    scene.unmount();
}

#[test]
fn a_mount_waits_for_the_last_daemon_however_long_that_takes() {
    Scene::filled().script(
        r#"ply mount vault mnt; old=$(daemon_of mnt)
        kill -STOP "$old"; trap 'kill -CONT "$old" 2> /dev/null || true' EXIT
        fusermount3 -u mnt
        ply mount vault mnt 2> said &
        for _ in {1..300}; do grep -q waiting said && break; sleep 0.1; done
        kill -CONT "$old"; wait $!
        grep -q waiting said; equal "$(cat mnt/note)" canary; "$PLYFS" unmount mnt"#,
    );
}

#[test]
fn a_remount_for_reading_makes_everything_durable() {
    Scene::empty().script(
        r#"mkdir disk after; truncate -s 8M image; mkfs.ext4 -q -J size=1 -b 1024 image; mount -o loop,commit=600 image disk
        trap '"$PLYFS" unmount --lazy mnt; umount --lazy disk after' EXIT
        ply init disk/vault --kdf cheap; ply mount disk/vault mnt -o noexec; noise 50000 > mnt/file
        "$PLYFS" mount disk/vault mnt -o remount,ro
        [[ $(findmnt --noheadings --output OPTIONS mnt) == ro,*noexec* ]]
        cp image cut; mount -o loop cut after
        ply cat after/vault file | cmp - mnt/file"#,
    );
}

#[test]
fn status_keeps_a_path_that_is_not_unicode() {
    Scene::new().script(
        r#"ply mount vault $'\xff'; "$PLYFS" status vault --json > report; "$PLYFS" unmount $'\xff'
        grep -F "\"mountpoint_base64\": \"$(printf '%s/\xff' "$(pwd -P)" | base64 -w0)\"" report"#,
    );
}

#[test]
fn a_volume_called_sec_needs_no_mount_point() {
    Scene::empty().script(
        r#"ply init Photos.sec --kdf cheap; ply mount Photos.sec/; mountpoint Photos; "$PLYFS" unmount Photos
        status 2 ply mount Photos"#,
    );
}
