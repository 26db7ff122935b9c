//! The stack after a store has come or gone.
//!
//! A new store always stands where an old one does, or beside it, so a folder sees no more than that one,
//! unless that was an object store, which encrypts by itself. A mirror
//! keeps its table when one child is left, since the number of groups above a ply names that ply's files.

use std::path::Path;

use plyfs_objects::store::Url;
use toml::{Table, Value};

use crate::fields::{Fields, table};
use crate::layout::with_cipher;
use crate::stack_file::store_table;
use crate::{Error, Layer, LayerKind, Result, Stack};

impl Stack {
    pub(crate) fn layer(&self, name: &str) -> Result<&Layer> {
        let found = self.top().all().into_iter().find(|layer| layer.name == name);
        found.ok_or_else(|| {
            Error::refused(format!("the volume has no ply named `{name}`"), "`plyfs status` shows them")
        })
    }

    /// The plies above `name`, nearest first, each with the index of its child on the way.
    pub(crate) fn above(&self, name: &str) -> Vec<(&Layer, usize)> {
        let all = self.top().all();
        let parent = |name: &str| {
            all.iter()
                .find_map(|layer| Some((*layer, layer.over.iter().position(|child| child.name == name)?)))
        };
        std::iter::successors(parent(name), |(layer, _)| parent(&layer.name)).collect()
    }

    /// The mirror that is directly above `name`, but for any traces.
    pub(crate) fn mirror_of(&self, name: &str) -> Option<&Layer> {
        let mut above = self.above(name).into_iter().map(|found| found.0);
        above
            .find(|layer| !matches!(layer.kind, LayerKind::Trace))
            .filter(|layer| matches!(layer.kind, LayerKind::Mirror))
    }

    /// Whether some mirror above `name` has another child.
    pub(crate) fn is_mirrored(&self, name: &str) -> bool {
        self.spares_of(name).next().is_some()
    }

    /// Whether some ply above `name` can do without one of its children.
    pub(crate) fn can_lose(&self, name: &str) -> bool {
        self.above(name).iter().any(|(layer, _)| layer.has_spare())
    }

    pub(crate) fn is_file_mirror(&self, layer: &Layer) -> bool {
        matches!(layer.kind, LayerKind::Mirror) && self.tree_of(&layer.name).is_none()
    }

    /// The other children of the mirrors above `name`.
    pub(crate) fn spares_of(&self, name: &str) -> impl Iterator<Item = &Layer> {
        let mirrors =
            self.above(name).into_iter().filter(|(layer, _)| matches!(layer.kind, LayerKind::Mirror));
        mirrors.flat_map(|(mirror, index)| mirror.over[..index].iter().chain(&mirror.over[index + 1..]))
    }

    /// Fails unless `name` is a store.
    pub(crate) fn store(&self, name: &str) -> Result<&Layer> {
        let layer = self.layer(name)?;
        match &layer.kind {
            LayerKind::Folder { .. } | LayerKind::Objects { .. } => Ok(layer),
            kind => {
                let message = format!("`{name}` is a ply of kind {}, not a store", kind.name());
                Err(Error::refused(message, "name one of the stores under it"))
            }
        }
    }

    /// The stores that a new one would be a copy of: `beside` and its copies, or all if they are alike.
    pub(crate) fn copies(&self, beside: Option<&str>) -> Result<Vec<&str>> {
        let family = |name: &str| self.mirror_of(name).map_or(name.to_owned(), |mirror| mirror.name.clone());
        beside.map(|name| self.store(name)).transpose()?;
        let names: Vec<_> = self.top().stores().into_iter().map(|store| store.name.as_str()).collect();
        let chosen = family(beside.unwrap_or(names[0]));
        let (copies, others): (Vec<_>, Vec<_>) = names.iter().partition(|name| family(name) == chosen);
        if beside.is_none() && !others.is_empty() {
            let message =
                format!("the stores hold different things, so which is to be copied: {}?", names.join(", "));
            return Err(Error::refused(message, "say which with `--beside STORE`"));
        }
        Ok(copies)
    }

    /// The mirror that can lose `name`, and its child that is `name` or stands on nothing else.
    pub(crate) fn copy_with(&self, name: &str) -> Result<(&Layer, &Layer)> {
        self.layer(name)?;
        let hint = "`plyfs store replace` moves it elsewhere";
        match self.above(name).into_iter().find(|(layer, _)| layer.over.len() > 1) {
            Some((mirror, index)) if matches!(mirror.kind, LayerKind::Mirror) => {
                Ok((mirror, &mirror.over[index]))
            }
            Some((layer, _)) => {
                let kind = layer.kind.name();
                Err(Error::refused(
                    format!(
                        "`{name}` is part of the {kind} `{}`, and only a mirror can lose a store",
                        layer.name
                    ),
                    hint,
                ))
            }
            None => Err(Error::refused(format!("`{name}` is the only copy"), hint)),
        }
    }

    /// The nearest ply that can do without the store `name`, and what it would let go of: a mirror's child on the way
    /// there, or the member of a group.
    pub(crate) fn ejectable(&self, name: &str) -> Result<(&Layer, &Layer)> {
        let (store, above) = (self.store(name)?, self.above(name));
        let Some(&(spare, index)) = above.iter().find(|(layer, _)| layer.has_spare()) else {
            let message = format!("the volume cannot do without `{name}`, so it cannot be ejected");
            return Err(Error::refused(message, "unmount the volume before you unplug its disk"));
        };
        let members = self.tree_of(&spare.name).map(|tree| tree.members()).unwrap_or_default();
        let member = members.into_iter().find(|member| member.all().iter().any(|it| it.name == store.name));
        Ok((spare, member.unwrap_or(&spare.over[index])))
    }

