//! The memory that the test's work requests name, which is checked when they complete.

use core::cell::RefCell;

use bluebell::{
    Access, Block, Buffer, Data, Domain, Driver, Error, KIB, List, Nic, Pool, Region, Remote,
    Returned,
};

use crate::checks::{DataForm, Message, mix};
use crate::failure::{Problem, ensure, same};
use crate::layout::Layout;

pub(crate) const BUFFER_BYTES: usize = 256;
/// The most messages that can use the region at once. Each has a slot at each end.
pub(crate) const SLOTS: u32 = 64;
/// Three packets of the largest MTU and a little more, in the most parts, with their guards.
const SLOT_BYTES: usize = 16 * KIB;
/// Prime, so that messages a ring or a counter apart are unlikely to share a payload.
const PAYLOADS: usize = 4093;

/// Every payload is a window onto one run of noise.
pub(crate) struct Payloads(Block);

impl Payloads {
    pub(crate) fn new(nic: &Nic<impl Driver>) -> Result<Self, Error> {
        let mut noise = nic.memory().block(PAYLOADS + SLOT_BYTES)?;
        for (index, byte) in (0..).zip(noise.iter_mut()) {
            *byte = (mix(index) >> 32) as u8;
        }
        Ok(Self(noise))
    }

    pub(crate) fn of(&self, message: &Message) -> &[u8] {
        &self.0[message.seed as usize % PAYLOADS..][..message.len]
    }
}

/// One message's memory at one end.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    form: DataForm,
    layout: Layout,
    /// Where its slot starts in the region.
    offset: usize,
}

impl Placement {
    /// At the end that posts the request. A fenced WRITE sends what the READ before it fetched.
    pub(crate) fn local(message: &Message) -> Self {
        let number = message.number - u32::from(message.fenced);
        Self::new(message, message.local, 2 * (number % SLOTS), 0)
    }

    /// In a receive, after `header` bytes.
    pub(crate) fn receive(message: &Message, form: DataForm, header: usize) -> Self {
        Self::new(message, form, 2 * (message.number % SLOTS) + 1, header)
    }

    /// Where a WRITE, a READ or an atomic goes.
    pub(crate) fn target(message: &Message) -> Self {
        Self::receive(message, DataForm::Parts(1), 0)
    }

    fn new(message: &Message, form: DataForm, slot: u32, header: usize) -> Self {
        let parts = match form {
            DataForm::Parts(parts) => parts as usize,
            DataForm::Buffer | DataForm::Inline => 1,
        };
        Self {
            form,
            layout: Layout {
                header,
                payload: message.len,
                parts,
            },
            offset: slot as usize * SLOT_BYTES,
        }
    }
}

/// How much memory a selection of checks needs.
#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    /// [`SLOTS`], or fewer if no check sends more messages than this.
    pub(crate) slots: u32,
    pub(crate) buffers: u32,
    /// The most parts in a scatter-gather list.
    pub(crate) list_parts: u8,
}

/// A memory region that is divided into slots, with pools of buffers and of lists.
pub(crate) struct TestMemory {
    region: Region,
    // A batch borrows the region while it is built, and takes from these meanwhile.
    buffers: RefCell<Pool<Buffer<BUFFER_BYTES>>>,
    lists: RefCell<Pool<List<BUFFER_BYTES>>>,
    /// The region is reached by copy alone.
    scratch: Block,
}

impl TestMemory {
    pub(crate) async fn new(
        nic: &Nic<impl Driver>,
        domain: &Domain,
        access: Access,
        capacity: Capacity,
    ) -> Result<Self, Error> {
        let (memory, slots) = (nic.memory(), 2 * capacity.slots as usize);
        Ok(Self {
            buffers: memory.buffers(capacity.buffers as usize)?.into(),
            lists: memory.lists(slots, capacity.list_parts)?.into(),
            scratch: memory.block(SLOT_BYTES)?,
            region: nic
                .register(domain, memory.block(slots * SLOT_BYTES)?, access)
                .await?,
        })
    }

