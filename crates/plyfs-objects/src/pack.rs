//! A pack: the content of files, end to end, in frames that are sealed one by one so that any range can be read.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::OnceLock;

use parking_lot::Mutex;
use plyfs_core::{Error, Result};
use plyfs_crypto::{ObjectCipher, TAG_LEN};
use zstd::bulk::{Compressor, Decompressor};

use crate::Sizes;
use crate::store::{Name, clip};
use crate::tree::{Extent, Stage, Usage};
use crate::vault::{Label, Vault, random_id};

pub const FRAME: usize = 4096;
const BODY: usize = FRAME - TAG_LEN;
/// The most that is compressed as one, and so the most that a small read has to decompress.
pub const PIECE: usize = 64 << 10;
/// Fewer bytes are not worth a try.
const LEAST_PACKED: usize = 128;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::new(Compressor::new(1).expect("level 1 exists"));
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// The zstd frame of a piece, if that saves a sixteenth.
pub fn compress(piece: &[u8]) -> Option<Vec<u8>> {
    let piece = Some(piece).filter(|piece| piece.len() >= LEAST_PACKED)?;
    let frame = COMPRESSOR.with_borrow_mut(|compressor| compressor.compress(piece)).ok()?;
    (frame.len() < piece.len() - piece.len() / 16).then_some(frame)
}

/// Fills `out` with an extent's bytes. `fetch` fills a buffer from an offset in the pack's payload.
pub fn extract(
    extent: Extent,
    out: &mut [u8],
    fetch: impl FnOnce(usize, &mut [u8]) -> Result<()>,
) -> Result<()> {
    if extent.packed == 0 {
        return fetch(extent.at as usize, out);
    }
    let mut frame = vec![0; PIECE.min(extent.packed as usize)];
    fetch(extent.at as usize, &mut frame)?;
    let piece = DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(&frame, PIECE)).ok();
    let bytes = piece.as_ref().and_then(|piece| piece.get(extent.skip as usize..)?.get(..out.len()));
    out.copy_from_slice(bytes.ok_or_else(|| Error::damage("a compressed piece is malformed"))?);
    Ok(())
}

/// The bytes of the object that hold a range of the payload.
pub fn frames(payload: Range<usize>) -> Range<usize> {
    payload.start / BODY * FRAME..payload.end.div_ceil(BODY) * FRAME
}

/// The size of the object that holds so much payload.
pub fn size(sizes: Sizes, used: usize) -> usize {
    sizes.fit(frames(0..used).end).unwrap_or(sizes.largest())
}

/// The name and the cipher of one pack.
pub struct Seal {
    pub name: Name,
    cipher: ObjectCipher,
}

impl Seal {
    pub fn new(vault: &Vault, id: u64, number: u64) -> Self {
        let name = vault.name(Label::Pack(id, number));
        Self { name, cipher: vault.keys.cipher_of(vault.cipher, &name.0) }
    }

    /// Fills `out` with the payload from `at` on. `sealed` is the object's [`frames`] for that, and is spoilt.
    pub fn open(&self, at: usize, sealed: &mut [u8], mut out: &mut [u8]) -> Result<()> {
        let mut skip = at % BODY;
        for (index, frame) in (at as u64 / BODY as u64..).zip(sealed.chunks_exact_mut(FRAME)) {
            if !self.cipher.open(index, frame) {
                break;
            }
            let (filled, rest) = out.split_at_mut(out.len().min(BODY - skip));
            filled.copy_from_slice(&frame[skip..][..filled.len()]);
            (out, skip) = (rest, 0);
        }
        if out.is_empty() {
            Ok(())
        } else {
            Err(Error::damage(format!("the object {} has been changed", self.name)))
        }
    }
}

/// A pack that is being filled. It has no name or key yet.
#[cfg_attr(test, derive(Clone))]
pub struct Builder {
    pub number: u64,
    /// The most that the object may grow to.
    limit: usize,
    /// Plain frames, with room for their tags.
    frames: Vec<u8>,
    used: usize,
    logical: u64,
}

impl Builder {
    /// `buffer` is only there to be used again.
    pub fn new(number: u64, limit: usize, mut buffer: Vec<u8>) -> Self {
        buffer.clear();
        buffer.reserve_exact(limit);
        Self { number, limit, frames: buffer, used: 0, logical: 0 }
    }

    pub fn fits(&self, len: usize) -> bool {
        frames(0..self.used + len).end <= self.limit
    }

    /// The size of its object once `len` more bytes are added.
    pub fn size_with(&self, sizes: Sizes, len: usize) -> usize {
        size(sizes, self.used + len)
    }

