//! The sweep: a panel for each operation and file size, and in it a line for each system over the request sizes.

use super::{OTHER, OWN, TEXT, document, placed};
use crate::results::{Column, Results};
use crate::workloads::sweep::{FILE_KIB, POINTS, REQUEST_KIB, size_name};

/// With their colours and dashes, which also tell them apart in grey.
const SHOWN: [(&str, &str, &str); 3] =
    [("plyfs", OWN, "none"), ("gocryptfs", "#d9822b", "7 3"), ("securefs", OTHER, "2 3")];

const LEFT: usize = 52;
const TOP: usize = 56;
const PANEL: (usize, usize) = (200, 200);
/// The area of the lines within a panel, and the room for the title above it.
const PLOT: (usize, usize) = (180, 136);
const TITLE: usize = 26;
const MOST_STEPS: f64 = 5.0;

type Line<'a> = (&'a Column, &'static str, &'static str);

pub fn draw(results: &Results) -> Option<String> {
    let build = results.builds().pop().unwrap_or_default();
    let line = |&(name, ink, dashes)| Some((results.columns(&[name], build).pop()?, ink, dashes));
    let lines: Vec<Line> = SHOWN.iter().filter_map(line).collect();
    lines.first()?;
    let mut body = String::new();
    for (place, &(column, ink, dashes)) in lines.iter().enumerate() {
        let name = format!("<text x=\"36\" y=\"4\" fill=\"{ink}\">{}</text>\n", column.name);
        body += &placed(8 + 130 * place, 38, &(stroke("0,0 30,0", ink, dashes) + &name));
    }
    for row in 0..results.workloads.len() {
        let cells = lines.iter().map(|(column, ..)| &column.cells[row]);
        let speeds = cells.flat_map(|cell| POINTS.iter().filter_map(|point| cell.median(&point.figure)));
        let axis = Axis::up_to(speeds.fold(1.0, f64::max));
        let top = TOP + row * PANEL.1;
        body += &placed(LEFT, top, &axis.labels());
        for (place, file_kib) in FILE_KIB.into_iter().enumerate() {
            let title = format!("{}, files of {}iB", results.workloads[row].title, size_name(file_kib, " "));
            body += &placed(LEFT + place * PANEL.0, top, &panel(&title, &axis, &lines, row, file_kib));
        }
    }
    let caption =
        "MiB a second, by the size of the file and, along each axis, of the request. Higher is faster.";
    Some(document(LEFT + FILE_KIB.len() * PANEL.0, TOP + results.workloads.len() * PANEL.1, caption, &body))
}

fn panel(title: &str, axis: &Axis, lines: &[Line], row: usize, file_kib: usize) -> String {
    let x = |place: usize| 10 + place * (PLOT.0 - 20) / (REQUEST_KIB.len() - 1);
    let mut svg = format!("<text y=\"14\" font-weight=\"bold\">{title}</text>\n");
    for y in axis.marks().map(|speed| axis.y(speed)) {
        svg += &format!("<path d=\"M0 {y:.1}h{}\" stroke=\"{TEXT}\" stroke-opacity=\"0.3\"/>\n", PLOT.0);
    }
    let points = || POINTS.iter().filter(|point| point.file_kib == file_kib).enumerate();
    for (place, point) in points() {
        let (x, y, name) = (x(place), TITLE + PLOT.1 + 16, size_name(point.request_kib, ""));
        svg += &format!("<text x=\"{x}\" y=\"{y}\" font-size=\"11\" text-anchor=\"middle\">{name}</text>\n");
    }
    for &(column, ink, dashes) in lines.iter().rev() {
        let mut corners = Vec::new();
        for (place, point) in points() {
            let Some(speed) = column.cells[row].median(&point.figure) else { continue };
            let (x, y) = (x(place), axis.y(speed));
            svg += &format!("<circle cx=\"{x}\" cy=\"{y:.1}\" r=\"2.5\" fill=\"{ink}\"/>\n");
            corners.push(format!("{x},{y:.1}"));
        }
        svg += &stroke(&corners.join(" "), ink, dashes);
    }
    svg
}

fn stroke(points: &str, ink: &str, dashes: &str) -> String {
    format!(
        "<polyline points=\"{points}\" fill=\"none\" stroke=\"{ink}\" stroke-width=\"2\" stroke-dasharray=\"{dashes}\"/>\n"
    )
}

/// The speeds of one row of panels. It starts at zero, so that heights compare.
struct Axis {
    step: f64,
    steps: usize,
}

impl Axis {
    fn up_to(highest: f64) -> Self {
        let round = (0..).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)));
        let step = { round }.find(|step| step * MOST_STEPS >= highest).expect("the steps grow without end");
        Self { step, steps: (highest / step).ceil() as usize }
    }

    fn marks(&self) -> impl Iterator<Item = f64> {
        (0..=self.steps).map(|mark| mark as f64 * self.step)
    }

    fn y(&self, speed: f64) -> f64 {
        TITLE as f64 + PLOT.1 as f64 * (1.0 - speed / self.step / self.steps as f64)
    }

    fn labels(&self) -> String {
        let label = |speed| {
            let y = self.y(speed) + 4.0;
            format!("<text x=\"-6\" y=\"{y:.1}\" font-size=\"11\" text-anchor=\"end\">{speed}</text>\n")
        };
        self.marks().map(label).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_has_round_marks_and_room_for_the_highest_speed() {
        for (highest, marks) in
            [(1.0, vec![0, 1]), (730.0, vec![0, 200, 400, 600, 800]), (1001.0, vec![0, 500, 1000, 1500])]
        {
            let axis = Axis::up_to(highest);
            assert_eq!(axis.marks().map(|mark| mark as u32).collect::<Vec<_>>(), marks);
            assert!(axis.y(highest) >= TITLE as f64 && axis.y(0.0) == (TITLE + PLOT.1) as f64);
        }
    }
}
