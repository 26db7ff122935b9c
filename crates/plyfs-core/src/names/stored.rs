//! How sealed names are spelt in the store, and what else may lie among them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use sha2::{Digest, Sha256};

use super::{DirId, NameKeys};
use crate::litter::is_litter;
use crate::text::BASE32;
use crate::{Cover, NAME_MAX};

/// The longest sealed name that is stored whole. Its 192 characters leave 63 for a conflict suffix.
const INLINE_MAX: usize = 120;
/// The longest that fits whole in a store whose names end at 143 bytes, as those of eCryptfs do.
const SHORT_STORE_MAX: usize = 88;
/// No sealed name is shorter or longer than these.
pub(super) const SEALED_MIN: usize = 40;
pub(super) const SEALED_MAX: usize = 512;

/// Neither digit is in the alphabet, so these start no whole name.
const LONG: char = '0';
const SIDE: char = '1';
const HASH_LEN: usize = 20;

/// What a name is sealed under, and the id that is sealed in it.
pub(super) type Scope = (Cover, DirId);

/// A name in the child's directory, where an entry is or would be.
#[derive(Clone)]
pub(super) struct Stored {
    pub(super) entry: OsString,
    pub(super) scope: Scope,
    /// The sealed name, if it goes in a side file.
    pub(super) long: Option<Vec<u8>>,
}

impl Stored {
    /// `None` if no entry can have this name in this scope.
    pub(super) fn new(keys: &NameKeys, scope: Scope, name: &OsStr) -> Option<Self> {
        let Cover::Key(id) = scope.0 else {
            let fits = match parse(name) {
                Spelling::Inline { .. } | Spelling::Long { .. } => scope.0 == Cover::Unknown,
                Spelling::Litter | Spelling::Foreign => scope.0 == Cover::Plain,
                Spelling::Side { .. } => false,
            };
            return fits.then(|| Self { entry: name.to_owned(), scope, long: None });
        };
        let sealed = keys.get(id).ok()?.seal(scope.1, name.as_bytes());
        Some(if sealed.len() <= INLINE_MAX {
            Self { entry: BASE32.encode(&sealed).into(), scope, long: None }
        } else {
            Self { entry: long_entry(&hash(&sealed)), scope, long: Some(sealed) }
        })
    }

    /// The other spelling of a whole name that is too long for some stores.
    pub(super) fn hashed(&self) -> Option<Self> {
        if self.entry.len() <= BASE32.encode_len(SHORT_STORE_MAX) || !matches!(self.scope.0, Cover::Key(_)) {
            return None;
        }
        let Spelling::Inline { sealed, variant: Variant::Exact } = parse(&self.entry) else { return None };
        Some(Self { entry: hashed_entry(&hash(&sealed)), scope: self.scope, long: Some(sealed) })
    }

    /// The hash that names this entry's side file, if it is a long name or a copy of one.
    pub(super) fn long_hash(&self) -> Option<String> {
        long_hash(&self.entry)
    }
}

pub(super) fn long_hash(entry: &OsStr) -> Option<String> {
    match entry.as_bytes().starts_with(&[LONG as u8]).then(|| parse(entry))? {
        Spelling::Long { hash, .. } => Some(hash),
        _ => None,
    }
}

pub(super) fn hash(sealed: &[u8]) -> String {
    BASE32.encode(&Sha256::digest(sealed)[..HASH_LEN])
}

pub(super) fn long_entry(hash: &str) -> OsString {
    format!("{LONG}{hash}").into()
}

/// In capitals, because plyfs 0.1 looks for such a name only whole, unless its listing shows another letter case.
pub(super) fn hashed_entry(hash: &str) -> OsString {
    long_entry(hash).to_ascii_uppercase()
}

pub(super) fn side_file(hash: &str) -> String {
    format!("{SIDE}{hash}")
}

/// How far a stored name is from the one that plyfs would write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Variant {
    Exact,
    /// A name that could be stored whole, in the spelling for a store with short names.
    Hashed,
    OtherCase,
    /// Something follows it, as in every sync client's conflict copies.
    Suffixed,
}

