//! A scratch folder to run commands in, with the passphrase files `pw` and `new`, and usually the volume
//! `vault`, its recovery key in `key`, and the mount point `mnt`.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::mount::{UnmountFlags, unmount};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub const PLYFS: &str = env!("CARGO_BIN_EXE_plyfs");
pub const VOLUME_FILE: &str = "vault/plyfs.toml";

pub struct Scene(tempfile::TempDir);

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Outcome {
    pub fn of(command: &mut Command, input: &str) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A command that fails early never reads it.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, Some(0), "{self:?}");
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.err.contains(words), "expected {words:?} in {self:?}");
        self
    }

    /// Every failure has an error and, unless it is one of usage, a hint.
    #[track_caller]
    pub fn fails(self, status: i32, words: &str) -> Self {
        assert_eq!(self.status, Some(status), "{self:?}");
        self.says("error: ").says(if status == 2 { "" } else { "\nhint: " }).says(words)
    }
}

impl Scene {
    pub fn empty() -> Self {
        let scene = Self(tempfile::tempdir().unwrap());
        scene.write("pw", "correct horse\n");
        scene.write("new", "battery staple\n");
        scene
    }

    pub fn new() -> Self {
        let scene = Self::empty();
        scene.write("key", scene.run("init vault --kdf cheap --passphrase-file pw").ok().out);
        scene
    }

    /// With one file in the volume, for [`opens_with`](Self::opens_with) to find.
    pub fn filled() -> Self {
        let scene = Self::new();
        scene.mount("");
        scene.write("mnt/note", "canary");
        scene.unmount();
        scene
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = self.program(PLYFS);
        command.args(words.split_whitespace());
        command
    }

    /// Each scene is a device of its own.
    pub fn program(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.current_dir(self.0.path()).env("XDG_STATE_HOME", self.path("state"));
        command.env("XDG_CACHE_HOME", self.path("cache")).env("XDG_CONFIG_HOME", self.path("config"));
        command
    }

    /// Standard input is empty, so any error but one about that came before the passphrase was asked for.
    pub fn run(&self, words: &str) -> Outcome {
        Outcome::of(&mut self.command(words), "")
    }

    /// Runs a script, in which `$PLYFS` is the binary.
    pub fn shell(&self, script: &str) -> Outcome {
        Outcome::of(self.program("bash").args(["-ec", script]).env("PLYFS", PLYFS), "")
    }

    /// Runs a script that must succeed. It has the functions of the mount tests, and those of `prelude.sh`.
    #[track_caller]
    pub fn script(&self, script: &str) -> Outcome {
        let preludes = [include_str!("../mount/harness/prelude.sh"), include_str!("prelude.sh")];
        self.shell(&[&preludes.concat(), script].concat()).ok()
    }

    pub fn try_mount(&self, secret_file: &str) -> Outcome {
        self.run(&format!("mount vault mnt --passphrase-file {secret_file}"))
    }

    /// Returns the daemon's process id.
    #[track_caller]
    pub fn mount(&self, flags: &str) -> i32 {
        self.try_mount(&format!("pw {flags}")).ok();
        self.status()["pid"].as_i64().unwrap() as i32
    }

    #[track_caller]
    pub fn unmount(&self) {
        self.run("unmount mnt").ok();
        assert!(!self.is_mounted());
    }

    #[track_caller]
    pub fn opens_with(&self, secret_file: &str) {
        self.try_mount(secret_file).ok();
        assert_eq!(self.read("mnt/note"), "canary");
        self.unmount();
    }

    /// What `status` says of `vault`.
    #[track_caller]
    pub fn status(&self) -> Value {
        let outcome = self.run("status vault --json");
        assert!(matches!(outcome.status, Some(0 | 4)), "{outcome:?}");
        serde_json::from_str::<Value>(&outcome.out).unwrap()["mounts"][0].take()
    }

    fn mountpoints(&self) -> Vec<String> {
        let table = String::from_utf8_lossy(&fs::read("/proc/self/mounts").unwrap()).into_owned();
        let top = self.path("").display().to_string();
        table
            .lines()
            .filter_map(|line| line.split(' ').nth(1))
            .filter(|place| place.starts_with(&top))
            .map(Into::into)
            .collect()
    }

    pub fn is_mounted(&self) -> bool {
        !self.mountpoints().is_empty()
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        for place in self.mountpoints().iter().rev() {
            let _ = unmount(place.as_str(), UnmountFlags::DETACH);
        }
    }
}

pub fn signal(process: i32, signal: Signal) {
    kill_process(Pid::from_raw(process).unwrap(), signal).unwrap();
}

/// A number from `/proc/PID/status`.
pub fn proc_number(process: impl std::fmt::Display, field: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok())
}

/// A process that has exited has no memory, even if nobody has reaped it.
pub fn is_running(process: i32) -> bool {
    proc_number(process, "VmRSS:").is_some()
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}
