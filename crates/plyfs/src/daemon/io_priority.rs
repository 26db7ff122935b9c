//! The I/O priority of one thread, as in ioprio_set(2).

use std::cell::OnceCell;

use libc::c_long;

/// With the id 0, the calling thread.
const WHO_PROCESS: c_long = 1;
const CLASS_IDLE: c_long = 3 << 13;

thread_local! {
    static USUAL: OnceCell<c_long> = const { OnceCell::new() };
}

/// Puts the calling thread in the idle class, or gives it back the priority that it had. A kernel or a sandbox that
/// refuses leaves the priority as it is.
#[expect(unsafe_code)]
pub fn set_idle(is_idle: bool) {
    // SAFETY: the call takes only integers.
    let get = || unsafe { libc::syscall(libc::SYS_ioprio_get, WHO_PROCESS, 0 as c_long) };
    let usual = USUAL.with(|usual| *usual.get_or_init(get));
    // SAFETY: the call takes only integers.
    let set =
        |priority: c_long| unsafe { libc::syscall(libc::SYS_ioprio_set, WHO_PROCESS, 0 as c_long, priority) };
    // Some kernels refuse the value that they gave, and only root may return to the real-time class. 0 is the default.
    if set(if is_idle { CLASS_IDLE } else { usual }) != 0 && !is_idle {
        set(0);
    }
}
