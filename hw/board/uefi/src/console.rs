//! The serial port that the configuration or ACPI names, or else the architecture's usual one.

use core::fmt;
use core::ptr::with_exposed_provenance_mut;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bluebell_handoff::Console;

use crate::paging::{self, Mapping};
use crate::{arch, machine};

// A 16550's registers, by number.
const DATA: u64 = 0;
const INTERRUPT_ENABLE: u64 = 1;
const DIVISOR_LOW: u64 = 0;
const DIVISOR_HIGH: u64 = 1;
const FIFO_CONTROL: u64 = 2;
const LINE_CONTROL: u64 = 3;
const MODEM_CONTROL: u64 = 4;
const LINE_STATUS: u64 = 5;

const DIVISOR_LATCH: u8 = 0x80;
const EIGHT_BITS: u8 = 0x03;
const FIFO_ENABLE: u8 = 0x01;
const DTR_AND_RTS: u8 = 0x03;
const HOLDING_EMPTY: u8 = 0x20;
const TRANSMITTER_EMPTY: u8 = 0x40;

// A PL011's data register is its first too.
const FLAGS: u64 = 6;
const FIFO_FULL: u8 = 0x20;

/// A read takes about a microsecond, and a full FIFO drains in a few milliseconds.
const MOST_POLLS: u32 = 100_000;

static IS_MAPPED: AtomicBool = AtomicBool::new(false);

fn chosen() -> Console {
    match machine::settings()
        .console
        .unwrap_or(machine::get().console)
    {
        Console::None => arch::USUAL_CONSOLE,
        console => console,
    }
}

pub(crate) fn init() {
    let console = chosen();
    let mapped = match console {
        Console::Bytes(base) | Console::Words(base) | Console::Pl011(base) => {
            // SAFETY: the machine, or whoever configured the image, says that a port is there.
            unsafe { paging::map(base as usize..base as usize + 32, Mapping::Uncached) }.is_ok()
        }
        Console::Port(_) | Console::None => true,
    };
    IS_MAPPED.store(mapped, Relaxed);
    // UEFI has set up the port that it names. Of the others, only one on a PC has a known clock.
    if matches!(console, Console::Port(_)) && console != machine::get().console {
        // The loader's last words may still be on their way.
        wait(|| read(console, LINE_STATUS) & TRANSMITTER_EMPTY != 0);
        let at_115200_baud = [
            (LINE_CONTROL, DIVISOR_LATCH),
            (DIVISOR_LOW, 1),
            (DIVISOR_HIGH, 0),
            (LINE_CONTROL, EIGHT_BITS),
            (INTERRUPT_ENABLE, 0),
            (FIFO_CONTROL, FIFO_ENABLE),
            (MODEM_CONTROL, DTR_AND_RTS),
        ];
        at_115200_baud
            .into_iter()
            .for_each(|(register, value)| set(console, register, value));
    }
}

pub(crate) fn write(bytes: &[u8]) {
    let console = if IS_MAPPED.load(Relaxed) {
        chosen()
    } else {
        Console::None
    };
    for &byte in bytes {
        wait(|| match console {
            Console::Pl011(_) => read(console, FLAGS) & FIFO_FULL == 0,
            _ => read(console, LINE_STATUS) & HOLDING_EMPTY != 0,
        });
        set(console, DATA, byte);
    }
}

/// Gives up in the end: a stuck port must not stop the firmware.
fn wait(is_done: impl Fn() -> bool) {
    (0..MOST_POLLS).any(|_| is_done());
}

fn at<T>(base: u64, register: u64) -> *mut T {
    with_exposed_provenance_mut(base as usize + register as usize * size_of::<T>())
}

fn read(console: Console, register: u64) -> u8 {
    // SAFETY: the port's registers are mapped, and a UART does no DMA.
    unsafe {
        match console {
            #[cfg(target_arch = "x86_64")]
            Console::Port(base) => arch::Port((base + register) as u16).read(),
            Console::Bytes(base) => at::<u8>(base, register).read_volatile(),
            Console::Words(base) | Console::Pl011(base) => {
                at::<u32>(base, register).read_volatile() as u8
            }
            _ => u8::MAX,
        }
    }
}

fn set(console: Console, register: u64, value: u8) {
    // SAFETY: as in `read`.
    unsafe {
        match console {
            #[cfg(target_arch = "x86_64")]
            Console::Port(base) => arch::Port((base + register) as u16).write(value),
            Console::Bytes(base) => at::<u8>(base, register).write_volatile(value),
            Console::Words(base) | Console::Pl011(base) => {
                at::<u32>(base, register).write_volatile(value.into())
            }
            _ => {}
        }
    }
}

/// Plain text, between the log's frames, kept to one line.
pub(crate) struct Text;

impl fmt::Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().for_each(|byte| write(&[byte.max(b' ')]));
        Ok(())
    }
}
