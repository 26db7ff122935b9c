//! What a mount asks of the kernel.

use std::io;
use std::sync::atomic::Ordering;

use fuser::{InitFlags, KernelConfig, Version};

use crate::server::Server;

const WRITE_MAX: u32 = 1 << 20;
/// `FUSE_HAS_SYNCFS`, which fuser has no name for. The kernel offers it from protocol 7.47 on, and only to root.
const HAS_SYNCFS: InitFlags = InitFlags::from_bits_retain(1 << 44);
/// Before Linux 6.19 a direct write could leave an old page in another handle's cache. This is the first protocol
/// that came later.
const COHERENT_DIRECT_WRITES: Version = Version(7, 46);

impl Server {
    pub(crate) fn negotiate(&self, config: &mut KernelConfig) -> io::Result<()> {
        let wanted = InitFlags::FUSE_AUTO_INVAL_DATA
            | InitFlags::FUSE_DO_READDIRPLUS
            | InitFlags::FUSE_PARALLEL_DIROPS
            | InitFlags::FUSE_ASYNC_DIO
            | InitFlags::FUSE_HANDLE_KILLPRIV_V2
            | InitFlags::FUSE_HAS_IOCTL_DIR
            | InitFlags::FUSE_POSIX_ACL
            | InitFlags::FUSE_DONT_MASK
            | HAS_SYNCFS;
        let refused = |what: &str| io::Error::other(format!("the kernel refuses {what}"));
        if config.kernel_abi() < Version(7, 32) {
            return Err(io::Error::other("plyfs needs Linux 5.10 or later"));
        }
        self.has_direct_writes.store(config.kernel_abi() >= COHERENT_DIRECT_WRITES, Ordering::Relaxed);
        config
            .add_capabilities(wanted & config.capabilities())
            .map_err(|_| refused("a feature that it offered"))?;
        config.set_max_write(WRITE_MAX).map_err(|_| refused("writes of 1 MiB"))?;
        Ok(())
    }
}
