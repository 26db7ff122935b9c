//! The media type of a file, from its first bytes and never from its name.

use plyfs_core::{File, Result};
use plyfs_volume::ops::copy::bytes::read_some;

/// Enough for the marks of office documents, which lie a few entries into their archive.
const HEAD: usize = 8192;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Media {
    Image,
    Audio,
    Video,
}

impl Media {
    pub fn includes(self, media_type: &str) -> bool {
        media_type.starts_with(match self {
            Self::Image => "image/",
            Self::Audio => "audio/",
            Self::Video => "video/",
        })
    }
}

pub fn media_type(file: &dyn File) -> Result<Option<&'static str>> {
    let mut head = [0; HEAD];
    let len = read_some(file, 0, &mut head)?;
    Ok(infer::get(&head[..len]).map(|kind| kind.mime_type()))
}
