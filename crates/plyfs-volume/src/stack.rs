//! The stack: which plies a volume has, and how they stand on each other.
//!
//! `docs/writing-a-ply.md` lists what a new kind of ply needs. The MAC covers whatever the tables hold.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use plyfs_crypto::{CIPHERS, Cipher};
use plyfs_objects::store::Url;
use plyfs_plies::encrypt::Options;
use plyfs_plies::health::MEMBERS_MAX;
use toml::{Table, Value};

use crate::fields::{Fault, Fields, assignments, encode, quoted, table};
use crate::layout::with_cipher;

pub(crate) const MAX_PLIES: usize = 256;
const MAX_DEPTH: usize = 16;

/// A tree of plies that has been checked.
#[derive(Clone, Debug)]
pub struct Stack {
    top: Layer,
    pub(crate) table: Table,
    /// The volume's setting, if it has one. It is here because the same MACs cover it.
    pub(crate) deniable: Option<bool>,
}

/// The description of one ply.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Layer {
    /// The name of its table.
    pub name: String,
    /// What it does.
    pub kind: LayerKind,
    /// The plies under it, in order.
    pub over: Vec<Layer>,
    /// The name of the tree, if an unsaid objects ply is on top of it.
    pub(crate) tree: Option<String>,
    /// Whether what it holds as a member of a group is masked.
    pub(crate) is_masked: bool,
}

/// A kind of ply, with its settings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum LayerKind {
    /// Keeps files in a folder.
    #[non_exhaustive]
    Folder {
        /// A relative path starts at the volume's folder.
        path: PathBuf,
    },
    /// Keeps files in an object store, and encrypts them by itself.
    #[non_exhaustive]
    Objects {
        /// A relative folder starts at the volume's folder.
        url: Url,
    },
    /// Encrypts.
    #[non_exhaustive]
    Encrypt {
        /// The cipher of new files.
        cipher: &'static Cipher,
        /// Whether names are encrypted too.
        names: bool,
        /// Whether plain files in the store are shown beside the encrypted ones.
        transparent: bool,
    },
    /// Keeps a whole copy on each child.
    Mirror,
    /// Spreads content over its children with a Reed-Solomon code.
    #[non_exhaustive]
    Erasure {
        /// How many of them may be lost.
        parity: usize,
    },
    /// Gives each child a random share, all of which are needed.
    Split,
    /// Changes nothing, and measures.
    Trace,
    /// The kernel encrypts the folder in place. It is a whole stack by itself.
    Fscrypt,
}

