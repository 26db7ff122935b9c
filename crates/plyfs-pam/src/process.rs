//! Running a program, so that nothing of the host process leaks into it, nor the other way.

use std::fs::File;
use std::io::{Error, ErrorKind, Result};
use std::mem::zeroed;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

/// Whom a program runs as.
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

impl Account {
    pub const ROOT: Self = Self { uid: 0, gid: 0, groups: Vec::new() };
}

/// Waits for `command`, and calls `attend` again and again meanwhile. An error quotes its standard error.
pub fn run(
    mut command: Command,
    account: Account,
    timeout: Duration,
    mut attend: impl FnMut(&Child),
) -> Result<()> {
    let said = File::from(memfd_create("plyfs errors", MemfdFlags::CLOEXEC)?);
    command.current_dir("/").stderr(said.try_clone()?);
    // SAFETY: `become_user` allocates nothing, and makes only calls that are safe after a fork.
    unsafe { command.pre_exec(move || become_user(&account)) };

    let _reaping = OwnReaping::begin();
    let spawned = command.spawn();
    let mut child =
        spawned.map_err(|error| Error::other(format!("{}: {error}", command.get_program().display())))?;
    let poll = || {
        attend(&child);
        child.try_wait()
    };
    let status = within(timeout, poll).inspect_err(|error| {
        if error.kind() == ErrorKind::TimedOut {
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            // One that hangs in the kernel cannot be waited for.
            let _ = within(Duration::from_secs(1), || child.try_wait());
        }
    })?;
    if status.success() {
        return Ok(());
    }
    let mut text = [0; 1024];
    let length = said.read_at(&mut text, 0)?;
    Err(Error::other(format!("{status}: {}", String::from_utf8_lossy(&text[..length]).trim_end())))
}

/// Repeats `attempt` until it gives something.
pub fn within<T>(timeout: Duration, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt()? {
            Some(done) => return Ok(done),
            None if start.elapsed() > timeout => return Err(ErrorKind::TimedOut.into()),
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

fn become_user(Account { uid, gid, groups }: &Account) -> Result<()> {
    let check = |result| if result == -1 { Err(Error::last_os_error()) } else { Ok(()) };
    // SAFETY: every pointer is to a value of the right type that outlives its call, and all zeros is an empty set.
    unsafe {
        // A group of its own can be killed whole, and has no terminal.
        check(libc::setsid())?;
        check(libc::sigprocmask(libc::SIG_SETMASK, &zeroed(), null_mut()))?;
        for signal in 1..32 {
            libc::signal(signal, libc::SIG_DFL);
        }
        // Marked rather than closed, since one of them reports a failed exec.
        if libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) != 0 {
            // Before Linux 5.11.
            for descriptor in 3..libc::sysconf(libc::_SC_OPEN_MAX).clamp(1024, 1 << 20) as i32 {
                libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            }
        }
        if libc::geteuid() == 0 {
            check(libc::setgroups(groups.len(), groups.as_ptr()))?;
        }
        check(libc::setresgid(*gid, *gid, *gid))?;
        check(libc::setresuid(*uid, *uid, *uid))
    }
}

/// While this lives, the host can neither reap our child nor have the kernel discard its status.
struct OwnReaping(libc::sigaction);

impl OwnReaping {
    fn begin() -> Self {
        // SAFETY: all zeros is the default action, and both pointers are valid.
        unsafe {
            let mut usual = zeroed();
            libc::sigaction(libc::SIGCHLD, &zeroed(), &mut usual);
            Self(usual)
        }
    }
}

impl Drop for OwnReaping {
    fn drop(&mut self) {
        // SAFETY: it is the action that the host had set.
        unsafe { libc::sigaction(libc::SIGCHLD, &self.0, null_mut()) };
        // One of the host's own children may have ended meanwhile.
        let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::CHILD);
    }
}
