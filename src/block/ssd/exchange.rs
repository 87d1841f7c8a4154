//! A queue's dealings with the drive: sending commands, taking completions, and noticing a reset.

use core::hint::cold_path;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::time::Duration;

use super::Namespace;
use super::command::{self, Completion};
use super::operations::Geometry;
use super::ring::{PLACE_MASK, Ring};
use super::signals::{Complaint, Condition, IoRing, Notice, Signals, TICKS};
use super::tables::Tables;
use crate::block::DiskError;
use crate::dma::Guard;
use crate::log::log;
use crate::platform::Platform;

/// A queue's way to its ring.
pub(super) struct RingUser<'a, R> {
    /// The ring, unless it has other users and so is locked for each poll.
    pub(super) own: Option<Guard<'a, Ring<R>>>,
    pub(super) shared: &'a IoRing<R>,
    /// Its number among those users.
    pub(super) user: u16,
}

/// The part of a queue that works on a ring.
pub(super) struct Commands<'a, P: Platform> {
    pub(super) namespace: &'a Namespace<'a, P>,
    signals: &'a Signals,
    pub(super) tables: Guard<'a, Tables>,
    pub(super) geometry: Geometry,
    /// Its number among the namespace's queues.
    index: usize,
    first_place: u16,
    /// The drive's notice, while that lets the ring be used and has been attended to.
    attended: u64,
    life: u32,
    tick: u16,
    cache_losses: u32,
    /// It has asked for a reset, and leaves the ring alone until the drive's next life.
    has_complained: bool,
    /// A command has succeeded in this life.
    has_served: bool,
    /// Since when the oldest operation has been waiting for a reset to end.
    held_since: Option<Duration>,
}

