//! What an error of one child means to a ply that has several.

use plyfs_core::{Errno, Error, Result};

/// A member has nothing of a node that has no name left. That is no fault: it returned after the name had gone.
pub(crate) const UNCONCERNED: Errno = Errno::NOMSG;

/// Whether an error says that a member could not do its part, rather than that the call was wrong.
pub(crate) fn is_fault(error: &Error) -> bool {
    use Errno as E;
    let gone = matches!(error.errno(), E::NODEV | E::NXIO | E::NOMEDIUM | E::STALE | E::SHUTDOWN);
    is_full(error)
        || gone
        || is_unreachable(error)
        || matches!(error.errno(), E::ROFS | E::IO | E::REMOTEIO | E::UCLEAN | E::BADMSG)
}

pub(crate) fn is_full(error: &Error) -> bool {
    error.is(Errno::NOSPC) || error.is(Errno::DQUOT)
}

pub(crate) fn is_unreachable(error: &Error) -> bool {
    use Errno as E;
    let lost =
        matches!(error.errno(), E::NOTCONN | E::TIMEDOUT | E::CONNABORTED | E::CONNRESET | E::CONNREFUSED);
    lost || matches!(error.errno(), E::HOSTDOWN | E::HOSTUNREACH | E::NETDOWN | E::NETUNREACH)
}

/// Whether a read failed for the place that it was at: a spoilt block, or a bad sector, which gives no reason.
pub(crate) fn is_unreadable(error: &Error) -> bool {
    error.is_damage() || (error.is(Errno::IO) && error.message().is_none())
}

/// Whether an error says that a member lacks a feature.
pub(crate) fn is_unsupported(error: &Error) -> bool {
    [Errno::OPNOTSUPP, Errno::NOSYS, Errno::PERM].contains(&error.errno())
}

/// Goes without a feature that a member lacks.
pub(crate) fn if_supported<T>(result: Result<T>) -> Result<()> {
    result.map(drop).or_else(|error| if is_unsupported(&error) { Ok(()) } else { Err(error) })
}

/// The outcome of reserving room on every member that can. It fails if one is full, or none can.
pub(crate) fn reserved(results: impl Iterator<Item = Result<()>>) -> Result<()> {
    let results: Vec<_> = results.collect();
    let full = results.iter().find(|result| result.as_ref().is_err_and(is_full));
    full.or(results.iter().find(|result| result.is_ok())).or(results.first()).cloned().unwrap_or(Ok(()))
}
