//! Becoming a daemon.
//!
//! The fork comes first, while there is no thread, lock, key or random state to duplicate. The child does
//! all the work, still on the terminal; the parent only waits to hear that the mount is usable.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;

use rustix::process::{self, Pid, Resource, Signal, WaitOptions};
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

use crate::failure::{Context, Result};
use crate::logger;

/// The process that will serve the mount.
pub struct Process {
    parent: Option<PipeWriter>,
    inherited: Vec<RawFd>,
}

impl Process {
    /// Unless in the `foreground`, forks and returns only in the child. No thread may have been started.
    #[expect(unsafe_code)]
    pub fn start(foreground: bool) -> Result<Self> {
        let mut files = process::getrlimit(Resource::Nofile);
        files.current = files.maximum;
        // Every file that is open in the mount is open here too. A low limit is no reason not to mount.
        let _ = process::setrlimit(Resource::Nofile, files);
        if foreground {
            return Ok(Self { parent: None, inherited: Vec::new() });
        }
        let inherited = open_descriptors();
        let (mut from_child, to_parent) = io::pipe().or_exhausted("cannot make a pipe")?;
        // SAFETY: there is one thread, so the child finds no lock held and may do anything.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()).or_exhausted("cannot start the daemon"),
            0 => {
                // A command that was killed must not mount later on.
                let _ = process::set_parent_process_death_signal(Some(Signal::TERM));
                Ok(Self { parent: Some(to_parent), inherited })
            }
            child => {
                drop(to_parent);
                std::process::exit(if from_child.read_exact(&mut [0]).is_ok() { 0 } else { status_of(child) })
            }
        }
    }

    /// Lets go of the working directory and, in the background, of all that ties it to the caller.
    #[expect(unsafe_code)]
    pub fn detach(self) {
        // The mount exists, so nothing here is worth failing for.
        let _ = process::chdir("/");
        let Some(mut parent) = self.parent else { return };
        let _ = process::set_parent_process_death_signal(None);
        let _ = process::setsid();
        logger::switch_to_syslog();
        if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
            let _ = (
                rustix::stdio::dup2_stdin(&null),
                rustix::stdio::dup2_stdout(&null),
                rustix::stdio::dup2_stderr(&null),
            );
        }
        for descriptor in self.inherited {
            // SAFETY: it was open before this program opened anything, so nothing here owns it.
            unsafe { rustix::io::close(descriptor) };
        }
        let _ = parent.write_all(&[0]);
    }
}

/// Those beyond standard error. A caller that waits for its pipe to close would wait for the daemon.
fn open_descriptors() -> Vec<RawFd> {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let mut numbers: Vec<RawFd> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // The listing's own descriptor is closed by now.
    numbers.retain(|&number| number > 2 && std::fs::read_link(format!("/proc/self/fd/{number}")).is_ok());
    numbers
}

fn status_of(child: i32) -> i32 {
    let Ok(Some((_, status))) = process::waitpid(Pid::from_raw(child), WaitOptions::empty()) else {
        return 1;
    };
    status.exit_status().unwrap_or_else(|| {
        crate::output::tell("error", "the daemon was killed before it had mounted");
        1
    })
}

/// A stream that has a byte for each request to stop.
#[expect(unsafe_code)]
pub fn catch_signals() -> io::Result<UnixStream> {
    let (reader, writer) = UnixStream::pair()?;
    // SAFETY: ignoring a signal runs no code.
    let under_nohup = unsafe { libc::signal(SIGHUP, libc::SIG_IGN) } == libc::SIG_IGN;
    // Each would otherwise end the process, and with it what is not stored yet.
    for signal in [SIGTERM, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, libc::SIGPWR]
        .into_iter()
        .chain((!under_nohup).then_some(SIGHUP))
    {
        signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
    }
    Ok(reader)
}
