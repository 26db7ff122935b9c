//! `plyfs init`.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use plyfs_plies::folder::is_sequential;
use plyfs_plies::health::MEMBERS_MAX;
use plyfs_volume::{
    CIPHERS, Cipher, Deniability, Exposure, LayerKind, NewVolume, Spread, Stack, Url, parse_url,
};

use crate::failure::{Failure, Result, USAGE};
use crate::folders::Made;
use crate::mounts;
use crate::output::{note, quoted, tell};
use crate::secrets::{KdfArgs, SecretArgs, show_recovery_key};

const EXAMPLES: &str = r#"Examples:
  plyfs init ~/vault
  plyfs init ~/vault --mirror ~/vault /media/usb/vault
  plyfs init s3://my-bucket/vault

URLs, and where their credentials come from:
  packed:PATH, album:PATH   none: objects or pictures in a local folder
  s3://BUCKET/PREFIX        AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY,
                            AWS_REGION; AWS_ENDPOINT_URL if it is not Amazon
  webdav[s]://HOST/PATH     PLYFS_WEBDAV_USER, PLYFS_WEBDAV_PASSWORD
  immich[s]://HOST          PLYFS_IMMICH_KEY
  flickr:                   plyfs login flickr

A stack file is TOML, with a table for each ply. The kinds are folder, objects
(with a url), encrypt, mirror, erasure, split and trace:
  secret = { kind = "encrypt", over = "copies" }
  copies = { kind = "mirror", over = ["laptop", "usb"] }
  laptop = { kind = "folder", path = "data" }
  usb = { kind = "folder", path = "../usb/vault" }"#;

// VOLUME is shown first, since a list of stores would swallow it.
#[derive(clap::Args)]
#[command(override_usage = "plyfs init <VOLUME> [OPTIONS]", after_long_help = EXAMPLES)]
pub struct Init {
    /// The folder that will hold plyfs.toml and, with no other store, the encrypted files; made if it is missing.
    /// Or the URL of an object store, such as s3://BUCKET/PREFIX or packed:PATH
    volume: PathBuf,
    /// The cipher for the files' contents
    #[arg(long, default_value = Cipher::standard().name, ignore_case = true, value_parser = ciphers())]
    cipher: &'static Cipher,
    /// Keep a whole copy in each of 2 to 16 folders or URLs
    #[arg(long, value_name = "STORE", num_args = 2..=MEMBERS_MAX, group = "shape")]
    mirror: Vec<PathBuf>,
    /// Spread the files over 3 to 16 folders or URLs, of which any one may be lost
    #[arg(long, value_name = "STORE", num_args = 3..=MEMBERS_MAX, group = "shape")]
    erasure: Vec<PathBuf>,
    /// How many of the stores of --erasure may be lost
    #[arg(long, value_name = "N", requires = "erasure", conflicts_with_all = ["mirror", "split", "stack"])]
    parity: Option<u8>,
    /// Keep a random share in each of 2 to 16 folders or URLs, all of which are needed
    #[arg(long, value_name = "STORE", num_args = 2..=MEMBERS_MAX, group = "shape")]
    split: Vec<PathBuf>,
    /// Build the stack that this file describes
    #[arg(long, value_name = "FILE", group = "shape", conflicts_with = "cipher")]
    stack: Option<PathBuf>,
    /// What encrypts the files [default: fuse]
    #[arg(long, ignore_case = true)]
    engine: Option<Engine>,
    /// With the kernel engine: share this folder's volume file, and use the key that the passphrase opens in it
    #[arg(long, value_name = "DIR", requires = "engine")]
    key_of: Option<PathBuf>,
    /// Accept a folder that holds plain files, which stay visible until `plyfs adopt` encrypts them
    #[arg(long)]
    transparent: bool,
    /// Leave nothing of the volume on the local disk: no cache, no spool for offline work, and no memory of its state
    #[arg(long)]
    deniable: bool,
    #[command(flatten)]
    secret: SecretArgs,
    #[command(flatten)]
    kdf: KdfArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Engine {
    /// A daemon, over any stack of stores
    Fuse,
    /// The kernel's fscrypt, in place on ext4 or f2fs; it does not authenticate data
    Kernel,
}

fn ciphers() -> impl TypedValueParser<Value = &'static Cipher> {
    PossibleValuesParser::new(CIPHERS.iter().map(|cipher| cipher.name))
        .try_map(|name| Cipher::named(&name).ok_or("there is no such cipher"))
}

