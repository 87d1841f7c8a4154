//! What the appliance needs of the machine that it runs on.

use bluebell::LogBacklog;

/// The machine's cores and their clock. The core that calls [`run`](crate::run) is the first, and
/// calls the methods. Any core may call the functions that take no `self`.
pub trait Machine {
    /// Readies up to `most` cores, the first included, and returns how many. It is called once.
    fn start_cores(&self, most: u32) -> u32;

    /// Runs each of `others` on a core of its own, from the second on, and `first` on this one. It
    /// returns when all have.
    fn on_cores<T>(
        &self,
        others: impl Iterator<Item = impl FnOnce() + Send>,
        first: impl FnOnce() -> T,
    ) -> T;

    /// Whether the appliance has been asked to stop. Once it has, the answer stays the same.
    fn should_stop(&self) -> bool;

    /// Does the machine's own chores, after each turn of the control path. It must not wait.
    fn tend(&self) {}

    /// The log that is still to be sent to [a host](crate::Settings::log_host), if the machine keeps it.
    fn log_backlog(&self) -> Option<&dyn LogBacklog> {
        None
    }

    /// The cheapest clock that this core can read. It never goes back.
    fn ticks() -> u64;

    /// The rate of that clock.
    fn ticks_per_second() -> u64;

    /// Feeds the watchdog for this core. Each core that serves calls it several times a second.
    fn keep_alive() {}

    /// A core other than the first is between two runs of turns.
    fn pause() {
        core::hint::spin_loop();
    }
}
