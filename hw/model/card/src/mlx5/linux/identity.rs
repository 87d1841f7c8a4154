//! What the card says of itself and its port, and what a driver tells it to remember.

use super::layout::{node_desc, pfcc, pkey, ppcnt, ptys, query_adapter, query_pkey};
use crate::mlx5::Mlx5;
use crate::mlx5::command::{CONTEXT, Outcome};
use crate::mlx5::datapath::DEFAULT_PKEY;
use crate::mlx5::layout::{modify_vport, nic_vport, query_vport};
use crate::mlx5::port_registers::Register;
use crate::mlx5::vport::MODIFIED_CONTEXT;
use crate::violation::{require, violation};
use crate::wire::guid;
use crate::{FlowControl, Violation};

pub(super) const LOG_MAX_LIST: u32 = 10;

const MELLANOX_OUI: u32 = 0x02c9;
const BOARD_ID: &[u8; 16] = b"BLUEBELL_MODEL\0\0";
const PROTO_ETHERNET: u32 = 4;
/// The one link mode: 100GBASE-CR4.
const LINK_MODE: u32 = 1 << 20;
const INLINE_MODE_L2: u8 = 1;
/// Where a list follows the `nic_vport_context`, and the bytes of an entry.
const LIST: usize = 0x100;
const ENTRY_LEN: usize = 8;
const PROMISC_UC: u32 = 0b100;
const PROMISC_MC: u32 = 0b010;
const PROMISC_ALL: u32 = 0b001;