impl LayerKind {
    /// The value of `kind` in a stack file.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Folder { .. } => "folder",
            Self::Objects { .. } => "objects",
            Self::Encrypt { .. } => "encrypt",
            Self::Mirror => "mirror",
            Self::Erasure { .. } => "erasure",
            Self::Split => "split",
            Self::Trace => "trace",
            Self::Fscrypt => "fscrypt",
        }
    }

    pub(crate) fn is_group(&self) -> bool {
        match self {
            Self::Mirror | Self::Erasure { .. } | Self::Split => true,
            Self::Folder { .. }
            | Self::Objects { .. }
            | Self::Encrypt { .. }
            | Self::Trace
            | Self::Fscrypt => false,
        }
    }

    /// The settings of an encrypt ply. Any other kind has the defaults.
    pub(crate) fn encrypt_options(&self) -> Options {
        let mut options = Options::default();
        if let Self::Encrypt { cipher, names, transparent } = *self {
            (options.cipher, options.names, options.transparent) = (cipher, names, transparent);
        }
        options
    }

    /// The settings, and how many plies this kind stands on.
    fn read(ply: &Fields<'_>) -> Result<(Self, RangeInclusive<usize>), Fault> {
        match ply.text("kind")?.to_ascii_lowercase().as_str() {
            "folder" => {
                ply.only(&["kind", "path", "mask"])?;
                let path = ply.get("path", "a path", |path| path.as_str().filter(|path| !path.is_empty()))?;
                Ok((Self::Folder { path: path.into() }, 0..=0))
            }
            "objects" => {
                ply.only(&["kind", "url", "cipher", "mask"])?;
                check_pack_cipher(ply)?;
                let url = ply.get("url", "the URL of a store, such as s3://BUCKET/PREFIX", |url| {
                    Url::parse(url.as_str()?)
                })?;
                // A later version may know more kinds of store.
                let url = url.map_err(|why| ply.unknown("url", why.to_string()))?;
                Ok((Self::Objects { url }, 0..=0))
            }
            "encrypt" => {
                ply.only(&["kind", "over", "cipher", "names", "transparent", "tree", "mask"])?;
                let ciphers = CIPHERS.iter().map(|cipher| cipher.name).collect::<Vec<_>>().join(" or ");
                let cipher = (ply.optional("cipher", &ciphers, |name| Cipher::named(name.as_str()?)))
                    .map_err(|fault| ply.unknown("cipher", fault.message))?;
                let names = ply.optional("names", "true or false", Value::as_bool)?.unwrap_or(true);
                let transparent =
                    ply.optional("transparent", "true or false", Value::as_bool)?.unwrap_or(false);
                Ok((
                    Self::Encrypt { cipher: cipher.unwrap_or(Cipher::standard()), names, transparent },
                    1..=1,
                ))
            }
            kind @ ("mirror" | "split") => {
                ply.only(&["kind", "over", "tree", "cipher"])?;
                check_pack_cipher(ply)?;
                Ok(if kind == "mirror" {
                    (Self::Mirror, 1..=MEMBERS_MAX)
                } else {
                    (Self::Split, 2..=MEMBERS_MAX)
                })
            }
            "trace" => ply.only(&["kind", "over"]).map(|()| (Self::Trace, 1..=1)),
            "fscrypt" => ply.only(&["kind"]).map(|()| (Self::Fscrypt, 0..=0)),
            "erasure" => {
                ply.only(&["kind", "over", "parity", "tree", "cipher"])?;
                check_pack_cipher(ply)?;
                // With one child for data it would be a mirror.
                let most = children(ply)?.len().max(3) - 2;
                let parity =
                    ply.optional("parity", &format!("1 to {most}, which leaves two for data"), |parity| {
                        usize::try_from(parity.as_integer()?)
                            .ok()
                            .filter(|parity| (1..=most).contains(parity))
                    })?;
                Ok((Self::Erasure { parity: parity.unwrap_or(1) }, 3..=MEMBERS_MAX))
            }
            other => Err(ply.unknown("kind", format!("this version of plyfs has no ply of kind `{other}`"))),
        }
    }
}

impl Layer {
    /// The name by which a group knows this child, which no trace has a part in.
    pub(crate) fn member_name(&self) -> &str {
        match (&self.kind, &self.over[..]) {
            (LayerKind::Trace, [child]) => child.member_name(),
            _ => &self.name,
        }
    }

    /// Whether this store is on no server.
    pub(crate) fn is_local(&self) -> bool {
        !matches!(&self.kind, LayerKind::Objects { url } if url.local_path().is_none())
    }

    /// The stores at and under it, of either kind.
    pub(crate) fn stores(&self) -> Vec<&Self> {
        let is_store =
            |layer: &&Self| matches!(layer.kind, LayerKind::Folder { .. } | LayerKind::Objects { .. });
        self.all().into_iter().filter(is_store).collect()
    }

    /// This ply and all below it, parents first.
    pub(crate) fn all(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.over.iter().flat_map(Self::all)).collect()
    }
}

impl Stack {
    pub(crate) const LONE_STORE: &str = "store";

    /// The usual stack of a volume that is made by its URL: one `objects` ply.
    pub fn objects(url: &Url) -> Self {
        Self::objects_with(Cipher::standard(), url)
    }

