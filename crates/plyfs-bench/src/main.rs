//! Times plyfs beside a plain folder and its peers; docs/benchmark.md gives the method.
//!
//! Every system is driven through its own binary, as a user would drive it. What is measured lies in two
//! tables, [`systems::SYSTEMS`] and [`suites::SUITES`], and the rest follows from their rows.

mod bare;
mod busy;
mod charts;
mod cpu;
mod data;
mod disk;
mod host;
mod options;
mod process;
mod report;
mod results;
mod run;
mod scene;
mod stats;
mod subject;
mod suites;
mod systems;
mod targets;
mod volume;
mod workloads;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use disk::{Disk, Image};
use options::Options;
use report::{Chapter, Report};
use subject::{Subject, labelled};

fn main() -> ExitCode {
    let options = Options::parse();
    if options.spin {
        busy::spin();
    }
    match options.serve_bare.as_deref().map_or_else(|| run(&options), bare::serve) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    if options.list_programs {
        return Ok(options.programs().iter().try_for_each(|program| writeln!(io::stdout(), "{program}"))?);
    }
    process::catch_interrupts()?;
    let plans = options.plans()?;
    let mut report = Report {
        host: host::describe()?,
        flags: env::args_os().skip(1).map(|flag| flag.to_string_lossy().into()).collect(),
        versions: plans.iter().flat_map(|plan| &plan.subjects).filter_map(version).collect(),
        suites: Vec::new(),
    };
    if let Some(out) = &options.out {
        fs::create_dir_all(out).with_context(|| format!("cannot make {out:?}"))?;
    }
    let print = |text: &str| if options.json { Ok(()) } else { io::stdout().write_all(text.as_bytes()) };
    let mut image = options.dir.is_none().then(|| Image::new(&options.image_dir)).transpose()?;
    print(&report.preamble())?;
    for plan in &plans {
        let start = Instant::now();
        let disk = match &mut image {
            Some(image) => image.format(plan.room(), plan.suite.disk_bound)?,
            None => Disk::within(options.dir.as_deref().context("no folder")?)?,
        };
        let (results, full_size) = (plan.run(&disk)?, options.size == 1.0);
        let chapter =
            Chapter::new(plan.suite, results, full_size, disk.description.clone(), start.elapsed().as_secs());
        print(&chapter.to_string())?;
        report.suites.push(chapter);
        if let Some(out) = &options.out {
            save(&report, out).with_context(|| format!("cannot write to {out:?}"))?;
        }
        disk.close()?;
    }
    if options.json {
        writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&report)?)?;
    }
    let failures: usize = report.suites.iter().map(Chapter::failures).sum();
    ensure!(failures == 0, "{failures} of the runs failed, as told above");
    Ok(())
}

/// The variants of plyfs share one line.
fn version(subject: &Subject) -> Option<(String, String)> {
    let name = subject.build.as_ref().map_or(subject.name(), |build| labelled("plyfs", &build.label));
    Some((name, subject.version.clone()?))
}

fn save(report: &Report, out: &Path) -> Result<()> {
    fs::write(out.join("report.md"), report.markdown())?;
    fs::write(out.join("report.json"), serde_json::to_string_pretty(report)? + "\n")?;
    for (name, chart) in report.suites.iter().filter_map(Chapter::chart) {
        fs::write(out.join(name), chart)?;
    }
    Ok(())
}
