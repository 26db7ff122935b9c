//! Compares the copies of one file, page by page. Only a chunk that seems to differ is read again with writers kept out.

use std::ops::Range;
use std::sync::Arc;

use plyfs_core::{Access, File, Judge, PAGE, Pages, Result, Seek, background, is_zero};

use super::choose;
use crate::copy::{CHUNK, PAGE_LEN, read_padded};
use crate::faults::is_unreadable;
use crate::mirror::fs::{MirrorFile, MirrorNode};
use crate::mirror::members::Link;

type Ranges = Vec<Range<u64>>;
/// The right bytes for a place in one member's copy, and what it holds there.
type Fix = (u64, Vec<u8>, Option<Vec<u8>>);

pub(super) struct Verdict {
    /// Where no version is known to be right.
    pub(super) undecided: Ranges,
    /// For each link, where it is wrong, and how the repair of that went.
    pub(super) wrong: Vec<(Ranges, Result<()>)>,
}

fn extend(ranges: &mut Ranges, range: Range<u64>) {
    match ranges.last_mut() {
        Some(last) if last.end == range.start => last.end = range.end,
        _ => ranges.push(range),
    }
}

fn read(file: &dyn File, range: &Range<u64>) -> Result<Option<Pages>> {
    let mut bytes = Pages::new((range.end - range.start) as usize);
    match read_padded(file, range.start, &mut bytes) {
        Err(error) if is_unreadable(&error) => Ok(None),
        read => read.map(|()| Some(bytes)),
    }
}

/// With `repair`, it also writes the right pages over the wrong ones.
pub(super) fn compare(
    node: &MirrorNode,
    file: &MirrorFile,
    links: &[Arc<Link>],
    judge: Option<&dyn Judge>,
    repair: bool,
) -> Result<Verdict> {
    let mut verdict =
        Verdict { undecided: Vec::new(), wrong: links.iter().map(|_| (Vec::new(), Ok(()))).collect() };
    let outvoted: Vec<_> =
        links.iter().filter_map(|link| file.outvoted(link)).filter(|_| judge.is_some()).collect();
    let (mut kept, mut at): (Vec<Option<Arc<dyn File>>>, _) = (vec![None; links.len()], 0);
    loop {
        background::pause()?;
        let copy = |link: &Arc<Link>| file.file(link).ok().filter(|_| node.shared.members.is_current(link));
        let (copies, len): (Vec<_>, _) = (links.iter().map(copy).collect(), file.len()?);
        let data = copies
            .iter()
            .flatten()
            .chain(&outvoted)
            .filter_map(|copy| copy.seek(at, Seek::Data).unwrap_or(Some(at)));
        let Some(start) = data.min().filter(|&start| start.max(at) < len) else { return Ok(verdict) };
        let start = start.max(at) / PAGE_LEN * PAGE_LEN;
        at = len.min(start + CHUNK as u64);
        let chunks = background::idle_io(|| {
            copies.iter().flatten().map(|copy| read(&**copy, &(start..at))).collect::<Result<Vec<_>>>()
        })?;
        if outvoted.is_empty()
            && chunks.iter().all(|chunk| chunk.is_some() && chunk.as_deref() == chunks[0].as_deref())
        {
            continue;
        }
        let _held = (node.shared.gate.enter(), node.order.write());
        let (copies, end): (Vec<_>, _) = (links.iter().map(copy).collect(), at.min(file.len()?));
        let mut fixes = vec![Vec::new(); links.len()];
        for range in (start..end).step_by(PAGE).map(|start| start..end.min(start + PAGE_LEN)) {
            let page = |copy: &Arc<dyn File>| Ok(read(&**copy, &range)?.map(|page| page.to_vec()));
            let held =
                copies.iter().map(|copy| copy.as_ref().map_or(Ok(None), page)).collect::<Result<Vec<_>>>()?;
            let Some(right) = right_page(&held, &outvoted, &range, judge)? else {
                extend(&mut verdict.undecided, range);
                continue;
            };
            for (index, held) in held.into_iter().enumerate().filter(|(index, _)| copies[*index].is_some()) {
                if held.as_ref() != Some(&right) {
                    extend(&mut verdict.wrong[index].0, range.clone());
                    fixes[index].push((range.start, right.clone(), held));
                }
            }
        }
        for (index, fixes) in fixes.iter().enumerate().filter(|(_, fixes)| repair && !fixes.is_empty()) {
            let mended = &mut verdict.wrong[index].1;
            *mended = mended.clone().and_then(|()| mend(node, &links[index], fixes, &mut kept[index]));
        }
    }
}

fn right_page(
    held: &[Option<Vec<u8>>],
    outvoted: &[Arc<dyn File>],
    range: &Range<u64>,
    judge: Option<&dyn Judge>,
) -> Result<Option<Vec<u8>>> {
    let is_authentic = |page: &[u8]| {
        let mut whole = page.to_vec();
        whole.resize(PAGE, 0);
        judge.is_some_and(|judge| judge.page(range.start / PAGE_LEN, &whole))
    };
    // Only as a last resort: a copy of another length may be an older one, whose pages authenticate too.
    if !outvoted.is_empty() && !held.iter().flatten().any(|page| is_authentic(page)) {
        for copy in outvoted {
            if let Some(page) = read(&**copy, range)?.filter(|page| is_authentic(page)) {
                return Ok(Some(page.to_vec()));
            }
        }
    }
    let worth =
        |page: &Vec<u8>| if is_authentic(page) { 2 } else { u8::from(judge.is_some() && is_zero(page)) };
    Ok(choose(held, worth).cloned())
}

/// What it overwrites goes to the quarantine first, in one file for all of this one's pages.
fn mend(node: &MirrorNode, link: &Link, fixes: &[Fix], kept: &mut Option<Arc<dyn File>>) -> Result<()> {
    let kept = match kept {
        Some(kept) => kept,
        None => kept.insert(
            link.quarantine().new_file(node.place().as_ref().map_or("".as_ref(), |place| &place.name))?,
        ),
    };
    fixes.iter().try_for_each(|(offset, _, held)| {
        held.as_ref().map_or(Ok(()), |held| kept.write_at(*offset, held))
    })?;
    kept.sync(true)?;
    let part = node.part(link)?;
    let (before, file) = (part.attr()?, part.open(Access::Write)?);
    for run in fixes.chunk_by(|a, b| a.0 + PAGE_LEN == b.0) {
        let bytes: Vec<_> = run.iter().flat_map(|(_, right, _)| right).copied().collect();
        let mut aligned = Pages::new(bytes.len());
        aligned.copy_from_slice(&bytes);
        file.write_at(run[0].0, &aligned)?;
    }
    file.sync(false)?;
    drop(file);
    part.set_attr(&before.unnoticed()).map(drop)
}
