//! The embedded switch with no forwarding table: what stands between the function and the wire.

use std::collections::BTreeMap;

use super::command::{Command, Outcome, UP, commands, unknown_mode};
use super::function::Mode;
use super::layout::{hca_cap, header};
use super::{Mlx5, PORT};
use crate::common::field::layouts;
use crate::violation::{Violation, require};

layouts! {
    /// In QUERY_ESW_FUNCTIONS's reply.
    host_params { HOST_PF_NOT_EXIST 0x8d 1, HOST_PF_DISABLED 0x8f 1, }
    modify_vport_state { OTHER_VPORT 0x40 1, VPORT_NUMBER 0x50 16, ADMIN_STATE 0x78 4, }
    l2_table { TABLE_INDEX 0xa8 24, }
    l2_entry { MAC_ADDRESS 0x110 48, }
}

pub(super) const COMMANDS: &[Command] = commands! {
    "QUERY_ESW_FUNCTIONS" 0x740, UP 0x10 0x80 false query_functions, &[];
    "MODIFY_VPORT_STATE" 0x751, UP 0x10 0x10 true modify_state, &[(0, modify_vport_state::FIELDS)];
    "SET_L2_TABLE_ENTRY" 0x829, UP 0x40 0x10 false set_l2_entry,
        &[(0, l2_table::FIELDS), (0, l2_entry::FIELDS)];
    "DELETE_L2_TABLE_ENTRY" 0x82b, UP 0x40 0x10 false delete_l2_entry, &[(0, l2_table::FIELDS)];
};

const ESW_VPORT: u32 = 1;
const UPLINK: u32 = 2;
const DOWN: u32 = 0;
const AUTO: u32 = 2;

/// The unicast addresses that the port leads to this switch, by their index.
#[derive(Default)]
pub(super) struct L2Table(BTreeMap<u32, [u8; 6]>);

impl Mlx5 {
    /// Whether the switch hands this frame to the function.
    pub(super) fn admits(&self, frame: &[u8]) -> bool {
        let [to, from, ..] = frame.as_chunks::<6>().0 else {
            return false;
        };
        let (resources, is_looped_back) = (&self.resources, to == from);
        let is_led_here = || {
            resources.caps.get(hca_cap::LOG_MAX_L2_TABLE) == 0
                || resources.l2.0.values().any(|mac| mac == to)
                || resources.filter.is_promiscuous()
        };
        match self.mode {
            Mode::Adapter | Mode::Virtual if is_looped_back => true,
            // The manager gets whatever no rule claims.
            Mode::Adapter | Mode::Embedded => to[0] & 1 == 1 || is_led_here(),
            Mode::Virtual | Mode::Separated => resources.filter.asks_for(to),
        }
    }

    /// The uplink passes nothing until a BlueField's manager has said that it should.
    pub(super) fn reset_switch(&mut self) {
        self.machine.ports[PORT].uplink = self.mode != Mode::Embedded;
    }

    pub(super) fn check_manager(&self) -> Result<(), Violation> {
        require!(
            self.mode.manages_switch(),
            Unimplemented,
            "the function is not the eswitch_manager"
        );
        Ok(())
    }
}

fn query_functions(card: &mut Mlx5, _: &[u8], output: &mut [u8]) -> Outcome {
    card.check_manager()?;
    host_params::HOST_PF_NOT_EXIST.set(output, !card.host.exists);
    host_params::HOST_PF_DISABLED.set(output, !card.host.enabled);
    Ok(())
}

fn modify_state(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    use modify_vport_state::*;
    card.check_manager()?;
    let is_down = ADMIN_STATE.at_most(input, AUTO)? == DOWN;
    VPORT_NUMBER.checked(input, "0", |vport| vport == 0)?;
    match header::OP_MOD.get(input) {
        ESW_VPORT => {
            OTHER_VPORT.checked(input, "1, for the host's vport", |other| other == 1)?;
            require!(card.host.exists, NoSuchObject, "the host has no vport");
            card.host.is_cut_off = is_down;
        }
        UPLINK if card.resources.caps.get(hca_cap::UPLINK_FOLLOW) == 1 => {
            OTHER_VPORT.at_most(input, 0)?;
            card.machine.ports[PORT].uplink = !is_down;
        }
        _ => return Err(unknown_mode(input)),
    }
    Ok(())
}

fn l2_index(card: &Mlx5, input: &[u8]) -> Result<u32, Violation> {
    card.check_manager()?;
    let entries = card.resources.caps.count(hca_cap::LOG_MAX_L2_TABLE);
    require!(entries > 1, Unimplemented, "the port has no L2 table");
    l2_table::TABLE_INDEX.at_most(input, entries - 1)
}

fn set_l2_entry(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let index = l2_index(card, input)?;
    let mac: [u8; 6] = l2_entry::MAC_ADDRESS.array(input);
    require!(mac[0] & 1 == 0, BadField, "{mac:02x?} is not unicast");
    card.resources.l2.0.insert(index, mac);
    Ok(())
}

fn delete_l2_entry(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let index = l2_index(card, input)?;
    let removed = card.resources.l2.0.remove(&index);
    require!(removed.is_some(), NoSuchObject, "there is no entry {index}");
    Ok(())
}
