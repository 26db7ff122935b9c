//! The report, as JSON or as Markdown.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

use serde::Serialize;

use crate::host::Host;
use crate::results::{Column, Results, Speed, Stop, least, mean, mean_without_best};
use crate::scene::SECONDS;
use crate::stats::rounded;
use crate::suites::Suite;
use crate::targets::{Judgement, Verdict, rivals};
use crate::workloads::sweep::{POINTS, size_name};

#[derive(Serialize)]
pub struct Report {
    pub host: Host,
    pub flags: Vec<String>,
    pub versions: BTreeMap<String, String>,
    pub suites: Vec<Chapter>,
}

#[derive(Serialize)]
pub struct Chapter {
    pub name: &'static str,
    #[serde(skip)]
    suite: &'static Suite,
    disk: String,
    took_seconds: u64,
    #[serde(flatten)]
    pub results: Results,
    targets: Vec<Judgement>,
}

impl Report {
    pub fn preamble(&self) -> String {
        let Host { cpu, cores, memory_mib, kernel } = &self.host;
        let mut text = format!("- `{}`\n", [&["scripts/bench".into()], &self.flags[..]].concat().join(" "));
        text += &format!("- {cpu}, {cores} cores, {:.0} GiB; Linux {kernel}\n", memory_mib / 1024.0);
        self.versions.iter().for_each(|(name, version)| text += &format!("- {name}: {version}\n"));
        text
    }

    pub fn markdown(&self) -> String {
        self.suites.iter().fold(self.preamble(), |text, chapter| text + &chapter.to_string())
    }
}

impl Chapter {
    pub fn new(
        suite: &'static Suite,
        results: Results,
        full_size: bool,
        disk: String,
        took_seconds: u64,
    ) -> Self {
        let mut targets = Vec::new();
        for target in suite.targets {
            for build in results.builds() {
                targets.extend(target.judge(&results, build, suite.workloads.len()));
            }
        }
        if !full_size {
            targets.iter_mut().for_each(|judgement| judgement.verdict = Verdict::Open);
        }
        Self { name: suite.name, suite, disk, took_seconds, results, targets }
    }

    pub fn failures(&self) -> usize {
        let cells = self.results.systems.iter().flat_map(|column| &column.cells);
        cells.filter(|cell| matches!(cell.stop, Some(Stop::Failed(_)))).count()
    }

    /// The name of its file, and the SVG.
    pub fn chart(&self) -> Option<(&'static str, String)> {
        let (name, draw) = self.suite.chart?;
        Some((name, draw(&self.results)?))
    }

    /// A table with a line for each point, if the workload is a sweep.
    fn points(&self, out: &mut Formatter, row: usize) -> fmt::Result {
        let (columns, title) = (&self.results.systems, &self.results.workloads[row].title);
        let names = columns.iter().map(|column| &column.name);
        let mut lines = vec![line(&format!("{title}, MiB a second, by file and request"), names)];
        for point in POINTS.iter() {
            let speeds: Vec<_> =
                columns.iter().map(|column| column.cells[row].median(&point.figure)).collect();
            if speeds.iter().any(Option::is_some) {
                let sizes =
                    [point.file_kib, point.request_kib].map(|kib| size_name(kib, " ") + "iB").join(", ");
                lines.push(line(
                    &sizes,
                    speeds.into_iter().map(|speed| speed.map(rounded).unwrap_or_default()),
                ));
            }
        }
        table(out, &lines)
    }

    fn titles(&self) -> impl Iterator<Item = &str> {
        self.results.timed_rows().into_iter().map(|row| &self.results.workloads[row].title[..])
    }

    /// A table with a line for each system, which is narrower than one with a column for each.
    fn figures(
        &self,
        out: &mut Formatter,
        title: &str,
        value: impl Fn(&Column, usize) -> Option<f64>,
    ) -> fmt::Result {
        let (results, rows) = (&self.results, self.results.timed_rows());
        let mut lines = vec![line(title, self.titles())];
        for column in &results.systems {
            if title == TIMES || rows.iter().any(|&row| value(column, row).is_some()) {
                lines.push(line(
                    &column.name,
                    rows.iter().map(|&row| results.shown(&column.cells[row], value(column, row))),
                ));
            }
        }
        table(out, &lines)
    }

