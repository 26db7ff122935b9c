//! Settling stores that were changed apart from each other.

use std::sync::atomic::Ordering;

use crate::{Claim, LayerKind, Result, Unlocked};

impl Claim {
    /// Makes the ply `name` win in each group above it that cannot be opened without a choice: its children have
    /// diverged, or none is current. Gives how many entries of the losers were set aside as conflict copies, or
    /// `None` if there was nothing to choose. The losers catch up once the stack is assembled.
    ///
    /// In a stack that [needs an upgrade](crate::Stack::needs_upgrade) nothing is set aside: the losers are not read again.
    pub fn prefer(&self, unlocked: &Unlocked<'_>, name: &str) -> Result<Option<usize>> {
        let site = self.site(unlocked)?;
        let (stack, tower) = (site.stack(), site.tower(unlocked.keys(), unlocked.versions.fingerprints()));
        stack.layer(name)?;
        let mut above = stack.above(name);
        // The members of a group merge by themselves, so all there is to accept is an older state.
        let heads = above.iter().map(|(layer, _)| *layer).chain(stack.layer(name));
        site.trees.preferred.lock().extend(heads.filter_map(|head| head.tree.clone()));
        let is_old_erasure = |kind| matches!(kind, &LayerKind::Erasure { .. }) && stack.needs_upgrade();
        above.retain(|(layer, _)| stack.is_file_mirror(layer) || is_old_erasure(&layer.kind));
        let winners: Vec<_> = above
            .iter()
            .map(|(layer, index)| (layer.name.as_str(), layer.over[*index].member_name()))
            .collect();
        let failure = || site.trees.failure(stack.lone_tree()?.name);
        let aside = tower
            .prefer(&winners)
            .map_err(|error| failure().unwrap_or_else(|| site.explain("settle", &error)))?;
        Ok(aside.or(site.trees.has_gone_back.load(Ordering::Relaxed).then_some(0)))
    }
}
