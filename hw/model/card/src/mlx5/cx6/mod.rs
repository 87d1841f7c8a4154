//! What a ConnectX-6 Dx offers beyond a ConnectX-4, as far as it changes what a driver sends in
//! bring-up, or on a kind of object that the model has. A profile turns it on with `cx6_features`.
//!
//! The values are those of the capability pages in the README of NVIDIA's mlx5ctl.

pub(super) mod layout;
mod registers;

pub(super) use registers::{COMMAND_TIMEOUT, INIT_TIMEOUT, REGISTERS};

use super::Mlx5;
use super::command::{CONTEXT, Command, Outcome, QP_CONTEXT, UP, commands};
use super::layout as base;
use super::work_queue::QUEUE_CONTEXT;
use crate::common::field::{Field, Part};
use crate::violation::require;
use layout::*;

pub(super) const GENERAL: &[(Field, u32)] = &[
    // Each of these has a page or a register that Linux then reads.
    (hca_cap::HCA_CAP_2, 1),
    (hca_cap::DTOR, 1),
    (hca_cap::EVENT_CAP, 1),
    (hca_cap::PORT_SELECTION_CAP, 1),
    (hca_cap::PG, 1),
    (hca_cap::QOS, 1),
    (hca_cap::DEBUG, 1),
    (hca_cap::DEVICE_MEMORY, 1),
    (hca_cap::PCAM_REG, 1),
    (hca_cap::MCAM_REG, 1),
    (hca_cap::QCAM_REG, 1),
    (hca_cap::SBCAM_REG, 1),
    (hca_cap::PORTS_CHECK, 1),
    (hca_cap::ETS, 1),
    // It turns these on.
    (hca_cap::RELEASE_ALL_PAGES, 1),
    (hca_cap::PCI_SYNC_FOR_FW_UPDATE_EVENT, 1),
    (hca_cap::DCT, 1),
    // It asks for these events.
    (hca_cap::PORT_MODULE_EVENT, 1),
    (hca_cap::TEMP_WARN_EVENT, 1),
    (hca_cap::GENERAL_NOTIFICATION_EVENT, 1),
    // These change its commands.
    (hca_cap::DRIVER_VERSION, 1),
    (hca_cap::FAST_TEARDOWN, 1),
    (hca_cap::FORCE_TEARDOWN, 1),
    (hca_cap::ECE_SUPPORT, 1),
    (hca_cap::RELAXED_ORDERING_WRITE, 1),
    (hca_cap::RELAXED_ORDERING_READ, 1),
    (hca_cap::END_PAD, 1),
    (hca_cap::UMR_FENCE, 1),
    (hca_cap::MODIFY_RQ_COUNTER_SET_ID, 1),
    (hca_cap::CQ_PERIOD_START_FROM_CQE, 1),
    (hca_cap::CQE_COMPRESSION, 1),
    (hca_cap::MINI_CQE_RESP_STRIDE_INDEX, 1),
    (hca_cap::LAG_MASTER, 1),
    (hca_cap::NUM_LAG_PORTS, LAG_PORTS),
    (hca_cap::LAG_TX_PORT_AFFINITY, 1),
    (hca_cap::INIT2_LAG_TX_PORT_AFFINITY, 1),
    (base::hca_cap::LOG_MAX_EQ, 7),
    (base::hca_cap::LOG_MAX_PD, 23),
    // The pages do not show this one.
    (hca_cap::SW_OWNER_ID, 1),
];

pub(super) const ETHERNET: &[(Field, u32)] = &[
    (eth_cap::WQE_INLINE_MODE, INLINE_NOT_REQUIRED),
    (eth_cap::MULTI_PKT_SEND_WQE, 1),
    (eth_cap::ENHANCED_MULTI_PKT_SEND_WQE, 1),
    (eth_cap::REG_UMR_SQ, 1),
    (eth_cap::SWP, 1),
    (eth_cap::SWP_CSUM, 1),
    (eth_cap::SWP_LSO, 1),
    (eth_cap::CQE_CHECKSUM_FULL, 0),
];

/// With RoCE v1.
pub(super) const ROCE: &[(Field, u32)] = &[
    (roce_cap::SW_R_ROCE_SRC_UDP_PORT, 1),
    (base::roce_cap::L3_TYPE, 0b111),
    (base::roce_cap::ROCE_VERSION, 0b101),
    (base::roce_cap::ROCE_ADDRESS_TABLE_SIZE, 255),
];

/// The capability pages that offer nothing: on-demand paging, QoS, debugging, device memory,
/// events, the second general one, and port selection.
pub(super) const EMPTY_PAGES: [u32; 7] = [0x2, 0xc, 0xd, 0xf, 0x14, 0x20, 0x25];

const LAG_PORTS: u32 = 2;
const INLINE_NOT_REQUIRED: u32 = 2;
/// The bit of `opt_param_mask` for `lag_tx_port_affinity`.
pub(super) const LAG_TX_AFFINITY: u32 = 1 << 15;

pub(super) const COMMANDS: &[Command] = commands! {
    "SET_DRIVER_VERSION" 0x10d, UP 0x50 0x10 false set_driver_version,
        &[(0, set_driver_version::FIELDS)];
};

/// The fields that a command gains. Most only permit something, such as reordering, padding or
/// compression, and the model declines.
pub(super) fn parts(command: &str) -> &'static [Part] {
    match command {
        "INIT_HCA" => &[(0, init_hca::FIELDS)],
        "TEARDOWN_HCA" => &[(0, teardown_hca::FIELDS)],
        "CREATE_MKEY" => &[(CONTEXT, mkc::FIELDS)],
        "CREATE_CQ" | "MODIFY_CQ" => &[(CONTEXT, cqc::FIELDS)],
        "CREATE_QP" | "RST2INIT_QP" | "INIT2INIT_QP" | "INIT2RTR_QP" | "RTR2RTS_QP"
        | "RTS2RTS_QP" => &[(0, modify_qp::FIELDS), (QP_CONTEXT, qpc::FIELDS)],
        "CREATE_TIS" => &[(QUEUE_CONTEXT, tisc::FIELDS)],
        "CREATE_SQ" => &[(QUEUE_CONTEXT, sqc::FIELDS)],
        "MODIFY_RQ" => &[(0, modify_rq::FIELDS)],
        _ => &[],
    }
}

fn set_driver_version(card: &mut Mlx5, _: &[u8], _: &mut [u8]) -> Outcome {
    let is_offered = card.resources.caps.has_cx6_features;
    require!(is_offered, Unimplemented, "driver_version is not offered");
    Ok(())
}
