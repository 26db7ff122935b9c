//! `flickr:`: a private photo for each object, with its name as the title.

mod api;
mod index;
mod login;
mod oauth;
mod pace;

use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::{Errno, Result};
use serde_json::Value;

use self::api::Api;
use self::index::{Index, Photo};
pub use self::login::Login;
use super::gallery::{self, Service};
use super::{Name, Settings, Store, Url, Variables};

const SIZES: &str = "flickr.photos.getSizes";

pub(super) fn open(_: &Url, settings: &Settings, variables: Variables<'_>) -> Result<Arc<dyn Store>> {
    let api = Api::new(login::saved(variables)?, settings, variables)?;
    let patience = api.http.patience.clone();
    Ok(gallery::open(Flickr { api, index: Mutex::default() }, patience))
}

struct Flickr {
    api: Api,
    /// Locked while it is refreshed, or a photo could be forgotten before its successor is learned.
    index: Mutex<Index>,
}

impl Flickr {
    /// Calls a method on a photo, if that exists.
    fn ask(&self, method: &str, photo: &Photo) -> Result<Option<Value>> {
        let answer = self.api.call(method, &[("photo_id", &photo.1.to_string())])?;
        if answer.is_none() {
            self.index.lock().forget(photo);
        }
        Ok(answer)
    }
}

impl Service for Flickr {
    type Picture = Photo;

    fn upload(&self, name: &Name, file: &[u8]) -> Result<Photo> {
        Ok((*name, self.api.upload(name, file)?))
    }

    fn copies(&self, name: &Name) -> Result<Vec<Photo>> {
        let mut index = self.index.lock();
        index.refresh(&self.api)?;
        Ok(index.copies(name).collect())
    }

    fn remembered(&self, name: &Name) -> Option<Photo> {
        self.index.lock().copies(name).next()
    }

    fn exists(&self, photo: &Photo) -> Result<bool> {
        Ok(self.ask(SIZES, photo)?.is_some())
    }

    fn download(&self, photo: &Photo) -> Result<Option<Vec<u8>>> {
        // Asked every time, since a cache may still serve the file of a removed photo.
        let Some(answer) = self.ask(SIZES, photo)? else { return Ok(None) };
        let sizes = answer["sizes"]["size"].as_array().ok_or_else(|| self.api.garbled(SIZES))?;
        let source =
            sizes.iter().find(|size| size["label"] == "Original").and_then(|it| it["source"].as_str());
        let withheld = || self.api.http.blame(Errno::ACCESS, "gives original files only to a Pro account");
        let file = self.api.fetch(source.ok_or_else(withheld)?)?;
        let errno = match file.status.as_u16() {
            200 => return Ok(Some(file.body)),
            // It has just been removed, or has not reached that server yet.
            302 | 404 | 410 if !self.exists(photo)? => return Ok(None),
            302 | 404 | 410 => Errno::AGAIN,
            _ => file.errno(),
        };
        Err(self.api.http.blame_for(
            &file,
            errno,
            &format!("answered {} for the file of a photo", file.status),
        ))
    }

    fn remove(&self, photo: &Photo) -> Result<()> {
        self.ask("flickr.photos.delete", photo)?;
        self.index.lock().forget(photo);
        Ok(())
    }

    fn names(&self) -> Result<Vec<Name>> {
        self.index.lock().names(&self.api)
    }
}
