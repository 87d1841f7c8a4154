//! The management datagrams that Linux puts to the firmware, even on an Ethernet port.

use super::Mlx4;
use super::command::Call;
use super::layout::smp;
use crate::common::refusal::Outcome;
use crate::violation::{require, violation};
use crate::wire::{PortId, guid};

const SUBNET_CLASS: u32 = 1;
const GET: u32 = 1;
const DATA: usize = 64;

const NODE_DESCRIPTION: u32 = 0x10;
const NODE_INFO: u32 = 0x11;
const PORT_INFO: u32 = 0x15;
const PKEY_TABLE: u32 = 0x16;

const MELLANOX_OUI: [u8; 3] = [0x00, 0x02, 0xc9];

pub(super) fn answer(card: &mut Mlx4, call: &Call, output: &mut [u8]) -> Outcome {
    let port = card.resources.port(call.modifier)?;
    let asked = (
        smp::MGMT_CLASS.get(&call.input),
        smp::METHOD.get(&call.input),
    );
    let known = asked == (SUBNET_CLASS, GET);
    require!(known, Unimplemented, "class and method {asked:x?}");
    output[..DATA].copy_from_slice(&call.input[..DATA]);
    smp::R.set(output, true);
    let mut put =
        |at: usize, bytes: &[u8]| output[DATA + at..][..bytes.len()].copy_from_slice(bytes);
    match smp::ATTR_ID.get(&call.input) {
        NODE_DESCRIPTION => put(0, b"ConnectX model"),
        NODE_INFO => {
            // Versions, a channel adapter and its ports; the system's, node's and port's GUIDs.
            put(0, &[1, 1, 1, card.resources.profile.port_count()]);
            let owners = [PortId::First, PortId::First, port];
            put(
                4,
                owners
                    .map(|id| guid(card.machine.ports[id].mac))
                    .as_flattened(),
            );
            put(37, &MELLANOX_OUI);
        }
        PORT_INFO => {}
        // The first block starts with the default key, and there is no other.
        PKEY_TABLE if call.input[20..24] == [0; 4] => put(0, &[0xff; 2]),
        PKEY_TABLE => {}
        other => return Err(violation!(Unimplemented, "attribute {other:#x}").into()),
    }
    Ok(())
}
