//! What a copy keeps of a node besides its content.

use std::ffi::OsString;

use plyfs_core::{Attr, Found, Kind, Node, Result, SetAttr, SetXattr};

const SET_IDS: u32 = 0o6000;
const CAPABILITIES: &str = "security.capability";
const ACLS: [&str; 2] = ["system.posix_acl_access", "system.posix_acl_default"];

pub struct Metadata {
    attr: Attr,
    xattrs: Result<Vec<(OsString, Result<Vec<u8>>)>>,
}

impl Metadata {
    pub fn of(Found { node, attr }: &Found) -> Self {
        let with_value = |name: OsString| (name.clone(), node.xattr(&name));
        Self {
            attr: *attr,
            xattrs: node.list_xattrs().map(|names| names.into_iter().map(with_value).collect()),
        }
    }

    /// Leaves out the set-id bits and capabilities of anything but a directory, and says which it had.
    pub fn drop_privileges(&mut self) -> Option<&'static str> {
        let had_set_ids = self.attr.mode & SET_IDS != 0;
        self.attr.mode &= !SET_IDS;
        let had_capabilities = (self.xattrs.as_mut())
            .is_ok_and(|xattrs| xattrs.extract_if(.., |(name, _)| name == CAPABILITIES).count() > 0);
        match (had_set_ids, had_capabilities) {
            (true, true) => Some("set-id bits and capabilities"),
            (true, false) => Some("set-id bits"),
            (false, true) => Some("capabilities"),
            (false, false) => None,
        }
    }

    /// Takes from `copy` the ACLs that it has from its directory, and that the original has not.
    pub fn drop_inherited(&self, copy: &dyn Node) -> Result<()> {
        let is_own = |name: &OsString| self.xattrs.iter().flatten().any(|(own, _)| own == name);
        let is_inherited = |name: &&OsString| ACLS.iter().any(|acl| *name == acl) && !is_own(name);
        copy.list_xattrs()?.iter().filter(is_inherited).try_for_each(|name| copy.remove_xattr(name))
    }

    /// Sets all that can be set, and tells `problem` of the rest, except for an owner that is not permitted.
    pub fn apply(&self, copy: &dyn Node, problem: impl Fn(String)) {
        let keep = |what: &str, result: Result<()>| {
            result.unwrap_or_else(|error| problem(format!("cannot copy its {what}: {error}")))
        };
        let set = |change| copy.set_attr(&change).map(drop);
        let Attr { kind, owner, mut mode, atime, mtime, .. } = self.attr;
        // First, since a change of owner clears set-id bits and capabilities.
        let chown = |uid| set(SetAttr { uid, gid: Some(owner.gid), ..SetAttr::default() });
        if chown(Some(owner.uid)).is_err() {
            let _ = chown(None);
            // They would lend the rights of the wrong user.
            mode &= if kind == Kind::Directory { !0 } else { !SET_IDS };
        }
        keep("extended attributes", self.xattrs.as_ref().map(drop).map_err(Clone::clone));
        for (name, value) in self.xattrs.iter().flatten() {
            let result = value.clone().and_then(|value| copy.set_xattr(name, &value, SetXattr::Any));
            keep(&format!("attribute {}", name.display()), result);
        }
        // Apart from the times, which a target without modes may still have.
        if kind != Kind::Symlink {
            keep("mode", set(SetAttr { mode: Some(mode), ..SetAttr::default() }));
        }
        keep("times", set(SetAttr { atime: Some(atime), mtime: Some(mtime), ..SetAttr::default() }));
    }
}
