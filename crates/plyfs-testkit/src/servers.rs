//! Real S3 and WebDAV servers on loopback. Each is killed when dropped.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use tempfile::TempDir;

use crate::http::Request;

const USER: &str = "tester";
const PASSWORD: &str = "loopback-only";

/// SeaweedFS, with one empty bucket.
pub struct Seaweed(Process);

impl Seaweed {
    /// The name of the bucket.
    pub const BUCKET: &str = "plyfs";

    /// Starts the `weed` in `target/peers/bin` or the `PATH`. If there is none, this panics in CI, and
    /// elsewhere says that the test is skipped.
    pub fn start() -> Option<Self> {
        let peers = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/peers/bin");
        let path = env::var_os("PATH").unwrap_or_default();
        let mut programs = [peers].into_iter().chain(env::split_paths(&path)).map(|it| it.join("weed"));
        let Some(program) = programs.find(|program| program.is_file()) else {
            assert!(
                env::var_os("CI").is_none(),
                "weed is not installed; scripts/test gets it with micromamba"
            );
            // Past the test harness, which would swallow it.
            let _ = writeln!(io::stderr(), "WARNING: an S3 test is left out, since weed is not installed");
            return None;
        };
        Some(Self::start_in(program, &env::temp_dir()))
    }

    /// Starts this program, with its data in a new folder under `parent`.
    pub fn start_in(program: impl AsRef<OsStr>, parent: &Path) -> Self {
        let folder = TempDir::new_in(parent).expect("a temporary folder");
        let identity = format!(
            r#"{{"identities": [{{"name": "{USER}", "actions": ["Admin", "Read", "Write", "List"],
                "credentials": [{{"accessKey": "{USER}", "secretKey": "{PASSWORD}"}}]}}]}}"#
        );
        fs::write(folder.path().join("s3.json"), identity).expect("room for a file");
        let mut command = Command::new(program);
        command.args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]);
        command.args(["-master.peers=none", "-master.volumeSizeLimitMB=4096", "-volume.max=64"]);
        command.args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]);
        command.args(["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]);
        let addresses: [_; 8] = free_addresses();
        let mut litter = Vec::new();
        for (part, pair) in ["master", "volume", "filer", "s3"].into_iter().zip(addresses.chunks(2)) {
            command.arg(format!("-{part}.port={}", pair[0].port()));
            command.arg(format!("-{part}.port.grpc={}", pair[1].port()));
            litter.push(format!("/tmp/seaweedfs-{part}-grpc-{}.sock", pair[1].port()).into());
        }
        let [.., filer, _, s3, _] = addresses;
        let mut process = Process::spawn(command, folder, s3);
        process.litter = litter;
        // The first put makes the bucket and a volume. SeaweedFS 4.18 then holds back writes until it is 15 s
        // old, and the second put waits for that.
        let probe = format!("/buckets/{}/probe", Self::BUCKET);
        let put = Request { body: vec![1; 4096], ..Request::new("PUT", filer, &probe) };
        (0..2).for_each(|_| process.wait_for(filer, &put, 201));
        process.wait_for(filer, &Request::new("DELETE", filer, &probe), 204);
        process.wait_for(s3, &Request::new("GET", s3, &format!("/{}", Self::BUCKET)), 403);
        Self(process)
    }

    /// Where it speaks S3.
    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// The variables with which to reach it at `address`: its own, or a proxy's.
    pub fn environment(address: SocketAddr) -> Vec<(&'static str, String)> {
        vec![
            ("AWS_ACCESS_KEY_ID", USER.into()),
            ("AWS_SECRET_ACCESS_KEY", PASSWORD.into()),
            ("AWS_REGION", "us-east-1".into()),
            ("AWS_ENDPOINT_URL", format!("http://{address}")),
        ]
    }
}

/// `rclone serve webdav`, on an empty folder.
pub struct Webdav(Process);

impl Webdav {
    /// Starts the `rclone` in the `PATH`.
    pub fn start() -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        fs::create_dir(folder.path().join("served")).expect("room for a folder");
        let [address] = free_addresses();
        let mut command = Command::new("rclone");
        command.args(["serve", "webdav", "served", "--config=", "--cache-dir=cache"]);
        command.args(["--user", USER, "--pass", PASSWORD, "--addr", &address.to_string()]);
        let mut process = Process::spawn(command, folder, address);
        process.wait_for(address, &Request::new("GET", address, "/"), 401);
        Self(process)
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// The folder that it serves.
    pub fn folder(&self) -> PathBuf {
        self.0.folder.path().join("served")
    }

    /// The variables that hold its credentials.
    pub fn environment() -> Vec<(&'static str, String)> {
        vec![("PLYFS_WEBDAV_USER", USER.into()), ("PLYFS_WEBDAV_PASSWORD", PASSWORD.into())]
    }
}

pub(crate) struct Process {
    child: Child,
    folder: TempDir,
    address: SocketAddr,
    /// What it makes outside its folder.
    litter: Vec<PathBuf>,
}

impl Process {
    pub(crate) fn spawn(mut command: Command, folder: TempDir, address: SocketAddr) -> Self {
        let log = File::create(folder.path().join("log")).expect("room for a log");
        // The caller's own credentials and settings must not reach the server.
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("HOME", folder.path()).env("TMPDIR", folder.path()).current_dir(&folder);
        let copy = log.try_clone().expect("a free descriptor");
        let child = command.stdin(Stdio::null()).stdout(copy).stderr(log).spawn();
        let child = child.unwrap_or_else(|why| panic!("cannot start {:?}: {why}", command.get_program()));
        Self { child, folder, address, litter: Vec::new() }
    }

    /// What it has printed.
    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    fn wait_for(&mut self, address: SocketAddr, request: &Request, status: u16) {
        let start = Instant::now();
        while !request.send(address).is_ok_and(|response| response.status == status) {
            if start.elapsed() > Duration::from_secs(120) || !matches!(self.child.try_wait(), Ok(None)) {
                panic!("the server never answered {} with {status}:\n{}", request.target, self.log());
            }
            thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        self.litter.iter().for_each(|file| drop(fs::remove_file(file)));
    }
}

/// From below the kernel's own range, where no other socket is given the port before the server binds it.
pub(crate) fn free_addresses<const N: usize>() -> [SocketAddr; N] {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, rand::random_range(10_000..32_000))).ok();
    let held = [(); N].map(|()| (0..1000).find_map(|_| bind()).expect("a free port"));
    held.map(|listener| listener.local_addr().expect("a bound socket"))
}
