//! A volume with a daemon, in a sandbox of its own. Dropping it removes everything, also after a panic.

mod daemon;
mod sandbox;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use daemon::Daemon;
use sandbox::Sandbox;
pub use sandbox::isolate_this_thread;

/// How a volume is mounted. By default root runs the daemon, with no flags.
#[derive(Clone, Copy, Default)]
pub struct Setup {
    /// Runs the daemon and the scripts as `nobody`.
    pub unprivileged: bool,
    /// More arguments for `plyfs mount`.
    pub flags: &'static [&'static str],
    /// The daemon's soft and hard limit on descriptors.
    pub descriptors: Option<u32>,
}

pub struct Volume {
    setup: Setup,
    // Declared first, so that it dies before its sandbox is removed.
    daemon: Option<Daemon>,
    sandbox: Sandbox,
}

impl Setup {
    /// Like a system's disk: open to every user, with devices and set-id programs.
    pub fn shared() -> Self {
        Self { flags: &["--allow-other", "-o", "dev,suid"], ..Self::default() }
    }
}

impl Volume {
    /// Root's, and for root alone.
    pub fn new() -> Self {
        Self::with(Setup::default())
    }

    /// Root's, and [shared](Setup::shared).
    pub fn shared() -> Self {
        Self::with(Setup::shared())
    }

    /// Nobody's, mounted through fusermount3.
    pub fn unprivileged() -> Self {
        Self::with(Setup { unprivileged: true, ..Setup::default() })
    }

    /// Root's, in an object store on the local disk.
    pub fn packed() -> Self {
        Self::at(Setup::default(), "packed:store", Vec::new())
    }

    /// Creates a volume and mounts it.
    pub fn with(setup: Setup) -> Self {
        Self::prepared(setup, "mkdir store", "")
    }

    /// The same, with a script that makes the folder `store`, and more arguments for `plyfs init`.
    pub fn prepared(setup: Setup, script: &str, init_flags: &str) -> Self {
        Self::make(setup, Sandbox::new(setup.unprivileged), script, init_flags)
    }

    /// A volume at `url`, which is then `$STORE`. Its commands have `environment` too.
    pub fn at(setup: Setup, url: &str, environment: Vec<(&'static str, String)>) -> Self {
        Self::spread(setup, url, environment, "")
    }

    /// The same, with arguments for `plyfs init` that name further stores.
    pub fn spread(
        setup: Setup,
        url: &str,
        environment: Vec<(&'static str, String)>,
        init_flags: &str,
    ) -> Self {
        let mut sandbox = Sandbox::new(setup.unprivileged);
        sandbox.environment = [environment, vec![("STORE", url.into())]].concat();
        Self::make(setup, sandbox, "", init_flags)
    }

    fn make(setup: Setup, sandbox: Sandbox, script: &str, init_flags: &str) -> Self {
        let mut volume = Self { setup, daemon: None, sandbox };
        volume.outside(&format!(
            r#"mkdir mount plain
            {script}
            echo 'a passphrase for tests' > passphrase
            plyfs init "$STORE" --kdf cheap --passphrase-file passphrase {init_flags} > recovery-key"#,
        ));
        volume.mount();
        volume
    }

    pub fn mount(&mut self) {
        let limit = self.setup.descriptors.map_or(String::new(), |limit| format!("ulimit -n {limit};"));
        let mount = r#"exec plyfs mount "$STORE" "$MOUNT" --foreground --passphrase-file passphrase "$@""#;
        let mut command = self.sandbox.command("bash");
        command.arg("-ec").arg(limit + mount).arg("bash").args(self.setup.flags);
        let daemon = self.daemon.insert(Daemon::spawn(command, &self.sandbox.path("daemon.log")));

        // Another user's mount refuses even root, so an error also shows that it is there.
        let outer = fs::metadata(self.sandbox.path("")).unwrap().dev();
        while fs::metadata(self.sandbox.path("mount")).is_ok_and(|point| point.dev() == outer) {
            assert!(daemon.is_running(), "the daemon ended before it mounted");
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Unmounts, and checks that the daemon ends well.
    pub fn unmount(&mut self) {
        self.outside(r#"plyfs unmount "$MOUNT""#);
        self.await_end();
    }

    /// Sends the daemon the signal of this name.
    pub fn signal(&self, name: &str) {
        self.outside(&format!("kill -{name} {}", self.daemon.as_ref().expect("not mounted").id()));
    }

    /// For the next mount.
    pub fn set_flags(&mut self, flags: &'static [&'static str]) {
        self.setup.flags = flags;
    }

    /// Checks that a daemon which has been told to end does so, and well.
    pub fn await_end(&mut self) {
        let status = self.daemon.take().expect("not mounted").wait();
        assert!(status.success(), "the daemon ended with {status}");
    }

    /// Empties every cache, the kernel's and the daemon's.
    pub fn remount(&mut self) {
        self.unmount();
        self.mount();
    }

    /// Ends the daemon with SIGKILL, and clears the dead mount.
    pub fn kill(&mut self) {
        self.kill_and(|| ());
    }

    /// The same, and runs `meanwhile` when every call on the mount fails but none yet reaches the folder under it.
    pub fn kill_and<T>(&mut self, meanwhile: impl FnOnce() -> T) -> T {
        assert!(self.daemon.take().expect("not mounted").is_running(), "the daemon had died by itself");
        let result = meanwhile();
        self.outside(r#"fusermount3 -uz "$MOUNT""#);
        result
    }

    /// A path in the sandbox, next to the mount.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.sandbox.path(name)
    }

    /// A path in the mount.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.sandbox.path("mount").join(path)
    }

    /// Runs a script in the mount, and returns its output. `prelude.sh` says what it may use.
    #[track_caller]
    pub fn inside(&self, script: &str) -> String {
        self.sandbox.script("mount", script)
    }

    /// Runs a script in the sandbox, next to the mount.
    #[track_caller]
    pub fn outside(&self, script: &str) -> String {
        self.sandbox.script(".", script)
    }

    /// Runs a script in a plain folder and in the mount. Both runs must succeed, print the same and leave the
    /// same tree, also after a remount. The plain run shows that the script expects the right things.
    #[track_caller]
    pub fn like_a_plain_folder(&mut self, script: &str) {
        let expected = self.sandbox.script("plain", script);
        assert_eq!(self.inside(script), expected);
        let compare = r#"same_trees "$SANDBOX/plain" "$MOUNT""#;
        self.outside(compare);
        self.remount();
        self.outside(compare);
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read(self.sandbox.path("daemon.log")).unwrap_or_default();
            eprintln!("the daemon's log:\n{}", last_lines(&log));
        } else if let Some(daemon) = &mut self.daemon {
            assert!(daemon.is_running(), "the daemon died by itself");
        }
    }
}

fn last_lines(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(40)..].join("\n")
}
