//! One message from end to end: what is posted for it, and what must then be true.

use bluebell::sizing::Transport;
use bluebell::{Completion, Data, Destination, Error, Kind, PairNumber, Recv, Returned, Work};

use crate::checks::{Check, Form, Message, Op, mix};
use crate::failure::{Problem, ensure, same};
use crate::flavour::{Flavour, Order};
use crate::store::{BUFFER_BYTES as N, Payloads, Place, Store};

/// The messages of one check.
pub(crate) struct Messages<'a> {
    pub(crate) check: &'a Check,
    pub(crate) store: &'a mut Store,
    pub(crate) payloads: &'a Payloads,
    pub(crate) to: &'a Destination,
    pub(crate) sender: PairNumber,
}

/// The word that an atomic finds, its operand, and the word that it leaves.
fn atomic(message: &Message) -> [u64; 3] {
    let (before, operand) = (message.seed, mix(message.seed));
    let after = match message.op {
        Op::FetchAdd => before.wrapping_add(operand),
        _ if compare(message) == before => operand,
        _ => before,
    };
    [before, operand, after]
}

/// Every second compare-and-swap is one bit off.
fn compare(message: &Message) -> u64 {
    message.seed ^ u64::from(message.number % 2) << (message.number % u64::BITS)
}

fn succeeded(done: &Completion<N>, number: u32, kind: Kind) -> Result<(), Problem> {
    if !done.is_ok() {
        let (status, vendor_syndrome) = (done.status(), done.vendor_syndrome());
        return Err(Problem::Status {
            status,
            vendor_syndrome,
        });
    }
    same("the completion's id", done.id(), number.into())?;
    ensure(done.kind() == kind, "the completion is of the wrong kind")
}

impl Messages<'_> {
    /// Sets the region up for a request. It cannot be written while a batch names parts of it.
    pub(crate) fn stage_work(&mut self, number: u32) -> Result<(), Error> {
        let message = self.check.message(number);
        let (store, payload) = (&mut *self.store, Some(self.payloads.of(&message)));
        let (local, target) = (Place::local(&message), Place::target(&message));
        match message.op {
            Op::Send => store.stage(local, payload),
            Op::Write if message.fenced => store.stage(target, None),
            Op::Write => store.stage(local, payload).and(store.stage(target, None)),
            Op::Read => store.stage(local, None).and(store.stage(target, payload)),
            Op::FetchAdd | Op::CompareSwap => store.set_word(target, atomic(&message)[0]),
        }
    }

    pub(crate) fn stage_recv<T: Flavour>(&mut self, number: u32) -> Result<(), Error> {
        let place = self.receive_place::<T>(&self.check.message(number));
        match self.check.op {
            Op::Send => self.store.stage(place, None),
            _ => Ok(()),
        }
    }

    pub(crate) fn work<T: Flavour>(&self, number: u32) -> Result<Work<'_, T, N>, Problem> {
        let message = self.check.message(number);
        let work = T::work(self.order(&message)?, self.to);
        let mut work = work.ok_or(Problem::Other("the pair has no such operation"))?;
        if let Some(value) = message.immediate {
            work = work.immediate(value);
        }
        if message.solicited {
            work = work.solicited();
        }
        if message.signalled {
            work = work.signalled();
        }
        if message.fenced {
            work = work.fenced();
        }
        Ok(work.id(number.into()))
    }

    fn order(&self, message: &Message) -> Result<Order<'_>, Problem> {
        let (store, payload) = (&*self.store, self.payloads.of(message));
        let (local, target) = (Place::local(message), Place::target(message));
        let (inline, [_, operand, _]) = (self.check.local == Form::Inline, atomic(message));
        Ok(match message.op {
            Op::Send if inline => Order::SendInline(payload),
            Op::Send => Order::Send(store.lend(local, Some(payload))?),
            Op::Write if inline => Order::WriteInline(payload, store.remote(target)),
            Op::Write => Order::Write(store.lend(local, Some(payload))?, store.remote(target)),
            Op::Read => Order::Read(store.lend(local, None)?, store.remote(target)),
            Op::FetchAdd => Order::FetchAdd {
                result: store.buffer()?,
                at: store.remote_word(target),
                add: operand,
            },
            Op::CompareSwap => Order::CompareSwap {
                result: store.buffer()?,
                at: store.remote_word(target),
                compare: compare(message),
                swap: operand,
            },
        })
    }

    pub(crate) fn recv<T: Flavour>(&self, number: u32) -> Result<Recv<'_, N>, Problem> {
        let message = self.check.message(number);
        let data = match message.op {
            Op::Send => self.store.lend(self.receive_place::<T>(&message), None)?,
            _ => Data::none(),
        };
        Ok(Recv::new(data).id(number.into()))
    }

    fn receive_place<T: Flavour>(&self, message: &Message) -> Place {
        Place::receive(message, self.check.receive, T::HEADER_BYTES)
    }

    /// Checks a send's completion. `in_time` says whether it is still worth waiting for data.
    pub(crate) fn sent<T: Flavour>(
        &mut self,
        number: u32,
        done: Completion<N>,
        mut in_time: impl FnMut() -> bool,
    ) -> Result<(), Problem> {
        succeeded(&done, number, Kind::Send)?;
        let (message, mut returned) = (self.check.message(number), done.into_memory());
        let (payload, target) = (self.payloads.of(&message), Place::target(&message));
        match (message.op, &mut returned) {
            (Op::Send | Op::Write, _) if self.check.is_received() => {}
            (Op::Send | Op::Write, _) => {
                // With no acknowledgement, a WRITE completes when it leaves, not when it lands.
                while let Err(problem) = self.store.verify(target, payload) {
                    if T::TRANSPORT == Transport::Rc || !in_time() {
                        return Err(problem);
                    }
                }
            }
            (Op::Read, returned) => {
                let local = Place::local(&message);
                self.store.verify_returned(local, returned, payload)?;
            }
            (Op::FetchAdd | Op::CompareSwap, Returned::Buffer(result)) => {
                let [before, _, after] = atomic(&message);
                let result = u64::from_ne_bytes(result.as_chunks().0[0]);
                same("the atomic's result", result, before)?;
                same("the word that it left", self.store.word(target)?, after)?;
            }
            _ => return Err(Problem::Other("the atomic's buffer did not come back")),
        }
        self.store.take_back(returned)
    }

    /// Checks a receive's completion.
    pub(crate) fn received<T: Flavour>(
        &mut self,
        number: u32,
        done: Completion<N>,
    ) -> Result<(), Problem> {
        let message = self.check.message(number);
        let (kind, place) = match message.op {
            Op::Send => (Kind::Recv, self.receive_place::<T>(&message)),
            _ => (Kind::RecvWrite, Place::target(&message)),
        };
        succeeded(&done, number, kind)?;
        same(
            "the length",
            done.bytes() as u64,
            (T::HEADER_BYTES + message.len) as u64,
        )?;
        ensure(
            done.immediate() == message.immediate,
            "the immediate data is wrong",
        )?;
        if let Some(solicited) = done.solicited() {
            same("the solicited flag", solicited, message.solicited)?;
        }
        if T::TRANSPORT == Transport::Ud {
            same("the sender", done.sender().get(), self.sender.get())?;
        }
        let mut returned = done.into_memory();
        self.store
            .verify_returned(place, &mut returned, self.payloads.of(&message))?;
        self.store.take_back(returned)
    }
}