impl<'a, P: Platform> Commands<'a, P> {
    pub(super) fn new(
        namespace: &'a Namespace<'a, P>,
        (index, tables): (usize, Guard<'a, Tables>),
        first_place: u16,
    ) -> Self {
        let signals = &namespace.drive().state.signals;
        let Notice { life, tick, .. } = signals.notice();
        Self {
            namespace,
            signals,
            tables,
            geometry: namespace.geometry,
            index,
            first_place,
            attended: Notice::NONE,
            life,
            tick,
            cache_losses: 0,
            has_complained: false,
            has_served: false,
            held_since: None,
        }
    }

    /// Moves operations on from waiting to in flight, and from there to ended.
    #[inline]
    pub(super) fn turn(&mut self, ring: &mut RingUser<'_, P::Registers>) {
        match self.signals.word() {
            word if word == self.attended => self.use_ring(ring),
            word => self.attend(word, ring),
        }
    }

    #[inline]
    fn use_ring(&mut self, ring: &mut RingUser<'_, P::Registers>) {
        match &mut ring.own {
            Some(ring) => self.exchange(ring, 1),
            None => self.use_shared_ring(ring.shared, ring.user),
        }
    }

    #[inline(never)]
    fn use_shared_ring(&mut self, shared: &IoRing<P::Registers>, user: u16) {
        let mut ring = shared.ring.lock();
        // It may have been rewound since this queue read the notice.
        if ring.life != self.life {
            return;
        }
        while let Some(completion) = ring.take_set_aside(user) {
            if !self.complete(completion) {
                return self.complain(Complaint::BadCompletion);
            }
        }
        self.exchange(&mut ring, shared.users);
    }

    /// A turn in which the drive's notice has changed, or does not let the ring be used.
    #[cold]
    #[inline(never)]
    fn attend(&mut self, word: u64, ring: &mut RingUser<'_, P::Registers>) {
        let notice = Notice::from_word(word);
        self.attended = Notice::NONE;
        let error = match notice.condition {
            Condition::GivenUp => DiskError::Hardware,
            _ => DiskError::NotReady,
        };
        if notice.life != self.life {
            self.tables.fail_in_flight(error);
            (self.life, self.has_complained, self.has_served) = (notice.life, false, false);
        }
        if notice.condition == Condition::GivenUp {
            return self.tables.fail_waiting(error);
        }
        if let Some(own) = &mut ring.own {
            ring.shared.rewind(own, notice.life);
        }
        let is_usable = notice.condition == Condition::Running && !self.has_complained;
        if !is_usable || !ring.shared.exists_in(notice.life) {
            return self.hold_back();
        }
        self.held_since = None;
        let cache_losses = self.signals.cache_losses.load(Acquire);
        // The count must be this life's, and not a later one's.
        if self.signals.word() != word {
            return;
        }
        self.namespace.cache.catch_up(self.index, cache_losses);
        (self.attended, self.cache_losses) = (word, cache_losses);

        // What has completed is never late, however long ago the last poll was.
        self.use_ring(ring);
        let ticks = notice.tick.wrapping_sub(self.tick).min(TICKS);
        self.tick = notice.tick;
        if ticks != 0 {
            self.age(ticks);
        }
    }

    /// Operations wait for a drive that is being reset as long as for one that runs, and no longer.
    fn hold_back(&mut self) {
        let drive = self.namespace.drive();
        // One that has commands in flight ends with them.
        let is_holding = self.tables.in_flight == 0 && self.tables.waiting.first().is_some();
        let (true, Ok(started)) = (is_holding, drive.started()) else {
            return;
        };
        let now = drive.platform().now();
        if now >= *self.held_since.get_or_insert(now) + started.settings.timeout {
            self.tables.fail_waiting(DiskError::NotReady);
            self.held_since = None;
        }
    }

    /// Takes what the drive has completed, and sends what is waiting.
    #[inline]
    fn exchange(&mut self, ring: &mut Ring<P::Registers>, users: u16) {
        let mut has_popped = false;
        // Each entry ends a command or fills a bounded list, so no drive can keep this going.
        while let Some((completion, _)) = ring.pop() {
            has_popped = true;
            let place = (completion.id() & PLACE_MASK).wrapping_sub(self.first_place);
            let is_sound = completion.queue() == ring.place.id
                && match place < ring.share {
                    true => self.complete(completion),
                    false => ring.set_aside(completion, users),
                };
            if !is_sound {
                return self.complain(Complaint::BadCompletion);
            }
        }
        if has_popped {
            ring.acknowledge();
        }

        let (tables, mut has_pushed) = (&mut *self.tables, false);
        while let Some(index) = tables.waiting.first()
            && let Some(id) = tables.take_place(index)
        {
            let operation = &mut tables.operations[usize::from(index)];
            if operation.opcode == command::FLUSH {
                cold_path();
                operation.position = self.namespace.cache.begin_flush();
            }
            let command = operation.next_command(&self.geometry, ring, id & PLACE_MASK);
            ring.push(&command, id);
            has_pushed = true;
            if operation.is_all_sent() {
                tables.waiting.pop(&tables.operations);
            } else {
                operation.unfinished += 1;
            }
        }
        if has_pushed {
            ring.ring();
        }
    }

    /// Returns whether the completion is of a command in flight.
    #[inline(always)]
    fn complete(&mut self, completion: Completion) -> bool {
        let place = (completion.id() & PLACE_MASK).wrapping_sub(self.first_place);
        let named =
            (self.tables.places.get(usize::from(place))).filter(|it| it.id == completion.id());
        let Some(index) = named.and_then(|place| place.operation) else {
            return false;
        };
        self.tables.free_place(place);
        self.tables.in_flight -= 1;
        let operation = &self.tables.operations[usize::from(index)];
        let mut error = None;
        if !completion.status().is_success() {
            error = Some(self.on_failure(completion, operation.opcode));
        } else {
            if !self.has_served {
                self.has_served = true;
                self.signals.has_served.store(true, Relaxed);
            }
            let cache = &self.namespace.cache;
            if operation.is_cached {
                cache.on_write(self.index);
            } else if operation.opcode == command::FLUSH
                && !cache.end_flush(operation.position, self.cache_losses)
            {
                error = Some(self.namespace.refuse_flush());
            }
        }
        self.tables.count_off(index, error);
        true
    }

    #[cold]
    fn on_failure(&self, completion: Completion, opcode: u8) -> DiskError {
        // A failing drive must not fill the log, which may be a slow serial port.
        let count = self.namespace.errors.fetch_add(1, Relaxed).wrapping_add(1);
        if count <= 8 || count.is_power_of_two() {
            log!(
                warn,
                "ssd {}: namespace {}: error {}: opcode {:#04x} ended with status {:#05x}",
                self.namespace.drive().identity().serial(),
                self.geometry.namespace,
                count,
                opcode,
                completion.status().0
            );
        }
        completion.status().disk_error()
    }

    fn age(&mut self, ticks: u16) {
        self.tables.chunks.age();
        let mut is_late = false;
        for place in (self.tables.places.iter_mut()).filter(|place| place.operation.is_some()) {
            // The ticks before a command was first seen are not its own.
            place.age += if place.age == 0 { 1 } else { ticks };
            is_late |= place.age > TICKS;
        }
        if is_late {
            self.complain(Complaint::Timeout);
        }
    }

    #[cold]
    fn complain(&mut self, complaint: Complaint) {
        (self.has_complained, self.attended) = (true, Notice::NONE);
        self.signals.complain(self.life, complaint);
    }
}
