//! What the card says of itself. The fixed figures are those in a public log of a ConnectX-3.

use super::command::Call;
use super::doorbell::{LOG_UARS, UAR_AREA};
use super::hcr::LOG_MAX_COMMANDS;
use super::layout::dev_cap::*;
use super::layout::{mod_stat_cfg, port_guid, query_fw};
use super::registers::{CLEAR_INTERRUPT, ERROR_BUFFER};
use super::{Mlx4, Resources};
use crate::common::buffer::PAGE_SHIFT;
use crate::common::field::Field;
use crate::common::refusal::Outcome;
use crate::profile::Figure;

pub(super) const MAX_ICM: u64 = 1 << 52;
const CMD_IF_REV: u32 = 3;
/// Linux learnt of diagnostics for each port in 2016, so we give them to firmware from 2.40 on.
const FIRST_MINOR_WITH_PORT_DIAGNOSTICS: u16 = 40;
const BOARD_ID: usize = 0xf0;

#[rustfmt::skip]
const FIXED: &[(Field, u32)] = &[
    (LOG_MAX_SRQ_SZ, 14), (LOG2_RSVD_SRQS, 6), (LOG_MAX_SRQS, 24), (LOG2_RSVD_CQS, 7),
    (LOG_MAX_D_MPTS, 24), (LOG2_RSVD_EQS, 2), (LOG_MAX_EQ, 9), (LOG2_RSVD_MTTS, 5),
    (LOG_MAX_MRW_SZ, 64), (LOG2_RSVD_MRWS, 8), (LOG_MAX_MTTS, 32), (LOG2_MAX_GSO_SZ, 17),
    (LOG_MAX_RSS_TBL_SZ, 8), (LOG_MAX_RA_RES_GLOBAL, 27), (LOCAL_CA_ACK_DELAY, 15),
    (LOG_MAX_MSG, 30), (NUM_RSVD_UARS, 7), (UAR_SZ, UAR_AREA.ilog2() - 20), (LOG_PG_SZ, 12),
    (LOG_MAX_BF_PAGES, LOG_UARS), (MAX_DESC_SZ_RQ, 512), (LOG_MAX_QP_MCG, 17), (LOG_MAX_MCG, 17),
    (NUM_RSVD_PDS, 4), (LOG_MAX_PD, 17), (RSVD_LKEY, 0x8000),
    (RDMARC_ENTRY_SZ, 32), (QPC_ENTRY_SZ, 256), (AUX_ENTRY_SZ, 1), (ALTC_ENTRY_SZ, 64),
    (EQC_ENTRY_SZ, 128), (CQC_ENTRY_SZ, 128), (SRQ_ENTRY_SZ, 128), (C_MPT_ENTRY_SZ, 64),
    (MTT_ENTRY_SZ, 8), (D_MPT_ENTRY_SZ, 64),
];

#[rustfmt::skip]
const OFFERED: &[Field] = &[
    RC, UC, UD, SRQ, ATOMIC, UD_AV_PORT, IBOE, UC_LOOPBACK, UDP_RSS, VEP_UC_STEER, VEP_MC_STEER,
    RSS_TOEPLITZ, LOCAL_INV, REMOTE_INV, RESERVED_LKEY, FAST_REG_WR, CONFIG_DEV, BLH, FLOWSTATS,
];

const FROM_PROFILE: &[(Field, Figure)] = &[
    (LOG2_RSVD_QPS, Figure::LogRsvdQps),
    (LOG_MAX_QP, Figure::LogMaxQp),
    (LOG_MAX_CQ_SZ, Figure::LogMaxCqSz),
    (LOG_MAX_CQ, Figure::LogMaxCq),
    (LOG_MAX_RA_REQ_QP, Figure::LogMaxRaReqQp),
    (LOG_MAX_RA_RES_QP, Figure::LogMaxRaResQp),
    (CQE_64, Figure::Cqe64),
    (EQE_64, Figure::Cqe64),
    (BF, Figure::Bf),
    (LOG_BF_REG_SIZE, Figure::LogBfRegSize),
    (MAX_SG_SQ, Figure::MaxSqSg),
    (MAX_DESC_SZ_SQ, Figure::MaxSqDescSz),
    (MAX_SG_RQ, Figure::MaxRqSg),
    (ROCE_V1_V2, Figure::RoceV2),
];

