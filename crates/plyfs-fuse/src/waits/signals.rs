//! What the signals that are pending for a thread ask of it.

use libc::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// It ends as soon as its call returns.
    Killed,
    /// It has a handler for Ctrl-C to run.
    Interrupted,
    /// It has ended, so it was not waiting.
    Gone,
}

/// `None` also if `/proc` does not show the thread.
pub(super) fn fate(thread: u32) -> Option<Fate> {
    if test_kill_process(Pid::from_raw(thread.try_into().ok()?)?) == Err(Errno::SRCH) {
        return Some(Fate::Gone);
    }
    let status = std::fs::read(format!("/proc/{thread}/task/{thread}/status")).ok()?;
    fate_in(&String::from_utf8_lossy(&status))
}

fn fate_in(status: &str) -> Option<Fate> {
    if status.lines().any(|line| line.starts_with("State:\tZ")) {
        return Some(Fate::Gone);
    }
    let set = |field: &str| {
        let digits = status.lines().find_map(|line| line.strip_prefix(field))?;
        u128::from_str_radix(digits.trim(), 16).ok()
    };
    let pending = (set("SigPnd:")? | set("ShdPnd:")?) & !set("SigBlk:")? & !set("SigIgn:")?;
    let has = |set: u128, signal: i32| set >> (signal - 1) & 1 == 1;
    // The kernel turns most other fatal signals into SIGKILL.
    let unhandled = pending & !set("SigCgt:")?;
    if [SIGKILL, SIGINT, SIGQUIT, SIGTERM, SIGHUP].into_iter().any(|signal| has(unhandled, signal)) {
        return Some(Fate::Killed);
    }
    has(pending, SIGINT).then_some(Fate::Interrupted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fatal_signal_or_ctrl_c_counts() {
        let fate = |signal: i32, also_in: &str| {
            let line = |field: &str| {
                let has_it = field == "ShdPnd" || field == also_in;
                format!("{field}:\t{:016x}\n", u64::from(has_it) << (signal - 1))
            };
            fate_in(&["SigPnd", "ShdPnd", "SigBlk", "SigIgn", "SigCgt"].map(line).concat())
        };
        assert_eq!([SIGKILL, SIGQUIT].map(|signal| fate(signal, "")), [Some(Fate::Killed); 2]);
        assert_eq!(fate(SIGINT, "SigCgt"), Some(Fate::Interrupted));
        assert_eq!(["SigBlk", "SigIgn"].map(|set| fate(SIGINT, set)), [None; 2]);
        assert_eq!([SIGTERM, libc::SIGURG, libc::SIGALRM].map(|signal| fate(signal, "SigCgt")), [None; 3]);
    }
}
