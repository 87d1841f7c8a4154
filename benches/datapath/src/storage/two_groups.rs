//! One NVMe over Fabrics target with two poll groups, for two threads to serve.

use core::pin::pin;

use bluebell::block::ssd::SsdError;
use bluebell::nvmf::Target;
use bluebell::{Memory, block_on};

use super::cases::StorageCase;
use super::initiator::Initiator;
use super::nvmf::CONNECTIONS;
use super::poll_target;
use super::rig::Rig;
use crate::Meter;

/// A poll group with its own host and null queues, which one thread runs.
pub trait Worker: Send {
    /// Serves at least so many requests, and returns how many. `meter` is given each of the group's turns.
    fn serve(&mut self, least: u64, meter: &mut dyn Meter) -> u64;
}

/// The two lie side by side, and processors fetch cache lines in pairs.
#[repr(align(128))]
struct Group<T> {
    turn: T,
    initiator: Initiator,
}

impl<T: FnMut() + Send> Worker for Group<T> {
    fn serve(&mut self, least: u64, meter: &mut dyn Meter) -> u64 {
        (self.initiator).run(least, &mut || meter.measure(&mut self.turn))
    }
}

/// Gives each group one I/O queue of one controller, and lends both to `measure`. The control path
/// rests meanwhile. The case is one of [`StorageCase::threaded`].
pub fn with_two_groups(
    case: StorageCase,
    memory: Memory,
    measure: impl FnOnce(&mut [&mut dyn Worker]),
) -> Result<(), SsdError> {
    Rig::with(case, memory, |rig, qp1| {
        let mut target = Target::new(rig.manager, rig.domain, rig.disks, rig.nvmf_settings())?;
        let mut add_group = || {
            let mut group = block_on(target.add_poll_group(CONNECTIONS / 2))?;
            let turn = move || _ = group.poll();
            rig.newest_group(CONNECTIONS).map(|queues| (turn, queues))
        };
        let ((first, first_queues), (second, second_queues)) = (add_group()?, add_group()?);
        let (mut turns, mut queues) = ([first, second], [first_queues, second_queues]);

        // Each queue goes to the group that has fewer, and the admin queue comes first.
        let mut control = pin!(target.run());
        let volume = rig.log_in((qp1, &mut queues), 2, &mut || {
            poll_target(control.as_mut());
            turns.iter_mut().for_each(|turn| turn());
        });
        let group = |turn, queues, half| {
            let load = (case.workload, case.shape);
            let initiator = Initiator::new((queues, volume), load, (rig.disk_start, half), memory);
            initiator.map(|initiator| Group { turn, initiator })
        };
        let ([first, second], [first_queues, second_queues]) = (turns, queues);
        let mut first = group(first, first_queues, 0)?;
        let mut second = group(second, second_queues, 1)?;
        measure(&mut [&mut first, &mut second]);
        Ok(())
    })
}
