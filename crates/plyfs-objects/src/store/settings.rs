//! What opening a store takes beside its URL.

use std::env::{self, VarError};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use plyfs_core::{Errno, Error, Result};

/// Looks up an environment variable, or what stands in for one.
pub type Variables<'a> = &'a dyn Fn(&str) -> Result<Option<String>>;

/// How to open a store.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How long a call is tried again while the server asks it to wait.
    pub patience: Duration,
    /// Whether the patience also holds for an outage. Otherwise a call fails within ten seconds of one.
    pub waits_out_outages: bool,
    /// Whether to make the folder or collection. Otherwise a missing one is an error.
    pub create: bool,
    /// While it is set, the volume can do without the server, so no outage is waited out.
    pub is_expendable: Arc<AtomicBool>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            patience: Duration::from_secs(60),
            waits_out_outages: false,
            create: false,
            is_expendable: Arc::default(),
        }
    }
}

impl Settings {
    /// The defaults, with the patience in `PLYFS_PATIENCE`: `90`, `0.5`, `90s`, `10m` or `2h`. Whoever sets it
    /// means it for outages too.
    pub fn from_env() -> Result<Self> {
        let Some(text) = variable("PLYFS_PATIENCE")? else { return Ok(Self::default()) };
        let patience = duration(&text).ok_or_else(|| {
            Error::new(Errno::INVAL, format!("PLYFS_PATIENCE is {text:?}, not a time such as 90s, 10m or 2h"))
        })?;
        Ok(Self { patience, waits_out_outages: true, ..Self::default() })
    }
}

fn duration(text: &str) -> Option<Duration> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = [('s', 1.), ('m', 60.), ('h', 3600.)]
        .into_iter()
        .find_map(|(letter, unit)| Some((text.strip_suffix(letter)?, unit)))
        .unwrap_or((&text, 1.));
    Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * unit).ok()
}

/// An environment variable, without the BOM or line end of the file that it came from. An empty one is unset.
pub(super) fn variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Ok(text) => {
            let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
            Ok((!text.is_empty()).then(|| text.to_owned()))
        }
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(Error::new(Errno::INVAL, format!("{name} is not UTF-8"))),
    }
}
