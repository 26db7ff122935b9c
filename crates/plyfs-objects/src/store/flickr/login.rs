//! Gets the user's consent, and keeps the token that stands for it.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use plyfs_core::{Errno, Error, Result};
use zeroize::Zeroizing;

use super::api::Api;
use super::oauth::{Keys, field};
use crate::store::Settings;
use crate::store::settings::{Variables, variable};

const FILE: &str = "flickr.json";
const LONGEST_FILE: usize = 4096;

/// A login that waits for the user's consent.
pub struct Login {
    api: Api,
    folder: PathBuf,
}

impl Login {
    /// Starts one with the key and secret of the user's application at Flickr.
    pub fn start(api_key: &str, api_secret: &str) -> Result<Self> {
        let (token, token_secret) = Default::default();
        let keys = Keys { api_key: api_key.into(), api_secret: api_secret.into(), token, token_secret };
        let api = Api::new(keys, &Settings::from_env()?, &variable)?;
        let mut login = Self { api, folder: folder(&variable)? };
        login.trade("oauth/request_token", ("oauth_callback", "oob"))?;
        Ok(login)
    }

    /// The page on which the user consents, and is shown a code.
    pub fn page(&self) -> Result<String> {
        let mut url = self.api.url("www", "oauth/authorize")?;
        url.query_pairs_mut().append_pair("oauth_token", &self.api.keys.token).append_pair("perms", "delete");
        Ok(url.into())
    }

    /// Trades that code for a token, and saves it. Gives the file, which only the user can read.
    pub fn finish(mut self, code: &str) -> Result<PathBuf> {
        self.trade("oauth/access_token", ("oauth_verifier", code))?;
        let path = self.folder.join(FILE);
        save(&self.api.keys, &self.folder)
            .map_err(|why| Error::new(Errno::IO, format!("cannot write {}: {why}", path.display())))?;
        Ok(path)
    }

    fn trade(&mut self, service: &str, given: (&'static str, &str)) -> Result<()> {
        let answer = Zeroizing::new(self.api.token(service, &[given])?);
        let token = field(&answer, "oauth_token").zip(field(&answer, "oauth_token_secret"));
        (self.api.keys.token, self.api.keys.token_secret) = token.ok_or_else(|| self.api.garbled(service))?;
        Ok(())
    }
}

fn folder(variables: Variables<'_>) -> Result<PathBuf> {
    let absolute =
        |name| variables(name).map(|text| text.map(PathBuf::from).filter(|path| path.is_absolute()));
    let config = absolute("XDG_CONFIG_HOME")?.or(absolute("HOME")?.map(|home| home.join(".config")));
    let homeless =
        || Error::new(Errno::ACCESS, "Flickr's credentials have no place; set HOME or XDG_CONFIG_HOME");
    Ok(config.ok_or_else(homeless)?.join("plyfs"))
}

fn save(keys: &Keys, folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // It is made with mode 0600.
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    serde_json::to_writer_pretty(&mut file, keys)?;
    writeln!(file)?;
    file.as_file().sync_all()?;
    file.persist(folder.join(FILE))?;
    File::open(folder)?.sync_all()
}

/// What the last login saved.
pub(super) fn saved(variables: Variables<'_>) -> Result<Keys> {
    let path = folder(variables)?.join(FILE);
    let refuse = |why: String| Error::new(Errno::ACCESS, format!("{why}; run `plyfs login flickr`"));
    let mut text = Zeroizing::new(String::with_capacity(LONGEST_FILE + 1));
    match File::open(&path).and_then(|file| file.take(LONGEST_FILE as u64).read_to_string(&mut text)) {
        Err(why) if why.kind() == ErrorKind::NotFound => {
            Err(refuse("you are not logged in to Flickr".into()))
        }
        Err(why) => Err(refuse(format!("cannot read {}: {why}", path.display()))),
        Ok(_) => serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|_| refuse(format!("{} holds no credentials", path.display()))),
    }
}