    /// Revokes the region, and checks that every buffer and list is back in its pool.
    pub(crate) async fn close(self, nic: &Nic<impl Driver>) -> Result<(), Problem> {
        nic.revoke(self.region).await?;
        let (buffers, lists) = (self.buffers.into_inner(), self.lists.into_inner());
        let out = buffers.capacity() - buffers.available() + lists.capacity() - lists.available();
        same(
            "the number of buffers and lists not returned",
            out as u64,
            0,
        )
    }

    pub(crate) fn buffer(&self) -> Result<Buffer<BUFFER_BYTES>, Problem> {
        let buffer = self.buffers.borrow_mut().get();
        buffer.ok_or(Problem::Other("buffers are not coming back"))
    }

    /// Makes a place in the region hold `payload`, or be ready for it to arrive.
    pub(crate) fn prepare(
        &mut self,
        place: Placement,
        payload: Option<&[u8]>,
    ) -> Result<(), Error> {
        if !matches!(place.form, DataForm::Parts(_)) {
            return Ok(());
        }
        place.layout.fill(&mut self.scratch, payload);
        self.region
            .write(place.offset, &self.scratch[..place.layout.span()])
    }

    /// Checks a slot of the region.
    pub(crate) fn verify(&mut self, place: Placement, payload: &[u8]) -> Result<(), Problem> {
        self.region
            .read(place.offset, &mut self.scratch[..place.layout.span()])?;
        place.layout.verify(&mut self.scratch, payload)
    }

    /// Memory for a request: a place in the region as it was prepared, or else a buffer that holds
    /// `payload` or is ready for it to arrive.
    pub(crate) fn data(
        &self,
        place: Placement,
        payload: Option<&[u8]>,
    ) -> Result<Data<'_, BUFFER_BYTES>, Problem> {
        if place.form == DataForm::Buffer {
            let mut buffer = self.buffer()?;
            place.layout.fill(&mut *buffer, payload);
            return Ok(buffer.part(place.layout.ranges().next().unwrap_or_default()));
        }
        let mut parts = (place.layout.ranges()).map(|range| {
            self.region
                .part(place.offset + range.start..place.offset + range.end)
        });
        if place.layout.parts == 1 {
            return Ok(parts.next().unwrap_or_else(Data::none));
        }
        let list = self.lists.borrow_mut().get();
        let mut list = list.ok_or(Problem::Other("lists are not coming back"))?;
        let pushed = parts.try_for_each(|part| list.push(part));
        ensure(pushed.is_ok(), "a list refused a part")?;
        Ok(list.into())
    }

    /// Checks that `payload` has arrived in the memory that a completion returned.
    pub(crate) fn verify_returned(
        &mut self,
        place: Placement,
        returned: &mut Returned<BUFFER_BYTES>,
        payload: &[u8],
    ) -> Result<(), Problem> {
        match returned {
            Returned::Buffer(buffer) => place.layout.verify(&mut **buffer, payload),
            _ => self.verify(place, payload),
        }
    }

    /// Puts a buffer or a list back in its pool.
    pub(crate) fn recycle(&self, returned: Returned<BUFFER_BYTES>) -> Result<(), Problem> {
        let ours = match returned {
            Returned::Buffer(buffer) => self.buffers.borrow_mut().put(buffer).is_ok(),
            Returned::List(mut list) => {
                while list.pop().is_some() {}
                self.lists.borrow_mut().put(list).is_ok()
            }
            _ => true,
        };
        ensure(ours, "a completion returned memory that was never posted")
    }

    /// The first payload byte of a slot, as a peer names it.
    pub(crate) fn remote(&self, place: Placement) -> Remote {
        let start = place.layout.ranges().next().unwrap_or_default().start;
        self.region.remote().offset((place.offset + start) as u64)
    }

    /// The word at the start of a slot, as a peer names it.
    pub(crate) fn remote_word(&self, place: Placement) -> Remote {
        self.region.remote().offset(place.offset as u64)
    }

    pub(crate) fn set_word(&mut self, place: Placement, value: u64) -> Result<(), Error> {
        self.region.store(place.offset, value)
    }

    pub(crate) fn word(&self, place: Placement) -> Result<u64, Error> {
        self.region.load(place.offset)
    }
}
