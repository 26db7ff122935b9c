//! A busy machine: loops that compete for the cores, and a probe that measures how long the daemon lets a call wait.
//!
//! The loops stay in the benchmark's session and cgroup, as the daemons and the workloads do. The scheduler then
//! shares the cores thread by thread, with or without autogroups.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::process::{self, Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, hint, thread};

use anyhow::{Result, ensure};
use rustix::fs::fstatvfs;

const LOOPS_A_CORE: usize = 2;
/// For the scheduler to spread the loops over the cores.
const SPREAD: Duration = Duration::from_millis(200);
const PROBE_PAUSE: Duration = Duration::from_millis(10);

/// They run until this is dropped.
pub struct Loops(Vec<Child>);

impl Loops {
    pub fn start() -> Result<Self> {
        let mut loops = Self(Vec::new());
        for _ in 0..LOOPS_A_CORE * thread::available_parallelism()?.get() {
            loops.0.push(Command::new(env::current_exe()?).arg("--spin").stdin(Stdio::piped()).spawn()?);
        }
        thread::sleep(SPREAD);
        Ok(loops)
    }

    pub fn stop(mut self) -> Result<()> {
        for child in &mut self.0 {
            ensure!(child.try_wait()?.is_none(), "a busy loop ended before the workload did");
        }
        Ok(())
    }
}

impl Drop for Loops {
    fn drop(&mut self) {
        // Waiting closes a loop's input, which ends it.
        self.0.iter_mut().for_each(|child| drop(child.wait()));
    }
}

/// One loop. It ends when its input does, so that it cannot outlive the benchmark.
pub fn spin() -> ! {
    thread::spawn(|| {
        let _ = io::stdin().read(&mut [0]);
        process::exit(0)
    });
    loop {
        // Not `spin_loop`, at whose instruction a hypervisor may take the core away.
        hint::black_box(());
    }
}

/// Does `work` while another thread calls `fstatfs`, which the kernel never caches. Gives its longest wait.
pub fn probed<T>(mount: &Path, work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let (root, (working, done)) = (File::open(mount)?, mpsc::channel::<()>());
    let probe = thread::spawn(move || {
        let mut longest = Duration::ZERO;
        loop {
            let start = Instant::now();
            fstatvfs(&root)?;
            longest = longest.max(start.elapsed());
            if done.recv_timeout(PROBE_PAUSE) != Err(RecvTimeoutError::Timeout) {
                return anyhow::Ok(longest);
            }
        }
    });
    let value = work();
    drop(working);
    let longest = probe.join().expect("probing does not panic");
    Ok((value?, longest?))
}