/// The reply to QUERY_DEV_CAP.
pub(super) struct Caps([u8; 0x100]);

impl Caps {
    pub(super) fn new(profile: &crate::profile::Profile) -> Self {
        let (mut bytes, figure) = ([0; _], |figure| profile.get(figure).unwrap_or(0));
        let offered = OFFERED.iter().map(|&field| (field, 1));
        let chosen = (FROM_PROFILE.iter()).map(|&(field, name)| (field, figure(name)));
        for (field, value) in FIXED.iter().copied().chain(offered).chain(chosen) {
            field.set(&mut bytes, value);
        }
        LOG_MAX_QP_SZ.set(&mut bytes, figure(Figure::MaxWqes).ilog2());
        let per_page = PAGE_SHIFT.saturating_sub(figure(Figure::LogBfRegSize));
        LOG_MAX_BF_REGS_PER_PAGE.set(&mut bytes, per_page);
        NUM_PORTS.set(&mut bytes, profile.port_count());
        let is_later = profile.fw_ver().minor >= FIRST_MINOR_WITH_PORT_DIAGNOSTICS;
        DIAG_PER_PORT.set(&mut bytes, is_later);
        MAX_ICM_SIZE.set(&mut bytes, MAX_ICM);
        Self(bytes)
    }
}

impl Resources {
    pub(super) fn cap(&self, field: Field) -> u32 {
        field.get(&self.caps.0)
    }
}

pub(super) fn query(card: &mut Mlx4, _: &Call, output: &mut [u8]) -> Outcome {
    output.copy_from_slice(&card.resources.caps.0);
    Ok(())
}

pub(super) fn query_fw(card: &mut Mlx4, _: &Call, output: &mut [u8]) -> Outcome {
    let version = card.resources.profile.fw_ver();
    query_fw::FW_PAGES.set(output, card.resources.figure(Figure::FwPages));
    query_fw::MAJOR.set(output, version.major);
    query_fw::MINOR.set(output, version.minor);
    query_fw::SUBMINOR.set(output, version.subminor);
    query_fw::CMD_IF_REV.set(output, CMD_IF_REV);
    query_fw::LOG_MAX_CMD.set(output, LOG_MAX_COMMANDS);
    query_fw::CLR_INT_BASE.set(output, CLEAR_INTERRUPT);
    query_fw::ERR_START.set(output, ERROR_BUFFER.start);
    query_fw::ERR_SIZE.set(output, (ERROR_BUFFER.end - ERROR_BUFFER.start) / 4);
    Ok(())
}

pub(super) fn configure(_: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    mod_stat_cfg::LOG_PG_SZ.checked(&call.input, "0 (4 KiB pages)", |log| log == 0)?;
    Ok(())
}

/// The firmware swaps the bytes of each word of the board's name.
pub(super) fn query_adapter(_: &mut Mlx4, _: &Call, output: &mut [u8]) -> Outcome {
    let name = &mut output[BOARD_ID..][..8];
    name.copy_from_slice(b"MODEL\0\0\0");
    name.chunks_mut(4).for_each(<[u8]>::reverse);
    Ok(())
}

pub(super) fn query_port_guid(card: &mut Mlx4, call: &Call, output: &mut [u8]) -> Outcome {
    let port = card.resources.port(call.modifier >> 8)?;
    let guid = u64::from_be_bytes(crate::wire::guid(card.machine.ports[port].mac));
    port_guid::HIGH.set(output, guid >> 32);
    port_guid::LOW.set(output, guid);
    Ok(())
}
