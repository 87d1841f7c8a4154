//! Resetting a card, and putting back what UEFI had configured.

use core::array;
use core::time::Duration;

use bluebell::Family;
use bluebell::platform::{PlatformError, Reset};

use super::config_space::{read_u16, read_u32, write_u16, write_u32};
use super::header::{BAR0, COMMAND};
use super::{Function, VENDOR_ID};
use crate::clock::{sleep, wait_until};

const PCI_EXPRESS: u8 = 0x10;
const DEVICE_CAPABILITIES: u8 = 0x04;
const DEVICE_CONTROL: u8 = 0x08;
const DEVICE_STATUS: u8 = 0x0a;
const LINK_CONTROL: u8 = 0x10;
const DEVICE_CONTROL_2: u8 = 0x28;

const CAN_RESET: u32 = 1 << 28;
const INITIATE_RESET: u16 = 1 << 15;
const TRANSACTIONS_PENDING: u16 = 1 << 5;

const BARS: usize = 6;
const TIME_TO_DRAIN: Duration = Duration::from_millis(700);
/// The specification forbids touching the function sooner.
const TIME_IN_RESET: Duration = Duration::from_millis(100);
const TIME_IN_CHIP_RESET: Duration = Duration::from_secs(1);
const TIME_TO_RETURN: Duration = Duration::from_secs(60);

impl Function {
    /// Returns the function to its power-on state, but for what UEFI configured. DMA stays off.
    pub(crate) fn reset(self, how: Reset<'_>) -> Result<(), PlatformError> {
        self.stop_dma();
        let express = (self.capability(PCI_EXPRESS))
            .filter(|&at| at.checked_add(DEVICE_CONTROL_2).is_some())
            .ok_or(PlatformError("the card has no PCI Express capability"))?;

        // The reset is the cure for a function that never drains, so go on either way.
        wait_until(TIME_TO_DRAIN, || {
            read_u16(self, express + DEVICE_STATUS) & TRANSACTIONS_PENDING == 0
        });

        let bars: [_; BARS] = array::from_fn(|bar| BAR0 + 4 * bar as u8);
        let bars = bars.map(|offset| (offset, read_u32(self, offset)));
        let control = express + DEVICE_CONTROL;
        // Decoding comes back last, once the BARs are in place.
        let words = [
            control,
            express + LINK_CONTROL,
            express + DEVICE_CONTROL_2,
            COMMAND,
        ]
        .map(|offset| (offset, read_u16(self, offset)));

        match how {
            Reset::Chip(start) => {
                start();
                sleep(TIME_IN_CHIP_RESET);
            }
            Reset::FunctionLevel
                if read_u32(self, express + DEVICE_CAPABILITIES) & CAN_RESET == 0 =>
            {
                return Err(PlatformError("the card has no function-level reset"));
            }
            Reset::FunctionLevel => {
                // SAFETY: a reset only ends activity.
                unsafe { write_u16(self, control, read_u16(self, control) | INITIATE_RESET) };
                sleep(TIME_IN_RESET);
            }
        }
        if !wait_until(TIME_TO_RETURN, || {
            read_u16(self, VENDOR_ID) == Family::VENDOR_ID
        }) {
            return Err(PlatformError("the card did not return from reset"));
        }

        for (offset, value) in bars {
            // SAFETY: puts back what was there.
            unsafe { write_u32(self, offset, value) };
        }
        for (offset, value) in words {
            // SAFETY: puts back what was there, with bus mastering off.
            unsafe { write_u16(self, offset, value) };
        }
        Ok(())
    }
}