    pub fn is_empty(&self) -> bool {
        self.used == 0
    }

    /// Adds a piece, as `compressed` if that is given. It must fit.
    pub fn add(&mut self, piece: &[u8], compressed: Option<&[u8]>) -> Extent {
        let packed = compressed.map_or(0, |frame| frame.len() as u32);
        let extent =
            Extent { pack: self.number, at: self.used as u32, packed, skip: 0, len: piece.len() as u32 };
        self.append(compressed.unwrap_or(piece));
        self.used = extent.stored().end;
        self.logical += piece.len() as u64;
        extent
    }

    fn append(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (now, later) = bytes.split_at(bytes.len().min(BODY - self.frames.len() % FRAME));
            self.frames.extend_from_slice(now);
            if self.frames.len() % FRAME == BODY {
                self.frames.extend_from_slice(&[0; TAG_LEN]);
            }
            bytes = later;
        }
    }

    /// Fills `out` with the payload from `at` on, which must have been added.
    pub fn read(&self, mut at: usize, mut out: &mut [u8]) {
        while !out.is_empty() {
            let (now, later) = out.split_at_mut(out.len().min(BODY - at % BODY));
            now.copy_from_slice(&self.frames[at / BODY * FRAME + at % BODY..][..now.len()]);
            (at, out) = (at + now.len(), later);
        }
    }

    /// What it holds so far, of which `live` bytes are in files. The id is 0 until it is finished.
    pub fn usage(&self, live: u64) -> Usage {
        Usage {
            id: 0,
            used: self.used as u32,
            logical: self.logical,
            live,
            stage: Stage::Unsent,
            dead_since: None,
        }
    }

    /// The name, and with it the key, is drawn only now that the content is final. So a copy of this process, as in
    /// a resumed snapshot of a virtual machine, can neither use a nonce again nor overwrite a pack with another.
    pub fn finish(self, vault: &Vault) -> Pack {
        self.finish_as(vault, random_id())
    }

    fn finish_as(self, vault: &Vault, id: u64) -> Pack {
        let seal = Seal::new(vault, id, self.number);
        Pack {
            id,
            seal,
            size: size(vault.sizes, self.used),
            plain: Mutex::new(self.frames),
            object: OnceLock::new(),
        }
    }
}

/// A finished pack, in memory.
pub struct Pack {
    pub id: u64,
    pub seal: Seal,
    /// That of its object.
    pub size: usize,
    plain: Mutex<Vec<u8>>,
    object: OnceLock<Vec<u8>>,
}

impl Pack {
    /// The same object as the one that was finished with this payload.
    pub fn again(vault: &Vault, id: u64, number: u64, payload: &[u8]) -> Self {
        let mut builder = Builder::new(number, size(vault.sizes, payload.len()), Vec::new());
        builder.add(payload, None);
        builder.finish_as(vault, id)
    }

    /// The first caller pads and seals it, so that this need not happen under the tree's lock.
    pub fn object(&self) -> &[u8] {
        self.object.get_or_init(|| {
            let mut object = std::mem::take(&mut *self.plain.lock());
            object.resize(self.size, 0);
            for (index, frame) in (0..).zip(object.chunks_exact_mut(FRAME)) {
                self.seal.cipher.seal(index, frame);
            }
            object
        })
    }

    /// Fills `out` with the payload from `at` on.
    pub fn read(&self, at: usize, out: &mut [u8]) -> Result<()> {
        self.seal.open(at, &mut self.object()[clip(frames(at..at + out.len()), self.size)].to_vec(), out)
    }

    /// The buffer of its object, for the next [`Builder`].
    pub fn into_buffer(self) -> Option<Vec<u8>> {
        self.object.into_inner()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use plyfs_crypto::Key;

    use super::*;
    use crate::store::Memory;

    #[test]
    fn two_copies_of_a_writer_share_no_name_and_no_key_stream() {
        let vault = Vault::new(Arc::new(Memory::default()), &Key::filled(|key| key.fill(1)));
        let mut original = Builder::new(0, crate::SIZES[2], Vec::new());
        original.add(&[7; 10_000], None);
        let [one, other] = [(original.clone(), 1), (original, 2)].map(|(mut builder, byte)| {
            builder.add(&[byte], None);
            builder.finish(&vault)
        });
        assert_ne!(one.seal.name, other.seal.name);
        assert!(one.object().chunks(16).zip(other.object().chunks(16)).all(|(one, other)| one != other));
        let mut read = [0; 2];
        other.read(9999, &mut read).unwrap();
        assert_eq!(read, [7, 2]);
    }
}
