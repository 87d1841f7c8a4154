//! Task management, as one channel sees it.

use super::Channel;
use super::port::SlotNumber;
use super::task::Abort;
use crate::Driver;
use crate::srp::scsi::Sense;
use crate::srp::wire::{Function, PortId};

impl<D: Driver> Channel<'_, D> {
    /// Aborts the commands that came before the request in `manager`, on its own channel.
    pub(super) fn abort_own(&mut self, manager: SlotNumber, function: Function) {
        for number in self.order.iter().take_while(|&&number| number != manager) {
            let slot = &mut self.slots[number.index()];
            if let Some(task) = &mut slot.task
                && task.attribute.is_some()
                && !matches!(function, Function::AbortTask(tag) if tag != task.tag)
            {
                task.abort = match function {
                    // SAM has the initiator end these by itself, but Linux waits for each to time
                    // out. An answer ahead of the reset's own is one that any initiator must expect.
                    Function::LunReset => task.abort.or(Some(Abort::WithStatus)),
                    _ => Some(Abort::Silently),
                };
                slot.is_awaited = true;
            }
        }
        self.note_reset(function);
    }

    /// Does this channel's part of a request that `initiator` made on another.
    pub(in crate::srp) fn abort_for(&mut self, initiator: PortId, function: Function) {
        match function {
            Function::AbortTask(_) => return,
            Function::AbortTaskSet if initiator != self.initiator => return,
            Function::AbortTaskSet | Function::ClearTaskSet | Function::LunReset => {}
        }
        for slot in self.slots.iter_mut() {
            if let Some(task) = &mut slot.task
                && task.attribute.is_some()
            {
                task.abort.get_or_insert(Abort::WithStatus);
                slot.is_awaited = true;
            } else if slot.in_flight > 0 {
                // A response on this pair is in no order with the one on the manager's.
                slot.is_awaited = true;
            }
        }
        self.note_reset(function);
    }

    fn note_reset(&mut self, function: Function) {
        if function == Function::LunReset {
            self.attention = Some(Sense::LUN_WAS_RESET);
        }
    }

    /// Whether an aborted command may yet touch memory or answer.
    pub(in crate::srp) fn is_awaited(&self) -> bool {
        self.slots.iter().any(|slot| slot.is_awaited)
    }
}
