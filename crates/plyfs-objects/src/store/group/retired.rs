//! What a change of the tree's key needs of a group.

use std::sync::Arc;

use plyfs_core::tree::optional;
use plyfs_core::{Errno, Result};
use plyfs_crypto::Key;

use super::connection::Connection;
use super::link::{Call, Kind};
use super::members::{Answers, Members, Wait};
use super::{Group, Member, Plan, Setup};
use crate::store::Name;

/// The key under which the member `name` of the tree `tree` names its objects.
pub fn member_key(tree: &str, tree_key: &Key, name: &str) -> Key {
    if name == tree { tree_key.clone() } else { tree_key.subkey(&format!("member {name}")) }
}

impl Group {
    /// Whether any member has a part of an object. Unlike a read, it waits for no member that is slow.
    pub(crate) fn has_anywhere(&self, name: &Name) -> Result<bool> {
        let spread = |members: &Arc<Members>| {
            let object = self.0.verifier.object(name).ok_or(Errno::INVAL)?;
            let has =
                |_| Some(Box::new(move |it: &Arc<Connection>| optional(it.get(object, 0..1))) as Call<_>);
            let suffices = |answers: &Answers<_>| members.shape.is_enough(answers.good());
            let answers = members.ask((|_| Kind::Get, Wait::Briefly), has, suffices);
            match answers.those(|answer| matches!(answer, Ok(Some(_)))).is_empty() {
                true if !suffices(&answers) => Err(members.too_few(answers.good(), &answers)),
                is_absent => Ok(!is_absent),
            }
        };
        self.either(|store| Ok(optional(store.get(name, 0..1))?.is_some()), spread)
    }

    /// The members that are connected now, as a group of the tree under another key.
    pub fn under(&self, key: &Key) -> Result<Arc<Self>> {
        fn share(plan: &Plan, members: &Members) -> Plan {
            match plan {
                Plan::Coded(scheme, all) => {
                    Plan::Coded(scheme.clone(), all.iter().map(|it| share(it, members)).collect())
                }
                Plan::Member(member) => {
                    let link = members.links.iter().find(|link| link.name == member.name);
                    let store = link.and_then(|link| link.connection()).map(|it| it.store.clone());
                    let connect = Arc::new(move || Ok(store.clone().ok_or(Errno::NODEV)?));
                    Plan::Member(Member { connect, ..member.clone() })
                }
            }
        }
        let setup = self.0.setup.lock().clone();
        Self::open(Setup { plan: share(&setup.plan, &self.0.members()), key: key.clone(), ..setup })
    }
}
