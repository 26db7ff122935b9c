//! Draws results as SVG. Titles come from the table of workloads and labels are checked, so no text needs escaping.

pub mod bars;
pub mod sweep;

use crate::results::Results;

/// A file's name, and what draws it. That gives None if none of the systems that it shows has run.
pub type Chart = (&'static str, fn(&Results) -> Option<String>);

// The background is the page's, so each colour has to stand out from both white and near-black.
const TEXT: &str = "#767d86";
const OWN: &str = "#2f81f7";
const OTHER: &str = "#9198a1";

fn document(width: usize, height: usize, caption: &str, body: &str) -> String {
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img" font-family="sans-serif" font-size="13" fill="{TEXT}">
<title>{caption}</title>
<text x="8" y="18">{caption}</text>
{body}</svg>
"#
    )
}

fn placed(x: usize, y: usize, body: &str) -> String {
    format!("<g transform=\"translate({x} {y})\">\n{body}</g>\n")
}