pub(in crate::mlx5) const REGISTERS: &[Register] = &[
    Register {
        name: "PTYS",
        id: 0x5004,
        len: 0x40,
        fields: ptys::FIELDS,
        access: link_modes,
    },
    Register {
        name: "PFCC",
        id: 0x5007,
        len: 0x20,
        fields: pfcc::FIELDS,
        access: flow_control,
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

/// The address lists and promiscuity are requests to the manager of the embedded switch.
#[derive(Default)]
pub(in crate::mlx5) struct Notes {
    description: Vec<u8>,
    /// Unicast, multicast and VLAN.
    lists: [Vec<u8>; 3],
    promiscuity: u32,
}

impl Notes {
    /// Whether the driver has asked for the frames that are sent to this address.
    pub(in crate::mlx5) fn asks_for(&self, mac: &[u8; 6]) -> bool {
        let kind = usize::from(mac[0] & 1);
        let mut listed = self.lists[kind].chunks(ENTRY_LEN);
        self.promiscuity & ([PROMISC_UC, PROMISC_MC][kind] | PROMISC_ALL) != 0
            || listed.any(|entry| entry.ends_with(mac))
    }

    pub(in crate::mlx5) fn is_promiscuous(&self) -> bool {
        self.promiscuity & (PROMISC_UC | PROMISC_ALL) != 0
    }

    /// A driver lists its own address first.
    pub(in crate::mlx5) fn first_unicast(&self) -> Option<[u8; 6]> {
        self.lists[0].get(..ENTRY_LEN)?.last_chunk().copied()
    }

    pub(in crate::mlx5) fn modify(&mut self, input: &[u8]) -> Result<(), Violation> {
        let context = &input[MODIFIED_CONTEXT..];
        if modify_vport::ADDRESSES_LIST.flag(input) {
            let kind = nic_vport::ALLOWED_LIST_TYPE.at_most(context, 2)? as usize;
            let size = nic_vport::ALLOWED_LIST_SIZE.at_most(context, 1 << LOG_MAX_LIST)? as usize;
            let list = context[LIST..].get(..size * ENTRY_LEN);
            self.lists[kind] = list
                .ok_or_else(|| violation!(BadCommand, "the list is cut short"))?
                .to_vec();
        }
        if modify_vport::PROMISC.flag(input) {
            self.promiscuity = nic_vport::PROMISC.get(context);
        }
        Ok(())
    }

    pub(in crate::mlx5) fn query(
        &self,
        mac: [u8; 6],
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(), Violation> {
        let kind = query_vport::ALLOWED_LIST_TYPE.at_most(input, 2)?;
        let (list, context) = (&self.lists[kind as usize], &mut output[CONTEXT..]);
        let guid = u64::from_be_bytes(guid(mac));
        for field in [
            nic_vport::SYSTEM_IMAGE_GUID,
            nic_vport::PORT_GUID,
            nic_vport::NODE_GUID,
        ] {
            field.set(context, guid);
        }
        nic_vport::MIN_WQE_INLINE_MODE.set(context, INLINE_MODE_L2);
        nic_vport::PROMISC.set(context, self.promiscuity);
        nic_vport::ALLOWED_LIST_TYPE.set(context, kind);
        nic_vport::ALLOWED_LIST_SIZE.set(context, (list.len() / ENTRY_LEN) as u32);
        context[LIST..]
            .iter_mut()
            .zip(list)
            .for_each(|(to, from)| *to = *from);
        Ok(())
    }
}

pub(super) fn query_adapter(card: &mut Mlx5, _: &[u8], output: &mut [u8]) -> Outcome {
    query_adapter::IEEE_VENDOR_ID.set(output, MELLANOX_OUI);
    query_adapter::VSD_VENDOR_ID.set(output, card.profile.pci_id().vendor);
    output[query_adapter::VSD_CONTD_PSID.span()].copy_from_slice(BOARD_ID);
    Ok(())
}

/// The table has 128 entries, and only the first is in use.
pub(super) fn query_pkey(_: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    if query_pkey::PKEY_INDEX.at_most(input, 127)? == 0 {
        pkey::PKEY.set(output, DEFAULT_PKEY);
    }
    Ok(())
}

fn link_modes(card: &mut Mlx5, value: &mut [u8], write: bool) -> Result<(), Violation> {
    ptys::LOCAL_PORT.checked(value, "1", |port| port == 1)?;
    ptys::PROTO_MASK.checked(value, "4 (Ethernet)", |mask| mask == PROTO_ETHERNET)?;
    if write {
        ptys::ETH_PROTO_ADMIN.checked(value, "the one link mode", |modes| modes == LINK_MODE)?;
    }
    ptys::ETH_PROTO_CAPABILITY.set(value, LINK_MODE);
    ptys::ETH_PROTO_ADMIN.set(value, LINK_MODE);
    ptys::ETH_PROTO_OPER.set(value, u32::from(card.machine.port.is_up()) * LINK_MODE);
    Ok(())
}

/// A write always sets both pause bits, and changes only the priorities that its masks name.
fn flow_control(card: &mut Mlx5, value: &mut [u8], write: bool) -> Result<(), Violation> {
    pfcc::LOCAL_PORT.checked(value, "1", |port| port == 1)?;
    let (old, mut flow) = (card.machine.port.flow_control(), FlowControl::default());
    if write {
        let merge = |old: u8, new: u32, mask: u32| old & !mask as u8 | (new & mask) as u8;
        (flow.pause_tx, flow.pause_rx) = (pfcc::PPTX.flag(value), pfcc::PPRX.flag(value));
        flow.pfc_tx = merge(
            old.pfc_tx,
            pfcc::PFCTX.get(value),
            pfcc::PRIO_MASK_TX.get(value),
        );
        flow.pfc_rx = merge(
            old.pfc_rx,
            pfcc::PFCRX.get(value),
            pfcc::PRIO_MASK_RX.get(value),
        );
        let mut outcome = Ok(());
        card.change_port(|port| outcome = port.set_flow_control(flow));
        outcome?;
    }
    let now = card.machine.port.flow_control();
    pfcc::PPTX.set(value, now.pause_tx);
    pfcc::PPRX.set(value, now.pause_rx);
    pfcc::PFCTX.set(value, now.pfc_tx);
    pfcc::PFCRX.set(value, now.pfc_rx);
    Ok(())
}

fn port_counters(card: &mut Mlx5, value: &mut [u8], _: bool) -> Result<(), Violation> {
    ppcnt::LOCAL_PORT.checked(value, "1", |port| port == 1)?;
    let (group, port) = (ppcnt::GRP.get(value), &card.machine.port);
    require!(group == 0, Unimplemented, "counter group {group:#x}");
    ppcnt::A_FRAMES_TRANSMITTED_OK.set(value, port.sent.frames);
    ppcnt::A_OCTETS_TRANSMITTED_OK.set(value, port.sent.octets);
    ppcnt::A_FRAMES_RECEIVED_OK.set(value, port.received.frames);
    ppcnt::A_OCTETS_RECEIVED_OK.set(value, port.received.octets);
    Ok(())
}

fn description(card: &mut Mlx5, value: &mut [u8], write: bool) -> Result<(), Violation> {
    let kept = &mut card.resources.notes.description;
    if write {
        *kept = value.to_vec();
    }
    kept.resize(value.len(), 0);
    value.copy_from_slice(kept);
    Ok(())
}
