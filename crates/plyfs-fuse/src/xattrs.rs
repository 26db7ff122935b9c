//! Requests for extended attributes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use plyfs_core::{Errno, Result, SetAttr, SetXattr};
use rustix::fs::XattrFlags;

use crate::file_flags;
use crate::server::Server;

pub(crate) const DEFAULT_ACL: &str = "system.posix_acl_default";
pub(crate) const CAPABILITY: &str = "security.capability";
const ACCESS_ACL: &str = "system.posix_acl_access";

fn is_acl(name: &OsStr) -> bool {
    name == ACCESS_ACL || name == DEFAULT_ACL
}

/// Told that labels are not supported, `ls` stops asking for them. Told that they are absent, it asks of every file.
fn offered(name: &OsStr) -> Result<()> {
    if name == "security.selinux" || name == file_flags::XATTR {
        Err(Errno::OPNOTSUPP.into())
    } else {
        Ok(())
    }
}

impl Server {
    pub(crate) fn xattr(&self, number: u64, name: &OsStr) -> Result<Vec<u8>> {
        offered(name)?;
        let inode = self.inodes.get(number)?;
        // The kernel asks before the first write and before each `chown`.
        if name == CAPABILITY && inode.view.lock().lacks_capability {
            return Err(Errno::NODATA.into());
        }
        match inode.node.xattr(name) {
            // The kernel would fail the access that it is checking.
            Err(error) if error.is(Errno::OPNOTSUPP) && is_acl(name) => Err(Errno::NODATA.into()),
            value => value,
        }
    }

    pub(crate) fn list_xattrs(&self, number: u64, for_root: bool) -> Result<Vec<u8>> {
        let mut names = self.inodes.get(number)?.node.list_xattrs()?;
        names.retain(|name| offered(name).is_ok() && (for_root || !name.as_bytes().starts_with(b"trusted.")));
        Ok(names.iter().flat_map(|name| name.as_bytes().iter().copied().chain([0])).collect())
    }

    pub(crate) fn set_xattr(
        &self,
        request: &fuser::Request,
        number: u64,
        name: &OsStr,
        value: &[u8],
        flags: i32,
    ) -> Result<()> {
        offered(name)?;
        let how = match XattrFlags::from_bits_retain(flags as u32) {
            XattrFlags::CREATE => SetXattr::Create,
            XattrFlags::REPLACE => SetXattr::Replace,
            flags if flags.is_empty() => SetXattr::Any,
            _ => return Err(Errno::INVAL.into()),
        };
        let inode = self.inodes.get(number)?;
        inode.flags().allow_changing()?;
        inode.view.lock().lacks_capability = false;
        let node = &inode.node;
        node.set_xattr(name, value, how)?;
        if name == ACCESS_ACL && request.uid() != Some(0) {
            // As with chmod, an outsider to the group loses its set-id bit. The store, asked by root, would keep it.
            let attr = node.attr()?;
            if attr.mode & 0o2000 != 0 && !in_group(request, attr.owner.gid) {
                node.set_attr(&SetAttr { mode: Some(attr.mode & !0o2000), ..SetAttr::default() })?;
            }
        }
        Ok(())
    }

    pub(crate) fn remove_xattr(&self, number: u64, name: &OsStr) -> Result<()> {
        offered(name)?;
        let inode = self.inodes.get(number)?;
        inode.flags().allow_changing()?;
        inode.node.remove_xattr(name)
    }
}

/// A request carries only the caller's first group.
fn in_group(request: &fuser::Request, gid: u32) -> bool {
    let status = || std::fs::read_to_string(format!("/proc/{}/status", request.pid())).unwrap_or_default();
    let listed = |groups: &str| groups.split_whitespace().any(|group| group.parse() == Ok(gid));
    request.gid() == Some(gid) || status().lines().filter_map(|line| line.strip_prefix("Groups:")).any(listed)
}
