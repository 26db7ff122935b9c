//! The URLs of stores, and the table of their kinds.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use plyfs_core::{Errno, Error, Result};

use super::settings::variable;
use super::{Settings, Store, Variables, flickr, folder, immich, s3, webdav};

type Open = fn(&Url, &Settings, Variables<'_>) -> Result<Arc<dyn Store>>;

/// Every kind of store: its scheme, what follows the colon, and how to open it.
#[rustfmt::skip]
static KINDS: &[Kind] = &[
    Kind("packed", Form::Path, folder::packed),
    Kind("album", Form::Path, folder::album),
    Kind("s3", Form::Bucket, s3::open),
    Kind("webdav", Form::Web("http"), webdav::open),
    Kind("webdavs", Form::Web("https"), webdav::open),
    Kind("flickr", Form::Bare, flickr::open),
    Kind("immich", Form::Web("http"), immich::open),
    Kind("immichs", Form::Web("https"), immich::open),
];

struct Kind(&'static str, Form, Open);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    /// Nothing.
    Bare,
    /// A local path, as it is.
    Path,
    /// `//BUCKET/PREFIX`, as they are.
    Bucket,
    /// `//HOST/PATH`, as they would follow this scheme of the web.
    Web(&'static str),
}

/// Where a store is. It holds no secret, and parses from what it displays.
#[derive(Clone)]
pub struct Url {
    kind: &'static Kind,
    rest: String,
}

impl Url {
    /// Reads a URL. `None` means that the text is not meant as one, and so may name a folder.
    pub fn parse(text: impl AsRef<OsStr>) -> Option<Result<Self>> {
        let lossy = text.as_ref().to_string_lossy();
        let (scheme, rest) = lossy.split_once(':')?;
        let Some(kind) = KINDS.iter().find(|kind| kind.0.eq_ignore_ascii_case(scheme)) else {
            let is_scheme = scheme.starts_with(|c: char| c.is_ascii_alphabetic())
                && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
            return (is_scheme && rest.starts_with("//")).then(|| {
                let known: Vec<_> = KINDS.iter().map(Kind::pattern).collect();
                Err(bad(format!(
                    "there is no store of the kind {scheme}://; use one of {}",
                    known.join(", ")
                )))
            });
        };
        let rest =
            if text.as_ref().to_str().is_some() { kind.tidy(rest) } else { Err("is not UTF-8".into()) };
        // The text is not repeated, since it may hold a password.
        let refuse = |why| bad(format!("the {} URL {why}; its form is {}", kind.0, kind.pattern()));
        Some(rest.map(|rest| Self { kind, rest }).map_err(refuse))
    }

    /// Its scheme, in lower case.
    pub fn scheme(&self) -> &'static str {
        self.kind.0
    }

    /// Whether the store keeps its objects as pictures.
    pub fn holds_pictures(&self) -> bool {
        matches!(self.scheme(), "album" | "flickr" | "immich" | "immichs")
    }

    /// The folder of a store on this machine.
    pub fn local_path(&self) -> Option<&Path> {
        (self.kind.1 == Form::Path).then(|| Path::new(&self.rest))
    }

    /// The same, with a relative folder taken to start at `base`.
    pub fn absolute(&self, base: &Path) -> Result<Self> {
        let Some(path) = self.local_path() else { return Ok(self.clone()) };
        let path = std::path::absolute(base.join(path))?;
        let rest = path.to_str().ok_or_else(|| bad(format!("the path {path:?} is not UTF-8")))?;
        Ok(Self { kind: self.kind, rest: rest.to_owned() })
    }

    /// The `http` or `https` address of a store that is named by its server.
    pub fn web(&self) -> Result<::url::Url> {
        let Form::Web(scheme) = self.kind.1 else { return Err(bad(format!("{self} names no server"))) };
        ::url::Url::parse(&format!("{scheme}:{}", self.rest)).map_err(|why| bad(format!("{self}: {why}")))
    }

    /// The bucket and the prefix, which has no slash at either end.
    pub fn bucket(&self) -> Option<(&str, &str)> {
        let rest = self.rest.strip_prefix("//").filter(|_| self.kind.1 == Form::Bucket)?;
        Some(rest.split_once('/').unwrap_or((rest, "")))
    }

    /// Opens the store, with credentials from the environment.
    pub fn open(&self, settings: &Settings) -> Result<Arc<dyn Store>> {
        self.open_with(settings, &variable)
    }

    /// The same, with other variables than the environment's.
    pub fn open_with(&self, settings: &Settings, variables: Variables<'_>) -> Result<Arc<dyn Store>> {
        (self.kind.2)(self, settings, variables)
    }
}

impl Kind {
    fn pattern(&self) -> String {
        let rest = match self.1 {
            Form::Bare => "",
            Form::Path => "PATH",
            Form::Bucket => "//BUCKET/PREFIX",
            Form::Web(_) => "//HOST/PATH",
        };
        format!("{}:{rest}", self.0)
    }

    /// The one spelling of what follows the colon, or what is wrong with it.
    fn tidy(&self, rest: &str) -> Result<String, String> {
        if rest.contains(char::is_control) {
            return Err("holds a control character".into());
        }
        match self.1 {
            Form::Bare if rest.is_empty() || rest == "//" => Ok(String::new()),
            Form::Bare => Err("takes nothing after the colon".into()),
            Form::Path => tidy_path(rest),
            Form::Bucket => tidy_bucket(remote(rest)?),
            Form::Web(scheme) => tidy_web(scheme, remote(rest)?),
        }
    }
}

fn tidy_path(path: &str) -> Result<String, String> {
    if path.is_empty() {
        return Err("names no folder".into());
    }
    if let Some(rest) = path.strip_prefix("//") {
        return if rest.starts_with('/') {
            Ok(rest.into())
        } else {
            Err("takes no // after the colon".into())
        };
    }
    // No shell expands a tilde after a colon.
    match path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        Some(rest) => {
            let home = std::env::home_dir().and_then(|home| home.into_os_string().into_string().ok());
            Ok(home.ok_or("starts with ~, but there is no home folder")? + rest)
        }
        None => Ok(path.into()),
    }
}

