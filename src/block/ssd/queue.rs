//! The datapath: one core's queue on a namespace.

use core::fmt;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::task::Poll;

use super::command::{self, Completion};
use super::namespace::Namespace;
use super::operations::{Geometry, Source, Step, Tables};
use super::ring::{PLACE_MASK, Ring};
use super::signals::{Complaint, Condition, IoRing, Notice, Signals, TICKS};
use super::staging::CHUNK;
use crate::block::{DiskError, DiskOperation, DiskQueue, Lease};
use crate::dma::Guard;
use crate::log::log;
use crate::platform::Platform;
use crate::sizing::footprint::PAGE;
use crate::verbs::RegionHandle;
use crate::{Error, Region};

/// A queue on a [`Namespace`].
///
/// Dropping it cancels what has not reached the drive, and waits for what has. That is as long as
/// the drive takes, or if it has hung, until the timeout has passed and the drive has been stopped.
pub struct SsdQueue<'a, P: Platform> {
    /// The ring, unless it is shared and so locked for each poll.
    own_ring: Option<Guard<'a, Ring<P::Registers>>>,
    io_ring: &'a IoRing<P::Registers>,
    commands: Commands<'a, P>,
    staging: RegionHandle,
    /// Where its chunks and its pages are in the staging memory.
    chunks: usize,
    pages: usize,
    tick: u16,
}

/// The part of a queue that works on a ring.
struct Commands<'a, P: Platform> {
    namespace: &'a Namespace<'a, P>,
    signals: &'a Signals,
    tables: Guard<'a, Tables>,
    geometry: Geometry,
    /// Its number in the namespace, and among the users of its ring.
    index: usize,
    user: u16,
    first_place: u16,
    /// The drive's notice, while that lets the ring be used and has been attended to.
    attended: u64,
    life: u32,
    cache_losses: u32,
    /// It has asked for a reset, and leaves the ring alone until the drive's next life.
    has_complained: bool,
    has_served: bool,
}

impl<'a, P: Platform> SsdQueue<'a, P> {
    /// Queue `index` of a namespace, which is `user` of `io_ring`.
    pub(super) fn new(
        namespace: &'a Namespace<'a, P>,
        (index, mut tables): (usize, Guard<'a, Tables>),
        (user, io_ring): (u16, &'a IoRing<P::Registers>),
    ) -> Self {
        let (layout, signals) = (namespace.layout, &namespace.drive().state.signals);
        let ring = io_ring.ring.lock();
        let first_place = user * ring.share;
        tables.clear(layout.chunks, first_place, ring.share);
        let notice = signals.notice();
        Self {
            own_ring: (io_ring.users == 1).then_some(ring),
            io_ring,
            commands: Commands {
                namespace,
                signals,
                tables,
                geometry: namespace.geometry,
                index,
                user,
                first_place,
                attended: Notice::NONE,
                life: notice.life,
                cache_losses: 0,
                has_complained: false,
                has_served: false,
            },
            staging: namespace.region().lock().handle(),
            chunks: layout.chunks_of(index),
            pages: layout.pages_of(index),
            tick: notice.tick,
        }
    }

    #[inline]
    fn exchange(&mut self) {
        match &mut self.own_ring {
            Some(ring) => self.commands.exchange(ring, 1),
            None => self.exchange_on_shared_ring(),
        }
    }

    #[inline(never)]
    fn exchange_on_shared_ring(&mut self) {
        let mut ring = self.io_ring.ring.lock();
        // Another user may have rewound it since this one read the notice.
        if ring.life != self.commands.life {
            return;
        }
        while let Some(completion) = ring.take_set_aside(self.commands.user) {
            if !self.commands.complete(completion) {
                return self.commands.complain(Complaint::BadCompletion);
            }
        }
        self.commands.exchange(&mut ring, self.io_ring.users);
    }

    /// A turn in which the drive's notice has changed, or does not let the ring be used.
    #[cold]
    #[inline(never)]
    fn attend(&mut self, word: u64) {
        let (notice, commands) = (Notice::from_word(word), &mut self.commands);
        commands.attended = Notice::NONE;
        let error = match notice.condition {
            Condition::GivenUp => DiskError::Hardware,
            _ => DiskError::NotReady,
        };
        if notice.life != commands.life {
            commands.tables.fail_in_flight(error);
            (commands.life, commands.has_complained) = (notice.life, false);
            commands.has_served = false;
        }
        if notice.condition == Condition::GivenUp {
            return commands.tables.fail_waiting(error);
        }
        commands.report_service();
        if let Some(ring) = &mut self.own_ring {
            self.io_ring.rewind(ring, notice.life);
        }
        let is_usable = notice.condition == Condition::Running && !commands.has_complained;
        if !is_usable || !self.io_ring.exists_in(notice.life) {
            return;
        }
        commands.cache_losses = commands.signals.cache_losses.load(Acquire);
        (commands.namespace.cache).catch_up(commands.index, commands.cache_losses);
        commands.attended = word;

        // What has completed is never late, however long ago the last poll was.
        self.exchange();
        let ticks = notice.tick.wrapping_sub(self.tick).min(TICKS);
        self.tick = notice.tick;
        if ticks != 0 {
            self.commands.age(ticks);
        }
    }
}

impl<P: Platform> Commands<'_, P> {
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
    #[inline]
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
            self.has_served = true;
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

    fn report_service(&mut self) {
        if core::mem::take(&mut self.has_served) {
            self.signals.has_served.store(true, Relaxed);
        }
    }

    #[cold]
    fn complain(&mut self, complaint: Complaint) {
        self.report_service();
        (self.has_complained, self.attended) = (true, Notice::NONE);
        self.signals.complain(self.life, complaint);
    }
}

impl<P: Platform> DiskQueue for SsdQueue<'_, P> {
    #[inline]
    fn reserve(&mut self, operation: DiskOperation) -> Option<Lease> {
        let bytes = match operation {
            DiskOperation::Read { count, .. } | DiskOperation::Write { count, .. } => {
                // One that is too long is refused when it is submitted.
                ((count as usize) << self.commands.geometry.block_shift).min(CHUNK)
            }
            _ => 0,
        };
        let staging = self.commands.geometry.staging;
        let (index, operation) = self.commands.tables.take_operation(bytes)?;
        let offset = match bytes {
            ..=PAGE => self.pages + usize::from(index) * PAGE,
            _ => self.chunks + operation.run.offset(),
        };
        (operation.source, operation.address) = (Source::Staging, staging + offset as u64);
        Some(match bytes {
            0 => Lease::without_data(index.into()),
            _ => Lease::within(index.into(), self.staging, offset),
        })
    }

