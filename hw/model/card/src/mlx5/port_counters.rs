//! PPCNT, the register of the physical port's counters.

use super::function::Mode;
use super::port_registers::Register;
use super::{Mlx5, PORT};
use crate::common::field::layouts;
use crate::violation::{Violation, require, violation};

// A group's fields are at their places in the whole register.
layouts! {
    ppcnt { LOCAL_PORT 0x8 8, GRP 0x1a 6, PRIO_TC 0x3b 5, }
    ieee_802_3 {
        FRAMES_TRANSMITTED_OK 0x40 64, FRAMES_RECEIVED_OK 0x80 64, FCS_ERRORS 0xc0 64,
        OCTETS_TRANSMITTED_OK 0x140 64, OCTETS_RECEIVED_OK 0x180 64, FRAME_TOO_LONG_ERRORS 0x340 64,
        PAUSE_FRAMES_RECEIVED 0x480 64,
    }
    rfc_2863 { IF_OUT_DISCARDS 0x200 64, IF_OUT_ERRORS 0x240 64, }
    per_priority { RX_PAUSE 0x2c0 64, RX_PAUSE_DURATION 0x300 64, }
}

pub(super) const PPCNT: Register = Register {
    name: "PPCNT",
    id: 0x5008,
    len: 0x100,
    fields: ppcnt::FIELDS,
    access: read,
};

const IEEE_802_3: u32 = 0x00;
const RFC_2863: u32 = 0x01;
const RFC_2819: u32 = 0x02;
const PER_PRIORITY: u32 = 0x10;
const PER_TRAFFIC_CLASS: u32 = 0x11;
const PHYSICAL_LAYER: u32 = 0x12;
const TRAFFIC_CLASS_CONGESTION: u32 = 0x13;
const GIGABITS: u64 = 100;

impl Mlx5 {
    /// Only a card with PCAM has a way to keep them from a virtual function.
    pub(super) fn has_port_counters(&self) -> bool {
        self.mode != Mode::Virtual || !self.resources.caps.has_cx6_features
    }
}

fn read(card: &mut Mlx5, value: &mut [u8], write: bool) -> Result<(), Violation> {
    require!(
        card.has_port_counters(),
        Unimplemented,
        "PCAM does not offer it"
    );
    require!(!write, Unimplemented, "the counters cannot be cleared");
    ppcnt::LOCAL_PORT.checked(value, "1", |port| port == 1)?;
    let counted = &card.machine.ports[PORT].statistics;
    let (sent, received) = (counted.sent.total(), counted.received.total());
    let pauses = counted.pauses[ppcnt::PRIO_TC.at_most(value, 7)? as usize];
    let figures: &[_] = match ppcnt::GRP.get(value) {
        IEEE_802_3 => &[
            (ieee_802_3::FRAMES_TRANSMITTED_OK, sent.frames),
            (ieee_802_3::OCTETS_TRANSMITTED_OK, sent.octets),
            (ieee_802_3::FRAMES_RECEIVED_OK, received.frames),
            (ieee_802_3::OCTETS_RECEIVED_OK, received.octets),
            (ieee_802_3::FCS_ERRORS, counted.damaged),
            (ieee_802_3::FRAME_TOO_LONG_ERRORS, counted.received_too_long),
            (ieee_802_3::PAUSE_FRAMES_RECEIVED, counted.pause_frames),
        ],
        RFC_2863 => &[
            (rfc_2863::IF_OUT_DISCARDS, counted.unsent_without_link),
            (rfc_2863::IF_OUT_ERRORS, counted.unsent_too_long),
        ],
        PER_PRIORITY => &[
            (per_priority::RX_PAUSE, pauses.frames),
            (per_priority::RX_PAUSE_DURATION, pauses.micros(GIGABITS)),
        ],
        // `ethtool -S` reads these too.
        RFC_2819 | PER_TRAFFIC_CLASS | PHYSICAL_LAYER | TRAFFIC_CLASS_CONGESTION => &[],
        group => return Err(violation!(Unimplemented, "counter group {group:#x}")),
    };
    for &(field, count) in figures {
        field.set(value, count);
    }
    Ok(())
}
