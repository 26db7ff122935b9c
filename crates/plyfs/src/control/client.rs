//! The commands' side.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use plyfs_volume::Key;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::{CLOSING, Channel, PATIENCE, Reply, Request};
use crate::progress::showing;

/// How long one daemon is listened to before the next.
const TURN: Duration = Duration::from_millis(50);

/// How often the sockets are listed before a daemon counts as absent.
const LISTINGS: usize = 3;

/// A command's connection to a daemon.
pub struct Client(Channel);

impl Client {
    /// Reaches the daemon that serves `device`. `None` if there is none; an error if it does not answer.
    pub fn connect(device: &str, owner: u32) -> io::Result<Option<Self>> {
        // The kernel lists its sockets in pieces, and may pass over one while others close.
        let attempt = |_| Self::first_to_answer(&format!("plyfs/{device}/"), owner, PATIENCE).transpose();
        (0..LISTINGS).find_map(attempt).transpose()
    }

    /// A daemon that is finishing, or stopped, may still hold a name with a device number that has been reused.
    fn first_to_answer(prefix: &str, owner: u32, patience: Duration) -> io::Result<Option<Self>> {
        let greet = |name: &String| {
            let mut channel = Channel::trusting(dial(name).ok()?, owner)?;
            channel.send(&Request::Hello, None).ok().map(|()| Self(channel))
        };
        let mut silent: VecDeque<_> =
            socket_names()?.iter().filter(|name| name.starts_with(prefix)).filter_map(greet).collect();
        let start = Instant::now();
        while let Some(mut client) = silent.pop_front() {
            match client.reply(Some(TURN)) {
                Ok(Reply::Done) => return Ok(Some(client)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    if start.elapsed() > patience {
                        return Err(error);
                    }
                    silent.push_back(client);
                }
                _ => {}
            }
        }
        Ok(None)
    }

    pub fn process(&self) -> u32 {
        self.0.peer
    }

    pub fn ask(&mut self, request: &Request, patience: Option<Duration>) -> io::Result<Reply> {
        self.0.send(request, None)?;
        self.reply(patience)
    }

    /// Asks for long work, and shows the `line` for its progress until the last reply.
    pub fn follow(
        &mut self,
        request: &Request,
        line: impl Fn(u64, u64) -> String + Sync,
    ) -> io::Result<Reply> {
        let latest = Mutex::new((0, 0));
        showing(
            || {
                let (bytes, total) = *latest.lock();
                line(bytes, total)
            },
            || {
                let mut reply = self.ask(request, None);
                while let Ok(Reply::Progress { bytes, total }) = reply {
                    *latest.lock() = (bytes, total);
                    reply = self.reply(None);
                }
                reply
            },
        )
    }

    /// The next reply. `Failed` becomes an error.
    pub fn reply(&mut self, patience: Option<Duration>) -> io::Result<Reply> {
        match self.0.receive(patience)? {
            Reply::Failed { message } => Err(io::Error::other(message)),
            reply => Ok(reply),
        }
    }

    pub fn send_keys(&mut self, keys: &[Key]) -> io::Result<Reply> {
        keys.iter().try_for_each(|key| self.0.stream.write_all(key.expose()))?;
        self.reply(None)
    }

    pub fn folder(&mut self) -> io::Result<OwnedFd> {
        self.ask(&Request::Folder, Some(PATIENCE))?;
        self.0.descriptor.take().ok_or_else(|| io::Error::other("the daemon sent no descriptor"))
    }
}

/// Whether `process`, or with `None` any, is a daemon that has been unmounted and has yet to exit. `mounted` is
/// the device of its volume, if that is still in the mount table.
pub fn is_closing(process: Option<u32>, mounted: Option<&str>) -> bool {
    socket_names().unwrap_or_default().iter().any(|name| {
        let ["plyfs", device, id, _] = name.split('/').collect::<Vec<_>>()[..] else { return false };
        let is_holder = process.is_some_and(|process| id.parse() == Ok(process));
        // One that was detached while busy answers at once. One that is stopped or swapped out has yet to notice, and
        // may answer when it wakes, just before it does.
        let is_silent = || Client::first_to_answer(name, rustix::process::getuid().as_raw(), TURN).is_err();
        if device == CLOSING {
            is_holder || process.is_none()
        } else {
            is_holder && mounted != Some(device) && is_silent()
        }
    })
}

fn socket_names() -> io::Result<BTreeSet<String>> {
    let sockets = std::fs::read("/proc/net/unix")?;
    Ok(String::from_utf8_lossy(&sockets)
        .lines()
        .filter_map(|line| Some(line.split_once(" @")?.1.into()))
        .collect())
}

/// Does not block, since a stranger's socket with a full queue would hold it for ever.
fn dial(name: &str) -> io::Result<UnixStream> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    let stream = UnixStream::from(socket);
    stream.set_nonblocking(false)?;
    Ok(stream)
}
