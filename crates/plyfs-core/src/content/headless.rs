//! What can be had of a file whose block 0 is of no use.

use std::sync::Arc;

use super::block::{self, Seal};
use super::layout::{PAGE_LEN, SIZE_MAX};
use super::note::{Note, Period};
use super::scan::{is_authentic, search_back};
use super::survey::{First, Survey, Surveyor, Torn};
use super::{BlockCodec, FileCodec, spare};
use crate::{File, Result, is_zero};

/// How many pages a guess at the header is tried on when a file is opened. A repair tries them all.
const TRIES: usize = 64;

impl Surveyor<'_> {
    /// `unreadable` is the survey of a file that is damaged as a whole.
    pub(super) fn survey_without_first(
        &self,
        file: &dyn File,
        codecs: &dyn BlockCodec,
        first: &[u8],
        unreadable: Survey,
    ) -> Result<Survey> {
        let len = unreadable.len;
        let notes = if is_zero(first) { self.0.broken()? } else { Vec::new() };
        let torn = birth(&notes, file, codecs, len)?.map(|period| Torn { period, len: 0 });
        let Some(codec) = first_fit(file, len, guesses(file, codecs, first, len)?, TRIES)? else {
            // Without the file's id, no page of it will ever open.
            return Ok(if torn.is_some() { Survey { len, torn, ..Survey::default() } } else { unreadable });
        };
        if torn.is_some() {
            let mut stored = Survey { len, torn, first: First::Unwritten, ..Survey::default() };
            stored.find_end(file, &*codec)?;
            return Ok(Survey { codec: Some(codec), ..stored });
        }
        // With no seal to tell a hole from a zeroed block, none is taken for a hole.
        let seal = Seal { len: SIZE_MAX, ..Seal::default() };
        let mut stored = Survey { len, seal, first: First::Lost, ..Survey::default() };
        stored.find_end(file, &*codec)?;
        Ok(Survey { codec: Some(codec), ..stored })
    }
}

/// The codecs that the file may have, by what is left of its header and by its spare id.
pub(super) fn guesses(
    file: &dyn File,
    codecs: &dyn BlockCodec,
    first: &[u8],
    len: u64,
) -> Result<Vec<Box<dyn FileCodec>>> {
    let spare = spare::find(file, len)?.map(|id| block::header_with(&id));
    Ok(spare.into_iter().chain([block::header(first)]).flat_map(|header| codecs.guess(&header)).collect())
}

/// The first of `guesses` under which one of the file's last `tries` pages authenticates.
fn first_fit(
    file: &dyn File,
    len: u64,
    mut guesses: Vec<Box<dyn FileCodec>>,
    mut tries: usize,
) -> Result<Option<Box<dyn FileCodec>>> {
    let found = search_back(file, 1..len / PAGE_LEN, |index, page| {
        tries -= usize::from(!block::is_blank(page));
        let fit = guesses.iter().position(|codec| is_authentic(&**codec, index, page));
        (fit.is_some() || tries == 0).then_some(fit)
    })?;
    Ok(found.flatten().map(|index| guesses.swap_remove(index)))
}

/// The period in which a file with no block 0 was written and never synced, if a power cut can explain it so.
///
/// Anyone can forge the marks, but only to lose the file's start, and only while there is a note.
fn birth(notes: &[Arc<Note>], file: &dyn File, codecs: &dyn BlockCodec, len: u64) -> Result<Option<Period>> {
    let mut period = None;
    // Block 0 is not durable before its own period has ended, and the next has begun by then.
    let is_unmarked = |index, page: &mut [u8]| {
        let note = notes.iter().find(|note| block::is_marked(page, index, note.period));
        period = period.or(note.map(|note| note.period));
        (note.is_none() && !block::is_blank(page)).then_some(())
    };
    if notes.is_empty() || search_back(file, 1..len / PAGE_LEN, is_unmarked)?.is_some() {
        return Ok(None);
    }
    let stamps = notes.iter().flat_map(|note| note.stamps());
    let mut headers: Vec<_> = stamps.map(|stamp| block::header_with(&stamp)).collect();
    headers.sort_unstable();
    headers.dedup();
    let synced = headers.iter().flat_map(|header| codecs.guess(header)).collect();
    Ok(if first_fit(file, len, synced, 1)?.is_some() { None } else { period })
}
