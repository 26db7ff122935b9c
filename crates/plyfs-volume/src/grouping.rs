//! Which plies of a stack belong to an objects ply.
//!
//! A ply whose table has `tree` has an unsaid objects ply on top. That ply and those below it are one *group*, down to
//! its *members*: stores, and encrypt plies, below which plies work on files again. An `objects` ply that is in no such
//! group is a group of one member, with a tree of its own name.

use std::path::Path;

use plyfs_crypto::Cipher;
use plyfs_objects::store::Url;
use toml::Table;

use crate::fields::{Fault, Fields};
use crate::{Error, Layer, LayerKind, Stack};

/// One objects ply, and the group under it.
#[derive(Clone, Copy)]
pub(crate) struct Tree<'a> {
    /// Its key is derived from this.
    pub(crate) name: &'a str,
    /// The top of the group.
    pub(crate) head: &'a Layer,
}

impl<'a> Tree<'a> {
    /// The tree whose group starts at `layer`, which must not be inside another group.
    pub(crate) fn at(layer: &'a Layer) -> Option<Self> {
        let own = matches!(layer.kind, LayerKind::Objects { .. }).then_some(&layer.name);
        layer.tree.as_ref().or(own).map(|name| Self { name, head: layer })
    }

    /// The plies of its group, parents first.
    pub(crate) fn plies(self) -> Vec<&'a Layer> {
        fn down(layer: &Layer) -> Vec<&Layer> {
            let below = layer.over.iter().filter(|_| !layer.ends_group()).flat_map(down);
            std::iter::once(layer).chain(below).collect()
        }
        down(self.head)
    }

    pub(crate) fn members(self) -> Vec<&'a Layer> {
        self.plies().into_iter().filter(|layer| layer.ends_group()).collect()
    }

    /// Whether it has several members.
    pub(crate) fn is_spread(self) -> bool {
        self.members().len() > 1
    }

    /// The URL of its only member, if that holds the tree's objects just as they are.
    pub(crate) fn lone_url(self) -> Option<&'a Url> {
        match self.members()[..] {
            [Layer { name, kind: LayerKind::Objects { url }, .. }] if name == self.name => Some(url),
            _ => None,
        }
    }
}

impl Layer {
    /// Whether it is a member, if it is in a group.
    pub(crate) fn ends_group(&self) -> bool {
        !self.kind.is_group() && !matches!(self.kind, LayerKind::Trace)
    }

    /// Whether the members at and under this ply of a group that are `wanted` can give back what it is given.
    pub(crate) fn has_enough(&self, wanted: &impl Fn(&str) -> bool) -> bool {
        if self.ends_group() {
            return wanted(&self.name);
        }
        self.over.iter().filter(|child| child.has_enough(wanted)).count() >= self.needed_children()
    }

    /// Whether it can do without one of its children.
    pub(crate) fn has_spare(&self) -> bool {
        self.needed_children() < self.over.len()
    }

    /// So many of its first children hold an object's own bytes or a random share, and the rest copies or parity.
    fn needed_children(&self) -> usize {
        match self.kind {
            LayerKind::Mirror => 1,
            LayerKind::Erasure { parity } => self.over.len() - parity,
            _ => self.over.len(),
        }
    }
}

/// A ply that works on files, or is the head of a group.
struct FilePly<'a> {
    layer: &'a Layer,
    /// Whether an encrypt ply is above it, with no tree or code between the two.
    is_under_encrypt: bool,
}

impl FilePly<'_> {
    /// Whether plyfs 0.1.0 would have given it a journal, and it has no tree in the place of that.
    fn is_of_old_format(&self) -> bool {
        self.layer.tree.is_none()
            && match self.layer.kind {
                LayerKind::Erasure { .. } | LayerKind::Split => true,
                LayerKind::Encrypt { .. } => self.is_under_encrypt,
                _ => false,
            }
    }

    fn is_mirror_of_urls(&self) -> bool {
        let fits = |layer: &&Layer| {
            layer.tree.is_none()
                && !matches!(layer.kind, LayerKind::Folder { .. } | LayerKind::Encrypt { .. })
        };
        matches!(self.layer.kind, LayerKind::Mirror) && self.layer.all().iter().all(fits)
    }
}

