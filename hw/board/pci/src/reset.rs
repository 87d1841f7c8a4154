//! Resetting one function, and putting back what UEFI had configured.
//!
//! A bridge's secondary bus is never reset, since that would reset every function below it.

use core::time::Duration;

use bluebell::platform::{PlatformError, Reset};
use bluebell_handoff::{Pci, Sbdf};

use crate::header::{self, BUS_MASTER};
use crate::{Bus, Claim};

const PCI_EXPRESS: u8 = 0x10;
const DEVICE_CAPABILITIES: u8 = 0x04;
const DEVICE_CONTROL: u8 = 0x08;
const DEVICE_STATUS: u8 = 0x0a;
const LINK_CONTROL: u8 = 0x10;
const DEVICE_CONTROL_2: u8 = 0x28;
const CONTROLS: [u8; 3] = [DEVICE_CONTROL, LINK_CONTROL, DEVICE_CONTROL_2];

const CAN_RESET: u32 = 1 << 28;
const INITIATE_RESET: u16 = 1 << 15;
const TRANSACTIONS_PENDING: u16 = 1 << 5;

const TIME_TO_DRAIN: Duration = Duration::from_millis(700);
/// The specification forbids touching the function sooner.
const TIME_IN_RESET: Duration = Duration::from_millis(100);
const TIME_IN_CHIP_RESET: Duration = Duration::from_secs(1);
const TIME_TO_RETURN: Duration = Duration::from_secs(60);

/// Where a function's PCI Express capability is, and the values of its [`CONTROLS`].
#[derive(Debug)]
pub(crate) struct SavedExpress {
    offset: u8,
    controls: [u16; 3],
}

impl SavedExpress {
    pub(crate) fn read(bus: &impl Pci, function: Sbdf) -> Option<Self> {
        let offset = header::capability(bus, function, PCI_EXPRESS)
            .filter(|&offset| offset.checked_add(DEVICE_CONTROL_2).is_some())?;
        let controls = CONTROLS.map(|control| bus.half(function, offset + control));
        Some(Self { offset, controls })
    }
}

impl Claim<'_> {
    /// Returns the function to its power-on state, but for what UEFI configured, and lets it reach
    /// memory. If that fails, its DMA stays off.
    pub fn reset(&self, bus: &impl Bus, how: Reset<'_>) -> Result<(), PlatformError> {
        let function = self.info.sbdf();
        header::stop_dma(bus, function);
        let express = (self.express.as_ref())
            .ok_or(PlatformError("the function has no PCI Express capability"))?;
        if !self.info.answers(bus) {
            return Err(PlatformError("the function does not answer on PCI"));
        }

        // The reset is the cure for a function that never drains, so go on either way.
        bus.wait_until(TIME_TO_DRAIN, || {
            bus.half(function, express.offset + DEVICE_STATUS) & TRANSACTIONS_PENDING == 0
        });
        let time_in_reset = self.start_reset(bus, express.offset, how)?;
        bus.wait_until(time_in_reset, || false);
        if !bus.wait_until(TIME_TO_RETURN, || self.info.answers(bus)) {
            return Err(PlatformError("the function did not return from reset"));
        }

        // SAFETY: this puts back what was there, and the reset has ended the function's old DMA.
        unsafe {
            for (control, value) in CONTROLS.into_iter().zip(express.controls) {
                bus.write_half(function, express.offset + control, value);
            }
            self.header.restore(bus, function);
            header::change_command(bus, function, BUS_MASTER, 0);
        }
        Ok(())
    }

    /// Returns how long the function must then be left alone.
    fn start_reset(
        &self,
        bus: &impl Bus,
        express: u8,
        how: Reset<'_>,
    ) -> Result<Duration, PlatformError> {
        let function = self.info.sbdf();
        match how {
            Reset::Chip(_) if self.shares_its_device() => Err(PlatformError(
                "resetting the chip would also reset another function that is claimed",
            )),
            Reset::Chip(start) => {
                start();
                Ok(TIME_IN_CHIP_RESET)
            }
            Reset::FunctionLevel => {
                if bus.word(function, express + DEVICE_CAPABILITIES) & CAN_RESET == 0 {
                    return Err(PlatformError("the function has no function-level reset"));
                }
                let control = bus.half(function, express + DEVICE_CONTROL) | INITIATE_RESET;
                // SAFETY: a reset only ends activity.
                unsafe { bus.write_half(function, express + DEVICE_CONTROL, control) };
                Ok(TIME_IN_RESET)
            }
        }
    }

    /// Whether another function of the same device is claimed.
    fn shares_its_device(&self) -> bool {
        let own = self.info.sbdf();
        let device = |function: Sbdf| (function.segment, function.routing_id >> 3);
        (self.claims.functions()).any(|other| other != own && device(other) == device(own))
    }
}
