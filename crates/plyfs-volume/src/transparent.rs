//! A volume that shows the plain files in its store beside the encrypted ones.

use std::path::Path;

use plyfs_core::names::is_stored_name;
use plyfs_plies::folder::{PRIVATE, is_reserved};

use crate::fields::Fields;
use crate::{Error, LayerKind, Result, Stack};

impl Stack {
    /// The same stack, with `transparent = true`.
    pub fn transparent(mut self) -> Result<Self> {
        self.need_keyring("be transparent")?;
        let plies =
            self.top().all().into_iter().filter(|layer| matches!(layer.kind, LayerKind::Encrypt { .. }));
        for name in plies.map(|layer| layer.name.clone()).collect::<Vec<_>>() {
            let ply = self.table[&name].as_table_mut().expect("a ply is a table");
            ply.insert("transparent".into(), true.into());
        }
        let stack =
            Self::read(&Fields::root(&self.table)).expect("a stack with a keyring may be transparent");
        Ok(stack.with_deniable(self.deniable))
    }

    /// Only a lone store may start with files in it, since a group's others would lack them.
    pub(crate) fn takes_plain_files(&self) -> bool {
        self.transparent_ply().is_some() && self.top().all().iter().all(|layer| !layer.kind.is_group())
    }
}

/// Refuses a tree with a name that a volume would take for one of its own, and so hide.
pub(crate) fn refuse_lookalikes(top: &Path) -> Result<()> {
    let mut pending = vec![top.to_owned()];
    while let Some(folder) = pending.pop() {
        // What this user cannot list, such as `lost+found`, no mount of theirs shows either.
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name();
            if folder == top && name == PRIVATE {
                continue;
            }
            if is_stored_name(&name) || (folder == top && is_reserved(&name)) {
                let message = format!(
                    "{} is named like a file of plyfs's own, and would be hidden",
                    entry.path().display()
                );
                return Err(Error::refused(message, "move it out, and back in through the mount"));
            }
            pending.extend(entry.file_type().is_ok_and(|kind| kind.is_dir()).then(|| entry.path()));
        }
    }
    Ok(())
}
