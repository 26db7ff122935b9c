//! What the kernel's scheduler is asked, and told.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_setaffinity};

/// The shortest that the kernel grants. A thread with a short slice waits less for its turn, and gets no more time.
const SLICE_NANOS: u64 = 100_000;
/// `IOPRIO_WHO_PROCESS`, which with the id 0 is the calling thread.
const WHO_PROCESS: libc::c_long = 1;
const CLASS_SHIFT: u32 = 13;
const CLASS_BEST_EFFORT: libc::c_long = 2 << CLASS_SHIFT;

#[expect(unsafe_code, reason = "rustix has no sched_getattr")]
fn attributes() -> Option<libc::sched_attr> {
    // SAFETY: the struct holds only integers, and the kernel writes no more than the size that it is given.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let size = size_of_val(&attributes) as libc::c_long;
        (libc::syscall(
            libc::SYS_sched_getattr,
            0 as libc::c_long,
            &raw mut attributes,
            size,
            0 as libc::c_long,
        ) == 0)
            .then_some(attributes)
    }
}

#[expect(unsafe_code, reason = "rustix has no sched_setattr")]
fn set_attributes(attributes: &libc::sched_attr) -> bool {
    // SAFETY: the kernel only reads the struct, up to the size in it, which `attributes` got from the kernel.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0 as libc::c_long, attributes, 0 as libc::c_long) == 0 }
}

/// Gives the calling thread a short slice. Returns whether it has one, which takes Linux 6.12 and the usual policy.
pub(super) fn shorten_slice() -> bool {
    attributes().is_some_and(|usual| {
        usual.sched_policy == libc::SCHED_OTHER as u32
            && set_attributes(&libc::sched_attr { sched_runtime: SLICE_NANOS, ..usual })
            && attributes().is_some_and(|now| now.sched_runtime == SLICE_NANOS)
    })
}

/// Puts the calling thread in `SCHED_IDLE`, for good. It keeps its slice and its I/O priority.
#[expect(unsafe_code, reason = "rustix has no ioprio_set")]
pub(super) fn become_idle() -> bool {
    let Some(usual) = attributes() else { return false };
    // SAFETY: the call takes only integers.
    let io = unsafe { libc::syscall(libc::SYS_ioprio_get, WHO_PROCESS, 0 as libc::c_long) };
    // With no class of its own, a thread's I/O follows its policy and its nice value.
    let derived = CLASS_BEST_EFFORT | libc::c_long::from((usual.sched_nice + 20) / 5);
    // SAFETY: the call takes only integers.
    let keep_io =
        || unsafe { libc::syscall(libc::SYS_ioprio_set, WHO_PROCESS, 0 as libc::c_long, derived) == 0 };
    (io >> CLASS_SHIFT > 0 || keep_io())
        && set_attributes(&libc::sched_attr { sched_policy: libc::SCHED_IDLE as u32, ..usual })
}

/// The processor time that a thread of this process has had.
#[expect(unsafe_code, reason = "rustix has no clock of another thread")]
pub(super) fn time_used(thread: Pid) -> Duration {
    // As `pthread_getcpuclockid` makes it.
    let clock = (!thread.as_raw_pid() << 3) | 6;
    // SAFETY: the struct holds only integers, and the call writes nothing else.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(clock, &raw mut time);
        time
    };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// If the kernel refuses, the thread stays where it may be, which is only slower.
pub(super) fn confine(thread: Pid, cores: &CpuSet) {
    let _ = sched_setaffinity(Some(thread), cores);
}

/// What `/proc` says of a thread.
pub(super) struct Thread {
    pub(super) is_runnable: bool,
    /// Where it ran last.
    pub(super) core: usize,
}

pub(super) fn thread(id: u32) -> Option<Thread> {
    read_proc(&format!("/proc/{id}/task/{id}/stat"), |stat| {
        // The name comes before these, in brackets, and may hold any byte.
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        Some(Thread { is_runnable: fields.next()? == "R", core: fields.nth(35)?.parse().ok()? })
    })
}

/// How many threads of the whole machine are running, or waiting to.
pub(super) fn runnable_threads() -> Option<usize> {
    read_proc("/proc/loadavg", |load| load.split([' ', '/']).nth(3)?.parse().ok())
}

fn read_proc<T>(path: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let mut line = [0; 1024];
    let len = File::open(path).ok()?.read(&mut line).ok()?;
    parse(&String::from_utf8_lossy(&line[..len]))
}
