//! Plain Ethernet: raw send and receive queues, and the steering that leads frames to them.

mod interface;
mod key;
mod layout;
mod multi_packet;
mod queue;
mod receive;
mod send;
mod steering;

use super::command::{Command, UP, commands};
use super::layout::{hca_cap, object, wq};
use super::table::Table;
use super::work_queue::{QUEUE_CONTEXT, WQ, WorkQueue};
use crate::common::field::{Field, Part};
use layout::*;

/// Send queues share doorbells with queue pairs, so their numbers lie above those.
pub(super) const FIRST_SQN: u32 = 0xc0_0011;
/// Of each kind of object.
const LOG_MAX_OBJECTS: u32 = 16;
const LOG_MAX_RQT_SIZE: u32 = 11;

/// The general capabilities that announce these objects.
pub(super) const CAPS: &[(Field, u32)] = &[
    (hca_cap::NIC_FLOW_TABLE, 1),
    (hca_cap::LOG_MAX_TRANSPORT_DOMAIN, LOG_MAX_OBJECTS),
    (hca_cap::LOG_MAX_RQ, LOG_MAX_OBJECTS),
    (hca_cap::LOG_MAX_SQ, LOG_MAX_OBJECTS),
    (hca_cap::LOG_MAX_TIR, LOG_MAX_OBJECTS),
    (hca_cap::LOG_MAX_TIS, LOG_MAX_OBJECTS),
    (hca_cap::LOG_MAX_RQT, LOG_MAX_OBJECTS),
    (hca_cap::LOG_MAX_RQT_SIZE, LOG_MAX_RQT_SIZE),
];

pub(super) const OFFLOAD_CAPS: &[(Field, u32)] = &[
    (eth_cap::CSUM_CAP, 1),
    (eth_cap::VLAN_CAP, 1),
    (eth_cap::SELF_LB_EN_MODIFIABLE, 1),
    (eth_cap::MAX_LSO_CAP, send::LOG_MAX_LSO),
    (eth_cap::RSS_IND_TBL_CAP, LOG_MAX_RQT_SIZE),
    (eth_cap::CQE_CHECKSUM_FULL, 1),
];

pub(super) const FLOW_TABLE_CAPS: &[(Field, u32)] = &[
    (flow_table_cap::FT_SUPPORT, 1),
    (flow_table_cap::FLOW_MODIFY_EN, 1),
    (flow_table_cap::MODIFY_ROOT, 1),
    (flow_table_cap::IDENTIFIED_MISS_TABLE_MODE, 1),
    (flow_table_cap::FLOW_TABLE_MODIFY, 1),
    (flow_table_cap::LOG_MAX_FT_SIZE, steering::LOG_MAX_SIZE),
    (flow_table_cap::MAX_FT_LEVEL, 0xff),
    (flow_table_cap::LOG_MAX_FT_NUM, LOG_MAX_OBJECTS),
    (
        flow_table_cap::LOG_MAX_DESTINATION,
        steering::LOG_MAX_DESTINATIONS,
    ),
    (flow_table_cap::LOG_MAX_FLOW, steering::LOG_MAX_SIZE),
    // A bit for each field of `outer_headers`.
    (flow_table_cap::FT_FIELD_SUPPORT, 0xfe0f_3c00),
];

const OBJECT: Part = (0, object::FIELDS);
const MODIFY: Part = (0, modify_queue::FIELDS);
const QUEUE: Part = (QUEUE_CONTEXT, layout::queue::FIELDS);
const SQC: Part = (QUEUE_CONTEXT, sqc::FIELDS);
const RQC: Part = (QUEUE_CONTEXT, rqc::FIELDS);
const TIRC: Part = (QUEUE_CONTEXT, tirc::FIELDS);
const RQTC: Part = (QUEUE_CONTEXT, rqtc::FIELDS);
const RING: Part = (WQ, wq::FIELDS);
const TABLE: Part = (0, flow_table::FIELDS);
const TABLE_CONTEXT: Part = (0, flow_table_context::FIELDS);

