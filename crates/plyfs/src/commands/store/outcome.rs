//! What the user is told after a change of stores.

use std::path::PathBuf;

use crate::control::StoreChange;
use crate::output::note;
use crate::report::PlyReport;

pub fn tell_outcome(change: &StoreChange, dropped: &[PathBuf]) {
    match change {
        StoreChange::Add { new, .. } | StoreChange::Replace { new, .. } => {
            note(format!("{} is now a store of the volume, and up to date", new.display()));
        }
        // Its path is another store's too.
        StoreChange::Remove { old } if dropped.is_empty() => note(format!("`{old}` is no longer a store")),
        StoreChange::Remove { .. } => {}
        StoreChange::Eject { store } => {
            note(format!("`{store}` is ejected; its disk may be unmounted and unplugged"))
        }
        StoreChange::Move { store, to } => note(format!("`{store}` is now looked for at {}", to.display())),
    }
    for path in dropped {
        note(format!("{} is no longer a store; what it holds is left for you to delete", path.display()));
    }
}

/// Warns of the stores as they are now, but not of the one that the user has just ejected.
pub fn warn_after(change: &StoreChange, mut stack: PlyReport) {
    pub fn leave_out(ply: &mut PlyReport, name: &str) {
        ply.over.retain(|child| child.name != name);
        ply.over.iter_mut().for_each(|child| leave_out(child, name));
    }
    if let StoreChange::Eject { store } = change {
        leave_out(&mut stack, store);
    }
    stack.warn();
}
