//! What differs between the types of pair.

use bluebell::{
    Access, Buffer, Connected, Connection, Data, Destination, Driver, Error, Nic, Pair, PairType,
    QKey, Rc, Remote, Uc, Ud, Work,
};

use crate::store::BUFFER_BYTES as N;

pub(crate) const QKEY: QKey = QKey(0x0b1e_be11);

/// A request of any type of pair.
pub(crate) enum Order<'a> {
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

pub(crate) trait Flavour: PairType {
    /// What a receive holds ahead of the payload.
    const HEADER_BYTES: usize = 0;
    /// The rights that its operations need.
    const ACCESS: Access;

    /// `None` if this type has no such operation.
    fn work<'a>(order: Order<'a>, to: &'a Destination) -> Option<Work<'a, Self, N>>;

    async fn start<D: Driver>(
        nic: &Nic<D>,
        pair: &mut Pair<D, Self, N>,
        connection: Connection,
    ) -> Result<(), Error>;
}

fn connected_work<T: Connected>(order: Order<'_>) -> Option<Work<'_, T, N>> {
    match order {
        Order::Send(data) => Some(Work::send(data)),
        Order::SendInline(bytes) => Some(Work::send_inline(bytes)),
        Order::Write(data, to) => Some(Work::write(data, to)),
        Order::WriteInline(bytes, to) => Some(Work::write_inline(bytes, to)),
        Order::Read(..) | Order::FetchAdd { .. } | Order::CompareSwap { .. } => None,
    }
}

impl Flavour for Rc {
    const ACCESS: Access = Access::ALL;

    fn work<'a>(order: Order<'a>, _: &'a Destination) -> Option<Work<'a, Self, N>> {
        match order {
            Order::Read(data, from) => Some(Work::read(data, from)),
            Order::FetchAdd { result, at, add } => Some(Work::fetch_add(result, at, add)),
            Order::CompareSwap {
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

impl Flavour for Uc {
    const ACCESS: Access = Access::WRITE;

    fn work<'a>(order: Order<'a>, _: &'a Destination) -> Option<Work<'a, Self, N>> {
        connected_work(order)
    }

    async fn start<D: Driver>(
        nic: &Nic<D>,
        pair: &mut Pair<D, Self, N>,
        connection: Connection,
    ) -> Result<(), Error> {
        nic.connect(pair, connection).await
    }
}

impl Flavour for Ud {
    const HEADER_BYTES: usize = Ud::HEADER_BYTES;
    const ACCESS: Access = Access::LOCAL;

    fn work<'a>(order: Order<'a>, to: &'a Destination) -> Option<Work<'a, Self, N>> {
        match order {
            Order::Send(data) => Some(Work::send_to(data, to)),
            Order::SendInline(bytes) => Some(Work::send_inline_to(bytes, to)),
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
