//! A card that says what a recorded one said. It has no datapath.

#![expect(
    unsafe_code,
    reason = "it writes only replies and events, inside the driver's calls"
)]

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use bluebell::platform::{
    Bar, Barrier, BusAddress, Caching, Platform, PlatformError, Registers, Reset,
};
use parking_lot::Mutex;

use super::timeline::Timeline;
use crate::interface::{self, Bus, Interface};
use crate::report::{Command, Entry, Record, Register, Reply};

/// A command that the driver sent to a [`Card`].
#[derive(Clone, Debug)]
pub struct Sent {
    /// The command.
    pub command: Command,
    /// The index of the record that it was taken for. `None` if no record asks the same.
    pub record: Option<usize>,
}

/// What a driver has done to a [`Card`].
#[derive(Clone, Debug, Default)]
pub struct Activity {
    /// Its commands, in order.
    pub sent: Vec<Sent>,
    /// The first register of each window that it mapped.
    pub mapped: BTreeSet<Register>,
    /// The registers that it wrote.
    pub written: BTreeSet<Register>,
}

struct State {
    timeline: Timeline,
    interface: Box<dyn Interface>,
    bus: Bus,
    make_up: Option<fn(&Command) -> Reply>,
    /// The record of the command in each slot, until its reply is due.
    awaited: BTreeMap<u8, usize>,
    /// The record of the latest reply, until the driver has looked at it.
    unread: Option<usize>,
    activity: Activity,
    entropy: fastrand::Rng,
}

impl State {
    fn take(&mut self, command: Command) {
        let record = self.timeline.play_command(&command);
        match (record, self.make_up) {
            (Some(record), _) => _ = self.awaited.insert(command.slot, record),
            (None, Some(make_up)) => {
                (self.interface).write_reply(&self.bus, command.slot, &make_up(&command));
            }
            (None, None) => {}
        }
        self.activity.sent.push(Sent { command, record });
        self.catch_up();
    }

    /// Writes the events and replies that are due. One may have waited for pages in the other slot.
    fn catch_up(&mut self) {
        for event in self.timeline.take_events() {
            self.interface.write_event(&self.bus, &event);
        }
        let horizon = self.timeline.horizon();
        self.awaited.retain(|&slot, &mut command| {
            let due = self
                .timeline
                .reply_to(command)
                .filter(|&(at, _)| at <= horizon);
            if let Some((at, reply)) = due {
                self.interface.write_reply(&self.bus, slot, reply);
                self.unread = self.unread.max(Some(at));
            }
            due.is_none()
        });
    }
}

/// A board whose card answers each command with a recorded reply, and whose registers, events, clock
/// and failures are the recorded ones. A command with no record is never answered.
#[derive(Clone)]
pub struct Card {
    device_id: u16,
    state: Arc<Mutex<State>>,
}

impl Card {
    /// The card with this PCI device id that made `records`.
    pub fn new(device_id: u16, records: Vec<Record>) -> Self {
        let state = Arc::new(Mutex::new(State {
            timeline: Timeline::new(records),
            interface: interface::of(interface::family_of(device_id)),
            bus: Bus::default(),
            make_up: None,
            awaited: BTreeMap::new(),
            unread: None,
            activity: Activity::default(),
            entropy: fastrand::Rng::with_seed(0),
        }));
        Self { device_id, state }
    }

    /// Has `make_up` answer each command that has no record.
    #[must_use]
    pub fn making_up(self, make_up: fn(&Command) -> Reply) -> Self {
        self.state.lock().make_up = Some(make_up);
        self
    }

    /// What the driver has done so far.
    pub fn activity(&self) -> Activity {
        self.state.lock().activity.clone()
    }

    pub(super) fn has_passed_every_command(&self) -> bool {
        self.state.lock().timeline.has_passed_every_command()
    }

    pub(super) fn time_past_the_end(&self) -> Duration {
        self.state.lock().timeline.time_past_the_end()
    }
}

