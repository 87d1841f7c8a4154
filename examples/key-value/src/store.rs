//! What the server's cores share, and what outlasts a reset of the card.

use core::num::NonZeroU16;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bluebell::{Access, Array, Completion, Driver, Link, Nic, Pair, Rc, Recv, Region, Work};
use spin::Mutex;

use crate::protocol::{FULL, MALFORMED, STORED, places};
use crate::{Entry, Error};

/// The first core runs [`serve`](crate::serve), and the other [`Store::poll`].
pub const CORES: usize = 2;
/// One more is rejected.
pub const MOST_CLIENTS: usize = 100;
const N: usize = Entry::BYTES;

/// The table, and a seat for each client. The cores have the seats by turns.
pub struct Store<D: Driver> {
    pub(crate) table: Mutex<Region>,
    pub(crate) entries: NonZeroU16,
    pub(crate) seats: Array<Seat<D>>,
}

pub(crate) struct Seat<D: Driver> {
    /// Only the seat's own core takes this lock, except as a client comes or goes.
    pub(crate) link: Mutex<Option<Link<D, Rc, N>>>,
    pub(crate) has_failed: AtomicBool,
}

impl<D: Driver> Store<D> {
    /// An empty table with room for `entries` keys.
    pub async fn new(nic: &Nic<D>, entries: NonZeroU16) -> Result<Self, Error> {
        let block = nic.memory().block(usize::from(entries.get()) * N)?;
        let domain = nic.create_domain().await?;
        Ok(Self {
            table: Mutex::new(nic.register(&domain, block, Access::LOCAL).await?),
            entries,
            seats: nic.memory().array(MOST_CLIENTS, |_| Seat {
                link: Mutex::new(None),
                has_failed: AtomicBool::new(false),
            })?,
        })
    }

    /// Answers the puts of that core's clients. It never waits for the card.
    pub fn poll(&self, core: usize) {
        for seat in self.seats.iter().skip(core).step_by(CORES) {
            if let Some(Link { pair, cq }) = &mut *seat.link.lock() {
                let mut is_well = true;
                let polled = cq.poll(|done| is_well &= self.answer(done, pair).is_ok());
                if !is_well || polled.is_err() {
                    seat.has_failed.store(true, Relaxed);
                }
            }
        }
    }

    /// Resets the card, failed or not, and keeps the table. The other cores may go on polling.
    pub async fn reset_card(&self, nic: Nic<D>) -> Result<Nic<D>, Error> {
        let (memory, board) = (nic.memory(), nic.close().await?);
        self.seats.iter().for_each(|seat| *seat.link.lock() = None);
        let nic = Nic::open(board, memory).await?;
        let domain = nic.create_domain().await?;
        nic.renew(&mut self.table.lock(), &domain).await?;
        Ok(nic)
    }

    fn answer(&self, mut done: Completion<N>, pair: &mut Pair<D, Rc, N>) -> Result<(), Error> {
        done.check()?;
        // An answer is inline, so only a put's completion has a buffer.
        if let Some(buffer) = done.take_buffer() {
            let answer = [self.put(&buffer[..done.bytes()])?];
            pair.post_recv([Recv::new(buffer)])?;
            pair.post([Work::send_inline(&answer)])?;
        }
        Ok(())
    }

    fn put(&self, message: &[u8]) -> Result<u8, Error> {
        let Some(entry) = Entry::parse(message).filter(|entry| !entry.is_unused()) else {
            return Ok(MALFORMED);
        };
        let (mut table, mut old) = (self.table.lock(), [0; N]);
        for place in places(self.entries, entry.key()) {
            table.read(place, &mut old)?;
            if Entry::parse(&old).is_none_or(|old| old.is_unused() || old.key() == entry.key()) {
                table.write(place, entry.as_bytes())?;
                return Ok(STORED);
            }
        }
        Ok(FULL)
    }
}
