//! Work on whole trees with no mount. All of it goes through [`Node`], so it serves any stack.

pub mod adopt;
mod copy;
mod earlier;
pub mod located;
pub mod media;
pub mod privileges;
mod restore;

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use plyfs_core::{Access, File, Node, Ply};
use plyfs_volume::is_within;
use plyfs_volume::ops::copy::bytes::{CHUNK, read_some};
pub use plyfs_volume::ops::{links, walk};

use self::copy::Copier;
pub use self::copy::Source;
use crate::failure::{Context, Failure, Result};
use crate::opening::{OpenArgs, Opening};
use crate::output::{count, note, quoted, tell, written};

/// What it means if the last step, which makes all that was written durable, has failed.
pub fn stored(outcome: plyfs_core::Result<()>) -> Result {
    outcome.or_fail("not all that was written may be stored", "check the disk or network, and run this again")
}

/// Opens `volume` for reading, and finds `path` in it. The ply keeps the lock.
pub fn find(
    volume: &Path,
    secret: &OpenArgs,
    path: &Path,
    follow: bool,
) -> Result<(Arc<dyn Ply>, Arc<dyn Node>)> {
    let (_, ply) = Opening::for_files(volume, secret, Access::Read, "read it")?.unlock(secret)?;
    let node = ply.find(path, follow).or_fail(
        format_args!("cannot find {} in {}", path.display(), volume.display()),
        &format!("`plyfs ls {} --recursive --long` shows what is there", quoted(volume)),
    )?;
    Ok((ply, node))
}

/// A copy into its own source would never end, and one into a store would leave plaintext there.
pub fn refuse_nesting(opening: &Opening, dir: &Path, what: &str) -> Result {
    let dir = &*std::path::absolute(dir).or_fail(what, "give an absolute path")?;
    for folder in opening.folders() {
        for (inner, outer, how) in [(dir, folder, "is in"), (folder, dir, "contains")] {
            if is_within(inner, outer) {
                let message = format!("{what}: it {how} the store {}", folder.display());
                return Err(Failure::new(message, "choose a folder beside the volume"));
            }
        }
    }
    Ok(())
}

/// Copies the entries of `source` into the top of `target`, has `finish` make them durable, and sums up.
pub fn transfer(
    source: Source,
    target: Arc<dyn Node>,
    finish: impl FnOnce() -> plyfs_core::Result<()>,
    verb: &str,
) -> Result {
    let copier = Copier::run(source, target, &format!("{verb}ing"));
    stored(finish())?;
    if let withheld @ 1.. = copier.withheld.into_inner() {
        let entries = count(withheld, "entry", "entries");
        let why = "whoever can write to the encrypted folder can plant them";
        tell("warning", &format!("devices, set-id bits or capabilities were left out of {entries}: {why}"));
        tell(
            "hint",
            &format!("if you trust them, delete those copies and {verb} again with --keep-privileges"),
        );
    }
    if copier.stopped.into_inner() {
        let hint = "make room, and run it again: it goes on where it stopped";
        return Err(Failure::new(format!("the {verb} stopped: its target is full or read-only"), hint));
    }
    match copier.problems.into_inner() {
        0 => note(format!("{verb}ed {}", copier.progress.amount())),
        problems => {
            let message = format!("the {verb} met {}, listed above", count(problems, "problem", "problems"));
            return Err(Failure::new(
                message,
                "all else was copied; keep the source until these are settled",
            ));
        }
    }
    Ok(())
}

/// Writes `file` to standard output, up to any damage.
pub fn stream(file: &dyn File, what: &str, hint: &str) -> Result {
    let (mut buffer, mut at, mut output) = (vec![0; CHUNK as usize], 0, io::stdout().lock());
    loop {
        let len = read_some(file, at, &mut buffer).or_fail(format_args!("{what} from byte {at} on"), hint)?;
        match output.write_all(&buffer[..len]).and_then(|()| output.flush()) {
            Ok(()) if len > 0 => at += len as u64,
            done => return written(done),
        }
    }
}
