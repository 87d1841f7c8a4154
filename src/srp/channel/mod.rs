//! One login: its completions, its tasks in the order that they came, and its credits.
//!
//! The initiator gets one credit for each slot, and gets it back only after that slot's receive has
//! been posted again. So it cannot overrun the receive ring.

mod management;
mod port;
mod task;
mod transfer;

use core::net::IpAddr;
use core::task::Poll;

use heapless::Vec;
pub(super) use port::{ChannelLink, SLOT_BYTES};
use port::{Port, Queues, SlotNumber};
pub(super) use task::Slot;
use task::{Abort, Need, Step, Task, Turn};

use super::scsi::{Disk, Sense};
use super::wire::{
    Attribute, Function, Iu, Login, Logout, ManagementCode, Outcome, PortId, Response,
};
use super::{BlockDevice, MOST_QUEUE_DEPTH};
use crate::log::log;
use crate::{Array, Driver, Kind, Region, Status, cm};

/// The completions that one channel has handled before the next has its turn.
const COMPLETIONS_A_TURN: usize = 64;

pub(super) struct Channel<'m, D: Driver> {
    pub(super) initiator: PortId,
    pub(super) peer: IpAddr,
    immediate_offset: Option<u16>,
    session: Option<cm::Session<'m, D>>,
    port: Port<D>,
    slots: Array<Slot>,
    /// The slots that have a task, oldest first.
    order: Vec<SlotNumber, { MOST_QUEUE_DEPTH as usize + 1 }>,
    /// The receives that the initiator has not been given credit for.
    credits_owed: u32,
    attention: Option<Sense>,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// It is closing, and has sent the initiator the reason.
    LoggedOut,
    Closing,
}

impl<'m, D: Driver> Channel<'m, D> {
    /// A channel with a receive posted for each slot. `memory` has [`SLOT_BYTES`] for each.
    pub(super) fn new(
        login: &Login,
        peer: IpAddr,
        link: ChannelLink<D>,
        memory: Region,
        slots: Array<Slot>,
    ) -> Self {
        let mut port = Port {
            queues: Queues {
                link: Some(link),
                sending: 0,
                has_failed: false,
            },
            slots: memory,
        };
        (0..slots.len() as u16).for_each(|number| port.receive(SlotNumber(number)));
        Self {
            initiator: login.initiator,
            peer,
            immediate_offset: login.immediate_offset,
            session: None,
            port,
            slots,
            order: Vec::new(),
            credits_owed: 0,
            attention: None,
            state: State::Open,
        }
    }

    pub(super) fn link(&mut self) -> Option<&mut ChannelLink<D>> {
        self.port.queues.link.as_mut()
    }

    pub(super) fn begin(&mut self, session: cm::Session<'m, D>) {
        self.session = Some(session);
    }

    /// Handles what has completed, and moves every task on. It stops early to return a function
    /// that the other channels must now do their part of.
    pub(super) fn poll(
        &mut self,
        device: &mut impl BlockDevice,
        disk: &Disk,
        others_are_awaited: bool,
    ) -> Option<Function> {
        self.reap(device);
        if self.port.queues.has_failed {
            self.close("a post failed");
        } else if self.session_is(cm::State::Closed) {
            self.close("the initiator disconnected");
        }

        let (mut position, mut device_is_full, mut is_behind_ordered) = (0, false, false);
        while let Some(&number) = self.order.get(position) {
            let slot = &mut self.slots[number.index()];
            let task = slot.task.as_ref()?;
            let attribute = task.attribute;
            let must_wait = match attribute {
                _ if task.has_started() || task.abort.is_some() => false,
                Some(Attribute::Simple) => is_behind_ordered,
                Some(Attribute::Ordered) => position > 0 || self.port.queues.sending > 0,
                Some(Attribute::HeadOfQueue) | None => false,
            };
            let mut turn = Turn {
                port: &mut self.port,
                device,
                disk,
                attention: &mut self.attention,
                device_is_full,
            };
            let need = match must_wait {
                true => Poll::Pending,
                false => slot.advance(number, &mut turn),
            };
            device_is_full = turn.device_is_full;

            let answer = match need {
                Poll::Pending => Poll::Pending,
                Poll::Ready(Need::End(answer)) => Poll::Ready(answer),
                Poll::Ready(Need::Abort(function)) => {
                    self.abort_own(number, function);
                    return Some(function);
                }
                Poll::Ready(Need::Await(function)) => {
                    let is_local = matches!(function, Function::AbortTask(_));
                    match self.is_awaited() || (others_are_awaited && !is_local) {
                        true => Poll::Pending,
                        false => Poll::Ready(Some(Outcome::Managed(ManagementCode::Complete))),
                    }
                }
            };
            match answer {
                Poll::Ready(answer) if answer.is_none() || self.port.queues.has_room() => {
                    self.order.remove(position);
                    self.end(number, answer, device);
                }
                _ => {
                    is_behind_ordered |= attribute.is_some_and(|it| it != Attribute::Simple);
                    position += 1;
                }
            }
        }
        None
    }

