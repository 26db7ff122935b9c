//! Sharing one file: its header and its own key, wrapped to public keys. `docs/sharing.md` gives the bytes.
//!
//! The recipient gets one stored file and no stack, so that file has to be the work of one encrypt ply, kept
//! whole in a folder.

use std::fmt::Display;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use plyfs_core::content::HEADER_LEN;
use plyfs_core::{Access, File, Kind};
use plyfs_crypto::{Header, Key};
use plyfs_plies::encrypt::{self, Keyring, Options, Protection};
use plyfs_plies::folder;

use crate::fields::{Fault, Fields, parse_table, table};
use crate::{Error, ErrorKind, Identity, Layer, LayerKind, Recipient, Result, Unlocked, Volume, recipient};

const FORMAT: u32 = 1;
const LABEL: &[u8] = b"plyfs 1 grant\0";
const DETERMINISTIC: &str = "it is under the deterministic cipher, where one file's key opens all files";
const COPY_HINT: &str = "send a copy instead: `plyfs cat VOLUME PATH | age -r RECIPIENT`";

/// The key of one stored file.
pub struct Grant {
    header: Header,
    secret: Key,
}

/// A store that has whole files, and the one encrypt ply above it.
struct Holder<'a> {
    name: &'a str,
    path: &'a Path,
    options: Options,
}

fn holders(layer: &Layer, above: Option<Options>) -> Vec<Holder<'_>> {
    let options = match (&layer.kind, above) {
        _ if layer.tree.is_some() => return Vec::new(),
        (LayerKind::Folder { path }, Some(options)) => {
            return vec![Holder { name: &layer.name, path, options }];
        }
        (kind @ LayerKind::Encrypt { .. }, None) => Some(kind.encrypt_options()),
        (LayerKind::Mirror | LayerKind::Trace, _) => above,
        _ => return Vec::new(),
    };
    layer.over.iter().flat_map(|child| holders(child, options)).collect()
}

fn cannot_share(path: &Path, why: impl Display, hint: &str) -> Error {
    Error::refused(format!("cannot share {}: {why}", path.display()), hint)
}

fn usable<'a>(top: &'a Layer, path: &Path) -> Result<Vec<Holder<'a>>> {
    let mut holders = holders(top, None);
    if holders.is_empty() {
        return Err(cannot_share(path, "no one store holds the whole file, encrypted once", COPY_HINT));
    }
    holders.retain(|holder| !holder.options.cipher.deterministic);
    if holders.is_empty() { Err(cannot_share(path, DETERMINISTIC, COPY_HINT)) } else { Ok(holders) }
}

impl Volume {
    /// Fails, with no secret, if the stack rules out sharing the file at `path`.
    pub fn check_share(&self, path: &Path) -> Result<()> {
        usable(self.stack().top(), path).map(drop)
    }
}

impl Unlocked<'_> {
    /// The stored file of the file at `path`, and its key. It only reads and takes no lock, so the volume may be
    /// mounted. The stores named in `lagging` are passed over.
    pub fn share(&self, path: &Path, lagging: &[String]) -> Result<(PathBuf, Grant)> {
        let (places, document) = (&self.volume.places, &self.versions.main);
        let refuse = |why: &dyn Display, hint| cannot_share(path, why, hint);
        let current = |holder: &Holder<'_>| !lagging.iter().any(|name| name == holder.name);
        let (store, options) = (usable(document.stack.top(), path)?.into_iter().filter(current))
            .find_map(|holder| {
                Some((places.present(&document.id, holder.name, holder.path)?, holder.options))
            })
            .ok_or_else(|| {
                refuse(&"no store with whole files is there and up to date", "attach one, and mount")
            })?;
        let failed =
            |error| refuse(&error, "give a file from the top of the volume, with no symlink or `..`");
        let keyring = Keyring::new(store.ply(Access::Read).map_err(failed)?, options);
        let keys = self.keys();
        keys.iter().for_each(|key| _ = keyring.add(key));
        if keyring.protection(path).map_err(failed)? == Protection::Plain {
            return Err(refuse(&"it is stored as a plain file", "encrypt it first, with `plyfs adopt`"));
        }
        let (stored, header) = keyring.stored_file(path).map_err(failed)?;
        let stored = store.path.join(stored);
        let key = header.and_then(|header| keys.iter().find(|key| key.fingerprint().id() == header.key));
        match header.zip(key) {
            Some((header, _)) if header.cipher.deterministic => Err(refuse(&DETERMINISTIC, COPY_HINT)),
            Some((header, key)) => {
                let grant = Grant { header, secret: header.file_secret(&key.subkey("content")) };
                grant.read(&stored).map_err(|error| refuse(&error, "run `plyfs check`"))?;
                Ok((stored, grant))
            }
            None if header.is_some() => {
                Err(refuse(&"it is damaged, or under another key", "run `plyfs check`"))
            }
            None => Err(refuse(&"it is empty, and so has no key yet", "write to it first")),
        }
    }
}