impl Variant {
    /// That of the long name `entry`, which its shape put down as `self`, now that its sealed name is known.
    pub(super) fn of_long(self, entry: &OsStr, sealed: &[u8]) -> Self {
        match self {
            _ if sealed.len() > INLINE_MAX => self,
            Self::Suffixed => self,
            _ if sealed.len() > SHORT_STORE_MAX && entry == entry.to_ascii_uppercase() => Self::Hashed,
            _ => Self::OtherCase,
        }
    }
}

/// What a name in the child's directory is, by its shape alone.
pub(super) enum Spelling {
    Inline { sealed: Vec<u8>, variant: Variant },
    Long { hash: String, variant: Variant },
    Side { hash: String },
    Litter,
    Foreign,
}

pub(super) fn parse(entry: &OsStr) -> Spelling {
    // Nearly every entry is spelt as plyfs spells a whole name.
    if let Ok(sealed) = BASE32.decode(entry.as_bytes())
        && (SEALED_MIN..=INLINE_MAX).contains(&sealed.len())
    {
        return Spelling::Inline { sealed, variant: Variant::Exact };
    }
    let lower = entry.as_bytes().to_ascii_lowercase();
    let marker = lower.first().map(|&byte| char::from(byte)).filter(|first| [LONG, SIDE].contains(first));
    let rest = &lower[usize::from(marker.is_some())..];
    let end = rest.iter().position(|byte| !matches!(byte, b'a'..=b'z' | b'2'..=b'7')).unwrap_or(rest.len());
    let (stem, suffix) = rest.split_at(end);
    let variant = match suffix {
        [] if lower == entry.as_bytes() => Variant::Exact,
        [] => Variant::OtherCase,
        _ => Variant::Suffixed,
    };
    let bytes = BASE32.decode(stem).unwrap_or_default();
    let ours = if marker.is_some() { bytes.len() == HASH_LEN } else { bytes.len() >= SEALED_MIN };
    match marker {
        // A download that rclone has not finished. It cuts a name over 100 bytes short, to make room for its suffix.
        _ if suffix.ends_with(b".partial") && (ours || stem.len() >= BASE32.encode_len(SEALED_MIN)) => {
            Spelling::Litter
        }
        _ if !ours && is_litter(entry) => Spelling::Litter,
        _ if !ours => Spelling::Foreign,
        Some(LONG) => Spelling::Long { hash: BASE32.encode(&bytes), variant },
        Some(_) => Spelling::Side { hash: BASE32.encode(&bytes) },
        // plyfs would have put it in a side file, so sealing its name does not find it.
        None if bytes.len() > INLINE_MAX => {
            Spelling::Inline { sealed: bytes, variant: variant.max(Variant::OtherCase) }
        }
        None => Spelling::Inline { sealed: bytes, variant },
    }
}

/// A number that stands for a stored name, so that the store's own text is never shown.
pub(super) fn number(entry: &OsStr) -> u32 {
    let digest = Sha256::digest(entry.as_bytes());
    u32::from_le_bytes([digest[0], digest[1], digest[2], digest[3]]) % 1_000_000
}

/// `name (conflict N).ext`, with the name cut short if need be.
#[doc(hidden)]
pub fn conflict_name(name: &[u8], number: u32) -> OsString {
    let dot = name.iter().rposition(|&byte| byte == b'.').filter(|&dot| dot > 0 && name.len() - dot <= 16);
    let (stem, extension) = name.split_at(dot.unwrap_or(name.len()));
    let mark = format!(" (conflict {number})");
    let mut kept = stem.len().min(NAME_MAX - mark.len() - extension.len());
    // Not in the middle of a UTF-8 sequence.
    while kept > 0 && stem.get(kept).is_some_and(|byte| byte & 0xc0 == 0x80) {
        kept -= 1;
    }
    OsString::from_vec([&stem[..kept], mark.as_bytes(), extension].concat())
}
