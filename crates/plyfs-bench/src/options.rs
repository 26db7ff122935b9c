//! The command line, and what it leaves of the suites.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::run::Plan;
use crate::subject::{Build, Subject, find_program};
use crate::suites::{Names, SPEED, SUITES, Suite};
use crate::systems::{SYSTEMS, System};
use crate::workloads::Workload;

const LONG_SECONDS: f64 = 10.0;

/// Times plyfs beside a plain folder and other encrypted file systems.
#[derive(Parser)]
pub struct Options {
    /// The suites to run; `speed` is those that hold the default mount against gocryptfs and securefs
    #[arg(default_value = "main", value_delimiter = ',', value_parser = names(SUITES.iter().map(|s| s.name).chain(["speed", "all"])))]
    suites: Vec<String>,
    /// Run only these systems, separated by commas
    #[arg(long, value_delimiter = ',', value_parser = names(SYSTEMS.iter().map(|s| s.name)))]
    systems: Vec<String>,
    /// Run only these workloads, separated by commas
    #[arg(long, value_delimiter = ',', value_parser = names(SUITES.iter().flat_map(|s| s.workloads).map(|w| w.name)))]
    workloads: Vec<String>,
    /// How often each workload runs on each system [default: 1 to 5, by suite and system]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// Stop a workload after this many seconds [default: 30 to 180, by suite]
    #[arg(long, value_name = "SECONDS", value_parser = |text: &str| within(text, 0.001, 86_400.0))]
    limit: Option<f64>,
    /// Multiply every size and count by this; no target is judged unless it is 1
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, value_parser = |text: &str| within(text, 0.001, 100.0))]
    pub size: f64,
    /// The plyfs binary to measure; give several to compare them with the first
    #[arg(long, value_name = "[LABEL=]BINARY", default_value = "plyfs", value_parser = Build::parse)]
    plyfs: Vec<Build>,
    /// Work in this folder, which must be on a journalled ext4, instead of on a loop image
    #[arg(long, value_name = "FOLDER")]
    pub dir: Option<PathBuf>,
    /// Where to keep the loop image
    #[arg(long, value_name = "FOLDER", default_value = "/var/tmp", conflicts_with = "dir")]
    pub image_dir: PathBuf,
    /// The seed of all data, names and offsets
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Print JSON, with every sample
    #[arg(long)]
    pub json: bool,
    /// Also write report.md, report.json and the charts to this folder, after each suite
    #[arg(long, value_name = "FOLDER")]
    pub out: Option<PathBuf>,
    /// Only print the programs that this run would need
    #[arg(long)]
    pub list_programs: bool,
    /// Serve the file system that does nothing
    #[arg(long, hide = true)]
    pub serve_bare: Option<PathBuf>,
    /// Be a busy loop
    #[arg(long, hide = true)]
    pub spin: bool,
}

fn names(all: impl Iterator<Item = &'static str>) -> PossibleValuesParser {
    let mut seen = BTreeSet::new();
    PossibleValuesParser::new(all.filter(|name| seen.insert(*name)))
}

fn within(text: &str, least: f64, most: f64) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| (least..=most).contains(number));
    number.ok_or(format!("it is not a number from {least} to {most}"))
}

fn chosen(list: &[impl AsRef<str>], name: &str) -> bool {
    list.is_empty() || list.iter().any(|item| item.as_ref() == name)
}

impl Options {
    /// The systems and the workloads that the named suites keep of this one, if they keep it at all.
    fn part(&self, suite: &Suite) -> Option<(Names, Names)> {
        if chosen(&self.suites, suite.name) || chosen(&self.suites, "all") {
            return Some((&[], &[]));
        }
        let part = SPEED.iter().find(|(name, ..)| *name == suite.name && chosen(&self.suites, "speed"));
        part.map(|&(_, systems, workloads)| (systems, workloads))
    }

    fn workloads(&self, suite: &Suite) -> Vec<&'static Workload> {
        let kept = |name| self.part(suite).is_some_and(|(_, kept)| chosen(kept, name));
        suite
            .workloads
            .iter()
            .copied()
            .filter(|it| kept(it.name) && chosen(&self.workloads, it.name))
            .collect()
    }

    /// Each with its number of rounds.
    fn systems(&self, suite: &Suite) -> Vec<(&'static System, usize)> {
        let Some((kept, _)) = self.part(suite).filter(|_| !self.workloads(suite).is_empty()) else {
            return Vec::new();
        };
        let wanted = |(name, _): &&(&str, _)| chosen(kept, name) && chosen(&self.systems, name);
        let look_up = |&(name, rounds)| (System::named(name), self.rounds.map_or(rounds, usize::from));
        suite.systems.iter().filter(wanted).map(look_up).collect()
    }

    pub fn programs(&self) -> BTreeSet<&'static str> {
        let mut programs = BTreeSet::new();
        for suite in SUITES {
            for (system, _) in self.systems(suite) {
                programs.extend(suite.programs);
                programs.extend(self.workloads(suite).iter().flat_map(|workload| workload.programs));
                programs.extend(system.version.split_whitespace().next().filter(|_| !system.is_plyfs()));
            }
        }
        programs
    }

    /// Finds every program now, so that none is missed minutes into the run.
    pub fn plans(&self) -> Result<Vec<Plan>> {
        for program in self.programs() {
            ensure!(
                find_program(program).is_some(),
                "{program} is not installed: use scripts/bench, or choose what runs without it"
            );
        }
        let mut builds = self.plyfs.clone();
        for (number, build) in builds.iter_mut().enumerate() {
            if build.label.is_empty() && self.plyfs.len() > 1 {
                build.label = (number + 1).to_string();
            }
        }
        for (number, Build { label, .. }) in builds.iter().enumerate() {
            ensure!(
                builds[..number].iter().all(|other| other.label != *label),
                "two binaries have the label {label}"
            );
        }
        let mut plans = SUITES.iter().map(|suite| self.plan(suite, &builds)).collect::<Result<Vec<_>>>()?;
        plans.retain(|plan| !plan.subjects.is_empty());

        let systems = plans.iter().flat_map(|plan| &plan.subjects).map(|subject| subject.system.name);
        let workloads = plans.iter().flat_map(|plan| &plan.workloads).map(|workload| workload.name);
        let planned: Vec<_> = systems.chain(workloads).collect();
        for name in self.workloads.iter().chain(&self.systems) {
            let has = |suite: &&Suite| {
                suite.systems.iter().any(|(system, _)| system == name)
                    || suite.workloads.iter().any(|w| w.name == name)
            };
            let homes = SUITES.iter().filter(has).map(|suite| suite.name).collect::<Vec<_>>().join(", ");
            ensure!(
                planned.contains(&&name[..]),
                "this choice leaves no run of {name}, which belongs to: {homes}"
            );
        }
        Ok(plans)
    }

    fn plan(&self, suite: &'static Suite, builds: &[Build]) -> Result<Plan> {
        let mut subjects = Vec::new();
        for (system, rounds) in self.systems(suite) {
            let builds =
                if system.is_plyfs() { builds.iter().cloned().map(Some).collect() } else { vec![None] };
            for build in builds {
                subjects.push(Subject::locate(system, build, rounds)?);
            }
        }
        Ok(Plan {
            suite,
            subjects,
            workloads: self.workloads(suite),
            sizes: suite.sizes.times(self.size),
            seed: self.seed,
            limit: Duration::from_secs_f64(self.limit.unwrap_or(suite.limit as f64)),
            long: if self.rounds.is_some() { f64::INFINITY } else { LONG_SECONDS },
        })
    }
}
