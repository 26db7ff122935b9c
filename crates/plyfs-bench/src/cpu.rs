//! The CPU time of a daemon: of every thread of every process in the group that it leads.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

/// USER_HZ, which is part of the kernel's interface.
const TICKS: f64 = 100.0;
/// No shorter than the scheduler's tick, at which the clock of a running thread moves.
const GLANCE: Duration = Duration::from_millis(20);
const AT_REST: f64 = 0.02;
const LONGEST_AFTERMATH: Duration = Duration::from_secs(1);

/// In seconds.
#[derive(Clone, Copy, Default)]
pub struct Cpu {
    /// From the scheduler's clock, which counts nanoseconds.
    pub total: f64,
    /// Its two parts, which the kernel gives only in ticks.
    pub user: f64,
    pub system: f64,
}

impl Cpu {
    pub fn of(daemon: u32) -> Result<Self> {
        let mut sum = Self::default();
        for entry in fs::read_dir("/proc")? {
            let process = entry?.file_name().to_string_lossy().parse().ok();
            if let Some(Self { total, user, system }) = process.and_then(|id| Self::of_member(id, daemon)) {
                sum = Self { total: sum.total + total, user: sum.user + user, system: sum.system + system };
            }
        }
        Ok(sum)
    }

    /// Waits for the daemon to stop working, so that what it puts off or burns after its last answer counts.
    pub fn at_rest(daemon: u32) -> Result<Self> {
        let (start, mut last) = (Instant::now(), Self::of(daemon)?);
        loop {
            sleep(GLANCE);
            let now = Self::of(daemon)?;
            if now.total - last.total < AT_REST * GLANCE.as_secs_f64() || start.elapsed() > LONGEST_AFTERMATH
            {
                return Ok(now);
            }
            last = now;
        }
    }

    /// With the children that it has reaped. None if it is in another group, or has just ended.
    fn of_member(process: i32, group: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
        // Field 2, the name, may hold spaces and brackets. The numbers are those of proc_pid_stat(5).
        let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<f64>().ok();
        field(5).filter(|own| *own == f64::from(group))?;
        let clock = Duration::from(clock_getcpuclockid(Pid::from_raw(process)).ok()?.now().ok()?);
        let (reaped_user, reaped_system) = (field(16)?, field(17)?);
        Some(Self {
            total: clock.as_secs_f64() + (reaped_user + reaped_system) / TICKS,
            user: (field(14)? + reaped_user) / TICKS,
            system: (field(15)? + reaped_system) / TICKS,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::process::CommandExt;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn the_work_of_a_daemons_child_counts() {
        let script = "(i=0; while [ $i -lt 50000 ]; do i=$((i + 1)); done; echo; read line); true";
        let mut command = Command::new("sh");
        command.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        let mut daemon = command.spawn().unwrap();
        daemon.stdout.take().unwrap().read_exact(&mut [0]).unwrap();

        let leader = Cpu::of_member(daemon.id() as i32, daemon.id()).unwrap();
        assert!(leader.total > 0.0 && Cpu::at_rest(daemon.id()).unwrap().total > 2.0 * leader.total);
        assert!(Cpu::of_member(std::process::id() as i32, daemon.id()).is_none());
        daemon.wait().unwrap();
    }
}