/// Parents first.
fn file_plies(layer: &Layer, is_under_encrypt: bool) -> Vec<FilePly<'_>> {
    let parents = Tree::at(layer).map_or_else(|| vec![layer], Tree::members);
    let below = parents.into_iter().flat_map(|parent| {
        let is_under_encrypt = match parent.kind {
            LayerKind::Encrypt { .. } => true,
            LayerKind::Erasure { .. } | LayerKind::Split => false,
            _ => is_under_encrypt,
        };
        parent.over.iter().flat_map(move |child| file_plies(child, is_under_encrypt))
    });
    std::iter::once(FilePly { layer, is_under_encrypt }).chain(below).collect()
}

impl Stack {
    /// Its objects plies, said or unsaid, parents first.
    pub(crate) fn trees(&self) -> Vec<Tree<'_>> {
        file_plies(self.top(), false).into_iter().filter_map(|ply| Tree::at(ply.layer)).collect()
    }

    /// The tree whose group has the ply `name`.
    pub(crate) fn tree_of(&self, name: &str) -> Option<Tree<'_>> {
        self.trees().into_iter().find(|tree| tree.plies().iter().any(|layer| layer.name == name))
    }

    /// Whether `name` is a member of a group that has other plies too.
    pub(crate) fn is_member(&self, name: &str) -> bool {
        let is_it =
            |tree: Tree<'_>| tree.head.name != name && tree.members().iter().any(|it| it.name == name);
        self.tree_of(name).is_some_and(is_it)
    }

    /// The folders that hold files, and not the objects of a group.
    pub(crate) fn file_folders(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.folders().filter(|(name, _)| !self.is_member(name))
    }

    /// Whether `tree` is the lowest that can stand in for a server, with a cache and, if it is alone, a spool.
    pub(crate) fn is_remote(&self, tree: Tree<'_>) -> bool {
        let has_server = |plies: Vec<&Layer>| !plies.iter().all(|layer| layer.is_local());
        let lowest = self.lowest_lone_tree();
        has_server(tree.members())
            || lowest.is_some_and(|it| it.name == tree.name && has_server(it.head.stores()))
    }

    /// Whether all the stores are under `tree`, so that no ply above it can go on without it.
    pub(crate) fn is_alone(&self, tree: Tree<'_>) -> bool {
        tree.head.stores().len() == self.top().stores().len()
    }

    /// The topmost tree that [is alone](Self::is_alone).
    pub(crate) fn lone_tree(&self) -> Option<Tree<'_>> {
        self.trees().into_iter().find(|tree| self.is_alone(*tree))
    }

    /// The one that is nearest to the stores.
    pub(crate) fn lowest_lone_tree(&self) -> Option<Tree<'_>> {
        self.trees().into_iter().rfind(|tree| self.is_alone(*tree))
    }

    /// The tree that is the whole stack, unless there is an encrypt ply.
    pub(crate) fn bare_tree(&self) -> Option<Tree<'_>> {
        let encrypts = |layer: &&Layer| matches!(layer.kind, LayerKind::Encrypt { .. });
        self.lone_tree().filter(|_| !self.top().all().iter().any(encrypts))
    }

    /// Whether the whole stack is one objects ply, but for traces and encrypt plies on top. Several devices and
    /// readers may then use the volume at once.
    pub fn is_one_tree(&self) -> bool {
        self.lone_tree().is_some()
    }

    /// Whether it has an erasure code, a split or an encrypt ply under another in the format of plyfs 0.1.0, which can
    /// only be read.
    pub fn needs_upgrade(&self) -> bool {
        file_plies(self.top(), false).iter().any(FilePly::is_of_old_format)
    }

    /// Fails if it [needs an upgrade](Self::needs_upgrade). `volume` is for the hint.
    #[doc(hidden)]
    pub fn need_writable(&self, volume: &Path) -> crate::Result<()> {
        if !self.needs_upgrade() {
            return Ok(());
        }
        let volume = volume.display();
        Err(Error::refused(
            format!(
                "cannot write to {volume}: its stack has the format of plyfs 0.1.0, which can only be read"
            ),
            format!("run `plyfs upgrade {volume}`"),
        ))
    }

    /// The same plies in today's format, as `init` makes them. Each new tree has the name of its head, which is no
    /// `objects` ply, so its key is that of no older tree. Trees that are there stay, and so do `objects` plies
    /// outside the new groups.
    pub fn upgraded(&self) -> Self {
        let mut stack = self.clone();
        loop {
            let plies = file_plies(stack.top(), false);
            let Some(next) = plies.iter().find(|ply| ply.is_of_old_format() || ply.is_mirror_of_urls())
            else {
                return stack;
            };
            let mut table = stack.table.clone();
            stack.start_tree(&mut table, next.layer);
            // It fails only for a volume file whose trees were not named by plyfs.
            let Ok(next) = Self::read(&Fields::root(&table)) else { return stack };
            stack = next.with_deniable(self.deniable);
        }
    }

    fn start_tree(&self, plies: &mut Table, head: &Layer) {
        let mut set = |layer: &Layer, key: &str, value: toml::Value| {
            plies[&layer.name].as_table_mut().expect("a ply is a table").entry(key).or_insert(value);
        };
        set(head, "tree", head.name.as_str().into());
        let members = Tree { name: &head.name, head }.members();
        let cipher = self.cipher_like(&members[0].name);
        if head.kind.is_group() && !cipher.deterministic && cipher != Cipher::standard() {
            set(head, "cipher", cipher.name.into());
        }
        for member in members.into_iter().filter(|member| member.name != head.name) {
            let above = self.above(&member.name);
            let within = above.iter().position(|(layer, _)| layer.name == head.name).map_or(0, |at| at + 1);
            if above[..within].iter().any(|(layer, index)| *index >= layer.needed_children()) {
                set(member, "mask", true.into());
            }
        }
    }

    /// Fails unless `tree` and `mask` stand where they mean something, and each tree has a name of its own.
    pub(crate) fn check_groups(&self, plies: &Fields<'_>) -> Result<(), Fault> {
        let trees = self.trees();
        let fault = |layer: &Layer, key, message: &str| Err(plies.child(&layer.name)?.fault(key, message));
        for (index, tree) in trees.iter().enumerate() {
            if trees[..index].iter().any(|other| other.name == tree.name) {
                return fault(tree.head, "tree", "two trees have that name");
            }
            if let Some(inner) = tree.plies().into_iter().skip(1).find(|layer| layer.tree.is_some()) {
                return fault(inner, "tree", "a ply inside a group cannot have a tree");
            }
        }
        let members: Vec<_> = trees.iter().flat_map(|tree| tree.members()).map(|layer| &layer.name).collect();
        match self.top().all().into_iter().find(|layer| layer.is_masked && !members.contains(&&layer.name)) {
            Some(layer) => fault(layer, "mask", "only a member of a group can have a mask"),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is a name, a kind and the children. A child that has no line is a URL if it starts with `u`.
    fn stack(lines: &[&str]) -> Stack {
        let rows: Vec<Vec<_>> = lines.iter().map(|line| line.split(' ').collect()).collect();
        let mut text = String::new();
        for row in &rows {
            text += &format!("[{}]\nkind = {:?}\nover = {:?}\n", row[0], row[1], &row[2..]);
            for store in row[2..].iter().filter(|child| rows.iter().all(|row| row[0] != **child)) {
                text += &match store.starts_with('u') {
                    true => format!("[{store}]\nkind = 'objects'\nurl = 'packed:/{store}'\n"),
                    false => format!("[{store}]\nkind = 'folder'\npath = '/{store}'\n"),
                };
            }
        }
        Stack::read(&Fields::root(&text.parse().unwrap())).unwrap()
    }

    /// Each tree with its members, of which the masked ones have a star.
    fn groups(stack: &Stack) -> Vec<String> {
        let member = |layer: &Layer| format!(" {}{}", layer.name, if layer.is_masked { "*" } else { "" });
        let group = |tree: Tree<'_>| {
            tree.name.to_owned() + ":" + &String::from_iter(tree.members().into_iter().map(member))
        };
        stack.trees().into_iter().map(group).collect()
    }

    #[test]
    fn an_upgrade_gives_trees_to_codes_lower_encrypt_plies_and_mirrors_of_urls() {
        for (lines, is_old, expected) in [
            (&["e encrypt m", "m mirror a u"][..], false, &["u: u"][..]),
            (&["m mirror u1 t", "t trace u2"], false, &["m: u1 u2*"]),
            (&["e encrypt c", "c erasure a m u", "m mirror b d"], true, &["c: a b d* u*"]),
            (&["e encrypt m", "m mirror a s", "s split b u"], true, &["s: b u"]),
            (&["e encrypt m", "m mirror f u", "f encrypt a"], true, &["f: f", "u: u"]),
            (&["s split e a", "e encrypt f", "f encrypt u"], true, &["s: e a", "f: f", "u: u"]),
        ] {
            let (old, new) = (stack(lines), stack(lines).upgraded());
            assert_eq!((old.needs_upgrade(), new.needs_upgrade()), (is_old, false), "{lines:?}");
            assert_eq!(groups(&new), expected);
            assert_eq!(new.upgraded().table, new.table);
        }
    }
}
