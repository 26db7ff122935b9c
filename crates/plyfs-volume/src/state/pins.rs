//! The fingerprints that a user has seen, in a file each, out of the stores' reach.
//!
//! Anyone can wrap a key of their own to a public key, and put a volume made with it in the place of the real
//! one. So a fingerprint is kept under the volume's path as it was given, under that path with its symlinks
//! resolved, and under the volume's id. All that exist must agree.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER;
use plyfs_crypto::Fingerprint;
use sha2::{Digest, Sha256};

use crate::{Error, ErrorKind, Identity, Result, Unlocked, Volume};

/// Where the user's pins belong, by `XDG_STATE_HOME` or `HOME`.
pub fn pins_folder() -> Option<PathBuf> {
    Some(super::folders::state_folder()?.join("pins"))
}

fn path_pin(path: &Path) -> String {
    let path: PathBuf = path.components().collect();
    format!("path-{}", HEXLOWER.encode(&Sha256::digest(path.as_os_str().as_bytes())))
}

fn names(volume: &Volume) -> Vec<String> {
    let mut names = vec![path_pin(&volume.named), path_pin(volume.path()), format!("id-{}", volume.id())];
    names.dedup();
    names
}

fn text(fingerprint: Fingerprint) -> String {
    format!("plyfs pin 1 {fingerprint}")
}

fn read(file: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(file)?.take(256).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').trim().to_ascii_lowercase())
}

fn write(folder: Option<&Path>, names: &[String], fingerprint: Fingerprint) -> Result<()> {
    let failed = |why: String| {
        let message = format!("the volume's fingerprint is not pinned: {why}");
        Error::new(ErrorKind::System, message, format!("give `--volume-fingerprint {fingerprint}` each time"))
    };
    let folder = folder.ok_or_else(|| failed("there is no home folder".into()))?;
    let put = |name: &String| super::save(&folder.join(name), (text(fingerprint) + "\n").as_bytes());
    let mut due = names.iter().filter(|name| read(&folder.join(name)).ok() != Some(text(fingerprint)));
    due.try_for_each(put).map_err(|error| failed(format!("cannot write in {}: {error}", folder.display())))
}

/// Refuses a fingerprint that is not the expected or pinned one, and pins any other.
pub(crate) fn admit(identity: &Identity, volume: &Volume, found: Fingerprint) -> Result<()> {
    let (names, path, folder) = (names(volume), volume.named.display(), identity.pins.as_deref());
    let refuse = |other: String, hint| {
        let message = format!("{path} may have been swapped: its fingerprint is {found}, not {other}");
        Err(Error::refused(message, hint))
    };
    let mut known = identity.expected.is_some();
    if let Some(expected) = identity.expected.filter(|&expected| expected != found) {
        return refuse(
            expected.to_string(),
            "put back the right volume, or check the fingerprint with its owner",
        );
    }
    let files =
        folder.filter(|_| !known).into_iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
    for file in files {
        match read(&file) {
            Ok(pin) if pin == text(found) => known = true,
            Ok(pin) => {
                let format =
                    pin.strip_prefix("plyfs pin ").and_then(|rest| rest.split(' ').next()?.parse().ok());
                if let Some(format @ 2..) = format {
                    return Err(Error::too_new(&file, format));
                }
                let hint = "if the volume was replaced on purpose, get its fingerprint from its owner \
                            (`plyfs slot fingerprint`), and give it once with --volume-fingerprint";
                return refuse(format!("the one pinned in {}", file.display()), hint);
            }
            Err(error) if file.symlink_metadata().is_ok() => {
                return Err(Error::system("read the pin", &file, error));
            }
            // Any other cause keeps the pin from being written too, which is said below.
            Err(_) => {}
        }
    }
    match write(folder, &names, found) {
        Ok(()) if known => {}
        Ok(()) => identity.dialog.tell(&format!("first use of {path}: pinned its fingerprint, {found}")),
        Err(_) if known => {}
        Err(error) => identity.dialog.tell(&format!("{error}; to detect a swap, {}", error.hint())),
    }
    Ok(())
}

impl Unlocked<'_> {
    /// Names the volume, whichever key opened it. Unlike its id, no stranger can give it to another volume.
    pub fn volume_fingerprint(&self) -> Result<Fingerprint> {
        Ok(self.versions.stack_key(&self.key)?.fingerprint())
    }

    /// Pins the volume's fingerprint in `folder`, for the volume's own folder and for its stores, in the place of any earlier pin.
    pub fn pin(&self, folder: Option<&Path>) -> Result<()> {
        let keepers = self.volume.places.keepers(&self.versions.main);
        let mut names = names(self.volume);
        names.extend(keepers.iter().map(|keeper| path_pin(&keeper.path)));
        write(folder, &names, self.volume_fingerprint()?)
    }
}
