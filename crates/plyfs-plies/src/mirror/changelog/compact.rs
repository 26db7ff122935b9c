//! Keeps the logs few and short while a member stays away.

use std::collections::BTreeMap;

use rangemap::RangeSet;

use super::{Author, Change, History, Path, Record, Segment};

/// With more segments than this, two are joined though a member may stand between them.
const SEGMENTS_MAX: usize = 24;

/// The first of two closed segments that should become one. Like the digits of a counter, small ones join often and
/// large ones seldom.
pub(super) fn next_pair(history: &History) -> Option<usize> {
    let pairs = history.segments.windows(2).enumerate();
    let closed: Vec<_> =
        pairs.filter(|(_, pair)| pair.iter().all(|segment| segment.closing.is_some())).collect();
    let len = |segment: &Segment| segment.len.unwrap_or(0);
    let is_due = |pair: &[Segment]| {
        let (first, last) = (pair[0].point.generation, pair[1].point.generation);
        let is_between =
            history.members.iter().any(|member| member.took_part >= first && member.settled < last);
        !is_between && len(&pair[0]) <= 2 * len(&pair[1]) + 4096
    };
    let shortest = closed.iter().min_by_key(|(_, pair)| len(&pair[0]).saturating_add(len(&pair[1])));
    let forced = shortest.filter(|_| history.segments.len() > SEGMENTS_MAX);
    closed.iter().rfind(|(_, pair)| is_due(pair)).or(forced).map(|(index, _)| *index)
}

/// Leaves out the records that only repeat what an earlier one says of the same node.
pub(super) fn without_repeats(mut records: Vec<Record>) -> Vec<Record> {
    let mut said: BTreeMap<Path, (RangeSet<u64>, Vec<Change>)> = BTreeMap::new();
    let mut is_merging = false;
    records.retain(|Record { path, change }| {
        let mut forget = |path: &Path| {
            let within: Vec<_> = said.range(path.subtree()).map(|(path, _)| path.clone()).collect();
            within.iter().for_each(|path| _ = said.remove(path));
        };
        match change {
            Change::Create(_) | Change::Remove => forget(path),
            Change::Move(moved) => [path, &moved.to].into_iter().for_each(forget),
            Change::Author(author) => is_merging = *author != Author::default(),
            // Which line has made a change matters to a later merge.
            _ if is_merging => {}
            &Change::Write(start, end) if start < end => {
                let written = &mut said.entry(path.clone()).or_default().0;
                let is_news = written.gaps(&(start..end)).next().is_some();
                written.insert(start..end);
                return is_news;
            }
            Change::Cut(_) | Change::Times | Change::Mode | Change::Xattr(_) => {
                let changes = &mut said.entry(path.clone()).or_default().1;
                let says_it = |earlier: &Change| match (earlier, change) {
                    (Change::Cut(earlier), Change::Cut(len)) => earlier <= len,
                    _ => earlier == change,
                };
                return (!changes.iter().any(says_it)).then(|| changes.push(change.clone())).is_some();
            }
            _ => {}
        }
        true
    });
    records
}
