//! Running `plyfs pam` as the user.
//!
//! Its standard output is a socket. Before it starts a daemon it sends a byte there, and waits for the socket to
//! close. Meanwhile it is moved to the daemon's [scope](crate::scope).

use std::io::{self, Error, Read, Result, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use uzers::os::unix::UserExt;

use crate::process::{self, Account};
use crate::settings::Settings;
use crate::{guarded, scope};

/// Each of `passwords` becomes a line of its standard input.
pub fn run(settings: &Settings, action: &str, passwords: &[&[u8]]) -> Result<()> {
    let Settings { user, program, volume, dir, timeout } = settings;
    // Filled while both ends are here, and with no more than any pipe holds: so no SIGPIPE, and no waiting.
    let (input, mut pipe) = io::pipe()?;
    for password in passwords {
        if password.len() >= libc::PIPE_BUF / 2 || password.contains(&b'\n') {
            return Err(Error::other("the password is too long, or has a line break"));
        }
        pipe.write_all(password).and_then(|()| pipe.write_all(b"\n"))?;
    }
    drop(pipe);
    let (mut socket, output) = UnixStream::pair()?;
    socket.set_nonblocking(true)?;

    let mut command = Command::new(program);
    command.args(["pam", action, "--"]).args([volume, dir]).stdin(input).stdout(OwnedFd::from(output));
    command.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin").env("HOME", user.home_dir());
    let groups = user.groups().ok_or_else(|| Error::other("cannot list the user's groups"))?;
    let groups = groups.iter().map(|group| group.gid()).collect();
    let account = Account { uid: user.uid(), gid: user.primary_group_id(), groups };

    let mut may_ask = action == "open";
    process::run(command, account, *timeout, |child| {
        if may_ask && matches!(socket.read(&mut [0]), Ok(1)) {
            may_ask = false;
            // A volume that closes with this session is better than none.
            guarded("give the daemon a scope", || scope::adopt(child.id(), user.uid(), *timeout / 3));
            let _ = socket.shutdown(Shutdown::Write);
        }
    })
}
