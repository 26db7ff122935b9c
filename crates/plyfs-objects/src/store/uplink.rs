//! How long an upload may seem to stand still.
//!
//! Buffers on the way take megabytes at once, and on a thin line they drain for minutes with no sign of it. So an upload
//! is allowed the time that all of it may take, judged by the uploads before it.

use std::time::Duration;

use parking_lot::Mutex;

/// In bytes a second: an eighth of 256 kbit/s.
const SLOWEST: f64 = 4000.;
/// So many uploads may come to share a line that one had to itself.
const SHARES: f64 = 8.;

/// The speed that uploads have lately reached, in bytes a second, or 0.
#[derive(Default)]
pub(super) struct Uplink(Mutex<f64>);

impl Uplink {
    pub fn allowance(&self, len: usize) -> Duration {
        Duration::from_secs_f64(len as f64 / (*self.0.lock() / SHARES).max(SLOWEST))
    }

    /// A small upload takes a round trip on any line, so a low speed is believed only by and by.
    pub fn note_sent(&self, len: usize, time: Duration) {
        let mut speed = self.0.lock();
        *speed = (len as f64 / time.as_secs_f64().max(1e-6)).max(*speed / 2.);
    }

    /// The line may have become slower.
    pub fn note_stalled(&self) {
        *self.0.lock() = 0.;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn four_packs_get_over_512_kbit_a_second_whatever_was_measured() {
        let (uplink, pack) = (Uplink::default(), 8 << 20);
        let alone = Duration::from_secs_f64(pack as f64 / 64_000.);
        assert!(uplink.allowance(pack) > 4 * alone);
        uplink.note_sent(pack, alone);
        assert!(uplink.allowance(pack) > 4 * alone);
        uplink.note_sent(pack, Duration::from_millis(100));
        assert!(uplink.allowance(pack) < Duration::from_secs(1));
        uplink.note_stalled();
        assert!(uplink.allowance(pack) > 4 * alone);
    }
}
