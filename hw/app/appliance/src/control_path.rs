//! Running the control path's futures, on the first core.

use core::pin::{Pin, pin};
use core::task::Poll;

use bluebell::platform::Platform;
use bluebell::{poll_once, yield_now};

use crate::Machine;
use crate::drives::Drives;

/// Runs a future to its end, and tends the machine meanwhile. It makes the future itself and is never
/// inlined, so that a step's future is on the stack once, and only during that step.
#[inline(never)]
pub(crate) fn wait<F: Future>(machine: &impl Machine, step: impl FnOnce() -> F) -> F::Output {
    drive(pin!(step()), || machine.tend())
}

/// Gives way until the machine asks the appliance to stop.
pub(crate) async fn stop(machine: &impl Machine) {
    while !machine.should_stop() {
        yield_now().await;
    }
}

/// What must go on whatever the card is doing, once the drives are started.
pub(crate) struct ControlPath<'a, M, P: Platform> {
    pub(crate) machine: &'a M,
    pub(crate) drives: &'a Drives<'a, P>,
}

impl<M: Machine, P: Platform> ControlPath<'_, M, P> {
    /// As [`wait`], and it keeps the drives going.
    #[inline(never)]
    pub(crate) fn wait<F: Future>(&self, step: impl FnOnce() -> F) -> F::Output {
        self.wait_beside(pin!(step()), || ())
    }

    /// The same, with `other_work` between its turns.
    pub(crate) fn wait_beside<T>(
        &self,
        future: Pin<&mut (dyn Future<Output = T> + '_)>,
        mut other_work: impl FnMut(),
    ) -> T {
        drive(future, || {
            self.drives.poll();
            self.machine.tend();
            other_work();
        })
    }
}

fn drive<T>(mut future: Pin<&mut (dyn Future<Output = T> + '_)>, mut meanwhile: impl FnMut()) -> T {
    loop {
        if let Poll::Ready(output) = poll_once(future.as_mut()) {
            return output;
        }
        meanwhile();
        core::hint::spin_loop();
    }
}
