//! Settling stores that were changed apart from each other.

use crate::{Claim, LayerKind, Result, Unlocked};

impl Claim {
    /// Makes the ply `name` win in each group above it that cannot be opened without a choice: its children have
    /// diverged, or none is current. Gives how many entries of the losers were set aside as conflict copies, or
    /// `None` if there was nothing to choose. The losers catch up once the stack is assembled.
    pub fn prefer(&self, unlocked: &Unlocked<'_>, name: &str) -> Result<Option<usize>> {
        let site = self.site(unlocked)?;
        let (stack, tower) = (site.stack(), site.tower(unlocked.keys(), unlocked.versions.fingerprints()));
        stack.layer(name)?;
        let mut above = stack.above(name);
        above.retain(|(layer, _)| matches!(layer.kind, LayerKind::Mirror | LayerKind::Erasure { .. }));
        let winners: Vec<_> = above
            .iter()
            .map(|(layer, index)| (layer.name.as_str(), layer.over[*index].member_name()))
            .collect();
        tower.prefer(&winners).map_err(|error| site.explain("settle", &error))
    }
}
