//! What Linux or rdma-core uses and Bluebell's driver does not: keys that descriptors change (UMR),
//! completion events, a shared receive queue's limit, multicast, UMEMs, link modes and the card's names.

mod identity;
mod layout;
mod mad;
pub(super) mod multicast;
pub(super) mod notify;
pub(super) mod registers;
mod srq;
pub(super) mod umem;
pub(super) mod umr;

use super::command::{Command, UP, commands};
use super::layout::{hca_cap, object};
use super::srq::{RING, RMPC};
use crate::common::field::{Field, Part};
use layout::*;

/// The general capabilities that announce this module's features.
pub(super) const CAPS: &[(Field, u32)] = &[
    (hca_cap::UMR_EXTENDED_TRANSLATION_OFFSET, 1),
    (hca_cap::UMR_INDIRECT_MKEY_DISABLED, 1),
    // Linux takes this for the most pages of a fast registration.
    (hca_cap::LOG_MAX_KLM_LIST_SIZE, 16),
    (hca_cap::CQ_MODERATION, 1),
    (hca_cap::DEVICE_FREQUENCY_KHZ, 1_000_000),
    (user_cap::LOG_MAX_MCG, multicast::LOG_MAX_GROUPS),
    (user_cap::MAX_QP_MCG, multicast::MAX_MEMBERS),
    (user_cap::UMEM_UID_0, 1),
    (user_cap::LOG_MAX_UMEM, umem::LOG_MAX_UMEMS),
];

const OBJECT: Part = (0, object::FIELDS);
const GROUP: &[Part] = &[OBJECT, (0, mcg::FIELDS)];
pub(super) const CQ_UMEM: Part = (0, cq_umem::FIELDS);
pub(super) const QP_UMEM: Part = (0, qp_umem::FIELDS);

pub(super) const COMMANDS: &[Command] = commands! {
    "QUERY_ADAPTER" 0x101, UP 0x10 0x110 false identity::query_adapter, &[];
    "MAD_IFC" 0x50d, UP 0x110 0x110 true mad::answer, &[(0, mad_ifc::FIELDS)];
    "QUERY_HCA_VPORT_PKEY" 0x765, UP 0x10 0x14 false identity::query_pkey,
        &[(0, query_pkey::FIELDS)];
    "ATTACH_TO_MCG" 0x806, UP 0x20 0x10 false multicast::attach, GROUP;
    "DETACH_FROM_MCG" 0x807, UP 0x20 0x10 false multicast::detach, GROUP;
    "MODIFY_RMP" 0x90d, UP 0x110 0x10 false srq::modify,
        &[OBJECT, (0, modify_rmp::FIELDS), RMPC, RING];
    "QUERY_RMP" 0x90f, UP 0x10 0x110 false srq::query, &[OBJECT];
    "CREATE_UMEM" 0xa08, UP 0x30 0x10 false umem::create, &[(0, layout::umem::FIELDS)];
    "DESTROY_UMEM" 0xa0a, UP 0x10 0x10 false umem::destroy, &[OBJECT];
};
