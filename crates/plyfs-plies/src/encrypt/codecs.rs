//! The codecs of one key, as the adapters want them.

use plyfs_core::content::{BlockCodec, FileCodec, HEADER_LEN, ValueCodec};
use plyfs_core::names::{DirId, NameCodec};
use plyfs_core::{Error, Result};
use plyfs_crypto::{CIPHERS, Cipher, FileKey, Header, Key, KeyId, NameKey, VALUE_OVERHEAD, ValueKey};
use rand::Rng;
use rand::rand_core::UnwrapErr;
use rand::rngs::SysRng;

/// A nonce or a file id. It comes from the kernel, which reseeds when a virtual machine is resumed. A generator in the
/// process would give two copies of that machine the same.
fn draw<const N: usize>(repeatable: bool) -> [u8; N] {
    let mut bytes = [0; N];
    if !repeatable {
        UnwrapErr(SysRng).fill_bytes(&mut bytes);
    }
    bytes
}

pub(super) struct Blocks {
    id: KeyId,
    content: Key,
    cipher: &'static Cipher,
    symlinks: Values,
    xattrs: Values,
}

impl Blocks {
    pub(super) fn new(key: &Key, cipher: &'static Cipher) -> Self {
        let values = |key| Values { key, cipher };
        let (symlinks, xattrs) = (values(ValueKey::symlinks(key)), values(ValueKey::xattrs(key)));
        Self { id: key.fingerprint().id(), content: key.subkey("content"), cipher, symlinks, xattrs }
    }

    fn file(&self, header: Header) -> Box<dyn FileCodec> {
        Box::new(FileBlocks {
            key: FileKey::new(&header, &header.file_secret(&self.content)),
            cipher: header.cipher,
        })
    }
}

impl BlockCodec for Blocks {
    fn create(&self) -> Box<dyn FileCodec> {
        self.file(Header { cipher: self.cipher, key: self.id, file: draw(self.cipher.deterministic) })
    }

    fn resume(&self, header: &[u8; HEADER_LEN]) -> Option<Box<dyn FileCodec>> {
        Header::parse(header).filter(|header| header.key == self.id).map(|header| self.file(header))
    }

    fn guess(&self, header: &[u8; HEADER_LEN]) -> Vec<Box<dyn FileCodec>> {
        let guess = |&cipher: &&'static Cipher| {
            let file = if cipher.deterministic { draw(true) } else { Header::file_id(header) };
            self.file(Header { cipher, key: self.id, file })
        };
        CIPHERS.iter().map(guess).collect()
    }

    fn is_newer(&self, header: &[u8; HEADER_LEN]) -> bool {
        Header::is_newer(header, self.id)
    }

    fn symlinks(&self) -> &dyn ValueCodec {
        &self.symlinks
    }

    fn xattrs(&self) -> &dyn ValueCodec {
        &self.xattrs
    }
}

/// The codec of someone who has one file's key and no other.
pub(super) struct OneFile {
    header: Header,
    secret: Key,
    /// Under a key that nobody has, so that no symlink or attribute opens.
    values: Values,
}

impl OneFile {
    pub(super) fn new(header: Header, secret: Key) -> Self {
        let values =
            Values { key: ValueKey::xattrs(&Key::filled(|key| rand::fill(key))), cipher: header.cipher };
        Self { header, secret, values }
    }
}

impl BlockCodec for OneFile {
    fn create(&self) -> Box<dyn FileCodec> {
        Box::new(FileBlocks { key: FileKey::new(&self.header, &self.secret), cipher: self.header.cipher })
    }

    fn resume(&self, header: &[u8; HEADER_LEN]) -> Option<Box<dyn FileCodec>> {
        (*header == self.header.to_bytes()).then(|| self.create())
    }

    fn guess(&self, _: &[u8; HEADER_LEN]) -> Vec<Box<dyn FileCodec>> {
        vec![self.create()]
    }

    fn is_newer(&self, _: &[u8; HEADER_LEN]) -> bool {
        false
    }

    fn symlinks(&self) -> &dyn ValueCodec {
        &self.values
    }

    fn xattrs(&self) -> &dyn ValueCodec {
        &self.values
    }
}

struct FileBlocks {
    key: FileKey,
    cipher: &'static Cipher,
}

impl FileCodec for FileBlocks {
    fn header(&self) -> &[u8; HEADER_LEN] {
        self.key.header()
    }

    fn seal(&self, index: u64, frame: &mut [u8]) {
        self.key.seal(index, std::array::from_fn(|at| frame[at]), frame);
    }

    fn open(&self, index: u64, frame: &mut [u8]) -> bool {
        self.key.open(index, frame)
    }

    fn is_repeatable(&self) -> bool {
        self.cipher.deterministic
    }
}

struct Values {
    key: ValueKey,
    cipher: &'static Cipher,
}

impl ValueCodec for Values {
    fn overhead(&self) -> usize {
        VALUE_OVERHEAD
    }

    fn seal(&self, plain: &[u8], repeatable: bool) -> Vec<u8> {
        self.key.seal(draw(repeatable || self.cipher.deterministic), plain)
    }

    fn open(&self, sealed: &[u8]) -> Result<Option<Vec<u8>>> {
        match self.key.open(sealed) {
            None if self.key.is_newer(sealed) => Err(Error::newer("a symlink or an extended attribute")),
            opened => Ok(opened),
        }
    }

    fn label(&self, name: &[u8]) -> [u8; 16] {
        self.key.label(name)
    }
}

pub(super) struct Names(NameKey);

impl Names {
    pub(super) fn new(key: &Key) -> Self {
        Self(NameKey::new(key))
    }
}

impl NameCodec for Names {
    fn seal(&self, directory: DirId, name: &[u8]) -> Vec<u8> {
        self.0.seal(directory, name)
    }

    fn open(&self, sealed: &[u8]) -> Option<(DirId, Vec<u8>)> {
        self.0.open(sealed)
    }

    fn directory_id(&self, parent: DirId, name: &[u8]) -> DirId {
        self.0.directory_id(parent, name)
    }
}
