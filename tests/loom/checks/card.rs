//! The benchmark's null card, with a send doorbell and a reset that loom sees.

use core::model::touch;
use core::net::Ipv4Addr;
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::{Ordering::SeqCst, fence};
use core::time::Duration;
use std::sync::{Mutex, OnceLock};

use bluebell::platform::{
    Bar, BusAddress, Caching, Mmio, Platform, PlatformError, Registers, Reset,
};
use bluebell::{
    Address, Buffer, Connection, Cq, CqRequest, Dma, Domain, MIB, Memory, Mlx5, Nic, Ops, Pair,
    Pool, Rc, Request, Route, block_on,
};

use crate::null_card::NullCard;
use crate::null_mlx5::ConnectX5;

pub(crate) const BYTES: usize = 64;
pub(crate) const DEPTH: u32 = 2;

/// How many sends' doorbells have rung.
static DOORBELLS: Mutex<u32> = Mutex::new(0);

/// It must happen after each doorbell, or else before.
pub(crate) fn doorbells_so_far() -> u32 {
    touch(&DOORBELLS);
    *DOORBELLS.lock().unwrap()
}

/// Each run of a check gives back all that it took, so the next finds the same addresses.
pub(crate) fn memory() -> Memory {
    static DMA: Dma<{ 8 * MIB }> = Dma::new();
    static MEMORY: OnceLock<(Memory, usize)> = OnceLock::new();
    let take = || DMA.take().map(|it| (it, it.free_bytes())).unwrap();
    let &(memory, all) = MEMORY.get_or_init(take);
    assert_eq!(memory.free_bytes(), all, "the last run has leaked");
    memory
}

/// An open card with one connected pair.
pub(crate) struct Rig {
    pub(crate) pair: Pair<Mlx5<Card>, Rc, BYTES>,
    pub(crate) cq: Cq<Mlx5<Card>, BYTES>,
    pub(crate) pool: Pool<Buffer<BYTES>>,
    pub(crate) domain: Domain,
    pub(crate) route: Route,
    pub(crate) nic: Nic<Mlx5<Card>>,
    /// The card's registers, which must outlive the queues.
    pub(crate) card: Card,
}

impl Rig {
    pub(crate) fn new() -> Self {
        let memory = memory();
        let card = Card(NullCard::new(memory).unwrap().into());
        let open = async {
            let nic = Nic::open(card.clone(), memory).await?;
            let domain = nic.create_domain().await?;
            let address = Address::new(Ipv4Addr::new(192, 0, 2, 1));
            let source = nic.add_address(address).await?;
            let route = source.route(source.gid(), source.mac())?;
            let cq = nic.create_cq(CqRequest::new(16).pairs(4)).await?;
            // Two parts keep the receive ring short, and so the ways round it few.
            let request = Request::new().ops(Ops::Send).recv_sge(2);
            let request = request.depth(DEPTH).recv_depth(DEPTH);
            let (mut pair, _) = nic.create_pair(Rc, &domain, &cq, request).await?;
            let connection = Connection::new(route, pair.endpoint());
            nic.connect(&mut pair, connection).await?;
            let pool = memory.buffers(8)?;
            Ok::<_, bluebell::Error>(Self {
                pair,
                cq,
                pool,
                domain,
                route,
                nic,
                card,
            })
        };
        block_on(open).unwrap()
    }
}

#[derive(Clone)]
pub(crate) struct Card(std::rc::Rc<NullCard<ConnectX5>>);

impl Card {
    /// Completes the newest pair's request at `counter`: a send, or a receive of so many bytes.
    pub(crate) fn complete(&self, counter: u16, received: Option<u32>) {
        self.0.complete(self.0.newest_pair.get(), counter, received);
    }
}

// SAFETY: as for the null card.
unsafe impl Platform for Card {
    type Registers = Window;

    fn device_id(&self) -> u16 {
        self.0.device_id()
    }

    unsafe fn registers(
        &self,
        bar: Bar,
        range: Range<usize>,
        caching: Caching,
    ) -> Result<Window, PlatformError> {
        // SAFETY: the caller's promise.
        unsafe { self.0.registers(bar, range, caching) }.map(Window)
    }

    /// The fence stands for the time that a reset takes, which loom cannot count.
    fn reset(&self, how: Reset<'_>) -> Result<(), PlatformError> {
        fence(SeqCst);
        self.0.reset(how)
    }

    unsafe fn map(&self, memory: NonNull<[u8]>) -> Result<BusAddress, PlatformError> {
        // SAFETY: the caller's promise.
        unsafe { self.0.map(memory) }
    }

    unsafe fn unmap(&self, _: NonNull<[u8]>, _: BusAddress) {}

    fn now(&self) -> Duration {
        self.0.now()
    }

    fn entropy(&self) -> u64 {
        self.0.entropy()
    }
}

pub(crate) struct Window(Mmio);

// SAFETY: as for `Mmio`, to which each method passes its caller's promise.
unsafe impl Registers for Window {
    unsafe fn read32(&self, offset: usize) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { self.0.read32(offset) }
    }

    unsafe fn write32(&self, offset: usize, value: u32) {
        // SAFETY: the caller's promise.
        unsafe { self.0.write32(offset, value) }
    }

    /// Only a send's doorbell is this wide.
    unsafe fn write64(&self, offset: usize, value: u64) {
        touch(&DOORBELLS);
        *DOORBELLS.lock().unwrap() += 1;
        // SAFETY: the caller's promise.
        unsafe { self.0.write64(offset, value) }
    }
}