    #[inline]
    fn take_data(
        &mut self,
        lease: &Lease,
        source: &Region,
        range: Range<usize>,
    ) -> Result<(), Error> {
        let namespace = self.commands.namespace;
        let operation = (self
            .commands
            .tables
            .operations
            .get_mut(lease.token() as usize))
        .filter(|it| it.step == Step::Reserved && it.bytes as usize == range.len())
        .ok_or(Error::Invalid(
            "the data is not what its lease was reserved for",
        ))?;
        let mapping = namespace.drive().attachment.mapping;
        // The drive only reads there, and static memory is never unmapped from it.
        match mapping.find(source.at(range.start, range.len())?) {
            Some(address) if address.0.is_multiple_of(4) => {
                (operation.source, operation.address) = (Source::InPlace, address.0);
                Ok(())
            }
            _ => (namespace.region().lock()).copy_from(lease.offset(), source, range),
        }
    }

    fn compare(
        &mut self,
        lease: &Lease,
        expected: &Region,
        range: Range<usize>,
    ) -> Result<bool, DiskError> {
        let operation = self.commands.tables.operations.get(lease.token() as usize);
        if !operation.is_some_and(|it| it.step == Step::Ended && range.len() <= it.bytes as usize) {
            return Err(DiskError::Unsupported);
        }
        let staging = self.commands.namespace.region().lock();
        (staging.matches(lease.offset(), expected, range)).map_err(|_| DiskError::Hardware)
    }

    #[inline]
    fn submit(
        &mut self,
        id: u64,
        wanted: DiskOperation,
        lease: &Lease,
    ) -> Poll<Result<(), DiskError>> {
        let (tables, index) = (&mut *self.commands.tables, lease.token() as usize);
        if let Some(operation) = tables.operations.get_mut(index)
            && operation.step == Step::Reserved
            && operation.prepare(wanted, &self.commands.geometry)
        {
            (operation.step, operation.id) = (Step::Submitted, id);
            tables.waiting.push(&mut tables.operations, index as u16);
            return Poll::Pending;
        }
        Poll::Ready(Err(DiskError::Unsupported))
    }

    #[inline]
    fn poll(&mut self, mut each: impl FnMut(u64, Result<(), DiskError>)) {
        match self.commands.signals.word() {
            word if word == self.commands.attended => self.exchange(),
            word => self.attend(word),
        }
        let tables = &mut *self.commands.tables;
        while let Some(index) = tables.ended.pop(&tables.operations) {
            let operation = &mut tables.operations[usize::from(index)];
            if operation.step == Step::Abandoned {
                tables.free_operation(index);
                continue;
            }
            operation.step = Step::Ended;
            each(operation.id, operation.error.map_or(Ok(()), Err));
        }
    }

    #[inline]
    fn release(&mut self, lease: Lease) {
        let (tables, index) = (&mut *self.commands.tables, lease.token() as usize);
        match tables.operations.get_mut(index).map(|it| &mut it.step) {
            Some(Step::Reserved | Step::Ended) => tables.free_operation(index as u16),
            Some(step @ Step::Submitted) => *step = Step::Abandoned,
            _ => {}
        }
    }
}

impl<P: Platform> Drop for SsdQueue<'_, P> {
    fn drop(&mut self) {
        self.commands.tables.fail_waiting(DiskError::NotReady);
        self.poll(|_, _| ());
        while self.commands.tables.in_flight != 0 {
            self.commands.namespace.drive().poll();
            self.poll(|_, _| ());
            core::hint::spin_loop();
        }
        self.commands.report_service();
        let tables = &mut *self.commands.tables;
        tables.is_tainted =
            (tables.operations.iter()).any(|it| it.step != Step::Free && it.bytes != 0);
    }
}

impl<P: Platform> fmt::Debug for SsdQueue<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SsdQueue")
            .field("ring", &self.io_ring.place.id)
            .field("in_flight", &self.commands.tables.in_flight)
            .finish_non_exhaustive()
    }
}
