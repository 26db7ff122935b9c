//! The ply that encrypts: the codecs of `plyfs-crypto`, fed with randomness and put into the two adapters.

mod codecs;
mod keyring;

use std::sync::Arc;
use std::time::Duration;

use plyfs_core::{Ply, Result, content, names};
use plyfs_crypto::{Cipher, Header, Key};

use self::codecs::{Names, OneFile};
pub use self::keyring::{Keyring, Protection};

/// How to encrypt.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The cipher of new files. Each existing file names its own.
    pub cipher: &'static Cipher,
    /// Whether names are encrypted too.
    pub names: bool,
    /// Whether entries that the child holds in the clear are shown as they are. It needs encrypted names.
    pub transparent: bool,
    /// How often a thread makes the files that have grown durable, so that their seals bind. With zero there is no
    /// thread, and only [`Ply::settle`] does that.
    pub settle_period: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            cipher: Cipher::standard(),
            names: true,
            transparent: false,
            settle_period: Duration::from_secs(30),
        }
    }
}

/// Encrypts all that goes to `child`, under its only key.
pub fn over(child: Arc<dyn Ply>, key: &Key, options: Options) -> Arc<dyn Ply> {
    let keyring = Keyring::new(child, options);
    keyring.expect(&[key.fingerprint()]);
    keyring.add(key);
    keyring
}

/// Whether the names in the top of `child` were encrypted under `key`, or `None` if there are none.
pub fn recognises(child: &dyn Ply, key: &Key) -> Result<Option<bool>> {
    names::recognises(child, Box::new(Names::new(key)))
}

/// Shows `child` under its own names, and opens those of its files that have this header and
/// [secret](Header::file_secret). Any other is damaged as a whole. Open `child` for reading only.
pub fn one_file(child: Arc<dyn Ply>, header: Header, secret: Key) -> Arc<dyn Ply> {
    content::adapt(child, Box::new(OneFile::new(header, secret)), Duration::ZERO)
}
