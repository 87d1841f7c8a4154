//! The access registers for link modes and the node's description.

use super::layout::{node_desc, ptys};
use crate::mlx5::port_registers::Register;
use crate::mlx5::{Mlx5, PORT};
use crate::violation::Violation;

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

fn description(card: &mut Mlx5, value: &mut [u8], write: bool) -> Result<(), Violation> {
    let kept = &mut card.resources.node_description;
    if write {
        *kept = value.to_vec();
    }
    kept.resize(value.len(), 0);
    value.copy_from_slice(kept);
    Ok(())
}