impl Init {
    pub fn run(self) -> Result {
        if let Some(mounted) = mounts::over_itself(&self.volume)? {
            return Err(mounted.in_the_way("make a volume there"));
        }
        let url = parse_url(&self.volume)?;
        let stack = self.stack(url.as_ref())?;
        if self.engine == Some(Engine::Kernel) {
            let shaped = [&self.mirror, &self.erasure, &self.split].iter().any(|stores| !stores.is_empty());
            if let Some(url) = url {
                let message = format!("the kernel encrypts only folders, and {url} is none");
                return Err(Failure::usage(message, "leave out --engine"));
            }
            if self.deniable {
                let message =
                    "a folder that the kernel encrypts is on the local disk, so it cannot be deniable";
                return Err(Failure::usage(message, "leave out --deniable, or --engine"));
            }
            if shaped
                || self.transparent
                || self.stack.is_some()
                || self.cipher.name != Cipher::standard().name
            {
                return Err(Failure::usage(
                    "the kernel engine has one cipher and no stack",
                    "leave out the flags for those, or --engine",
                ));
            }
            return super::kernel::init(&self.volume, self.key_of.as_deref(), &self.secret, &self.kdf);
        } else if self.key_of.is_some() {
            return Err(Failure::usage("--key-of is for the kernel engine", "give `--engine kernel`"));
        }
        let stack = if self.transparent { stack.transparent()? } else { stack };
        let stack = if self.deniable { stack.deniable() } else { stack };
        // With a URL as VOLUME, a relative path is refused below.
        let start = if url.is_some() { Path::new("") } else { &self.volume };
        stack.check_paths(start)?;
        let stores =
            stack.folders().map(|(_, path)| path).chain(stack.urls().filter_map(|(_, url)| url.local_path()));
        let mut folders = stores.map(|path| start.join(path)).chain(url.is_none().then(|| start.into()));
        let made = folders.try_fold(Made::default(), |made, folder| made.and(&folder))?;
        let volume = NewVolume::begin(&self.volume, stack.clone())?;
        let exposed = stack.exposure();
        exposed.iter().for_each(|exposure| describe(exposure, &self.volume));
        for (name, path) in stack.folders().filter(|(name, _)| exposed.iter().all(|seen| seen.store != *name))
        {
            let store = called(name, start.join(path).components().collect::<PathBuf>().display());
            note(format!(
                "{store} will see only the stack, how many objects it holds, and when each is used"
            ));
        }
        for (name, url) in stack.urls() {
            note(format!(
                "{} will see only how many objects it holds, and when each is used",
                called(name, url)
            ));
        }
        for folder in exposed.iter().map(|seen| start.join(&seen.path)).filter(|folder| is_sequential(folder))
        {
            recommend_packed(&folder.components().collect::<PathBuf>());
        }
        if stack.transparent_ply().is_some() {
            tell(
                "warning",
                "plain files stay plain until `plyfs adopt`, and whoever can write to the store can add more",
            );
        }
        if stack.has_objects() || self.deniable {
            tell_kind(volume.deniability(), &self.volume);
        }
        let passphrase = self.secret.choose()?;
        volume.check(&passphrase)?;
        show_recovery_key(&volume.recovery_key(), || volume.create(&passphrase, self.kdf.cost()))?;
        made.keep();
        note(format!("made the volume; next, run `plyfs mount {} DIR`", quoted(&self.volume)));
        Ok(())
    }

    fn stack(&self, url: Option<&Url>) -> Result<Stack> {
        let forms = [
            (Spread::Mirror, &self.mirror),
            (Spread::Erasure(self.parity.unwrap_or(1)), &self.erasure),
            (Spread::Split, &self.split),
        ];
        let stack = match (&self.stack, forms.into_iter().find(|(_, folders)| !folders.is_empty())) {
            (Some(file), _) => Stack::from_file(file)?,
            (_, Some((spread, folders))) => Stack::spread(self.cipher, spread, folders)
                .map_err(|error| Failure { status: USAGE, ..error.into() })?,
            _ => {
                url.map_or_else(|| Stack::encrypted(self.cipher), |url| Stack::objects_with(self.cipher, url))
            }
        };
        if !matches!(stack.top().kind, LayerKind::Encrypt { .. })
            && self.stack.is_none()
            && (self.transparent || self.cipher.deterministic)
        {
            let message = format!(
                "an object store, an erasure code and a split encrypt by themselves, so {} does not apply",
                if self.transparent { "--transparent" } else { "--cipher deterministic" }
            );
            return Err(Failure::usage(message, "leave it out, or put an encrypt ply on top with --stack"));
        }
        Ok(stack)
    }
}

/// A lone store's name is `store`, which says nothing.
fn called(name: &str, place: impl Display) -> String {
    if name == "store" { format!("the store at {place}") } else { format!("the store `{name}` at {place}") }
}

fn tell_kind(deniability: Option<Deniability>, volume: &Path) {
    let why = match deniability {
        Some(Deniability::Pictures) => ", since a store holds pictures",
        Some(Deniability::SharedStore) => ", since a store holds objects already",
        _ => "",
    };
    note(format!("the new volume is {}", super::deniable::describe(deniability.is_some(), why, volume)));
}

fn recommend_packed(folder: &Path) {
    let packed = format!("packed:{}", std::path::absolute(folder).as_deref().unwrap_or(folder).display());
    let advice = format!(
        "{} takes only whole files, so each change to a file sends all of it again; give {} in its place",
        folder.display(),
        quoted(packed.as_ref())
    );
    tell("warning", &advice);
}

/// Says what a store will see. Anything beyond what every store sees is a warning.
fn describe(exposure: &Exposure, volume: &Path) {
    let path: PathBuf = volume.join(&exposure.path).components().collect();
    let store = called(&exposure.store, path.display());
    note(format!("{store} will see the shape of the tree, and sizes, times, owners and modes"));
    let plain = [
        (exposure.contents, "file contents"),
        (exposure.names, "names"),
        (exposure.values, "symlink targets and extended attributes"),
    ];
    let plain: Vec<_> = plain.into_iter().filter_map(|(seen, what)| seen.then_some(what)).collect();
    if !plain.is_empty() {
        tell("warning", &format!("{store} will receive plaintext: {}", plain.join(", ")));
    }
    if exposure.equality && !exposure.contents {
        let cost = "will see which files and blocks are equal, and can swap blocks between files unnoticed";
        tell("warning", &format!("{store} {cost}"));
    }
}
