//! Stacks as a user gives them: a stack file, or one of the short forms.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use plyfs_crypto::Cipher;
use plyfs_objects::store::Url;
use plyfs_plies::health::MEMBERS_MAX;
use toml::{Table, Value};
use unicode_normalization::UnicodeNormalization;

use crate::document::MAX_SIZE;
use crate::fields::{Fault, Fields, folded, parse_table, table};
use crate::layout::with_cipher;
use crate::{Error, Result, Stack, parse_url};

/// How a short form spreads the files over its stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Spread {
    /// Each has a copy.
    Mirror,
    /// So many may be lost.
    Erasure(u8),
    /// All are needed.
    Split,
}

impl Stack {
    /// Reads a stack file. An error has the line.
    pub fn from_file(path: &Path) -> Result<Self> {
        let refuse = |what: String| {
            let hint = "correct the stack file; `plyfs init --help` shows one";
            Error::refused(format!("{}, {what}", path.display()), hint)
        };
        // Half, so that the volume file has room for it.
        let (limit, mut bytes) = (MAX_SIZE / 2, Vec::new());
        (File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes)))
            .map_err(|error| Error::system("read", path, error))?;
        if bytes.len() > limit {
            return Err(refuse(format!("the file is larger than {} KiB", limit >> 10)));
        }
        let (text, written) = parse_table(&bytes).map_err(refuse)?;
        let read = || Self::chosen(&tidy(&Fields::root(&written))?);
        read().map_err(|fault| refuse(fault.describe(text)))
    }

    /// A mirror, an erasure code or a split of `stores`: folders, whose paths are made absolute, or URLs. An encrypt ply
    /// is on top only of a mirror with a folder in it, or for a deterministic cipher: nothing would compress under one.
    pub fn spread(cipher: &'static Cipher, spread: Spread, stores: &[PathBuf]) -> Result<Self> {
        let names: Vec<_> = (1..=stores.len()).map(|number| format!("store-{number}")).collect();
        let (name, kind) = match spread {
            Spread::Mirror => ("copies", "mirror"),
            Spread::Erasure(_) => ("pieces", "erasure"),
            Spread::Split => ("shares", "split"),
        };
        let mut group = table([("kind", kind.into()), ("over", names.clone().into())]);
        if let Spread::Erasure(parity) = spread {
            group.insert("parity".into(), parity.into());
        }
        let is_on_files = spread == Spread::Mirror && stores.iter().any(|store| Url::parse(store).is_none());
        let mut plies = table([(name, if is_on_files { group } else { with_cipher(group, cipher) }.into())]);
        if is_on_files || cipher.deterministic {
            let secret = [("kind", "encrypt".into()), ("over", name.into()), ("cipher", cipher.name.into())];
            plies.insert("secret".into(), table(secret).into());
        }
        for (name, path) in names.into_iter().zip(stores) {
            let store = store_table(path)?;
            plies.insert(name, if is_on_files { with_cipher(store, cipher) } else { store }.into());
        }
        Self::chosen(&plies).map_err(|fault| Error::refused(fault.message, "see `plyfs init --help`"))
    }

    /// Gives the groups their trees. Only `store remove` may leave a mirror of one.
    fn chosen(plies: &Table) -> Result<Self, Fault> {
        let plies = Fields::root(plies);
        let stack = Self::read(&plies)?.upgraded();
        for layer in stack.top().all().into_iter().filter(|layer| layer.kind.is_group()) {
            let ply = plies.child(&layer.name)?;
            if layer.over.len() == 1 {
                return Err(
                    ply.fault("over", format!("`over` must name 2 to {MEMBERS_MAX} for kind `mirror`"))
                );
            }
            if layer.tree.is_none() && ply.table.contains_key("cipher") {
                let message = "only the outermost erasure, split or mirror of URLs takes a `cipher`";
                return Err(ply.fault("cipher", message));
            }
        }
        Ok(stack)
    }
}

/// The table of the store at a URL or a `path`, which starts at the working directory.
pub(crate) fn store_table(path: &Path) -> Result<Table> {
    if let Some(url) = parse_url(path)? {
        return Ok(table([("kind", "objects".into()), ("url", url.to_string().into())]));
    }
    let mut absolute = std::path::absolute(path).map_err(|error| Error::system("resolve", path, error))?;
    // Symlinks stay as they are, but the way must not lead through a working directory that may go.
    if absolute.iter().any(|part| part == "..") {
        absolute = crate::paths::real(&absolute);
    }
    let absolute: PathBuf = absolute.components().collect();
    let text = absolute.to_str().ok_or_else(|| {
        let message = format!("the path {} is not UTF-8, as the volume file needs", path.display());
        Error::refused(message, "rename the folder, or name a symlink to it")
    })?;
    Ok(table([("kind", "folder".into()), ("path", text.into())]))
}

/// Puts names in NFC and settings in lower case, and spells each child as its table does. Paths stay as they are, but
/// for a leading `~`, which means the home of whoever makes the volume.
fn tidy(plies: &Fields<'_>) -> Result<Table, Fault> {
    let normal = |name: &str| name.nfc().collect::<String>();
    let names: Vec<String> = plies.table.keys().map(|name| normal(name)).collect();
    let respell = |child: &mut Value| {
        if let Value::String(child) = child {
            let exact = names.iter().find(|name| **name == normal(child));
            let found = exact.or_else(|| names.iter().find(|name| folded(name) == folded(child)));
            found.into_iter().for_each(|name| child.clone_from(name));
        }
    };
    let mut tidied = Table::new();
    // One more than is allowed is enough to be refused.
    for name in plies.table.keys().take(crate::stack::MAX_PLIES + 1) {
        let (ply, mut settings) = (plies.child(name)?, Table::new());
        for (key, value) in ply.table {
            let (lower, mut value) = (key.to_ascii_lowercase(), value.clone());
            match (lower.as_str(), &mut value) {
                ("tree" | "mask", _) => {
                    return Err(ply.fault(key, format!("`{key}` is set by `init`; leave it out")));
                }
                ("kind" | "cipher", Value::String(text)) => text.make_ascii_lowercase(),
                ("url", Value::String(text)) => {
                    *text =
                        Url::parse(&*text).and_then(Result::ok).map_or(text.clone(), |url| url.to_string());
                }
                ("path", Value::String(text)) if Url::parse(&*text).is_some() => {
                    return Err(ply.fault(key, "a URL belongs in `url`, of a ply of kind `objects`"));
                }
                ("path", Value::String(text)) if text == "~" || text.starts_with("~/") => {
                    let home = std::env::home_dir().and_then(|home| home.into_os_string().into_string().ok());
                    let missing = || ply.fault(key, "the path starts with ~, but there is no home folder");
                    text.replace_range(..1, &home.ok_or_else(missing)?);
                }
                ("over", Value::Array(children)) => children.iter_mut().take(64).for_each(respell),
                ("over", child) => respell(child),
                _ => {}
            }
            if settings.insert(lower, value).is_some() {
                return Err(ply.fault(key, format!("`{key}` is given twice")));
            }
        }
        if name.is_empty() || tidied.insert(normal(name), settings.into()).is_some() {
            return Err(plies.fault(name, "each ply needs a name of its own"));
        }
    }
    Ok(tidied)
}
