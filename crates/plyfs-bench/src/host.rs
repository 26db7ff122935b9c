//! What /proc says about the machine and about a process.

use std::fs;

use anyhow::{Context, Result};
use serde::Serialize;

#[derive(Serialize)]
pub struct Host {
    pub cpu: String,
    pub cores: usize,
    pub memory_mib: f64,
    pub kernel: String,
}

pub fn describe() -> Result<Host> {
    Ok(Host {
        // Arm kernels give no model name.
        cpu: field("/proc/cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.into()),
        cores: std::thread::available_parallelism()?.get(),
        memory_mib: mebibytes("/proc/meminfo", "MemTotal")?,
        kernel: fs::read_to_string("/proc/sys/kernel/osrelease")?.trim().into(),
    })
}

pub fn resident_mib(process: u32) -> Result<f64> {
    mebibytes(&format!("/proc/{process}/status"), "VmRSS")
}

pub fn peak_mib(process: u32) -> Result<f64> {
    mebibytes(&format!("/proc/{process}/status"), "VmHWM")
}

fn mebibytes(file: &str, key: &str) -> Result<f64> {
    Ok(field(file, key)?.trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

fn field(file: &str, key: &str) -> Result<String> {
    let text = fs::read_to_string(file)?;
    let line = text.lines().filter_map(|line| line.split_once(':')).find(|(name, _)| name.trim() == key);
    Ok(line.with_context(|| format!("{file} has no {key}"))?.1.trim().into())
}
