//! Checks the other cores, on a machine that has any.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use core::time::Duration;

use bluebell::platform::{Bar, Caching, Platform};
use bluebell_firmware::{
    Card, CoreError, Scope, core_count, fail, scope, stack_use, this_core, uptime,
};

/// How many lines each core logs at once.
const LINES: usize = 8;
const ROUNDS: usize = 4;

pub(crate) fn check(card: &Card) {
    take_turns();
    log_together();
    remap_beside_the_others(card);
    defmt::println!("cores: ok, {=usize} ran functions", core_count());
}

/// Each core in turn changes what the first lends it, and finds that time has not gone back.
fn take_turns() {
    let (mut turns, mut time) = (0, Duration::ZERO);
    for core in (0..ROUNDS).flat_map(|_| 1..core_count()) {
        let take_a_turn = || {
            assert_eq!(this_core(), core);
            assert!(uptime() >= time, "time went back");
            (turns, time) = (turns + 1, uptime());
        };
        scope(|scope| spawn(scope, core, take_a_turn));
    }
    assert_eq!(turns, ROUNDS * (core_count() - 1));
}

fn log_together() {
    on_every_core(&|| {
        let (core, (used, size)) = (this_core(), stack_use());
        assert!(0 < used && used < size);
        for line in 1..=LINES {
            defmt::info!("core {=usize} logs line {=usize}", core, line);
        }
    });
}

/// Every other core, the first too, must then drop its translations.
fn remap_beside_the_others(card: &Card) {
    on_every_core(&|| {
        if this_core() == core_count() - 1 {
            for caching in [
                Caching::Uncached,
                Caching::WriteCombining,
                Caching::Uncached,
            ] {
                // SAFETY: the card has no other window yet, and none of these is used.
                let window = unsafe { card.registers(Bar(0), 0..4096, caching) };
                window.unwrap_or_else(|error| fail(error));
            }
        }
    });
}

/// No core calls `function` until all are about to.
fn on_every_core(function: &(dyn Fn() + Sync)) {
    let (count, ready) = (core_count(), AtomicUsize::new(0));
    let together = || {
        ready.fetch_add(1, Relaxed);
        while ready.load(Relaxed) < count {
            core::hint::spin_loop();
        }
        function();
    };
    scope(|scope| {
        (1..count).for_each(|core| spawn(scope, core, together));
        for core in 0..count {
            assert_eq!(scope.spawn(core, || ()), Err(CoreError::Busy(core)));
        }
        assert_eq!(scope.spawn(count, || ()), Err(CoreError::NotStarted(count)));
        assert!(scope.is_running(1));
        together();
        scope.join(1);
        assert!(!scope.is_running(1));
    });
}

pub(crate) fn spawn<'env>(scope: &Scope<'env>, core: usize, function: impl FnOnce() + Send + 'env) {
    (scope.spawn(core, function)).unwrap_or_else(|error| fail(error));
}
