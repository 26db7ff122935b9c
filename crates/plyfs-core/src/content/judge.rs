//! Tells a child that has several versions of a node which of them is authentic.

use std::ffi::OsStr;

use super::FileCodec;
use super::node::ContentNode;
use super::scan::is_authentic;
use crate::{Access, Inspect, Judge, Kind, Node, Result};

pub(super) struct Authenticity<'a> {
    node: &'a ContentNode,
    codec: Option<Box<dyn FileCodec>>,
}

impl ContentNode {
    pub(super) fn authenticity(&self, how: Inspect) -> Result<Authenticity<'_>> {
        let codec = match self.kind() {
            Kind::File if how != Inspect::Glance => self.survey(&*self.child.open(Access::Read)?)?.codec,
            _ => None,
        };
        Ok(Authenticity { node: self, codec })
    }
}

impl Judge for Authenticity<'_> {
    fn page(&self, index: u64, page: &[u8]) -> bool {
        self.codec.as_ref().is_some_and(|codec| is_authentic(&**codec, index, page))
    }

    fn target(&self, target: &OsStr) -> bool {
        self.node.key().and_then(|key| self.node.open_target(key, target)).is_ok()
    }

    fn xattr(&self, _: &OsStr, value: &[u8]) -> bool {
        self.node.codec().is_ok_and(|codec| codec.xattrs().open(value).is_ok_and(|plain| plain.is_some()))
    }
}