pub(super) const COMMANDS: &[Command] = commands! {
    "ALLOC_TRANSPORT_DOMAIN" 0x816, UP 0x10 0x10 false interface::alloc_domain, &[];
    "DEALLOC_TRANSPORT_DOMAIN" 0x817, UP 0x10 0x10 false interface::dealloc_domain, &[OBJECT];
    "CREATE_TIR" 0x900, UP 0x110 0x10 false interface::create_tir, &[TIRC];
    "MODIFY_TIR" 0x901, UP 0x110 0x10 false interface::modify_tir,
        &[OBJECT, (0, modify_tir::FIELDS), TIRC];
    "DESTROY_TIR" 0x902, UP 0x10 0x10 false interface::destroy_tir, &[OBJECT];
    "CREATE_SQ" 0x904, UP 0x110 0x10 false queue::create_sq, &[QUEUE, SQC, RING];
    "MODIFY_SQ" 0x905, UP 0x110 0x10 false queue::modify_sq, &[OBJECT, MODIFY, QUEUE];
    "DESTROY_SQ" 0x906, UP 0x10 0x10 false queue::destroy_sq, &[OBJECT];
    "QUERY_SQ" 0x907, UP 0x10 0x110 false queue::query_sq, &[OBJECT];
    "CREATE_RQ" 0x908, UP 0x110 0x10 false queue::create_rq, &[QUEUE, RQC, RING];
    "MODIFY_RQ" 0x909, UP 0x110 0x10 false queue::modify_rq,
        &[OBJECT, MODIFY, (0, modify_rq::FIELDS), QUEUE, RQC];
    "DESTROY_RQ" 0x90a, UP 0x10 0x10 false queue::destroy_rq, &[OBJECT];
    "QUERY_RQ" 0x90b, UP 0x10 0x110 false queue::query_rq, &[OBJECT];
    "CREATE_TIS" 0x912, UP 0xc0 0x10 false interface::create_tis, &[(QUEUE_CONTEXT, tisc::FIELDS)];
    "DESTROY_TIS" 0x914, UP 0x10 0x10 false interface::destroy_tis, &[OBJECT];
    "CREATE_RQT" 0x916, UP 0x110 0x10 false interface::create_rqt, &[RQTC];
    "MODIFY_RQT" 0x917, UP 0x110 0x10 false interface::modify_rqt,
        &[OBJECT, (0, modify_rqt::FIELDS), RQTC];
    "DESTROY_RQT" 0x918, UP 0x10 0x10 false interface::destroy_rqt, &[OBJECT];
    "SET_FLOW_TABLE_ROOT" 0x92f, UP 0x40 0x10 true steering::set_root, &[TABLE];
    "CREATE_FLOW_TABLE" 0x930, UP 0x40 0x10 false steering::create_table, &[TABLE_CONTEXT];
    "DESTROY_FLOW_TABLE" 0x931, UP 0x40 0x10 false steering::destroy_table, &[TABLE];
    "CREATE_FLOW_GROUP" 0x933, UP 0x400 0x10 false steering::create_group,
        &[TABLE, (0, flow_group::FIELDS), (steering::CRITERIA, outer_headers::FIELDS)];
    "DESTROY_FLOW_GROUP" 0x934, UP 0x40 0x10 false steering::destroy_group,
        &[TABLE, (0, destroy_flow_group::FIELDS)];
    "SET_FLOW_TABLE_ENTRY" 0x936, UP 0x340 0x10 true steering::set_entry,
        &[TABLE, (0, fte::FIELDS), (0, set_fte::FIELDS), (steering::VALUE, outer_headers::FIELDS)];
    "DELETE_FLOW_TABLE_ENTRY" 0x938, UP 0x40 0x10 false steering::delete_entry,
        &[TABLE, (0, fte::FIELDS)];
    "MODIFY_FLOW_TABLE" 0x93c, UP 0x40 0x10 false steering::modify_table,
        &[TABLE, (0, modify_flow_table::FIELDS), TABLE_CONTEXT];
};

pub(super) struct Ethernet {
    domains: Table<()>,
    /// Each one's transport domain.
    tises: Table<u32>,
    tirs: Table<interface::Tir>,
    rqts: Table<interface::Rqt>,
    sqs: Table<queue::Queue>,
    rqs: Table<queue::Queue>,
    tables: Table<steering::FlowTable>,
    root: Option<u32>,
}

impl Default for Ethernet {
    fn default() -> Self {
        Self {
            domains: Table::new("transport domain", 0x3),
            tises: Table::new("TIS", 0x21),
            tirs: Table::new("TIR", 0x31),
            rqts: Table::new("RQT", 0x41),
            sqs: Table::new("SQ", FIRST_SQN),
            rqs: Table::new("RQ", 0xd0_0013),
            tables: Table::new("flow table", 0x51),
            root: None,
        }
    }
}

impl Ethernet {
    fn user(&self, uses: impl Fn(&queue::Queue) -> bool) -> Option<String> {
        self.sqs.user(&uses).or_else(|| self.rqs.user(&uses))
    }

    pub(super) fn cq_user(&self, cqn: u32) -> Option<String> {
        self.user(|queue| queue.cqn() == cqn)
    }

    pub(super) fn pd_user(&self, pd: u32) -> Option<String> {
        self.user(|queue| queue.domain().pd == pd)
    }

    pub(super) fn uar_user(&self, uar: u32) -> Option<String> {
        self.sqs.user(|queue| queue.uar() == uar)
    }

    pub(super) fn rings(&mut self) -> impl Iterator<Item = &mut WorkQueue> {
        let queues = self.sqs.values_mut().chain(self.rqs.values_mut());
        queues.map(|queue| &mut queue.ring)
    }
}
