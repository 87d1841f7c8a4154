//! The one management datagram that rdma-core's VFIO test puts to the firmware.

use super::layout::mad_ifc;
use crate::mlx5::command::{CONTEXT, Outcome, unknown_mode};
use crate::mlx5::layout::header;
use crate::mlx5::{Mlx5, PORT};
use crate::violation::require;

/// Neither the management key nor the baseboard key is checked.
const WITHOUT_KEYS: u32 = 3;
/// The subnet management class, Get, and PortInfo.
const GET_PORT_INFO: [u32; 3] = [1, 1, 0x15];
const HEADER_LEN: usize = 64;
const DOWN: u8 = 1;
const ACTIVE: u8 = 4;

/// Of the port it tells only the state.
pub(super) fn answer(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    if header::OP_MOD.get(input) != WITHOUT_KEYS {
        return Err(unknown_mode(input));
    }
    mad_ifc::PORT.checked(input, "1", |port| port == 1)?;
    let asked = [mad_ifc::MGMT_CLASS, mad_ifc::METHOD, mad_ifc::ATTR_ID].map(|f| f.get(input));
    let known = asked == GET_PORT_INFO;
    require!(
        known,
        Unimplemented,
        "class, method and attribute {asked:x?}"
    );
    output[CONTEXT..][..HEADER_LEN].copy_from_slice(&input[CONTEXT..][..HEADER_LEN]);
    mad_ifc::R.set(output, true);
    let is_up = card.machine.ports[PORT].is_up();
    mad_ifc::PORT_STATE.set(output, if is_up { ACTIVE } else { DOWN });
    Ok(())
}
