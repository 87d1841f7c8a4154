//! The first serial port: a 16550 at 115200 baud, 8N1.

use super::port::Port;

const BASE: u16 = 0x3f8;
const TRANSMIT: Port = Port(BASE);
const INTERRUPT_ENABLE: Port = Port(BASE + 1);
const DIVISOR_LOW: Port = Port(BASE);
const DIVISOR_HIGH: Port = Port(BASE + 1);
const FIFO_CONTROL: Port = Port(BASE + 2);
const LINE_CONTROL: Port = Port(BASE + 3);
const MODEM_CONTROL: Port = Port(BASE + 4);
const LINE_STATUS: Port = Port(BASE + 5);

const DIVISOR_LATCH: u8 = 0x80;
const EIGHT_BITS: u8 = 0x03;
const FIFO_ENABLE: u8 = 0x01;
const DTR_AND_RTS: u8 = 0x03;
const HOLDING_EMPTY: u8 = 0x20;
const TRANSMITTER_EMPTY: u8 = 0x40;

/// A port read takes about a microsecond, and a full FIFO drains in under two milliseconds.
const MOST_POLLS: u32 = 100_000;

pub(super) fn init() {
    // The loader's last words may still be on their way.
    wait_for(TRANSMITTER_EMPTY);
    for (port, value) in [
        (LINE_CONTROL, DIVISOR_LATCH),
        (DIVISOR_LOW, 1),
        (DIVISOR_HIGH, 0),
        (LINE_CONTROL, EIGHT_BITS),
        (INTERRUPT_ENABLE, 0),
        (FIFO_CONTROL, FIFO_ENABLE),
        (MODEM_CONTROL, DTR_AND_RTS),
    ] {
        // SAFETY: these ports are the UART's or nobody's, and a UART does no DMA.
        unsafe { port.write_u8(value) };
    }
}

pub(crate) fn write(bytes: &[u8]) {
    for &byte in bytes {
        wait_for(HOLDING_EMPTY);
        // SAFETY: as in `init`.
        unsafe { TRANSMIT.write_u8(byte) };
    }
}

/// Gives up in the end: a stuck port must not stop the firmware.
fn wait_for(status: u8) {
    // SAFETY: as in `init`.
    (0..MOST_POLLS).any(|_| unsafe { LINE_STATUS.read_u8() } & status != 0);
}
