//! The access registers for link modes, port counters and the node's description.

use super::layout::{node_desc, ppcnt, ptys};
use crate::mlx5::port_registers::Register;
use crate::mlx5::{Mlx5, PORT};
use crate::violation::{Violation, require};

const PROTO_ETHERNET: u32 = 4;
/// The one link mode: 100GBASE-CR4.
const LINK_MODE: u32 = 1 << 20;

pub(in crate::mlx5) const REGISTERS: &[Register] = &[
    Register {
        name: "PTYS",
        id: 0x5004,
        len: 0x40,
        fields: ptys::FIELDS,
        access: link_modes,
    },
    Register {
        name: "PPCNT",
        id: 0x5008,
        len: 0x100,
        fields: ppcnt::FIELDS,
        access: port_counters,
    },
    Register {
        name: "NODE_DESC",
        id: 0x6001,
        len: 0x40,
        fields: node_desc::FIELDS,
        access: description,
    },
];

fn link_modes(card: &mut Mlx5, value: &mut [u8], write: bool) -> Result<(), Violation> {
    ptys::LOCAL_PORT.checked(value, "1", |port| port == 1)?;
    ptys::PROTO_MASK.checked(value, "4 (Ethernet)", |mask| mask == PROTO_ETHERNET)?;
    if write {
        ptys::ETH_PROTO_ADMIN.checked(value, "the one link mode", |modes| modes == LINK_MODE)?;
    }
    ptys::ETH_PROTO_CAPABILITY.set(value, LINK_MODE);
    ptys::ETH_PROTO_ADMIN.set(value, LINK_MODE);
    ptys::ETH_PROTO_OPER.set(
        value,
        u32::from(card.machine.ports[PORT].is_up()) * LINK_MODE,
    );
    Ok(())
}

fn port_counters(card: &mut Mlx5, value: &mut [u8], _: bool) -> Result<(), Violation> {
    ppcnt::LOCAL_PORT.checked(value, "1", |port| port == 1)?;
    let (group, port) = (ppcnt::GRP.get(value), &card.machine.ports[PORT]);
    require!(group == 0, Unimplemented, "counter group {group:#x}");
    ppcnt::A_FRAMES_TRANSMITTED_OK.set(value, port.sent.frames);
    ppcnt::A_OCTETS_TRANSMITTED_OK.set(value, port.sent.octets);
    ppcnt::A_FRAMES_RECEIVED_OK.set(value, port.received.frames);
    ppcnt::A_OCTETS_RECEIVED_OK.set(value, port.received.octets);
    Ok(())
}

fn description(card: &mut Mlx5, value: &mut [u8], write: bool) -> Result<(), Violation> {
    let kept = &mut card.resources.node_description;
    if write {
        *kept = value.to_vec();
    }
    kept.resize(value.len(), 0);
    value.copy_from_slice(kept);
    Ok(())
}
