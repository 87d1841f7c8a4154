//! The registers that a ConnectX-6 Dx adds, and the timeouts that it states.

use super::layout::{cam, dtor, pcam, pcmr, qetcr, qtct, sbcam};
use crate::common::field::Field;
use crate::mlx5::Mlx5;
use crate::mlx5::port_registers::Register;
use crate::violation::{Violation, require};

/// A timeout's top bits give its unit.
const SECONDS: u32 = 1 << 29;
const MINUTES: u32 = 2 << 29;

// No source shows a card's timeouts. These differ from Linux's defaults, so that a test can tell.
pub(in crate::mlx5) const COMMAND_TIMEOUT: u32 = MINUTES | 2;
pub(in crate::mlx5) const INIT_TIMEOUT: u32 = SECONDS | 10;
const HEALTH_INTERVAL: u32 = 3000;
const RECLAIM_TIMEOUT: u32 = SECONDS | 8;

type Access = fn(&mut Mlx5, &mut [u8], bool) -> Result<(), Violation>;

const fn register(
    (name, id, len): (&'static str, u32, usize),
    fields: &'static [Field],
    access: Access,
) -> Register {
    Register {
        name,
        id,
        len,
        fields,
        access,
    }
}

pub(in crate::mlx5) const REGISTERS: &[Register] = &[
    register(("QETCR", 0x4005, 0x50), qetcr::FIELDS, schedule),
    register(("QTCT", 0x400a, 0x08), qtct::FIELDS, schedule),
    register(("QCAM", 0x4019, 0x48), cam::FIELDS, no_features),
    register(("PCMR", 0x5041, 0x0c), pcmr::FIELDS, no_features),
    register(("PCAM", 0x507f, 0x48), cam::FIELDS, port_features),
    register(("MCAM", 0x907f, 0x48), cam::FIELDS, no_features),
    register(("SBCAM", 0xb01f, 0x4c), cam::FIELDS, buffer_cells),
    register(("DTOR", 0xc00e, 0x40), dtor::FIELDS, timeouts),
];

fn check_read(write: bool) -> Result<(), Violation> {
    require!(!write, BadField, "it is read-only");
    Ok(())
}

fn no_features(_: &mut Mlx5, _: &mut [u8], write: bool) -> Result<(), Violation> {
    check_read(write)
}

fn port_features(card: &mut Mlx5, value: &mut [u8], write: bool) -> Result<(), Violation> {
    pcam::PPCNT.set(value, card.has_port_counters());
    check_read(write)
}

/// Packets take no time, so traffic classes have nothing to share out.
fn schedule(_: &mut Mlx5, _: &mut [u8], write: bool) -> Result<(), Violation> {
    require!(write, Unimplemented, "the schedule is not kept");
    Ok(())
}

fn buffer_cells(_: &mut Mlx5, value: &mut [u8], write: bool) -> Result<(), Violation> {
    sbcam::CAP_CELL_SIZE.set(value, 128u16);
    check_read(write)
}

fn timeouts(_: &mut Mlx5, value: &mut [u8], write: bool) -> Result<(), Violation> {
    dtor::HEALTH_POLL_TO.set(value, HEALTH_INTERVAL);
    dtor::RECLAIM_PAGES_TO.set(value, RECLAIM_TIMEOUT);
    check_read(write)
}
