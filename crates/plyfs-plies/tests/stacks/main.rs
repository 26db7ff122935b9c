//! Stacks of several plies: through the conformance and crash suites, and with stores that come, go and rot.

mod catching_up;
mod conformance;
mod crash;
mod faults;
mod forgery;
mod healing;
mod logs;
mod membership;
mod merge_suite;
mod released;
mod rig;
mod shapes;
mod tended;
mod watchdog;
