//! Two real Syncthings that keep two folders alike. They know only each other, on 127.0.0.1.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::servers::{Process, free_addresses};

/// All that would reach beyond the pair is switched off before the first start.
const OPTIONS: &str = "
    <globalAnnounceEnabled>false</globalAnnounceEnabled>
    <localAnnounceEnabled>false</localAnnounceEnabled>
    <announceLANAddresses>false</announceLANAddresses>
    <relaysEnabled>false</relaysEnabled>
    <natEnabled>false</natEnabled>
    <stunKeepaliveStartS>0</stunKeepaliveStartS>
    <urAccepted>-1</urAccepted>
    <crashReportingEnabled>false</crashReportingEnabled>
    <autoUpgradeIntervalH>0</autoUpgradeIntervalH>
    <startBrowser>false</startBrowser>
    <reconnectionIntervalS>5</reconnectionIntervalS>
    <setLowPriority>false</setLowPriority>";

/// Both are killed when it is dropped.
pub struct Syncthings([Process; 2]);

/// One that has its keys, and has not been started.
struct Peer {
    home: TempDir,
    id: String,
    version: String,
    address: SocketAddr,
}

impl Peer {
    fn generate(address: SocketAddr) -> Self {
        let home = TempDir::new().expect("a temporary folder");
        let mut command = Command::new("syncthing");
        command.args(["generate", "--home=.", "--no-default-folder", "--skip-port-probing"]);
        let output = command.env("HOME", home.path()).current_dir(&home).output();
        let output = output.expect("syncthing is installed, as by scripts/test");
        assert!(output.status.success(), "{output:?}");
        let made = fs::read_to_string(home.path().join("config.xml")).expect("a configuration");
        let after = |start: &str| Some(made.split_once(start)?.1.split('"').next()?.to_owned());
        let (id, version) =
            after(r#"<device id=""#).zip(after(r#"<configuration version=""#)).expect("an id and a version");
        Self { home, id, version, address }
    }

    fn configure(&self, other: &Self, folder: &Path) {
        let device = |peer: &Self| {
            format!(r#"<device id="{}"><address>tcp://{}</address></device>"#, peer.id, peer.address)
        };
        let (Self { id, version, address, .. }, devices) = (self, device(self) + &device(other));
        let (other, folder) = (&other.id, folder.display());
        let configuration = format!(
            r#"<configuration version="{version}">
                <folder id="store" path="{folder}" rescanIntervalS="1" fsWatcherEnabled="false">
                    <device id="{id}"/><device id="{other}"/>
                </folder>
                {devices}
                <gui enabled="false"/>
                <options><listenAddress>tcp://{address}</listenAddress>{OPTIONS}</options>
            </configuration>"#
        );
        fs::write(self.home.path().join("config.xml"), configuration).expect("room for a file");
    }

    fn start(self) -> Process {
        // The first variable keeps it to one process, which a kill then ends.
        let mut command = Command::new("env");
        command.args(["STMONITORED=yes", "STNOUPGRADE=1", "STHASHING=standard", "syncthing", "serve"]);
        command.args(["--home=.", "--no-browser", "--no-restart", "--no-default-folder"]);
        Process::spawn(command, self.home, self.address)
    }
}

impl Syncthings {
    /// Starts one for each folder, given by its absolute path. It does not wait for them.
    pub fn start(folders: [&Path; 2]) -> Self {
        let peers = free_addresses::<2>().map(Peer::generate);
        peers[0].configure(&peers[1], folders[0]);
        peers[1].configure(&peers[0], folders[1]);
        Self(peers.map(Peer::start))
    }
}

impl Drop for Syncthings {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.iter().for_each(|process| eprintln!("a Syncthing's log:\n{}", process.log()));
        }
    }
}
