//! The card's vendor and board, and its table of partition keys.

use super::layout::{pkey, query_adapter, query_pkey};
use crate::mlx5::Mlx5;
use crate::mlx5::command::Outcome;
use crate::mlx5::datapath::DEFAULT_PKEY;

const MELLANOX_OUI: u32 = 0x02c9;
const BOARD_ID: &[u8; 16] = b"BLUEBELL_MODEL\0\0";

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