impl Grant {
    /// The longest grant, in bytes.
    pub const MAX_LEN: usize = 4 << 20;
    /// The most recipients of one grant.
    pub const MAX_RECIPIENTS: usize = 256;

    /// The text of a grant that each of `recipients` can open.
    pub fn wrap(&self, recipients: &[Recipient]) -> Result<String> {
        if !(1..=Self::MAX_RECIPIENTS).contains(&recipients.len()) {
            let message = format!("a grant has 1 to {} recipients", Self::MAX_RECIPIENTS);
            return Err(Error::refused(message, "make several grants"));
        }
        let mut text =
            format!("# A plyfs grant: the key of one file, for `plyfs receive`.\nformat = {FORMAT}\n");
        for recipient in recipients {
            let wrapped = recipient.wrap(&[LABEL, &self.header.to_bytes(), self.secret.expose()])?;
            text += &format!("\n[[grant]]\n{}", table([("wrapped", wrapped)]));
        }
        Ok(text)
    }

    /// Opens the text of a grant. `name` is for messages.
    pub fn open(bytes: &[u8], name: &str, identity: &Identity) -> Result<Self> {
        let damaged = |why: &str| {
            let message = format!("{name} is not a grant, or is damaged: {why}");
            Error::new(ErrorKind::Damaged, message, "give the grant first, and then the stored file")
        };
        if bytes.len() > Self::MAX_LEN {
            return Err(damaged("it is larger than 4 MiB"));
        }
        let (text, table) = parse_table(bytes).map_err(|why| damaged(&why))?;
        let (fields, faulty) = (Fields::root(&table), |fault: Fault| damaged(&fault.describe(text)));
        match fields.number("format").map_err(faulty)? {
            FORMAT => {}
            0 => return Err(damaged("its format is 0")),
            format => {
                let message = format!("{name} is a grant of format {format}, which this plyfs cannot read");
                return Err(Error::new(ErrorKind::TooNew, message, "upgrade to a newer plyfs"));
            }
        }
        let entries = fields.children("grant", Self::MAX_RECIPIENTS).map_err(faulty)?;
        let mut failure = entries.is_empty().then(|| damaged("it has no [[grant]]"));
        for entry in entries {
            let wrapped = recipient::wrapped(&entry).map_err(faulty);
            match wrapped.and_then(|wrapped| identity.unwrap(&wrapped, LABEL, HEADER_LEN + Key::LEN, name)) {
                Ok(Some(plain)) => {
                    let header = Header::parse(&plain).ok_or_else(|| damaged("its cipher is unknown"))?;
                    return Ok(Self {
                        header,
                        secret: Key::filled(|key| key.copy_from_slice(&plain[HEADER_LEN..])),
                    });
                }
                Ok(None) => {}
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        Err(failure.unwrap_or_else(|| {
            let message = format!("wrong identity: {name} was not made for {}", identity.name);
            Error::new(
                ErrorKind::WrongSecret,
                message,
                "give the private key whose public key the sender used",
            )
        }))
    }

    /// The plaintext of the stored file at `path`. A read that meets damage gives `EIO`.
    pub fn read(&self, path: &Path) -> Result<Arc<dyn File>> {
        let failed = |why: &dyn Display| {
            let hint = "use a whole copy of the stored file that `plyfs share` named";
            Error::new(ErrorKind::Damaged, format!("cannot read {}: {why}", path.display()), hint)
        };
        let real = path.canonicalize().map_err(|error| failed(&error))?;
        let (parent, name) = (real.parent().zip(real.file_name()).filter(|_| real.is_file()))
            .ok_or_else(|| failed(&"it is not a regular file"))?;
        // A file that is cut to nothing, or zeroed, would pass for an empty one.
        let mut header = [0; HEADER_LEN];
        let raw = std::fs::File::open(&real).map_err(|error| failed(&error))?;
        if raw.read_exact_at(&mut header, 0).is_err() || header != self.header.to_bytes() {
            return Err(failed(&"it is not the file of this grant"));
        }
        let open = || {
            let ply = encrypt::one_file(
                folder::open_plain(parent, Access::Read)?,
                self.header,
                self.secret.clone(),
            );
            let node = Some(ply.root().lookup(name)?.node).filter(|node| node.kind() == Kind::File);
            let file = node.ok_or(plyfs_core::Errno::INVAL)?.open(Access::Read)?;
            Ok((file.read_at(0, &mut [0])?, file))
        };
        match open().map_err(|error: plyfs_core::Error| failed(&error))? {
            (0, _) => Err(failed(&"it is cut short")),
            (_, file) => Ok(file),
        }
    }
}
