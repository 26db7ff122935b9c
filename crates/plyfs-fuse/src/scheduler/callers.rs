//! Tells whether requests come from several threads at once.

#[derive(Clone, Copy, Default)]
pub(super) struct Callers {
    pub(super) last: u32,
    /// Rises with each change of caller, and falls slowly without one.
    mixing: u32,
}

impl Callers {
    pub(super) fn note(&mut self, caller: u32) {
        let changed = std::mem::replace(&mut self.last, caller) != caller;
        self.mixing = if changed { (self.mixing + 4).min(128) } else { self.mixing.saturating_sub(1) };
    }

    pub(super) fn are_several(&self) -> bool {
        self.mixing > 32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callers_that_follow_each_other_are_not_several() {
        let several = |requests_each: u32| {
            let mut callers = Callers::default();
            (0..1000).for_each(|request| callers.note(request / requests_each));
            callers.are_several()
        };
        assert_eq!([1, 3, 10, 1000].map(several), [true, true, false, false]);
    }
}
