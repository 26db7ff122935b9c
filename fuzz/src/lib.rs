//! What the fuzz targets share.
//!
//! Random bytes never authenticate, so most targets make authentic things in a [`MemoryStore`] and let the
//! fuzzer edit those. Besides "no panic and no hang", each asserts that nothing false is returned.

use std::sync::Arc;
use std::time::Duration;

use arbitrary::Arbitrary;
use plyfs_core::Ply;
use plyfs_crypto::{CIPHERS, Key};
use plyfs_plies::encrypt;
use plyfs_testkit::MemoryStore;

/// A fresh encrypt ply over `store`, as after a remount.
pub fn mount(store: &MemoryStore, cipher: u8, names: bool) -> Arc<dyn Ply> {
    let mut options = encrypt::Options::default();
    options.cipher = CIPHERS[usize::from(cipher) % CIPHERS.len()];
    (options.names, options.settle_period) = (names, Duration::ZERO);
    encrypt::over(Arc::new(store.clone()), &Key::filled(|key| key.fill(7)), options)
}

/// A change to a short stored value.
#[derive(Arbitrary, Debug)]
pub enum Edit {
    Flip { at: u16, bits: u8 },
    Cut { len: u16 },
    Insert { at: u16, bytes: Vec<u8> },
    Append(Vec<u8>),
    Replace(Vec<u8>),
    UpperCase,
}

/// `value` after `edits`.
pub fn edited(value: &[u8], edits: &[Edit]) -> Vec<u8> {
    let mut value = value.to_vec();
    for edit in edits {
        let place = |at: &u16| usize::from(*at) % (value.len() + 1);
        match edit {
            Edit::Flip { at, bits } => {
                let at = place(at);
                value.get_mut(at).into_iter().for_each(|byte| *byte ^= bits);
            }
            Edit::Cut { len } => value.truncate(place(len)),
            Edit::Insert { at, bytes } => {
                let at = place(at);
                value.splice(at..at, bytes.iter().copied());
            }
            Edit::Append(bytes) => value.extend(bytes),
            Edit::Replace(bytes) => value.clone_from(bytes),
            Edit::UpperCase => value.make_ascii_uppercase(),
        }
    }
    value
}