    fn speeds(&self, out: &mut Formatter, title: &str, pairs: &[(&Column, Vec<&Column>)]) -> fmt::Result {
        let mut lines =
            vec![line(title, self.titles().chain(["Geometric mean", "Without the best", "Lowest"]))];
        for (own, others) in pairs {
            let speeds: Vec<_> =
                self.results.timed_rows().iter().map(|&row| self.results.speed(own, others, row)).collect();
            let cells =
                speeds.iter().copied().chain([mean(&speeds), mean_without_best(&speeds), least(&speeds)]);
            lines.push(line(
                &own.name,
                cells.map(|speed| speed.as_ref().map(Speed::to_string).unwrap_or_default()),
            ));
        }
        table(out, &lines)
    }

    fn comparisons(&self, out: &mut Formatter) -> fmt::Result {
        let (results, builds) = (&self.results, self.results.builds());
        let mut shown = BTreeSet::new();
        for (systems, over) in self.suite.speeds {
            for build in &builds {
                let others = results.columns(over, build);
                let pairs: Vec<_> =
                    results.columns(systems, build).into_iter().map(|own| (own, others.clone())).collect();
                // With systems left out, two tables can come to the same.
                let names: Vec<_> = pairs.iter().map(|(own, _)| &own.name).collect();
                if !others.is_empty() && shown.insert((names, rivals(&others))) {
                    self.speeds(out, &format!("Speed over {}", rivals(&others)), &pairs)?;
                }
            }
        }
        let Some(first) = builds.first() else { return Ok(()) };
        let later =
            results.systems.iter().filter(|column| column.build.as_ref().is_some_and(|build| build != first));
        let pairs: Vec<_> = later.map(|own| (own, results.columns(&[own.system], first))).collect();
        self.speeds(out, &format!("Speed over build {first}"), &pairs)
    }

    fn rounds(&self) -> String {
        let mut by_rounds = BTreeMap::<_, Vec<_>>::new();
        for column in &self.results.systems {
            let counts = column.cells.iter().filter_map(|cell| cell.samples.get(SECONDS)).map(Vec::len);
            let range = (counts.clone().max().unwrap_or(0), counts.min().unwrap_or(0));
            by_rounds.entry(range).or_default().push(&column.name[..]);
        }
        let group = |(&(most, fewest), names): (_, &Vec<&str>)| {
            let count = if most == fewest { format!("{most}") } else { format!("{fewest} to {most}") };
            if by_rounds.len() == 1 { count } else { format!("{count} for {}", names.join(", ")) }
        };
        by_rounds.iter().rev().map(group).collect::<Vec<_>>().join("; ")
    }
}

const TIMES: &str = "Median seconds";

impl Display for Chapter {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "\n### {}\n", self.suite.title)?;
        writeln!(
            out,
            "Suite `{}`, in {} s, on {}. Rounds: {}.",
            self.name,
            self.took_seconds,
            self.disk,
            self.rounds()
        )?;
        self.figures(out, TIMES, |column, row| column.cells[row].median(SECONDS))?;
        if self.suite.per_item {
            self.figures(out, "µs for an item", |column, row| {
                let items = self.results.workloads[row].items as f64 * column.size as f64;
                Some(column.cells[row].median(SECONDS)? * 1e6 / items)
            })?;
        }
        self.comparisons(out)?;
        (0..self.results.workloads.len()).try_for_each(|row| self.points(out, row))?;
        for (figure, title) in self.suite.figures {
            self.figures(out, title, |column, row| column.cells[row].summary(figure))?;
        }
        let mut lines = vec![line("Target", ["Wanted", "Measured", "Verdict"])];
        for Judgement { what, target, measured, verdict } in &self.targets {
            let verdict = match verdict {
                Verdict::Met => "met",
                Verdict::Missed => "**missed**",
                Verdict::Open => "not judged",
            };
            lines.push(line(what, [target, measured, verdict]));
        }
        table(out, &lines)
    }
}

fn line(title: &str, cells: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    [title.into()].into_iter().chain(cells.into_iter().map(|cell| cell.to_string())).collect()
}

/// Prints nothing if there is only the heading.
fn table(out: &mut Formatter, lines: &[Vec<String>]) -> fmt::Result {
    let [heading, _, ..] = lines else { return Ok(()) };
    let width = |place: usize| lines.iter().map(|line| line[place].chars().count()).max().unwrap_or_default();
    writeln!(out)?;
    for (number, line) in lines.iter().enumerate() {
        write!(out, "| {:<1$} |", line[0], width(0))?;
        (1..heading.len()).try_for_each(|place| write!(out, " {:>1$} |", line[place], width(place)))?;
        writeln!(out)?;
        if number == 0 {
            write!(out, "|:{}-|", "-".repeat(width(0)))?;
            (1..heading.len()).try_for_each(|place| write!(out, "-{}:|", "-".repeat(width(place))))?;
            writeln!(out)?;
        }
    }
    Ok(())
}
