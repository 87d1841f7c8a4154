//! One message from end to end: what is posted for it, and what must then be true.

use bluebell::sizing::Transport;
use bluebell::{Completion, Data, Destination, Error, Kind, PairNumber, Recv, Returned, Work};

use crate::checks::{Check, DataForm, Message, Op, mix};
use crate::failure::{Problem, ensure, same};
use crate::pair_type::{Operation, TestedType};
use crate::test_memory::{BUFFER_BYTES as N, Payloads, Placement, TestMemory};

/// The messages of one check.
pub(crate) struct Messages<'a> {
    pub(crate) check: &'a Check,
    pub(crate) memory: &'a mut TestMemory,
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
    pub(crate) fn prepare_send(&mut self, number: u32) -> Result<(), Error> {
        let message = self.check.message(number);
        let (memory, payload) = (&mut *self.memory, Some(self.payloads.of(&message)));
        let (local, target) = (Placement::local(&message), Placement::target(&message));
        match message.op {
            Op::Send => memory.prepare(local, payload),
            Op::Write if message.fenced => memory.prepare(target, None),
            Op::Write => memory
                .prepare(local, payload)
                .and(memory.prepare(target, None)),
            Op::Read => memory
                .prepare(local, None)
                .and(memory.prepare(target, payload)),
            Op::FetchAdd | Op::CompareSwap => memory.set_word(target, atomic(&message)[0]),
        }
    }

    pub(crate) fn prepare_recv<T: TestedType>(&mut self, number: u32) -> Result<(), Error> {
        let place = self.receive_place::<T>(&self.check.message(number));
        match self.check.op {
            Op::Send => self.memory.prepare(place, None),
            _ => Ok(()),
        }
    }

    pub(crate) fn work<T: TestedType>(&self, number: u32) -> Result<Work<'_, T, N>, Problem> {
        let message = self.check.message(number);
        let work = T::work(self.operation(&message)?, self.to);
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

    fn operation(&self, message: &Message) -> Result<Operation<'_>, Problem> {
        let (memory, payload) = (&*self.memory, self.payloads.of(message));
        let (local, target) = (Placement::local(message), Placement::target(message));
        let (inline, [_, operand, _]) = (self.check.local == DataForm::Inline, atomic(message));
        Ok(match message.op {
            Op::Send if inline => Operation::SendInline(payload),
            Op::Send => Operation::Send(memory.data(local, Some(payload))?),
            Op::Write if inline => Operation::WriteInline(payload, memory.remote(target)),
            Op::Write => {
                Operation::Write(memory.data(local, Some(payload))?, memory.remote(target))
            }
            Op::Read => Operation::Read(memory.data(local, None)?, memory.remote(target)),
            Op::FetchAdd => Operation::FetchAdd {
                result: memory.buffer()?,
                at: memory.remote_word(target),
                add: operand,
            },
            Op::CompareSwap => Operation::CompareSwap {
                result: memory.buffer()?,
                at: memory.remote_word(target),
                compare: compare(message),
                swap: operand,
            },
        })
    }

    pub(crate) fn recv<T: TestedType>(&self, number: u32) -> Result<Recv<'_, N>, Problem> {
        let message = self.check.message(number);
        let data = match message.op {
            Op::Send => self.memory.data(self.receive_place::<T>(&message), None)?,
            _ => Data::none(),
        };
        Ok(Recv::new(data).id(number.into()))
    }

    fn receive_place<T: TestedType>(&self, message: &Message) -> Placement {
        Placement::receive(message, self.check.receive, T::HEADER_BYTES)
    }

    /// Checks a send's completion. `in_time` says whether it is still worth waiting for data.
    pub(crate) fn sent<T: TestedType>(
        &mut self,
        number: u32,
        done: Completion<N>,
        mut in_time: impl FnMut() -> bool,
    ) -> Result<(), Problem> {
        succeeded(&done, number, Kind::Send)?;
        let (message, mut returned) = (self.check.message(number), done.into_memory());
        let (payload, target) = (self.payloads.of(&message), Placement::target(&message));
        match (message.op, &mut returned) {
            (Op::Send | Op::Write, _) if self.check.is_received() => {}
            (Op::Send | Op::Write, _) => {
                // With no acknowledgement, a WRITE completes when it leaves, not when it lands.
                while let Err(problem) = self.memory.verify(target, payload) {
                    if T::TRANSPORT == Transport::Rc || !in_time() {
                        return Err(problem);
                    }
                }
            }
            (Op::Read, returned) => {
                let local = Placement::local(&message);
                self.memory.verify_returned(local, returned, payload)?;
            }
            (Op::FetchAdd | Op::CompareSwap, Returned::Buffer(result)) => {
                let [before, _, after] = atomic(&message);
                let result = u64::from_ne_bytes(result.as_chunks().0[0]);
                same("the atomic's result", result, before)?;
                same("the word that it left", self.memory.word(target)?, after)?;
            }
            _ => return Err(Problem::Other("the atomic's buffer did not come back")),
        }
        self.memory.recycle(returned)
    }

    /// Checks a receive's completion.
    pub(crate) fn received<T: TestedType>(
        &mut self,
        number: u32,
        done: Completion<N>,
    ) -> Result<(), Problem> {
        let message = self.check.message(number);
        let (kind, place) = match message.op {
            Op::Send => (Kind::Recv, self.receive_place::<T>(&message)),
            _ => (Kind::RecvWrite, Placement::target(&message)),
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
        self.memory
            .verify_returned(place, &mut returned, self.payloads.of(&message))?;
        self.memory.recycle(returned)
    }
}
