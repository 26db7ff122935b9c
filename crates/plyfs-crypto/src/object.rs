//! The names and the sealing of the objects in an object store.

use alloc::boxed::Box;

use aes::Aes256;
use ctr::Ctr128BE;
use ctr::cipher::{KeyIvInit, StreamCipher, StreamCipherSeek};

use crate::cipher::{AES_256_GCM, Aead, Cipher};
use crate::memory::scrubbed;
use crate::siv::SivKey;
use crate::{Key, NONCE_LEN};

/// What one key names and seals its objects with.
pub struct ObjectKeys {
    names: SivKey,
    content: Key,
}

impl ObjectKeys {
    /// Derives them.
    pub fn new(key: &Key) -> Self {
        Self { names: SivKey::derive(key, "object names"), content: key.subkey("object content") }
    }

    /// The name of the object with this label. Without the key it looks random.
    pub fn name(&self, label: &[u8; 16]) -> [u8; 32] {
        self.names.seal(&[], label).try_into().expect("SIV adds 16 bytes")
    }

    /// The label of a name, if the name is one of this key's.
    pub fn label(&self, name: &[u8; 32]) -> Option<[u8; 16]> {
        self.names.open(&[], name)?.try_into().ok()
    }

    /// The cipher of one object. Its nonces are counters, so no two contents may share a `context`.
    pub fn cipher(&self, context: &[u8]) -> ObjectCipher {
        self.cipher_of(&AES_256_GCM, context)
    }

    /// The same with another cipher. A context must always be used with the same one.
    pub fn cipher_of(&self, cipher: &Cipher, context: &[u8]) -> ObjectCipher {
        let secret = Key::unannounced(|out| self.content.derive("object", context, out));
        ObjectCipher(scrubbed(|| (cipher.keyed)(&secret)))
    }

    /// XORs `bytes` with the key stream of `context`, from `offset` on. It authenticates nothing, so it is only for
    /// bytes that are ciphertext already.
    pub fn mask(&self, context: &[u8], offset: usize, bytes: &mut [u8]) {
        let secret = Key::unannounced(|out| self.content.derive("mask", context, out));
        scrubbed(|| {
            let mut stream = Ctr128BE::<Aes256>::new(secret.expose().into(), &Default::default());
            stream.seek(offset as u64);
            stream.apply_keystream(bytes);
        });
    }
}

/// Seals and opens the frames of one object. A frame is a body and then a tag.
pub struct ObjectCipher(Box<dyn Aead>);

impl ObjectCipher {
    /// Encrypts the body of `frame` in place, and fills in its tag.
    ///
    /// # Panics
    /// If the frame has no room for one.
    pub fn seal(&self, index: u64, frame: &mut [u8]) {
        let (body, tag) = frame.split_last_chunk_mut().expect("a frame holds a tag");
        *tag = self.0.seal(&nonce(index), &[], body);
    }

    /// Decrypts the body of `frame` in place, if it is frame `index` of this object. If not, the body is spoilt.
    #[must_use]
    pub fn open(&self, index: u64, frame: &mut [u8]) -> bool {
        frame.split_last_chunk_mut().is_some_and(|(body, tag)| self.0.open(&nonce(index), &[], body, tag))
    }
}

fn nonce(index: u64) -> [u8; NONCE_LEN] {
    let mut nonce = [0; NONCE_LEN];
    nonce[..8].copy_from_slice(&index.to_le_bytes());
    nonce
}
