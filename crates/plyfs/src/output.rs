//! Printing. Paths and stored text are escaped here, so that they stay text on a terminal.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use data_encoding::BASE64;
use serde::Serialize;
use serde_json::Value;

use crate::failure::{Context, Result};

/// Control characters, and those that reorder text.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out what a terminal would act on.
pub fn escape(text: &str) -> String {
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// A name or a path of any bytes, escaped so that no two look the same.
pub fn shown(name: impl AsRef<OsStr>) -> String {
    let chunks = name.as_ref().as_bytes().utf8_chunks();
    chunks
        .map(|chunk| {
            format!("{}{}", escape(&chunk.valid().replace('\\', r"\\")), chunk.invalid().escape_ascii())
        })
        .collect()
}

/// Sets the field `key` to a name. JSON holds only Unicode, so any other name is given in `key_base64` too.
pub fn put_name(object: &mut Value, key: &str, name: impl AsRef<OsStr>) {
    let name = name.as_ref();
    object[key] = name.to_string_lossy().into();
    if name.to_str().is_none() {
        object[format!("{key}_base64")] = BASE64.encode(name.as_bytes()).into();
    }
}

pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

pub fn size(bytes: u64) -> String {
    if bytes < 1024 {
        return format!("{bytes} B");
    }
    let power = bytes.ilog2() / 10;
    let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize - 1];
    format!("{:.1} {unit}", bytes as f64 / (1u64 << (10 * power)) as f64)
}

/// A time in seconds since 1970, as RFC 3339 writes it, which it can up to the year 9999.
pub fn date(seconds: i64) -> String {
    match u64::try_from(seconds) {
        Ok(seconds @ ..253_402_300_800) => {
            humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds)).to_string()
        }
        _ => format!("@{seconds}"),
    }
}

/// Reads a size such as `100M`, `1.5 GiB` or `4096`. Each unit is 1024 of the one before.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units = ["", "k", "m", "g", "t"];
    let power = units.iter().position(|one| ["", "b", "ib"].iter().any(|end| unit == format!("{one}{end}")));
    let bytes = power
        .zip(number.trim().parse::<f64>().ok())
        .map(|(power, number)| number * (1u64 << (10 * power)) as f64);
    let bytes = bytes.filter(|bytes| (1. ..=(1u64 << 44) as f64).contains(bytes));
    bytes.map(|bytes| bytes as u64).ok_or("give a size from 1 byte to 16T, such as 100M or 2G")
}

/// A tree's nodes, parents first, each with the branches to draw in front of it.
pub fn tree<T>(top: &T, children: fn(&T) -> &[T]) -> Vec<(String, &T)> {
    let (mut rows, mut pending) = (Vec::new(), vec![(String::new(), true, top)]);
    while let Some((indent, last, node)) = pending.pop() {
        let (branch, below) = if last { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        rows.push((format!("{indent}{branch}"), node));
        let from_last = children(node).iter().rev().enumerate();
        pending.extend(from_last.map(|(index, child)| (format!("{indent}{below}"), index == 0, child)));
    }
    rows
}

/// A path as one word of a command that the user may paste.
pub fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.chars().all(|c| c.is_alphanumeric() || "/._-+:".contains(c)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// One line on standard error, which may be closed.
pub fn tell(label: &str, text: &str) {
    let _ = io::stderr().write_all(format!("{label}: {}\n", escape(text)).as_bytes());
}

pub fn note(text: impl AsRef<str>) {
    tell("note", text.as_ref());
}

/// Writes a report to standard output.
pub fn print(text: &str) -> Result {
    written(io::stdout().write_all(text.as_bytes()))
}

/// The outcome of a write to standard output. A reader that has seen enough, such as `head`, is no failure.
pub fn written(outcome: io::Result<()>) -> Result {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.or_fail("cannot write to standard output", "check where it is redirected"),
    }
}

pub fn print_json(report: &impl Serialize) -> Result {
    let mut safe = String::new();
    for c in serde_json::to_string_pretty(report).expect("a report is plain data").chars() {
        // JSON itself escapes only what is below the space.
        if c > ' ' && is_unsafe(c) {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    print(&(safe + "\n"))
}