/// What follows the two slashes.
fn remote(rest: &str) -> Result<&str, String> {
    let rest = rest.strip_prefix("//").ok_or("lacks the // after the colon")?;
    let authority = rest.split('/').next().unwrap_or_default();
    // A password may hold a slash, and then its start looks like a port that is no number.
    let port = authority.rsplit(']').next().and_then(|host| host.split_once(':')).map(|(_, port)| port);
    if authority.contains('@')
        || (rest.contains('@') && port.is_some_and(|port| port.parse::<u16>().is_err()))
    {
        return Err("holds a user name or password, which belong in the environment".into());
    }
    if authority.is_empty() {
        return Err("has nothing after the //".into());
    }
    Ok(rest.trim_end_matches('/'))
}

fn tidy_bucket(rest: &str) -> Result<String, String> {
    let bucket = rest.split('/').next().unwrap_or_default();
    if !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
        return Err("has no valid bucket name (a server belongs in AWS_ENDPOINT_URL)".into());
    }
    if rest.split('/').any(|part| matches!(part, "" | "." | "..")) {
        return Err("has an empty, `.` or `..` part".into());
    }
    Ok(format!("//{rest}"))
}

fn tidy_web(scheme: &str, rest: &str) -> Result<String, String> {
    let url =
        ::url::Url::parse(&format!("{scheme}://{rest}")).map_err(|why| format!("is not valid ({why})"))?;
    if url.query().is_some() || url.fragment().is_some() {
        return Err("holds a ? or #, which a path writes as %3F or %23".into());
    }
    Ok(format!("//{}", url[::url::Position::BeforeHost..].trim_end_matches('/')))
}

fn bad(message: String) -> Error {
    Error::new(Errno::INVAL, message)
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.kind.0, self.rest)
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_string().fmt(f)
    }
}

impl PartialEq for Url {
    fn eq(&self, other: &Self) -> bool {
        self.scheme() == other.scheme() && self.rest == other.rest
    }
}

impl Eq for Url {}
