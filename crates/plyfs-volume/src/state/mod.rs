//! What a device keeps, out of the stores' reach. A device is one state folder.

mod chore;
mod contact;
pub(crate) mod entrances;
mod folders;
mod handover;
mod local;
mod marks;
mod mirrors;
pub(crate) mod pins;
mod seen;
mod shelf;

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

pub(crate) use self::folders::{Folders, state_folder as folder};
pub(crate) use self::handover::Handover;
pub(crate) use self::local::Local;
pub(crate) use self::marks::Marks;
pub(crate) use self::mirrors::MirrorMemory;
use self::shelf::Shelf;
pub(crate) use self::shelf::{discard, erase, forget_key, forget_mirrors};
use crate::paths::replace_durably;

/// Makes a folder and its parents durably, for their owner alone.
fn make_folder(path: &Path) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|folder| !folder.exists()).collect();
    for folder in missing.into_iter().rev() {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        // Not every parent can be read.
        let _ = std::fs::File::open(folder.join("..")).and_then(|parent| parent.sync_all());
    }
    Ok(())
}

/// Replaces a file durably, and makes its folders.
fn save(file: &Path, bytes: &[u8]) -> io::Result<()> {
    make_folder(file.parent().unwrap_or(file)).and_then(|()| replace_durably(file, bytes))
}
