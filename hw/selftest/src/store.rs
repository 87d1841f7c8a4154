//! The test's own memory: lent to requests, and checked when it comes back.

use bluebell::{
    Access, Block, Buffer, Data, Domain, Driver, Error, KIB, List, Nic, Pool, Region, Remote,
    Returned,
};

use crate::checks::{Form, Message, mix};
use crate::failure::{Problem, ensure, same};
use crate::layout::Layout;

pub(crate) const BUFFER_BYTES: usize = 256;
/// The messages that can use the region at once.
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
pub(crate) struct Place {
    form: Form,
    layout: Layout,
    /// Where its slot starts in the region.
    offset: usize,
}

impl Place {
    /// At the end that posts the request. A fenced WRITE sends what the READ before it fetched.
    pub(crate) fn local(message: &Message, form: Form) -> Self {
        let slot = (message.number - u32::from(message.fenced)) % SLOTS;
        Self::new(message, form, slot, 0)
    }

    /// In a receive, after `header` bytes.
    pub(crate) fn receive(message: &Message, form: Form, header: usize) -> Self {
        Self::new(message, form, SLOTS + message.number % SLOTS, header)
    }

    /// Where a WRITE, a READ or an atomic goes.
    pub(crate) fn target(message: &Message) -> Self {
        Self::receive(message, Form::Parts(1), 0)
    }

    fn new(message: &Message, form: Form, slot: u32, header: usize) -> Self {
        let parts = match form {
            Form::Parts(parts) => parts as usize,
            Form::Buffer | Form::Inline => 1,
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

pub(crate) struct Store {
    region: Region,
    buffers: Pool<Buffer<BUFFER_BYTES>>,
    lists: Pool<List<BUFFER_BYTES>>,
    /// The region is reached by copy alone.
    scratch: Block,
}

impl Store {
    pub(crate) async fn new(
        nic: &Nic<impl Driver>,
        domain: &Domain,
        access: Access,
        buffers: u32,
    ) -> Result<Self, Error> {
        let (memory, slots) = (nic.memory(), 2 * SLOTS as usize);
        Ok(Self {
            buffers: memory.buffers(buffers as usize)?,
            lists: memory.lists(slots, u8::MAX)?,
            scratch: memory.block(SLOT_BYTES)?,
            region: nic
                .register(domain, memory.block(slots * SLOT_BYTES)?, access)
                .await?,
        })
    }

    /// Revokes the region, and checks that everything lent has come back.
    pub(crate) async fn close(self, nic: &Nic<impl Driver>) -> Result<(), Problem> {
        nic.revoke(self.region).await?;
        let out = self.buffers.capacity() - self.buffers.available();
        let out = out + self.lists.capacity() - self.lists.available();
        same(
            "the number of buffers and lists not returned",
            out as u64,
            0,
        )
    }

    pub(crate) fn buffer(&mut self) -> Result<Buffer<BUFFER_BYTES>, Problem> {
        self.buffers
            .get()
            .ok_or(Problem::Other("buffers are not coming back"))
    }

    /// Makes a slot of the region hold `payload`, or be ready for it to arrive.
    pub(crate) fn paint(&mut self, place: Place, payload: Option<&[u8]>) -> Result<(), Error> {
        place.layout.paint(&mut self.scratch, payload);
        self.region
            .write(place.offset, &self.scratch[..place.layout.span()])
    }

    /// Checks a slot of the region.
    pub(crate) fn verify(&mut self, place: Place, payload: &[u8]) -> Result<(), Problem> {
        self.region
            .read(place.offset, &mut self.scratch[..place.layout.span()])?;
        place.layout.verify(&mut self.scratch, payload)
    }

    /// Memory for a request, holding `payload` or ready for it to arrive.
    pub(crate) fn lend(
        &mut self,
        place: Place,
        payload: Option<&[u8]>,
    ) -> Result<Data<BUFFER_BYTES>, Problem> {
        if place.form == Form::Buffer {
            let mut buffer = self.buffer()?;
            place.layout.paint(&mut *buffer, payload);
            return Ok(buffer.part(place.layout.ranges().next().unwrap_or_default()));
        }
        self.paint(place, payload)?;
        self.parts(place)
    }

    /// A slot of the region as it is.
    pub(crate) fn parts(&mut self, place: Place) -> Result<Data<BUFFER_BYTES>, Problem> {
        let mut parts = (place.layout.ranges()).map(|range| {
            self.region
                .part(place.offset + range.start..place.offset + range.end)
        });
        if place.layout.parts == 1 {
            return Ok(parts.next().unwrap_or_else(Data::none));
        }
        let mut list = self
            .lists
            .get()
            .ok_or(Problem::Other("lists are not coming back"))?;
        let pushed = parts.try_for_each(|part| list.push(part));
        ensure(pushed.is_ok(), "a list refused a part")?;
        Ok(list.into())
    }

    /// Checks that `payload` has arrived in what was lent for it.
    pub(crate) fn verify_returned(
        &mut self,
        place: Place,
        returned: &mut Returned<BUFFER_BYTES>,
        payload: &[u8],
    ) -> Result<(), Problem> {
        match returned {
            Returned::Buffer(buffer) => place.layout.verify(&mut **buffer, payload),
            _ => self.verify(place, payload),
        }
    }

    pub(crate) fn take_back(&mut self, returned: Returned<BUFFER_BYTES>) -> Result<(), Problem> {
        let ours = match returned {
            Returned::Buffer(buffer) => self.buffers.put(buffer).is_ok(),
            Returned::List(mut list) => {
                while list.pop().is_some() {}
                self.lists.put(list).is_ok()
            }
            _ => true,
        };
        ensure(ours, "a completion returned memory that was never posted")
    }

    /// The first payload byte of a slot, as a peer names it.
    pub(crate) fn remote(&self, place: Place) -> Remote {
        let start = place.layout.ranges().next().unwrap_or_default().start;
        self.region.remote().offset((place.offset + start) as u64)
    }

    /// Sets the word at the start of a slot, and names it.
    pub(crate) fn set_word(&mut self, place: Place, value: u64) -> Result<Remote, Error> {
        self.region.store(place.offset, value)?;
        Ok(self.region.remote().offset(place.offset as u64))
    }

    pub(crate) fn word(&self, place: Place) -> Result<u64, Error> {
        self.region.load(place.offset)
    }
}
