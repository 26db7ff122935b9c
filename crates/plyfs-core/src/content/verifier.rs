//! Judges stored files for a mirror below, which knows nothing of their names or keys.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Weak};

use data_encoding::BASE64URL_NOPAD;

use super::note::{Note, Period};
use super::notes::Standing;
use super::scan::is_authentic;
use super::survey::{Periods, Surveyor};
use super::{BlockCodec, Content, Covered, FileCodec, ValueCodec, block};
use crate::{Errno, Examined, File, Judge, Result, Ring, Verifier};

struct AnyKey {
    content: Weak<Content>,
    ring: Arc<Ring<dyn BlockCodec>>,
    /// The notes that crashes had left when this was made. Any other period counts as ended.
    broken: Vec<Arc<Note>>,
}

#[doc(hidden)]
impl Covered {
    /// Judges what the child stores. It does not keep this ply alive.
    pub fn verifier(&self) -> Box<dyn Verifier> {
        let (content, ring) = (Arc::downgrade(&self.content), self.content.ring.clone());
        Box::new(AnyKey { content, ring, broken: Vec::new() })
    }
}

impl AnyKey {
    fn opens(&self, codec: impl Fn(&dyn BlockCodec) -> &dyn ValueCodec, sealed: &[u8]) -> bool {
        let keys = self.ring.keys();
        keys.list.iter().any(|(_, codecs)| codec(&**codecs).open(sealed).is_ok_and(|plain| plain.is_some()))
    }
}

impl Periods for AnyKey {
    fn standing(&self, period: Period) -> Result<Standing> {
        let note = self.broken.iter().find(|note| note.period == period);
        Ok(note.cloned().map_or(Standing::Ended, Standing::Broken))
    }

    fn broken(&self) -> Result<Vec<Arc<Note>>> {
        Ok(self.broken.clone())
    }
}

impl Verifier for AnyKey {
    fn examine(&self, file: &dyn File) -> Result<Examined> {
        let mut is_damaged = true;
        for (_, codecs) in self.ring.keys().list.iter() {
            let stored = match Surveyor(self).survey(file, &**codecs) {
                // What a newer version wrote can only be copied as it is.
                Err(error) if error.is(Errno::PROTO) => continue,
                stored => stored?,
            };
            let (first_hole, is_cut) = (stored.first_hole(), stored.claimed > stored.size);
            let Some(codec) = stored.codec else {
                is_damaged &= is_cut;
                continue;
            };
            let id = (!codec.is_repeatable()).then(|| block::file_id(codec.header()));
            return Ok(Examined {
                judge: Some(Box::new(PagesOf(codec))),
                id,
                first_hole,
                is_damaged: is_cut,
            });
        }
        Ok(Examined { is_damaged, ..Examined::default() })
    }

    fn target(&self, target: &OsStr) -> bool {
        BASE64URL_NOPAD
            .decode(target.as_bytes())
            .is_ok_and(|sealed| self.opens(|key| key.symlinks(), &sealed))
    }

    fn xattr(&self, value: &[u8]) -> bool {
        self.opens(|key| key.xattrs(), value)
    }

    fn with_notes(&self) -> Result<Box<dyn Verifier>> {
        let (content, mut broken) = (self.content.upgrade().ok_or(Errno::INTR)?, Vec::new());
        for (key, _) in self.ring.keys().list.iter() {
            broken.extend(content.notes.broken(*key)?);
        }
        Ok(Box::new(Self { content: self.content.clone(), ring: self.ring.clone(), broken }))
    }
}

struct PagesOf(Box<dyn FileCodec>);

impl Judge for PagesOf {
    fn page(&self, index: u64, page: &[u8]) -> bool {
        is_authentic(&*self.0, index, page)
    }

    fn target(&self, _: &OsStr) -> bool {
        false
    }

    fn xattr(&self, _: &OsStr, _: &[u8]) -> bool {
        false
    }
}
