//! Keeps the daemon's heap small.

/// glibc gives each thread an arena, which never serves another. The threads take turns at making nodes, so each arena
/// would grow to hold most of the cached ones. It must come before the first thread is started.
#[cfg_attr(target_env = "gnu", expect(unsafe_code))]
pub fn share_among_threads() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointer, and sets a number under the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Gives freed memory back to the system. glibc keeps what is freed between blocks that are still in use, until it is told.
#[cfg_attr(target_env = "gnu", expect(unsafe_code))]
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointer, and locks each arena as `free` does.
    unsafe {
        libc::malloc_trim(0);
    }
}
