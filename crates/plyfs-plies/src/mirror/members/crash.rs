//! Finds out what a crash has left in one member, before anything else changes it.

use plyfs_core::Result;

use super::Link;
use crate::mirror::changelog::{History, How, Path, unfinished_move};
use crate::mirror::resync::{Cursor, top_of};

/// If the member has kept its cache, only the last move of its log can be in doubt, and its tree shows how that went.
pub(super) fn examine(link: &Link, history: &mut History, can_read_logs: bool) -> Result<()> {
    let mut open: Vec<_> = history
        .segments
        .iter_mut()
        .filter(|segment| segment.closing.is_none() && !segment.is_examined)
        .collect();
    let mut records = Vec::new();
    if can_read_logs && open.iter().all(|segment| !segment.is_lossy && !segment.has_gap) {
        for segment in &open {
            records.extend(link.read_log(segment)?.records);
        }
    }
    let has = |path: &Path| {
        Ok::<_, plyfs_core::Error>(Cursor::default().find(path, |top| top_of(link, top))?.is_some())
    };
    if let (Some((from, moved)), Some(last)) = (unfinished_move(&records), open.last_mut()) {
        let is_made = match (moved.how, has(from)?, has(&moved.to)?) {
            (How::Exchange, ..) | (_, false, false) => None,
            (How::Link, _, has_new) => Some(has_new),
            (_, has_old, _) => Some(!has_old),
        };
        last.last_move = is_made.map(|is_made| (moved.id, is_made));
    }
    open.iter_mut().for_each(|segment| segment.is_examined = true);
    Ok(())
}
