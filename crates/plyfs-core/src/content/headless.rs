//! What can be had of a file whose block 0 is of no use.

use super::block::{self, Seal};
use super::layout::{PAGE_LEN, SIZE_MAX};
use super::node::ContentNode;
use super::note::Note;
use super::scan::{is_authentic, search_back};
use super::survey::{Survey, Torn};
use super::{BlockCodec, FileCodec, spare};
use crate::{File, Result, is_zero};

/// How many pages a guess at the header is tried on when a file is opened. A repair tries them all.
const TRIES: usize = 64;

impl ContentNode {
    /// `unreadable` is the survey of a file that is damaged as a whole.
    pub(super) fn survey_without_first(
        &self,
        file: &dyn File,
        codecs: &dyn BlockCodec,
        first: &[u8],
        unreadable: Survey,
    ) -> Result<Survey> {
        let len = unreadable.len;
        if is_zero(first) {
            for note in self.content.notes.broken(self.key()?)? {
                if was_born_in(&note, file, codecs, len)? {
                    return Ok(Survey {
                        len,
                        torn: Some(Torn { period: note.period, len: 0 }),
                        ..Survey::default()
                    });
                }
            }
        }
        let Some(codec) = first_fit(file, len, guesses(file, codecs, first, len)?, TRIES)? else {
            return Ok(unreadable);
        };
        // With no seal to tell a hole from a zeroed block, none is taken for a hole.
        let seal = Seal { len: SIZE_MAX, ..Seal::default() };
        let mut stored = Survey { len, seal, is_headless: true, ..Survey::default() };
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

/// Whether a file with no block 0 was begun in the note's period and never synced, so that a power cut explains it.
///
/// Anyone can forge the marks, but only to make the file empty, which cutting it to nothing does too.
fn was_born_in(note: &Note, file: &dyn File, codecs: &dyn BlockCodec, len: u64) -> Result<bool> {
    let unmarked = search_back(file, 1..len / PAGE_LEN, |index, page| {
        (!block::is_blank(page) && !block::is_marked(page, index, note.period)).then_some(())
    })?;
    if unmarked.is_some() {
        return Ok(false);
    }
    let mut headers: Vec<_> = note.stamps().iter().map(|stamp| block::header_with(stamp)).collect();
    headers.sort_unstable();
    headers.dedup();
    let synced = headers.iter().flat_map(|header| codecs.guess(header)).collect();
    Ok(first_fit(file, len, synced, 1)?.is_none())
}
