//! What only Linux needs: shared receive queues, keys that descriptors change, completion events,
//! multicast, UMEMs, counters, and the card's account of itself.

pub(super) mod counters;
pub(super) mod identity;
mod layout;
mod mad;
pub(super) mod multicast;
pub(super) mod notify;
pub(super) mod srq;
pub(super) mod umem;
pub(super) mod umr;

use super::command::{Command, UP, commands};
use super::ethernet::{LOG_MAX_OBJECTS, LOG_MAX_RQT_SIZE};
use super::layout::{hca_cap, object, wq};
use super::work_queue::{QUEUE_CONTEXT, WQ};
use crate::common::field::{Field, Part};
use layout::*;

/// The general capabilities that announce this module and the Ethernet objects.
pub(super) const CAPS: &[(Field, u32)] = &[
    (hca_cap::LOG_MAX_SRQ_SZ, 15),
    (hca_cap::LOG_MAX_SRQ, 23),
    (hca_cap::LOG_MAX_RMP, 23),
    (hca_cap::UMR_EXTENDED_TRANSLATION_OFFSET, 1),
    (hca_cap::UMR_INDIRECT_MKEY_DISABLED, 1),
    // Linux takes this for the most pages of a fast registration.
    (hca_cap::LOG_MAX_KLM_LIST_SIZE, 16),
    (hca_cap::VPORT_COUNTERS, 1),
    (hca_cap::MAX_QP_CNT, counters::SETS),
    (hca_cap::SCTR_DATA_CQE, 1),
    (hca_cap::CQ_MODERATION, 1),
    (hca_cap::NIC_FLOW_TABLE, 1),
    (hca_cap::LOG_MAX_TRANSPORT_DOMAIN, LOG_MAX_OBJECTS),
    (hca_cap::LOG_MAX_RQ, LOG_MAX_OBJECTS),
    (hca_cap::LOG_MAX_SQ, LOG_MAX_OBJECTS),
    (hca_cap::LOG_MAX_TIR, LOG_MAX_OBJECTS),
    (hca_cap::LOG_MAX_TIS, LOG_MAX_OBJECTS),
    (hca_cap::LOG_MAX_RQT, LOG_MAX_OBJECTS),
    (hca_cap::LOG_MAX_RQT_SIZE, LOG_MAX_RQT_SIZE),
    (hca_cap::LOG_MAX_WQ_SZ, 15),
    (hca_cap::LOG_MAX_VLAN_LIST, identity::LOG_MAX_LIST),
    (hca_cap::LOG_MAX_CURRENT_MC_LIST, identity::LOG_MAX_LIST),
    (hca_cap::LOG_MAX_CURRENT_UC_LIST, identity::LOG_MAX_LIST),
    (hca_cap::DEVICE_FREQUENCY_KHZ, 1_000_000),
    (user_cap::LOG_MAX_MCG, multicast::LOG_MAX_GROUPS),
    (user_cap::MAX_QP_MCG, multicast::MAX_MEMBERS),
    (user_cap::UMEM_UID_0, 1),
    (user_cap::LOG_MAX_UMEM, umem::LOG_MAX_UMEMS),
];

const OBJECT: Part = (0, object::FIELDS);
const RMPC: Part = (QUEUE_CONTEXT, rmpc::FIELDS);
const RING: Part = (WQ, wq::FIELDS);
const GROUP: &[Part] = &[OBJECT, (0, mcg::FIELDS)];
pub(super) const CQ_UMEM: Part = (0, cq_umem::FIELDS);
pub(super) const QP_UMEM: Part = (0, qp_umem::FIELDS);

pub(super) const COMMANDS: &[Command] = commands! {
    "QUERY_ADAPTER" 0x101, UP 0x10 0x110 false identity::query_adapter, &[];
    "MAD_IFC" 0x50d, UP 0x110 0x110 true mad::answer, &[(0, mad_ifc::FIELDS)];
    "QUERY_HCA_VPORT_PKEY" 0x765, UP 0x10 0x14 false identity::query_pkey,
        &[(0, query_pkey::FIELDS)];
    "QUERY_VPORT_COUNTER" 0x770, UP 0x20 0x210 false counters::query_vport,
        &[(0, query_vport_counter::FIELDS)];
    "ALLOC_Q_COUNTER" 0x771, UP 0x10 0x10 false counters::alloc, &[];
    "DEALLOC_Q_COUNTER" 0x772, UP 0x10 0x10 false counters::dealloc, &[(0, q_counter::FIELDS)];
    "QUERY_Q_COUNTER" 0x773, UP 0x20 0x100 false counters::query, &[(0, query_q_counter::FIELDS)];
    "ATTACH_TO_MCG" 0x806, UP 0x20 0x10 false multicast::attach, GROUP;
    "DETACH_FROM_MCG" 0x807, UP 0x20 0x10 false multicast::detach, GROUP;
    "CREATE_RMP" 0x90c, UP 0x110 0x10 false srq::create, &[RMPC, RING];
    "MODIFY_RMP" 0x90d, UP 0x110 0x10 false srq::modify,
        &[OBJECT, (0, modify_rmp::FIELDS), RMPC, RING];
    "DESTROY_RMP" 0x90e, UP 0x10 0x10 false srq::destroy, &[OBJECT];
    "QUERY_RMP" 0x90f, UP 0x10 0x110 false srq::query, &[OBJECT];
    "CREATE_UMEM" 0xa08, UP 0x30 0x10 false umem::create, &[(0, layout::umem::FIELDS)];
    "DESTROY_UMEM" 0xa0a, UP 0x10 0x10 false umem::destroy, &[OBJECT];
};
