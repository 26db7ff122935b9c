//! How a stack stands on its stores, as far as the promises depend on that.

/// A set of stores, or of a ply's members: one bit for each.
pub(super) type Set = u32;

/// A tree of plies. Its stores are numbered from the left.
#[derive(Clone, Debug, Default)]
pub enum Layout {
    /// One store.
    #[default]
    Store,
    /// A ply that can tell when what is under it has rotted.
    Encrypt(Box<Layout>),
    /// Each member has a whole copy.
    Mirror(Vec<Layout>),
}

impl Layout {
    pub(super) fn members(&self) -> &[Self] {
        match self {
            Self::Store => &[],
            Self::Encrypt(child) => std::slice::from_ref(child),
            Self::Mirror(members) => members,
        }
    }

    /// For each store, the plies above it, from the top.
    pub(super) fn paths(&self) -> Vec<Vec<&Self>> {
        if let Self::Store = self {
            return vec![Vec::new()];
        }
        self.members().iter().flat_map(Self::paths).map(|path| [vec![self], path].concat()).collect()
    }

    /// How many stores it stands on.
    pub fn stores(&self) -> usize {
        if let Self::Store = self { 1 } else { self.members().iter().map(Self::stores).sum() }
    }

    /// Whether there is a mirror anywhere in it.
    pub fn has_mirror(&self) -> bool {
        matches!(self, Self::Mirror(_)) || self.members().iter().any(Self::has_mirror)
    }

    /// Whether a mirror's copy of a file within this store would be stored as other bytes.
    pub(super) fn encodes_under_mirror(&self, store: usize) -> bool {
        let path = self.paths().swap_remove(store);
        let mut below = path.into_iter().skip_while(|ply| !matches!(ply, Self::Mirror(_)));
        below.any(|ply| !matches!(ply, Self::Mirror(_)))
    }

    /// The stores whose files may be damaged, and for each whether rot shows there. Such a store has a whole copy
    /// of each file, and not the only one.
    pub(super) fn copies(&self) -> Vec<(usize, bool)> {
        let has = |path: &[&Self], test: fn(&Self) -> bool| path.iter().any(|ply| test(ply));
        let paths = self.paths().into_iter().enumerate();
        paths
            .filter(|(_, path)| has(path, |ply| matches!(ply, Self::Mirror(members) if members.len() > 1)))
            .map(|(store, path)| (store, has(&path, |ply| matches!(ply, Self::Encrypt(_)))))
            .collect()
    }
}
