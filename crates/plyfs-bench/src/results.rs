//! What a suite measured, and the ratios that follow from it.
//!
//! A ratio is a speed: the other's median time for an item divided by the system's own, so above 1 it is faster.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::scene::{LONGEST_CALL, LONGEST_PROBE, SECONDS};
use crate::stats::{geometric_mean, median, minimum, rounded};

#[derive(Serialize)]
pub struct Results {
    pub workloads: Vec<Row>,
    pub systems: Vec<Column>,
    pub limit_seconds: f64,
}

#[derive(Serialize)]
pub struct Row {
    pub name: &'static str,
    pub title: String,
    pub items: usize,
    #[serde(skip)]
    pub wall_clock: bool,
}

#[derive(Default, Serialize)]
pub struct Column {
    pub name: String,
    pub system: &'static str,
    /// The label of its binary, if it is plyfs.
    pub build: Option<String>,
    /// How many times each row's items it got.
    pub size: u64,
    /// One for each workload.
    pub cells: Vec<Cell>,
}

#[derive(Clone, Default, Serialize)]
pub struct Cell {
    /// Of each figure, one a round.
    pub samples: BTreeMap<&'static str, Vec<f64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<Stop>,
}

/// Why a cell has no figures.
#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    OverTheLimit,
    Failed(String),
    /// What makes its files was stopped.
    Unprepared,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Speed {
    pub ratio: f64,
    /// The other was stopped at the limit, so the true ratio is higher.
    pub at_least: bool,
}

impl Cell {
    pub fn median(&self, figure: &str) -> Option<f64> {
        self.samples.get(figure).filter(|_| self.stop.is_none()).map(|samples| median(samples))
    }

    /// The one value that stands for all rounds: the longest of waits, and the median of anything else.
    pub fn summary(&self, figure: &str) -> Option<f64> {
        match figure {
            LONGEST_CALL | LONGEST_PROBE => {
                self.samples.get(figure).filter(|_| self.stop.is_none())?.iter().copied().reduce(f64::max)
            }
            _ => self.median(figure),
        }
    }
}

impl Column {
    /// The largest summary of any workload. Unknown if one was stopped, since it might have been that one.
    pub fn largest(&self, figure: &str) -> Option<f64> {
        let summaries = self.cells.iter().filter_map(|cell| cell.summary(figure));
        summaries.reduce(f64::max).filter(|_| self.cells.iter().all(|cell| cell.stop.is_none()))
    }

    /// Its figure for an item, as a multiple of the least among `others`.
    pub fn share(&self, others: &[&Self], row: usize, figure: &str) -> Option<f64> {
        let each = |column: &Self| Some(column.cells[row].median(figure)? / column.size as f64);
        let theirs: Vec<_> = others.iter().map(|other| each(other)).collect::<Option<_>>()?;
        Some(each(self)? / minimum(&theirs))
    }
}

impl Results {
    pub fn builds(&self) -> Vec<&str> {
        let mut builds = Vec::new();
        for build in self.systems.iter().filter_map(|column| column.build.as_deref()) {
            if !builds.contains(&build) {
                builds.push(build);
            }
        }
        builds
    }

    /// Those of `systems` that ran. A variant of plyfs is compared only with others of its own build.
    pub fn columns(&self, systems: &[&str], build: &str) -> Vec<&Column> {
        let fits = |column: &&Column| column.build.as_ref().is_none_or(|own| own == build);
        self.systems.iter().filter(fits).filter(|column| systems.contains(&column.system)).collect()
    }

    /// The rows that have a time, or should have had one.
    pub fn timed_rows(&self) -> Vec<usize> {
        let timed = |cell: &Cell| cell.samples.contains_key(SECONDS) || cell.stop.is_some();
        (0..self.workloads.len())
            .filter(|&row| self.systems.iter().any(|column| timed(&column.cells[row])))
            .collect()
    }

    /// Over the fastest of `others`. Unknown if any of them failed, since that one might have been the fastest.
    pub fn speed(&self, own: &Column, others: &[&Column], row: usize) -> Option<Speed> {
        let time = own.cells[row].median(SECONDS)? / own.size as f64;
        let over = |other: &&Column| {
            let cell = &other.cells[row];
            let at_least = cell.stop == Some(Stop::OverTheLimit) && self.workloads[row].wall_clock;
            let seconds = if at_least { self.limit_seconds } else { cell.median(SECONDS)? };
            Some(Speed { ratio: seconds / other.size as f64 / time, at_least })
        };
        least(&others.iter().map(over).collect::<Vec<_>>())
    }

    pub fn shown(&self, cell: &Cell, value: Option<f64>) -> String {
        match &cell.stop {
            Some(Stop::OverTheLimit) => format!("over {} s", self.limit_seconds),
            Some(Stop::Failed(_)) => "failed".into(),
            Some(Stop::Unprepared) => "not run".into(),
            None => value.map(rounded).unwrap_or_default(),
        }
    }
}

pub fn least(speeds: &[Option<Speed>]) -> Option<Speed> {
    speeds.iter().copied().collect::<Option<Vec<_>>>()?.into_iter().min_by(|a, b| a.ratio.total_cmp(&b.ratio))
}

pub fn mean(speeds: &[Option<Speed>]) -> Option<Speed> {
    let ratios: Vec<_> = speeds.iter().map(|speed| Some(speed.as_ref()?.ratio)).collect::<Option<_>>()?;
    let at_least = speeds.iter().flatten().any(|speed| speed.at_least);
    (!ratios.is_empty()).then(|| Speed { ratio: geometric_mean(&ratios), at_least })
}

/// The mean of all but the highest, which no single workload can carry.
pub fn mean_without_best(speeds: &[Option<Speed>]) -> Option<Speed> {
    let mut sorted: Vec<_> = speeds.iter().copied().collect::<Option<_>>()?;
    sorted.sort_by(|a, b| b.ratio.total_cmp(&a.ratio));
    mean(&sorted.into_iter().skip(1).map(Some).collect::<Vec<_>>())
}

impl std::fmt::Display for Speed {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}{:.2}", if self.at_least { "over " } else { "" }, self.ratio)
    }
}
