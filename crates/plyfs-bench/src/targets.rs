//! Holds what was measured against the targets.

use serde::Serialize;

use crate::results::{Column, Results, Speed, Stop, least, mean};
use crate::scene::CPU;
use crate::stats::{minimum, rounded};
use crate::suites::{Figure, Names};

/// Each names a system first. A speed is over the fastest of the systems that follow.
#[derive(Clone, Copy)]
pub enum Target {
    /// The geometric mean of its speeds is at least this.
    Mean(&'static str, Names, f64),
    /// The lowest of its speeds is at least this.
    Least(&'static str, Names, f64),
    /// Its speed is at least this on each of these workloads. None means all.
    Each(&'static str, Names, Names, f64),
    /// On each workload, its daemon takes less CPU time than that of any of the others.
    LessCpu(&'static str, Names),
    /// Its longest wait of this kind, in any workload and round, is no longer than that of any of the others.
    Wait(&'static str, Names, Figure),
    /// On each workload, its figure for an item is less than this many times the other's.
    Growth(&'static str, Names, Figure, f64),
    /// On each of these workloads, a figure, given with its unit, is less than this.
    Below(&'static str, Names, Figure, f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Met,
    Missed,
    /// The run was smaller than the one that the target speaks of, or a peer gave no figure.
    Open,
}

#[derive(Serialize)]
pub struct Judgement {
    pub what: String,
    pub target: String,
    pub measured: String,
    pub verdict: Verdict,
}

impl Target {
    /// Its system, the others, and its workloads.
    pub fn names(self) -> (&'static str, Names, Names) {
        match self {
            Self::Mean(system, over, _)
            | Self::Least(system, over, _)
            | Self::LessCpu(system, over)
            | Self::Wait(system, over, _)
            | Self::Growth(system, over, ..) => (system, over, &[]),
            Self::Each(system, over, names, _) => (system, over, names),
            Self::Below(system, names, ..) => (system, &[], names),
        }
    }

    /// `workloads` is how many the whole suite has. A target whose systems were left out gives nothing.
    pub fn judge(self, results: &Results, build: &str, workloads: usize) -> Vec<Judgement> {
        let (system, over, names) = self.names();
        let others = results.columns(over, build);
        let own = results.columns(&[system], build).pop().filter(|_| others.is_empty() == over.is_empty());
        let Some(own) = own else { return Vec::new() };
        let named = |&row: &usize| names.is_empty() || names.contains(&results.workloads[row].name);
        let rows: Vec<_> = (0..results.workloads.len()).filter(named).collect();
        let speed = |row| results.speed(own, &others, row);
        let speeds: Vec<_> = rows.iter().copied().map(speed).collect();
        let title = |row: usize| &results.workloads[row].title;

        let at_least = |what: &str, speed: Option<Speed>, goal: f64, rows: &[usize], whole: bool| Judgement {
            what: format!("{} over {}: {what}", own.name, rivals(&others)),
            target: format!("at least {goal:.1}"),
            measured: speed.map_or("none".into(), |speed| speed.to_string()),
            verdict: match speed {
                _ if rows.iter().any(|&row| own.cells[row].stop.is_some()) => Verdict::Missed,
                Some(speed) if whole && others.len() == over.len() => match speed.ratio >= goal {
                    true => Verdict::Met,
                    false if speed.at_least => Verdict::Open,
                    false => Verdict::Missed,
                },
                _ => Verdict::Open,
            },
        };
        let below = |row: usize, unit: &str, value: Option<f64>, goal: f64| Judgement {
            what: format!("{}: {}, {unit}", own.name, title(row)),
            target: format!("under {goal}"),
            measured: match &own.cells[row].stop {
                None => value.map_or("none".into(), rounded),
                Some(_) => results.shown(&own.cells[row], None),
            },
            verdict: match (value, &own.cells[row].stop) {
                (Some(value), _) if value < goal => Verdict::Met,
                (None, None | Some(Stop::Unprepared)) => Verdict::Open,
                _ => Verdict::Missed,
            },
        };
        let whole = rows.len() == workloads;
        let each = rows.iter().copied();
        match self {
            Self::Mean(.., goal) => vec![at_least("geometric mean", mean(&speeds), goal, &rows, whole)],
            Self::Least(.., goal) => vec![at_least("lowest", least(&speeds), goal, &rows, whole)],
            Self::Each(.., goal) => {
                each.map(|row| at_least(title(row), speed(row), goal, &[row], true)).collect()
            }
            Self::LessCpu(..) => {
                let unit = format!("CPU time as a share of the least of {}", over.join(" and "));
                let share = |row| own.share(&others, row, CPU).filter(|_| others.len() == over.len());
                each.map(|row| below(row, &unit, share(row), 1.0)).collect()
            }
            Self::Wait(.., (figure, unit)) => {
                let theirs: Option<Vec<_>> = others.iter().map(|other| other.largest(figure)).collect();
                let (longest, goal) = (own.largest(figure), theirs.map(|theirs| minimum(&theirs)));
                vec![Judgement {
                    what: format!("{} against {}: {unit}", own.name, over.join(" and ")),
                    target: format!("at most {}", goal.map_or("theirs".into(), rounded)),
                    measured: longest.map_or("none".into(), rounded),
                    verdict: match longest.zip(goal).filter(|_| whole) {
                        _ if own.cells.iter().any(|cell| cell.stop.is_some()) => Verdict::Missed,
                        Some((longest, goal)) if longest <= goal => Verdict::Met,
                        Some(_) => Verdict::Missed,
                        None => Verdict::Open,
                    },
                }]
            }
            Self::Growth(.., (figure, name), goal) => {
                let unit = format!("times {}: growth of the {name} for an item", own.size);
                each.map(|row| below(row, &unit, own.share(&others, row, figure), goal)).collect()
            }
            Self::Below(.., (figure, unit), goal) => {
                let unit = if own.size > 1 { format!("times {}: {unit}", own.size) } else { unit.into() };
                each.map(|row| below(row, &unit, own.cells[row].median(figure), goal)).collect()
            }
        }
    }
}

pub fn rivals(others: &[&Column]) -> String {
    match others {
        [only] => only.name.clone(),
        _ => format!(
            "the faster of {}",
            others.iter().map(|other| other.system).collect::<Vec<_>>().join(" and ")
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{Met, Missed, Open};
    use super::*;
    use crate::results::{Cell, Row, mean_without_best};
    use crate::scene::{LONGEST_CALL, SECONDS};

    const OVER: f64 = -1.0;
    const FAILED: f64 = -2.0;

    /// Workloads `x` and `y`, with a limit of 30 s. A name that ends in 10 has ten times the size.
    fn results(systems: &[(&'static str, [f64; 2])]) -> Results {
        let cell = |seconds| match seconds {
            OVER => Cell { stop: Some(Stop::OverTheLimit), ..Cell::default() },
            FAILED => Cell { stop: Some(Stop::Failed(String::new())), ..Cell::default() },
            _ => {
                let waits = (LONGEST_CALL, vec![0.1, seconds, 0.1]);
                Cell { samples: [(SECONDS, vec![seconds]), (CPU, vec![seconds]), waits].into(), stop: None }
            }
        };
        let column = |&(name, seconds): &(&'static str, [f64; 2])| Column {
            name: name.into(),
            system: name.split('@').next().unwrap(),
            build: name.split_once('@').map(|(_, build)| build.into()),
            size: if name.ends_with("10") { 10 } else { 1 },
            cells: seconds.map(cell).into(),
        };
        let row = |name: &'static str| Row { name, title: name.into(), items: 1, wall_clock: true };
        Results {
            workloads: ["x", "y"].map(row).into(),
            systems: systems.iter().map(column).collect(),
            limit_seconds: 30.0,
        }
    }

    #[track_caller]
    fn expect(target: Target, systems: &[(&'static str, [f64; 2])], expected: &[(&str, Verdict)]) {
        let found = target.judge(&results(systems), "new", 2);
        assert_eq!(
            found.iter().map(|found| (&found.measured[..], found.verdict)).collect::<Vec<_>>(),
            expected
        );
    }

    #[test]
    fn the_faster_peer_is_chosen_for_each_workload() {
        let systems = [("own", [1.0, 2.0]), ("a", [8.0, 9.0]), ("b", [OVER, 1.0])];
        expect(Target::Each("own", &["a", "b"], &[], 1.0), &systems, &[("8.00", Met), ("0.50", Missed)]);
        expect(Target::Mean("own", &["a", "b"], 1.9), &systems, &[("2.00", Met)]);
        expect(Target::Least("own", &["a", "b"], 1.4), &systems, &[("0.50", Missed)]);
    }

    #[test]
    fn a_peer_at_the_limit_gives_a_bound_and_a_failed_one_nothing() {
        let target = Target::Each("own", &["a"], &[], 10.0);
        expect(
            target,
            &[("own", [1.0, 6.0]), ("a", [OVER, OVER])],
            &[("over 30.00", Met), ("over 5.00", Open)],
        );
        expect(target, &[("own", [1.0, OVER]), ("a", [FAILED, 1.0])], &[("none", Open), ("none", Missed)]);
    }

    #[test]
    fn part_of_a_suite_meets_no_target_of_the_whole() {
        let systems = [("own", [1.0, 1.0]), ("a", [9.0, 9.0])];
        expect(Target::Mean("own", &["a", "b"], 2.0), &systems, &[("9.00", Open)]);
        expect(Target::Mean("own", &["b"], 2.0), &systems, &[]);
        assert_eq!(Target::Mean("own", &["a"], 2.0).judge(&results(&systems), "", 3)[0].verdict, Open);
    }

    #[test]
    fn growth_is_for_one_item() {
        let systems = [("own", [1.0, 1.0]), ("own10", [12.0, 20.0])];
        expect(
            Target::Growth("own10", &["own"], (SECONDS, ""), 1.5),
            &systems,
            &[("1.20", Met), ("2.00", Missed)],
        );
    }

    #[test]
    fn cpu_time_is_held_against_each_peer() {
        let (target, own) = (Target::LessCpu("own", &["a", "b"]), ("own", [1.0, 3.0]));
        expect(target, &[own, ("a", [2.0, 9.0]), ("b", [4.0, 2.0])], &[("0.500", Met), ("1.50", Missed)]);
        expect(target, &[own, ("a", [2.0, 9.0])], &[("none", Open), ("none", Open)]);
    }

    #[test]
    fn one_long_wait_in_any_round_decides() {
        let (target, peer) = (Target::Wait("own", &["a"], (LONGEST_CALL, "")), ("a", [5.0, 1.0]));
        expect(target, &[("own", [2.0, 5.0]), peer], &[("5.00", Met)]);
        expect(target, &[("own", [1.0, 6.0]), peer], &[("6.00", Missed)]);
        expect(target, &[("own", [1.0, OVER]), peer], &[("none", Missed)]);
    }

    #[test]
    fn the_best_workload_cannot_carry_the_mean_without_it() {
        let speeds = [1.0, 100.0, 4.0].map(|ratio| Some(Speed { ratio, at_least: false }));
        assert_eq!(mean_without_best(&speeds).unwrap().to_string(), "2.00");
        assert_eq!(mean_without_best(&speeds[..1]), None);
    }

    #[test]
    fn builds_are_not_mixed() {
        let systems = [("a@new", [1.0; 2]), ("a@old", [5.0; 2]), ("b@new", [3.0; 2]), ("b@old", [1.0; 2])];
        expect(Target::Mean("a", &["b"], 2.0), &systems, &[("3.00", Met)]);
        expect(Target::Below("a", &["y"], (SECONDS, ""), 1.0), &systems, &[("1.00", Missed)]);
    }
}
