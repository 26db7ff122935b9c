//! The main suite: a panel for each workload, and in it a bar for each encrypted file system.

use super::{OTHER, OWN, TEXT, document, placed};
use crate::results::{Column, Results};
use crate::scene::SECONDS;
use crate::stats::minimum;

const SHOWN: &[&str] = &["plyfs", "gocryptfs", "securefs", "cryfs", "encfs"];

const PANEL: usize = 420;
const LINE: usize = 20;
const NAMES: usize = 100;
const LONGEST_BAR: f64 = 230.0;
const TOP: usize = 36;

pub fn draw(results: &Results) -> Option<String> {
    let columns = results.columns(SHOWN, results.builds().last().unwrap_or(&""));
    columns.first()?;
    let (rows, panel_height) = (results.timed_rows(), (columns.len() + 2) * LINE);
    let (width, height) = (2 * PANEL, TOP + rows.len().div_ceil(2) * panel_height);
    let caption = "Speed on each workload. A longer bar is faster; the figure is the median time.";
    let mut body = String::new();
    for (place, &row) in rows.iter().enumerate() {
        body += &placed(place % 2 * PANEL, TOP + place / 2 * panel_height, &panel(results, &columns, row));
    }
    Some(document(width, height, caption, &body))
}

fn panel(results: &Results, columns: &[&Column], row: usize) -> String {
    let title = results.workloads[row].title.replace('`', "");
    let mut svg = format!("<text x=\"8\" y=\"14\" font-size=\"14\" font-weight=\"bold\">{title}</text>\n");
    let times: Vec<_> = columns.iter().map(|column| column.cells[row].median(SECONDS)).collect();
    let best = minimum(&times.iter().flatten().copied().collect::<Vec<_>>());
    for (place, (column, time)) in columns.iter().zip(times).enumerate() {
        let (top, baseline) = ((place + 1) * LINE + 3, (place + 1) * LINE + 15);
        let length = time.map_or(0.0, |time| (LONGEST_BAR * best / time).max(1.0));
        let (bar, ink) = if column.build.is_some() { (OWN, OWN) } else { (OTHER, TEXT) };
        let label = results.shown(&column.cells[row], time) + if time.is_some() { " s" } else { "" };
        let (name, name_end, label_start) = (&column.name, NAMES - 8, NAMES as f64 + length + 6.0);
        svg += &format!(
            r#"<text x="{name_end}" y="{baseline}" text-anchor="end" fill="{ink}">{name}</text>
<rect x="{NAMES}" y="{top}" width="{length:.1}" height="15" rx="2" fill="{bar}"/>
<text x="{label_start:.1}" y="{baseline}" fill="{ink}">{label}</text>
"#
        );
    }
    svg
}