    fn reap(&mut self, device: &mut impl BlockDevice) {
        let Some(link) = &mut self.port.queues.link else {
            return;
        };
        let mut ended = Vec::<_, COMPLETIONS_A_TURN>::new();
        let polled = link.cq.poll_at_most(COMPLETIONS_A_TURN, |done| {
            let number = SlotNumber(done.id() as u16);
            // It has room for as many as were asked for.
            let _ = ended.push((number, done.kind(), done.status(), done.bytes() as u32));
        });
        for &(number, kind, status, bytes) in &ended {
            if status != Status::Success && self.is_open() {
                log!(warn, "srp: a request ended as {}", status);
                self.close("its pair failed");
            }
            match kind {
                Kind::Send => {
                    self.port.queues.sending -= 1;
                    if let Some(slot) = self.slots.get_mut(number.index()) {
                        slot.in_flight -= 1;
                        slot.settle(device);
                    }
                }
                _ if !self.is_open() => {}
                Kind::Recv => self.admit(number, bytes as usize),
                Kind::RecvWrite => self.log_out(Logout::InvalidType),
            }
        }
        if polled.is_err() {
            self.close("its CQ failed");
        }
    }

    fn admit(&mut self, number: SlotNumber, len: usize) {
        let mut head = [0; Iu::HEAD_BYTES];
        let head = self.port.read(number.iu()..number.iu() + len, &mut head);
        let task = match Iu::parse(head, len, self.immediate_offset) {
            Ok(Iu::Command(tag, command)) => Task::new(tag, Step::Interpret(command)),
            Ok(Iu::Management(tag, request)) => Task::new(tag, Step::Manage(request)),
            Ok(Iu::Logout) => return self.close("the initiator logged out"),
            Err(reason) => return self.log_out(reason),
        };
        self.slots[number.index()].task = Some(task);
        // It has room for every slot.
        let _ = self.order.push(number);
    }

    fn end(&mut self, number: SlotNumber, answer: Option<Outcome>, device: &mut impl BlockDevice) {
        let slot = &mut self.slots[number.index()];
        let task = slot.task.take();
        if self.state == State::Open {
            self.port.receive(number);
            self.credits_owed += 1;
        }
        if let (Some(task), Some(outcome)) = (task, answer) {
            let response = Response {
                tag: task.tag,
                credits: core::mem::take(&mut self.credits_owed),
                outcome,
                residual: task.residual,
            };
            self.port.respond(number, &response);
            slot.in_flight += 1;
        }
        slot.settle(device);
    }

    fn session_is(&self, state: cm::State) -> bool {
        self.session.as_ref().is_some_and(|it| it.state() == state)
    }

    /// Has an idle channel find out whether its initiator is still there.
    pub(super) fn probe(&mut self) {
        if self.is_open()
            && self.port.queues.sending == 0
            && self.session_is(cm::State::Established)
        {
            self.port.queues.probe();
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.state == State::Open
    }

    /// Tells the initiator why, if the send queue has room, and closes.
    pub(super) fn log_out(&mut self, reason: Logout) {
        if self.is_open() {
            log!(info, "srp: the target logs out: {}", reason);
            self.close("the target logged out");
            if self.port.queues.has_room() {
                self.port.queues.log_out(reason);
                self.state = State::LoggedOut;
            }
        }
    }

    /// Posts nothing more, and aborts every task. The control path does the rest.
    pub(super) fn close(&mut self, why: &'static str) {
        if !self.is_open() {
            return;
        }
        let peer = self.peer;
        log!(info, "srp: channel from {} closed: {=str}", peer, why);
        self.state = State::Closing;
        for task in self.slots.iter_mut().filter_map(|slot| slot.task.as_mut()) {
            task.abort = Some(Abort::Silently);
        }
    }

    pub(super) fn is_logging_out(&self) -> bool {
        self.state == State::LoggedOut && self.port.queues.sending > 0
    }

    pub(super) fn needs_disconnecting(&self) -> bool {
        !self.is_open() && self.port.queues.link.is_some()
    }

    /// Gives up the link, which must be destroyed before [`Self::link_is_gone`].
    pub(super) fn disconnect(&mut self) -> Option<ChannelLink<D>> {
        self.session = None;
        self.port.queues.link.take()
    }

    pub(super) fn link_is_gone(&mut self, device: &mut impl BlockDevice) {
        for slot in self.slots.iter_mut() {
            slot.in_flight = 0;
            slot.settle(device);
        }
    }

    /// Whether neither the card nor the device has anything of its own left.
    pub(super) fn has_ended(&self) -> bool {
        self.port.queues.link.is_none() && self.order.is_empty()
    }

    pub(super) fn into_memory(self) -> Region {
        self.port.slots
    }
}
