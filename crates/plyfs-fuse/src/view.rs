//! What is remembered of an inode between requests: what the kernel has been told, and answers that it asks for often.

use std::ops::Range;
use std::time::Instant;

use plyfs_core::{Attr, Time};

use crate::file_flags::FileFlags;

#[derive(Default)]
pub(crate) struct View {
    /// The size that the kernel last heard of, or set.
    size: u64,
    /// Whether the size has changed beneath the mount since an append last came with the right offset.
    size_in_doubt: bool,
    /// The size, mtime and ctime at the last open or listing. The kernel's pages are no older than that.
    version: Option<(u64, Time, Time)>,
    /// Whether the kernel has copied bytes into its pages that the store then refused.
    has_refused_bytes: bool,
    /// How far off the mtime was that last said so. The next must differ from it.
    nudge: u32,
    /// The handles that can both read and write, and so can have a shared mapping.
    pub(crate) mappers: u32,
    /// Spans all that the kernel has read.
    read: Range<u64>,
    /// When the store was told that this version has been read.
    pub(crate) marked_read: Option<Instant>,
    /// The flags, and when they were read from the store.
    pub(crate) flags: Option<(FileFlags, Instant)>,
    /// What an open file is known to lack, so that a write need not look for it.
    pub(crate) lacks_set_ids: bool,
    pub(crate) lacks_capability: bool,
}

impl View {
    pub(crate) fn new(size: u64) -> Self {
        Self { size, ..Self::default() }
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    /// Notes a size that the store has reported. Returns whether that is news to the kernel.
    pub(crate) fn tell_size(&mut self, size: u64) -> bool {
        let is_news = std::mem::replace(&mut self.size, size) != size;
        self.size_in_doubt |= is_news;
        is_news
    }

    /// Notes a size that the kernel has set.
    pub(crate) fn resize(&mut self, size: u64) {
        (self.size, self.size_in_doubt) = (size, false);
    }

    /// Notes that the kernel has written up to `end`.
    pub(crate) fn extend(&mut self, end: u64) {
        self.size = self.size.max(end);
    }

    /// Where a write through an `O_APPEND` descriptor goes, in a file of length `len`. The kernel gives the size that
    /// it last heard of as the `offset`. If it knows the true size, any other offset is meant, as with `RWF_NOAPPEND`.
    pub(crate) fn append_offset(&mut self, offset: u64, len: u64) -> u64 {
        self.tell_size(len);
        self.size_in_doubt &= offset != len;
        if self.size_in_doubt { len } else { offset }
    }

    /// Notes the attributes at an open or a listing. Returns whether they are those of the last one.
    pub(crate) fn revisit(&mut self, attr: &Attr) -> bool {
        let version = Some((attr.size, attr.mtime, attr.ctime));
        let is_same = std::mem::replace(&mut self.version, version) == version;
        self.marked_read = self.marked_read.filter(|_| is_same);
        is_same
    }

    pub(crate) fn note_read(&mut self, range: Range<u64>) {
        let old = if self.read.is_empty() { &range } else { &self.read };
        self.read = old.start.min(range.start)..old.end.max(range.end);
    }

    /// Where the store may have a hole that has been filled through a mapping. The kernel reads such a page first,
    /// and then says nothing until it writes the page back.
    pub(crate) fn maybe_unwritten(&self) -> Range<u64> {
        if self.mappers > 0 { self.read.clone() } else { 0..0 }
    }

    /// Has the kernel drop the file's pages before it next reads them. It does that when the mtime changes, so it
    /// is told one that is a few nanoseconds off, once. A notification would wait for a page that a writer has locked.
    pub(crate) fn disown_pages(&mut self) {
        (self.has_refused_bytes, self.version) = (true, None);
    }

    /// Notes a change to the stored node that its times do not show.
    pub(crate) fn outdate(&mut self) {
        (self.version, self.flags) = (None, None);
        self.doubt_privileges();
    }

    /// Notes attributes on their way to the kernel. `tar -S` would take a file of no blocks for one hole.
    pub(crate) fn tell(&mut self, mut attr: Attr) -> Attr {
        self.tell_size(attr.size);
        if std::mem::take(&mut self.has_refused_bytes) {
            self.nudge = self.nudge % 3 + 1;
            attr.mtime.nanos ^= self.nudge;
        }
        Attr { blocks: attr.blocks.max(u64::from(!self.maybe_unwritten().is_empty())), ..attr }
    }

    pub(crate) fn may_have_pages(&self) -> bool {
        self.version.is_some() && self.size > 0
    }

    pub(crate) fn doubt_privileges(&mut self) {
        (self.lacks_set_ids, self.lacks_capability) = (false, false);
    }
}