    /// The same, with that cipher. An object store cannot have a deterministic one, and then gets the usual one.
    pub fn objects_with(cipher: &Cipher, url: &Url) -> Self {
        let store = with_cipher(table([("kind", "objects".into()), ("url", url.to_string().into())]), cipher);
        Self::read(&Fields::root(&table([(Self::LONE_STORE, store.into())])))
            .expect("a URL parses as it is shown")
    }

    /// The usual stack: encryption over the volume's own folder.
    pub fn encrypted(cipher: &'static Cipher) -> Self {
        let secret =
            table([("kind", "encrypt".into()), ("over", "store".into()), ("cipher", cipher.name.into())]);
        let store = table([("kind", "folder".into()), ("path", ".".into())]);
        let plies = table([("secret", secret.into()), ("store", store.into())]);
        Self::read(&Fields::root(&plies)).expect("the usual stack is valid")
    }

    pub(crate) fn kernel() -> Self {
        let plies = table([("kernel", table([("kind", "fscrypt".into())]).into())]);
        Self::read(&Fields::root(&plies)).expect("the kernel's stack is valid")
    }

    pub(crate) fn is_kernel(&self) -> bool {
        matches!(self.top.kind, LayerKind::Fscrypt)
    }

    /// The ply that none is over.
    pub fn top(&self) -> &Layer {
        &self.top
    }

    /// The name and the path of each folder ply. A relative path starts at the volume's folder.
    pub fn folders(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.top.all().into_iter().filter_map(|layer| match &layer.kind {
            LayerKind::Folder { path } => Some((layer.name.as_str(), path.as_path())),
            _ => None,
        })
    }

    /// The name and the URL of each objects ply. A relative folder starts at the volume's folder.
    pub fn urls(&self) -> impl Iterator<Item = (&str, &Url)> {
        self.top.all().into_iter().filter_map(|layer| match &layer.kind {
            LayerKind::Objects { url } => Some((layer.name.as_str(), url)),
            _ => None,
        })
    }

    /// Whether it has an objects ply: an object store, or one on top of a group.
    pub fn has_objects(&self) -> bool {
        !self.trees().is_empty()
    }

    pub(crate) fn has_urls(&self) -> bool {
        self.urls().next().is_some()
    }

    /// Whether any of its stores keeps its objects as pictures.
    pub(crate) fn has_pictures(&self) -> bool {
        self.urls().any(|(_, url)| url.holds_pictures())
    }

    /// The same plies, with that setting.
    pub(crate) fn with_deniable(self, deniable: Option<bool>) -> Self {
        Self { deniable, ..self }
    }

    /// Whether its only store is the volume's own folder.
    pub(crate) fn is_in_place(&self) -> bool {
        self.folders().all(|(_, path)| path == Path::new(".")) && !self.has_urls()
    }

    pub(crate) fn read(plies: &Fields<'_>) -> Result<Self, Fault> {
        if let Some(name) = plies.table.keys().nth(MAX_PLIES) {
            return Err(plies.fault(name, format!("a stack has at most {MAX_PLIES} plies")));
        }
        let mut covered = BTreeSet::new();
        for name in plies.table.keys() {
            let ply = plies.child(name)?;
            for child in children(&ply)? {
                if !plies.table.contains_key(child) {
                    return Err(ply.fault("over", format!("there is no ply named `{child}`")));
                }
                if !covered.insert(child) {
                    return Err(ply.fault("over", format!("`{child}` is under two plies, or in a cycle")));
                }
            }
        }
        // No ply has two parents, so what hangs from a top is a tree, and what hangs from none is on a cycle.
        let mut tops = plies.table.keys().filter(|name| !covered.contains(name.as_str()));
        let top = tops.next().map(|name| layer(plies, name, 1)).transpose()?;
        if let (Some(first), Some(second)) = (&top, tops.next()) {
            let message = format!("the stack has two tops: no ply is over `{}` or `{second}`", first.name);
            return Err(plies.fault(second, message));
        }
        let reached: BTreeSet<_> = top.iter().flat_map(Layer::all).map(|layer| &layer.name).collect();
        if let Some(name) = plies.table.keys().find(|name| !reached.contains(name)) {
            return Err(plies.fault(name, format!("the stack has a cycle at or above `{name}`")));
        }
        let top = top.ok_or_else(|| plies.fault("", "the stack has no plies"))?;
        let stack = Self { top, table: plies.table.clone(), deniable: None };
        stack.check_groups(plies)?;
        match stack.transparent_ply() {
            Some(name) if !stack.has_keyring() => Err(plies
                .child(name)?
                .fault("transparent", format!("`{name}` cannot be transparent: {}", Self::KEYRING_RULE))),
            _ => Ok(stack),
        }
    }

