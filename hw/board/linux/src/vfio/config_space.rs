//! A function's configuration space as VFIO shows it, and its resets.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;
use std::{io, thread};

use bluebell::platform::{PlatformError, Reset};
use rustix::io::Errno;

use super::ioctl::Request;
use super::wait::wait_for;

const COMMAND: u8 = 0x04;
/// VFIO answers for the vendor's id itself, but reads this from the function.
const CLASS: u8 = 0x0a;
const CAPABILITIES: u8 = 0x34;
const MOST_CAPABILITIES: usize = 48;
const PCI_EXPRESS: u8 = 0x10;
const DEVICE_CONTROL: u8 = 0x08;

const MEMORY_SPACE: u16 = 1 << 1;
const BUS_MASTER: u16 = 1 << 2;
const INTERRUPT_DISABLE: u16 = 1 << 10;

const TIME_IN_CHIP_RESET: Duration = Duration::from_secs(1);
const TIME_TO_RETURN: Duration = Duration::from_secs(60);
/// Linux does not reset a function while another task holds its lock.
const TIME_TO_UNLOCK: Duration = Duration::from_secs(2);

pub(super) struct ConfigSpace<'a> {
    device: &'a File,
    start: u64,
}

impl<'a> ConfigSpace<'a> {
    pub(super) fn new(device: &'a File, start: u64) -> Self {
        Self { device, start }
    }

    /// Memory decoding stays on: without it, a post on another core would end the process with SIGBUS.
    pub(super) fn allow_dma(&self, is_allowed: bool) -> io::Result<()> {
        if !self.answers() {
            return Err(io::Error::other("the function does not answer on PCI"));
        }
        let command = self.read(COMMAND)? & !BUS_MASTER | MEMORY_SPACE | INTERRUPT_DISABLE;
        self.write(COMMAND, command | if is_allowed { BUS_MASTER } else { 0 })
    }

    /// Resets the function, and lets it reach memory. If that fails, its DMA stays off.
    pub(super) fn reset(&self, how: Reset<'_>) -> Result<(), PlatformError> {
        let reset = || {
            self.allow_dma(false)?;
            match how {
                Reset::FunctionLevel => self.reset_through_linux()?,
                Reset::Chip(start) => self.reset_chip(start)?,
            }
            self.allow_dma(true)
        };
        reset().map_err(|error| {
            log::warn!("the function cannot be reset: {error}");
            PlatformError(match Errno::from_io_error(&error) {
                Some(Errno::INVAL) => "Linux knows no way to reset this function",
                _ => "the function did not return from reset",
            })
        })
    }

    /// Linux saves and restores the configuration space itself.
    fn reset_through_linux(&self) -> io::Result<()> {
        let reset = wait_for(TIME_TO_UNLOCK, || {
            // SAFETY: the request takes no argument, and a reset only ends activity.
            let outcome = unsafe { Request::DeviceReset.with_number(self.device, 0) };
            (outcome != Err(Errno::AGAIN)).then_some(outcome)
        });
        Ok(reset.unwrap_or(Err(Errno::AGAIN)).map(drop)?)
    }

    /// This is what Linux's own driver does in a virtual machine that has been given such a card.
    fn reset_chip(&self, start: &dyn Fn()) -> io::Result<()> {
        let control = self.device_control()?;
        let saved = [
            (control, self.read(control)?),
            (COMMAND, self.read(COMMAND)?),
        ];
        start();
        thread::sleep(TIME_IN_CHIP_RESET);
        wait_for(TIME_TO_RETURN, || self.answers().then_some(())).ok_or(io::ErrorKind::TimedOut)?;
        // At the write to the command register, VFIO sees that the BARs are gone, and restores them.
        (saved.into_iter()).try_for_each(|(offset, value)| self.write(offset, value))
    }

    /// The offset of the PCI Express capability's Device Control register.
    fn device_control(&self) -> io::Result<u8> {
        let [mut offset, _] = self.read(CAPABILITIES)?.to_le_bytes();
        for _ in 0..MOST_CAPABILITIES {
            if offset == 0 {
                break;
            }
            let [id, next] = self.read(offset & !3)?.to_le_bytes();
            if let (PCI_EXPRESS, Some(control)) = (id, (offset & !3).checked_add(DEVICE_CONTROL)) {
                return Ok(control);
            }
            offset = next;
        }
        Err(io::Error::other("it has no PCI Express capability"))
    }

    fn answers(&self) -> bool {
        self.read(CLASS).is_ok_and(|class| class != u16::MAX)
    }

    fn read(&self, offset: u8) -> io::Result<u16> {
        let mut bytes = [0; 2];
        (self.device).read_exact_at(&mut bytes, self.start + u64::from(offset))?;
        Ok(u16::from_le_bytes(bytes))
    }

    fn write(&self, offset: u8, value: u16) -> io::Result<()> {
        (self.device).write_all_at(&value.to_le_bytes(), self.start + u64::from(offset))
    }
}