/// A board's errors last for good.
fn failure(text: &str) -> PlatformError {
    PlatformError(text.to_owned().leak())
}

// SAFETY: the card reaches memory only through `bus`, inside the driver's calls. Its entropy is
// predictable, but it has no peer.
unsafe impl Platform for Card {
    type Registers = Window;

    fn device_id(&self) -> u16 {
        self.device_id
    }

    unsafe fn registers(
        &self,
        bar: Bar,
        range: Range<usize>,
        _: Caching,
    ) -> Result<Window, PlatformError> {
        let (offset, mut state) = (range.start, self.state.lock());
        let start = Register { bar: bar.0, offset };
        state.activity.mapped.insert(start);
        let is_refusal =
            |entry: &Entry| matches!(entry, Entry::NoRegisters { page, .. } if *page == start);
        if let Some((_, Entry::NoRegisters { error, .. })) = state.timeline.play(is_refusal) {
            return Err(failure(error));
        }
        let state = self.state.clone();
        Ok(Window { start, state })
    }

    fn reset(&self, _: Reset<'_>) -> Result<(), PlatformError> {
        let mut state = self.state.lock();
        state.interface = interface::of(interface::family_of(self.device_id));
        state.awaited.clear();
        match (state.timeline).play(|entry| matches!(entry, Entry::Reset { .. })) {
            Some((_, Entry::Reset { error: Some(error) })) => Err(failure(error)),
            _ => Ok(()),
        }
    }

    /// At the recorded address, so that a page which the card returns is one that it was given.
    unsafe fn map(&self, memory: NonNull<[u8]>) -> Result<BusAddress, PlatformError> {
        let mut state = self.state.lock();
        let is_mapping = |entry: &Entry| matches!(entry, Entry::Mapped(_) | Entry::NotMapped(_));
        let address = match state.timeline.play(is_mapping) {
            Some((_, Entry::Mapped(address))) => *address,
            Some((_, Entry::NotMapped(error))) => return Err(failure(error)),
            _ => memory.addr().get() as u64,
        };
        // SAFETY: the caller keeps the memory for as long as it is mapped.
        unsafe { state.bus.map(address, memory) };
        Ok(BusAddress(address))
    }

    unsafe fn unmap(&self, _: NonNull<[u8]>, address: BusAddress) {
        self.state.lock().bus.unmap(address.0);
    }

    fn now(&self) -> Duration {
        self.state.lock().timeline.tick()
    }

    fn entropy(&self) -> u64 {
        self.state.lock().entropy.u64(..)
    }
}

/// Some of a [`Card`]'s registers.
pub struct Window {
    start: Register,
    state: Arc<Mutex<State>>,
}

// SAFETY: each access is done at once, under the card's lock.
unsafe impl Registers for Window {
    unsafe fn read32(&self, offset: usize) -> u32 {
        let (register, mut state) = (self.start.plus(offset), self.state.lock());
        let value = state.interface.command_register(register);
        let value = value.unwrap_or_else(|| state.timeline.read(register));
        state.interface.note_read(register, value);
        value.to_be()
    }

    unsafe fn write32(&self, offset: usize, word: u32) {
        let (register, state) = (self.start.plus(offset), &mut *self.state.lock());
        state.activity.written.insert(register);
        let entry = (state.interface).note_write(&state.bus, register, u32::from_be(word));
        if let Some(Entry::Command(command)) = entry {
            state.take(command);
        }
    }

    unsafe fn write64(&self, offset: usize, _: u64) {
        (self.state.lock().activity.written).insert(self.start.plus(offset));
    }

    /// The driver asks for a read barrier as it finds a command answered.
    fn barrier(&self, barrier: Barrier) {
        let mut state = self.state.lock();
        if (barrier, self.start) == (Barrier::Read, state.interface.page())
            && let Some(reply) = state.unread.take()
        {
            state.timeline.pass(reply);
            state.catch_up();
        }
    }
}
