//! `chattr +i` and `+a`. The kernel only passes them on, so every request that changes something asks here first.
//!
//! They are kept in an extended attribute that the mount does not show, and so work on any stack that has those.

use std::time::Instant;

use plyfs_core::{Errno, Kind, Node, Result, SetXattr};
use rustix::fs::IFlags;

use crate::inodes::Inode;
use crate::server::{Server, TTL};

/// Holds the letters of the flags that are set.
pub(crate) const XATTR: &str = "trusted.plyfs-flags";

/// `FS_XFLAG_IMMUTABLE` and `FS_XFLAG_APPEND`, for the first field of a `struct fsxattr`.
const XFLAGS: [u32; 2] = [0x8, 0x10];
const IFLAGS: [u32; 2] = [IFlags::IMMUTABLE.bits(), IFlags::APPEND.bits()];
const FSXATTR_LEN: usize = 28;

/// The kind and the number of an ioctl. The rest of its code depends on the architecture.
const GETFLAGS: [u8; 2] = [b'f', 1];
const SETFLAGS: [u8; 2] = [b'f', 2];
const FSGETXATTR: [u8; 2] = [b'X', 31];
const FSSETXATTR: [u8; 2] = [b'X', 32];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct FileFlags {
    immutable: bool,
    pub(crate) append_only: bool,
}

impl FileFlags {
    /// A node whose flags cannot be read has none, so that a damaged one can still be deleted.
    pub(crate) fn of(node: &dyn Node) -> Self {
        let letters = match node.kind() {
            Kind::File | Kind::Directory => node.xattr(XATTR.as_ref()).unwrap_or_default(),
            _ => Vec::new(),
        };
        Self { immutable: letters.contains(&b'i'), append_only: letters.contains(&b'a') }
    }

    /// For appending to a file, making an entry in a directory, or touching either.
    pub(crate) fn allow_adding(self) -> Result<()> {
        if self.immutable { Err(Errno::PERM.into()) } else { Ok(()) }
    }

    /// For any other change of the node, of its names or of its entries.
    pub(crate) fn allow_changing(self) -> Result<()> {
        if self == Self::default() { Ok(()) } else { Err(Errno::PERM.into()) }
    }

    fn to_bits(self, [immutable, append_only]: [u32; 2]) -> [u8; 4] {
        (u32::from(self.immutable) * immutable + u32::from(self.append_only) * append_only).to_ne_bytes()
    }

    fn from_bits(argument: &[u8], [immutable, append_only]: [u32; 2]) -> Result<Self> {
        let bits = u32::from_ne_bytes(*argument.first_chunk().ok_or(Errno::INVAL)?);
        if bits & !(immutable | append_only) != 0 {
            return Err(Errno::OPNOTSUPP.into());
        }
        Ok(Self { immutable: bits & immutable != 0, append_only: bits & append_only != 0 })
    }
}

impl Inode {
    pub(crate) fn flags(&self) -> FileFlags {
        // Held throughout, so that what is read here cannot replace newer flags.
        let mut view = self.view.lock();
        if let Some((flags, _)) = view.flags.filter(|(_, read)| read.elapsed() < TTL) {
            return flags;
        }
        let flags = FileFlags::of(&*self.node);
        view.flags = Some((flags, Instant::now()));
        flags
    }

    fn set_flags(&self, flags: FileFlags, for_root: bool) -> Result<()> {
        if flags == self.flags() {
            return Ok(());
        }
        // Linux before 5.13 leaves this check to us.
        if !for_root {
            return Err(Errno::PERM.into());
        }
        let letters = [(flags.immutable, b'i'), (flags.append_only, b'a')];
        let letters: Vec<_> = letters.into_iter().filter_map(|(set, letter)| set.then_some(letter)).collect();
        let mut view = self.view.lock();
        if letters.is_empty() {
            self.node.remove_xattr(XATTR.as_ref())?;
        } else {
            self.node.set_xattr(XATTR.as_ref(), &letters, SetXattr::Any)?;
        }
        view.flags = Some((flags, Instant::now()));
        Ok(())
    }
}

impl Server {
    pub(crate) fn ioctl(
        &self,
        number: u64,
        command: u32,
        argument: &[u8],
        for_root: bool,
    ) -> Result<Vec<u8>> {
        let inode = self.inodes.get(number)?;
        let flags = match (command as u16).to_be_bytes() {
            GETFLAGS => return Ok(inode.flags().to_bits(IFLAGS).into()),
            FSGETXATTR => return Ok([&inode.flags().to_bits(XFLAGS)[..], &[0; FSXATTR_LEN - 4]].concat()),
            SETFLAGS => FileFlags::from_bits(argument, IFLAGS)?,
            // The other fields ask for a project or for sizes of extents.
            FSSETXATTR if argument.iter().skip(4).any(|&byte| byte != 0) => {
                return Err(Errno::OPNOTSUPP.into());
            }
            FSSETXATTR => FileFlags::from_bits(argument, XFLAGS)?,
            _ => return Err(Errno::NOTTY.into()),
        };
        inode.set_flags(flags, for_root)?;
        // The ctime has moved.
        self.expire_attributes(number);
        Ok(Vec::new())
    }
}
