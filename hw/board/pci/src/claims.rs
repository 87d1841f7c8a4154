//! Which functions have an owner.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use bluebell::platform::{Bar, PciAddress};
use bluebell_handoff::Sbdf;

use crate::address::address_of;
use crate::header::{self, BARS, BUS_MASTER, INTERRUPT_DISABLE, MEMORY_SPACE, SavedHeader};
use crate::reset::SavedExpress;
use crate::{BoardError, Bus, FunctionInfo};

/// The most functions that one firmware can claim.
pub const MOST_CLAIMS: usize = 64;

const FREE: u64 = u64::MAX;

/// The functions of one bus that have been claimed. A claim is never given up.
///
/// It takes no lock, so a panic or an exception can read it whatever was interrupted.
#[derive(Debug)]
pub struct Claims([AtomicU64; MOST_CLAIMS]);

/// A function that has an owner. Its BARs are switched on, and it gets DMA when it is reset.
#[derive(Debug)]
pub struct Claim<'a> {
    pub(crate) claims: &'a Claims,
    pub(crate) info: FunctionInfo,
    bars: [Range<usize>; BARS],
    // Saved once, since a function that has failed may have lost them by the time that it is reset.
    pub(crate) header: SavedHeader,
    pub(crate) express: Option<SavedExpress>,
}

impl Claims {
    /// No function is claimed.
    #[expect(clippy::new_without_default, reason = "it is made for a static")]
    pub const fn new() -> Self {
        Self([const { AtomicU64::new(FREE) }; _])
    }

    /// Claims the function at `address`: stops its DMA, sizes its BARs and opens the bridges above
    /// it. A function that is refused is not touched.
    pub fn claim(&self, bus: &impl Bus, address: PciAddress) -> Result<Claim<'_>, BoardError> {
        // A function may answer at addresses that are not its own, and the list leaves those out.
        let info = FunctionInfo::all(bus).find(|info| info.address == address);
        let info = info.ok_or(BoardError::NoFunctionAt(address))?;
        if info.is_bridge(bus) {
            return Err(BoardError::Bridge(address));
        }
        let function = info.sbdf();
        if !bus.machine().is_coherent_at(function) {
            return Err(BoardError::NotCoherent);
        }
        if !header::has_registers(bus, function) {
            return Err(BoardError::NoRegisters(address));
        }
        self.record(function)?;

        let bars = header::size_bars(bus, function);
        // SAFETY: each BAR is where UEFI put it, and only bridges get bus mastering.
        unsafe {
            header::change_command(bus, function, MEMORY_SPACE | INTERRUPT_DISABLE, 0);
            // UEFI commonly leaves bus mastering off in bridges, which then drop the function's DMA.
            // Functions share bridges, so nothing closes one again.
            for bridge in bus.bridges(function) {
                header::change_command(bus, bridge, MEMORY_SPACE | BUS_MASTER, 0);
            }
        }
        Ok(Claim {
            claims: self,
            info,
            bars,
            header: SavedHeader::read(bus, function),
            express: SavedExpress::read(bus, function),
        })
    }

    /// Keeps every claimed function away from memory.
    pub fn stop_all_dma(&self, bus: &impl Bus) {
        (self.functions()).for_each(|function| header::stop_dma(bus, function));
    }

    /// Entries fill in order and never change, so two cores that claim one function meet at one entry.
    fn record(&self, function: Sbdf) -> Result<(), BoardError> {
        let key = u64::from(function.segment) << 16 | u64::from(function.routing_id);
        for entry in &self.0 {
            match entry.compare_exchange(FREE, key, Relaxed, Relaxed) {
                Ok(_) => return Ok(()),
                Err(other) if other == key => return Err(BoardError::Taken(address_of(function))),
                Err(_) => {}
            }
        }
        Err(BoardError::TooManyClaims)
    }

    pub(crate) fn functions(&self) -> impl Iterator<Item = Sbdf> {
        (self.0.iter().map(|entry| entry.load(Relaxed)))
            .take_while(|&key| key != FREE)
            .map(|key| Sbdf {
                segment: (key >> 16) as u16,
                routing_id: key as u16,
            })
    }
}

impl Claim<'_> {
    /// Where the function is, and what it is.
    pub fn info(&self) -> FunctionInfo {
        self.info
    }

    /// The physical addresses of a BAR. The range is empty unless it is a memory BAR with an address.
    pub fn bar(&self, Bar(index): Bar) -> Range<usize> {
        (self.bars.get(usize::from(index)).cloned()).unwrap_or_default()
    }
}
