//! What differs between the types of queue pair: RC, UC and UD.

use bluebell::{
    Access, Buffer, Connected, Connection, Data, Destination, Driver, Error, Nic, Pair, PairType,
    QKey, Rc, Remote, Uc, Ud, Work,
};

use crate::test_memory::BUFFER_BYTES as N;

pub(crate) const QKEY: QKey = QKey(0x0b1e_be11);

/// A work request, before it is made for one type of pair.
pub(crate) enum Operation<'a> {
    Send(Data<'a, N>),
    SendInline(&'a [u8]),
    Write(Data<'a, N>, Remote),
    WriteInline(&'a [u8], Remote),
    Read(Data<'a, N>, Remote),
    FetchAdd {
        result: Buffer<N>,
        at: Remote,
        add: u64,
    },
    CompareSwap {
        result: Buffer<N>,
        at: Remote,
        compare: u64,
        swap: u64,
    },
}

/// A type of queue pair that the self-test can drive.
pub(crate) trait TestedType: PairType {
    /// What a receive holds ahead of the payload.
    const HEADER_BYTES: usize = 0;
    /// The rights that its operations need.
    const ACCESS: Access;

    /// `None` if this type has no such operation.
    fn work<'a>(operation: Operation<'a>, to: &'a Destination) -> Option<Work<'a, Self, N>>;

    /// Makes the pair ready to send.
    async fn start<D: Driver>(
        nic: &Nic<D>,
        pair: &mut Pair<D, Self, N>,
        connection: Connection,
    ) -> Result<(), Error>;
}

fn connected_work<T: Connected>(operation: Operation<'_>) -> Option<Work<'_, T, N>> {
    match operation {
        Operation::Send(data) => Some(Work::send(data)),
        Operation::SendInline(bytes) => Some(Work::send_inline(bytes)),
        Operation::Write(data, to) => Some(Work::write(data, to)),
        Operation::WriteInline(bytes, to) => Some(Work::write_inline(bytes, to)),
        Operation::Read(..) | Operation::FetchAdd { .. } | Operation::CompareSwap { .. } => None,
    }
}

impl TestedType for Rc {
    const ACCESS: Access = Access::ALL;

    fn work<'a>(operation: Operation<'a>, _: &'a Destination) -> Option<Work<'a, Self, N>> {
        match operation {
            Operation::Read(data, from) => Some(Work::read(data, from)),
            Operation::FetchAdd { result, at, add } => Some(Work::fetch_add(result, at, add)),
            Operation::CompareSwap {
                result,
                at,
                compare,
                swap,
            } => Some(Work::compare_swap(result, at, compare, swap)),
            other => connected_work(other),
        }
    }

    async fn start<D: Driver>(
        nic: &Nic<D>,
        pair: &mut Pair<D, Self, N>,
        connection: Connection,
    ) -> Result<(), Error> {
        nic.connect(pair, connection).await
    }
}

impl TestedType for Uc {
    const ACCESS: Access = Access::WRITE;

    fn work<'a>(operation: Operation<'a>, _: &'a Destination) -> Option<Work<'a, Self, N>> {
        connected_work(operation)
    }

    async fn start<D: Driver>(
        nic: &Nic<D>,
        pair: &mut Pair<D, Self, N>,
        connection: Connection,
    ) -> Result<(), Error> {
        nic.connect(pair, connection).await
    }
}

impl TestedType for Ud {
    const HEADER_BYTES: usize = Ud::HEADER_BYTES;
    const ACCESS: Access = Access::LOCAL;

    fn work<'a>(operation: Operation<'a>, to: &'a Destination) -> Option<Work<'a, Self, N>> {
        match operation {
            Operation::Send(data) => Some(Work::send_to(data, to)),
            Operation::SendInline(bytes) => Some(Work::send_inline_to(bytes, to)),
            _ => None,
        }
    }

    async fn start<D: Driver>(
        nic: &Nic<D>,
        pair: &mut Pair<D, Self, N>,
        _: Connection,
    ) -> Result<(), Error> {
        nic.activate(pair, 1, QKEY).await
    }
}