    /// The name of the ply that shows plain files beside encrypted ones, if there is one.
    pub fn transparent_ply(&self) -> Option<&str> {
        let is_it = |layer: &&Layer| matches!(layer.kind, LayerKind::Encrypt { transparent: true, .. });
        self.top.all().into_iter().find(is_it).map(|layer| layer.name.as_str())
    }

    /// Its tables, as they stand in the volume file.
    pub(crate) fn text(&self) -> String {
        let ply = |(name, settings): (&String, &Value)| {
            let bare =
                !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
            let name = if bare { name.clone() } else { quoted(name) };
            Some(format!("\n[stack.{name}]\n{}", assignments(settings.as_table()?)))
        };
        self.table.iter().filter_map(ply).collect()
    }

    /// The bytes that the MACs cover: the same for any way of writing the same TOML values.
    pub(crate) fn canonical(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode(&self.table.clone().into(), &mut bytes);
        self.deniable.into_iter().for_each(|deniable| encode(&deniable.into(), &mut bytes));
        bytes
    }
}

fn check_pack_cipher(ply: &Fields<'_>) -> Result<(), Fault> {
    let is_fit = |name: &Value| Cipher::named(name.as_str()?).filter(|it| !it.deterministic);
    let cipher = ply.optional("cipher", "aes-256-gcm or chacha20-poly1305", is_fit);
    cipher.map(drop).map_err(|fault| ply.unknown("cipher", fault.message))
}

fn children<'a>(ply: &Fields<'a>) -> Result<Vec<&'a str>, Fault> {
    let names = ply.optional("over", "a ply's name, or a list of them", |value| match value {
        Value::Array(names) => names.iter().map(Value::as_str).collect(),
        name => Some(vec![name.as_str()?]),
    })?;
    Ok(names.unwrap_or_default())
}

fn layer(plies: &Fields<'_>, name: &str, depth: usize) -> Result<Layer, Fault> {
    if depth > MAX_DEPTH {
        return Err(plies.fault(name, format!("a stack is at most {MAX_DEPTH} plies deep")));
    }
    let ply = plies.child(name)?;
    let (kind, wanted) = LayerKind::read(&ply)?;
    if depth > 1 && matches!(kind, LayerKind::Fscrypt) {
        return Err(ply.fault("kind", "no ply can be over one of kind `fscrypt`"));
    }
    let children = children(&ply)?;
    if !wanted.contains(&children.len()) {
        let (least, most) = wanted.into_inner();
        let count = if least == most { format!("exactly {least}") } else { format!("{least} to {most}") };
        return Err(ply.fault("over", format!("`over` must name {count} for kind `{}`", kind.name())));
    }
    let over = children.iter().map(|child| layer(plies, child, depth + 1)).collect::<Result<_, _>>()?;
    let tree = ply.optional("tree", "a name", |tree| tree.as_str().map(str::to_owned))?;
    let is_masked = ply.optional("mask", "true or false", Value::as_bool)?.unwrap_or(false);
    Ok(Layer { name: name.to_owned(), kind, over, tree, is_masked })
}