    /// A name that no ply has, and that none is likely to have had: a former store may come back.
    pub(crate) fn fresh_name(&self, stem: &str) -> String {
        let mut names = std::iter::repeat_with(|| format!("{stem}-{:06x}", rand::random::<u32>() >> 8));
        names.find(|name| !self.table.contains_key(name)).expect("the names never end")
    }

    /// With the store `name` as a copy of `beside`, under a new mirror if need be.
    pub(crate) fn with_copy(&self, beside: &str, name: &str, path: &Path) -> Result<Self> {
        let (mut plies, mut joins_group) = (self.table.clone(), self.is_member(beside));
        if let Some(mirror) = self.mirror_of(beside) {
            set_children(&mut plies, mirror, |children| children.push(name.into()));
        } else {
            let mirror = self.fresh_name("copies");
            self.repoint(&mut plies, beside, &mirror);
            let mut copies = table([("kind", "mirror".into()), ("over", vec![beside, name].into())]);
            // A URL's own tree becomes that of the mirror.
            if let Some(cipher) =
                self.objects_cipher(beside).filter(|_| !joins_group && Url::parse(path).is_some())
            {
                copies.insert("tree".into(), beside.into());
                (copies, joins_group) = (with_cipher(copies, cipher), true);
            }
            plies.insert(mirror, copies.into());
        }
        self.with_store(plies, beside, (name, path), joins_group)
    }

    /// With the store `name` in the place of `old`.
    pub(crate) fn with_substitute(&self, old: &str, name: &str, path: &Path) -> Result<Self> {
        let mut plies = self.table.clone();
        self.repoint(&mut plies, old, name);
        plies.retain(|key, _| key != old);
        self.with_store(plies, old, (name, path), self.is_member(old))
    }

    /// With the store `name` at another path or URL.
    pub(crate) fn with_address(&self, name: &str, address: &Path) -> Result<Self> {
        let mut plies = self.table.clone();
        plies[name].as_table_mut().expect("a ply is a table").extend(store_table(address)?);
        checked(&plies)
    }

    /// With another name, and so another key, for each unsaid objects ply in `branch`.
    pub(crate) fn with_new_trees(&self, branch: &Layer) -> Result<Self> {
        let mut plies = self.table.clone();
        for head in branch.all().into_iter().filter(|layer| layer.tree.is_some()) {
            plies[&head.name]["tree"] = format!("tree-{:016x}", rand::random::<u64>()).into();
        }
        checked(&plies)
    }

    /// Completes `plies` with the store `name`, which is to be given what `model` is.
    fn with_store(
        &self,
        mut plies: Table,
        model: &str,
        (name, path): (&str, &Path),
        joins_group: bool,
    ) -> Result<Self> {
        let mut store = store_table(path)?;
        if joins_group {
            store.insert("mask".into(), true.into());
        } else {
            store = with_cipher(store, self.cipher_like(model));
        }
        plies.insert(name.into(), store.into());
        let stack = checked(&plies)?;
        let sees_plain = |stack: &Self, name: &str| {
            stack
                .exposure()
                .iter()
                .any(|seen| seen.store == name && (seen.contents || seen.names || seen.values))
        };
        if sees_plain(&stack, name) && !sees_plain(self, model) {
            let path = path.display();
            let message =
                format!("the folder {path} would receive plaintext, since `{model}` encrypts by itself");
            return Err(Error::refused(message, format!("name it as packed:{path}")));
        }
        Ok(stack)
    }

    pub(crate) fn without(&self, mirror: &Layer, copy: &Layer) -> Result<Self> {
        let mut plies = self.table.clone();
        set_children(&mut plies, mirror, |children| children.retain(|child| *child != copy.name));
        plies.retain(|name, _| copy.all().iter().all(|layer| layer.name != name));
        checked(&plies)
    }

    /// With a new name, and so a new key, for the tree that starts at `head`. A lone store gets a mirror to bear it.
    pub(crate) fn with_fresh_tree(&self, head: &str) -> Result<Self> {
        let (mut plies, name) = (self.table.clone(), self.fresh_name("tree"));
        if self.layer(head)?.tree.is_some() {
            plies[head]["tree"] = name.into();
        } else {
            self.repoint(&mut plies, head, &name);
            let mut mirror = table([
                ("kind", "mirror".into()),
                ("over", vec![head].into()),
                ("tree", name.as_str().into()),
            ]);
            mirror.extend(self.table[head].get("cipher").map(|cipher| ("cipher".into(), cipher.clone())));
            plies.insert(name, mirror.into());
        }
        checked(&plies)
    }

    /// Puts the parent of `old` over `new` instead.
    fn repoint(&self, plies: &mut Table, old: &str, new: &str) {
        if let Some(&(parent, index)) = self.above(old).first() {
            set_children(plies, parent, |children| children[index] = new.into());
        }
    }
}

fn set_children(plies: &mut Table, parent: &Layer, change: impl FnOnce(&mut Vec<String>)) {
    let mut children: Vec<_> = parent.over.iter().map(|child| child.name.clone()).collect();
    change(&mut children);
    plies[&parent.name]["over"] =
        if parent.kind.is_group() { children.into() } else { Value::from(children.concat()) };
}

fn checked(plies: &Table) -> Result<Stack> {
    Stack::read(&Fields::root(plies)).map_err(|fault| {
        Error::refused(
            format!("the stack has no room for another store: {}", fault.message),
            "remove one first",
        )
    })
}
