use std::fs::{self, File};
use std::io::{Read, Write};
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use crate::scene::{PLYFS, Scene, eventually, is_running, proc_number, signal};

fn foreground(scene: &Scene) -> Child {
    // The tests may themselves run under nohup, which the daemon respects.
    let mut command = scene.program("env");
    command
        .args(["--default-signal", PLYFS])
        .args("mount vault mnt --foreground --passphrase-file pw".split(' '));
    let child = command.stderr(Stdio::piped()).spawn();
    eventually(|| scene.is_mounted());
    child.unwrap()
}

#[test]
fn signals_unmount_cleanly() {
    let scene = Scene::new();
    for stop in [Signal::TERM, Signal::INT, Signal::HUP] {
        let mut daemon = foreground(&scene);
        scene.write("mnt/note", "canary");
        signal(daemon.id() as i32, stop);
        assert!(daemon.wait().unwrap().success());
        assert!(!scene.is_mounted());
        scene.opens_with("pw");
    }
}

#[test]
fn a_signal_detaches_a_busy_mount_and_loses_nothing() {
    let scene = Scene::new();
    let daemon = foreground(&scene);
    let mut file = File::create(scene.path("mnt/note")).unwrap();
    file.write_all(b"can").unwrap();
    signal(daemon.id() as i32, Signal::TERM);
    eventually(|| !scene.is_mounted());
    file.write_all(b"ary").unwrap();
    drop(file);
    let output = daemon.wait_with_output().unwrap();
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stderr).contains("is busy"),
        "{output:?}"
    );
    scene.opens_with("pw");
}

#[test]
fn idle_waits_for_a_working_directory() {
    let scene = Scene::filled();
    let daemon = scene.mount("--idle 3s");
    scene.shell("cd mnt; sleep 4.5").ok();
    assert!(scene.is_mounted());
    eventually(|| !is_running(daemon));
    assert!(!scene.is_mounted());
}

#[test]
fn idle_waits_for_an_open_file() {
    let scene = Scene::filled();
    let daemon = scene.mount("--idle 2s");
    let mut file = File::open(scene.path("mnt/note")).unwrap();
    sleep(Duration::from_secs(3));
    assert!(scene.is_mounted());
    assert_eq!(file.read(&mut [0; 9]).unwrap(), 6);
    drop(file);
    eventually(|| !is_running(daemon));
}

#[test]
fn the_daemon_lets_go_of_its_caller_and_raises_its_limit() {
    let scene = Scene::new();
    // The pipe to `cat` closes only if the daemon drops descriptor 7.
    scene
        .shell("ulimit -Sn 64; $PLYFS mount vault mnt --passphrase-file <(cat pw) 7>&1 | timeout 60 cat")
        .ok();
    let daemon = scene.status()["pid"].as_u64().unwrap();
    assert_eq!(proc_number(daemon, "NSsid:"), Some(daemon));
    let files: Vec<_> = (0..200).map(|n| File::create(scene.path(&format!("mnt/{n}"))).unwrap()).collect();
    drop(files);
    scene.unmount();
}

#[test]
fn an_idle_daemon_is_small_and_asleep() {
    let scene = Scene::empty();
    scene.run("init vault --passphrase-file pw").ok();
    let daemon = scene.mount("--idle 1h");
    assert!(proc_number(daemon, "VmHWM:").unwrap() >= 256 << 10);
    assert!(proc_number(daemon, "VmRSS:").unwrap() < 30 << 10);
    let wakings = || -> u64 {
        let tasks = fs::read_dir(format!("/proc/{daemon}/task")).unwrap().flatten();
        let switches = |task: fs::DirEntry| {
            let task = format!("{daemon}/task/{}", task.file_name().display());
            Some(
                proc_number(&task, "voluntary_ctxt_switches:")?
                    + proc_number(&task, "nonvoluntary_ctxt_switches:")?,
            )
        };
        tasks.filter_map(switches).sum()
    };
    eventually(|| {
        let before = wakings();
        sleep(Duration::from_millis(1500));
        wakings() == before
    });
    scene.unmount();
}

#[test]
fn unmount_fails_if_the_store_cannot_be_synced() {
    let scene = Scene::empty();
    // The image is sparse and lies on a small disk, so what the daemon wrote has nowhere to go.
    let script = "mkdir small disk; mount -t tmpfs -o size=8m none small
        truncate -s 200M small/image; mkfs.ext4 -q -O ^has_journal small/image; mount -o loop small/image disk
        $PLYFS init disk/vault --kdf cheap --passphrase-file pw; $PLYFS mount disk/vault mnt --passphrase-file pw
        head -c 12M /dev/urandom > mnt/file";
    scene.shell(script).ok();
    scene.run("unmount mnt").fails(1, "may be stored");
}
