//! Capabilities: the most that the card offers, and what the driver has chosen.

use super::command::{CONTEXT, Outcome, unknown_mode};
use super::cx6::layout as newer;
use super::filter::LOG_MAX_LIST;
use super::function::Mode;
use super::layout::{atomic_cap, hca_cap, header, query_hca_cap, roce_cap};
use super::vport::MIN_SOURCE_PORT;
use super::{Mlx5, counters, cx6, ethernet, linux};
use crate::common::field::{Field, Part};
use crate::profile::{Figure, Profile};
use crate::violation::require;
use crate::wire::ROCE_PORT;

const LEN: usize = 0x1000;

const FROM_PROFILE: &[(Field, Figure)] = &[
    (hca_cap::LOG_MAX_QP_SZ, Figure::LogMaxQpSz),
    (hca_cap::LOG_MAX_QP, Figure::LogMaxQp),
    (hca_cap::LOG_MAX_CQ_SZ, Figure::LogMaxCqSz),
    (hca_cap::LOG_MAX_CQ, Figure::LogMaxCq),
    (hca_cap::LOG_MAX_RA_REQ_QP, Figure::LogMaxRaReqQp),
    (hca_cap::LOG_MAX_RA_RES_QP, Figure::LogMaxRaResQp),
    (hca_cap::CQE_VERSION, Figure::CqeVersion),
    (hca_cap::PORT_TYPE, Figure::Ethernet),
    (hca_cap::ROCE, Figure::Roce),
    (hca_cap::ETH_NET_OFFLOADS, Figure::EthNetOffloads),
    (hca_cap::CQ_RESIZE, Figure::CqResize),
    (hca_cap::BF, Figure::Bf),
    (hca_cap::LOG_BF_REG_SIZE, Figure::LogBfRegSize),
    (hca_cap::MAX_WQE_SZ_SQ, Figure::MaxWqeSzSq),
    (hca_cap::MAX_WQE_SZ_RQ, Figure::MaxWqeSzRq),
    (hca_cap::SQ_TS_FORMAT, Figure::RawTsFormat),
    (hca_cap::RQ_TS_FORMAT, Figure::RawTsFormat),
];

/// As the recorded ConnectX-4 has them, but for the clock, which counts nanoseconds.
const GENERAL: &[(Field, u32)] = &[
    (hca_cap::LOG_MAX_EQ_SZ, 22),
    (hca_cap::LOG_MAX_MKEY, 24),
    (hca_cap::LOG_MAX_EQ, 8),
    (hca_cap::LOG_MAX_MRW_SZ, 64),
    (hca_cap::LOCAL_CA_ACK_DELAY, 16),
    (hca_cap::NUM_PORTS, 1),
    (hca_cap::LOG_MAX_MSG, 30),
    (hca_cap::CMDIF_CHECKSUM, 3),
    (hca_cap::ATOMIC, 1),
    (hca_cap::CQ_OI, 1),
    (hca_cap::UD, 1),
    (hca_cap::UC, 1),
    (hca_cap::RC, 1),
    (hca_cap::UAR_SZ, 5),
    (hca_cap::LOG_PG_SZ, 12),
    (hca_cap::LOG_MAX_PD, 24),
    (hca_cap::LOG_UAR_PAGE_SZ, 8),
    (hca_cap::DEVICE_FREQUENCY_MHZ, 1000),
];

/// Shared receive queues, scatter to CQE, and the lengths of rings and of the vport's lists.
const QUEUES_AND_LISTS: &[(Field, u32)] = &[
    (hca_cap::LOG_MAX_SRQ_SZ, 15),
    (hca_cap::LOG_MAX_SRQ, 23),
    (hca_cap::LOG_MAX_RMP, 23),
    (hca_cap::SCTR_DATA_CQE, 1),
    (hca_cap::LOG_MAX_WQ_SZ, 15),
    (hca_cap::LOG_MAX_VLAN_LIST, LOG_MAX_LIST),
    (hca_cap::LOG_MAX_CURRENT_MC_LIST, LOG_MAX_LIST),
    (hca_cap::LOG_MAX_CURRENT_UC_LIST, LOG_MAX_LIST),
];

/// Compare-and-swap and fetch-and-add, on eight bytes.
const ATOMIC: &[(Field, u32)] = &[
    (atomic_cap::ATOMIC_OPERATIONS, 0b11),
    (atomic_cap::ATOMIC_SIZE_QP, 1 << 3),
];

/// RoCEv2, over IPv4 and IPv6.
const ROCE: &[(Field, u32)] = &[
    (roce_cap::L3_TYPE, 0b110),
    (roce_cap::ROCE_VERSION, 1 << 2),
    (roce_cap::R_ROCE_DEST_UDP_PORT, ROCE_PORT as u32),
    (roce_cap::R_ROCE_MAX_SRC_UDP_PORT, 0xffff),
    (roce_cap::R_ROCE_MIN_SRC_UDP_PORT, MIN_SOURCE_PORT),
    (roce_cap::ROCE_ADDRESS_TABLE_SIZE, 256),
];

/// The general capabilities that a driver may set, and the most that they are at power-on.
const SETTABLE: &[(Field, u32)] = &[
    (hca_cap::LOG_MAX_QP, 14),
    (hca_cap::PKEY_TABLE_SIZE, 0),
    (hca_cap::CQE_VERSION, 1),
    (hca_cap::CMDIF_CHECKSUM, 0),
    (hca_cap::LOG_UAR_PAGE_SZ, 0),
    (newer::hca_cap::RELEASE_ALL_PAGES, 0),
    (newer::hca_cap::PCI_SYNC_FOR_FW_UPDATE_EVENT, 0),
    (newer::hca_cap::DCT, 0),
];
const SOURCE_PORT_SETTING: Field = newer::roce_cap::SW_R_ROCE_SRC_UDP_PORT;

const SET_HCA_CAP: u32 = 0x109;
/// The upper bits of `op_mod`.
const GENERAL_TYPE: u32 = 0;
const ETHERNET_TYPE: u32 = 1;
const ATOMIC_TYPE: u32 = 3;
const ROCE_TYPE: u32 = 4;
const FLOW_TABLE_TYPE: u32 = 7;
const ESWITCH_FLOW_TABLE_TYPE: u32 = 8;
const ESWITCH_TYPE: u32 = 9;

pub(super) struct Caps {
    maximum: Vec<u8>,
    current: Vec<u8>,
    atomic: Vec<u8>,
    roce_maximum: Vec<u8>,
    roce: Vec<u8>,
    ethernet: Vec<u8>,
    pub(super) has_cx6_features: bool,
}

fn page(values: &[(Field, u32)]) -> Vec<u8> {
    let mut page = vec![0; LEN];
    for &(field, value) in values {
        field.set(&mut page, value);
    }
    page
}

impl Caps {
    pub(super) fn new(profile: &Profile) -> Self {
        let figure = |figure| profile.get(figure).unwrap_or(0);
        let has_cx6_features = figure(Figure::Cx6Features) == 1;
        let offer = |usual: &[(Field, u32)], newer: &[(Field, u32)]| {
            page(&[usual, if has_cx6_features { newer } else { &[] }].concat())
        };
        let general = [
            GENERAL,
            QUEUES_AND_LISTS,
            ethernet::CAPS,
            linux::CAPS,
            &counters::caps(profile),
            &Mode::of(profile).caps(profile),
        ]
        .concat();
        let mut maximum = offer(&general, cx6::GENERAL);
        for &(field, source) in FROM_PROFILE {
            field.set(&mut maximum, figure(source));
        }
        let mut current = maximum.clone();
        for &(field, at_power_on) in SETTABLE {
            field.set(&mut current, field.get(&maximum).min(at_power_on));
        }
        let mut atomic = page(ATOMIC);
        atomic_cap::SUPPORTED_ATOMIC_REQ_8B_ENDIANNESS_MODE_1
            .set(&mut atomic, figure(Figure::AtomicHostEndian));
        let mut roce_maximum = offer(ROCE, cx6::ROCE);
        roce_cap::FL_RC_QP_WHEN_ROCE_ENABLED.set(&mut roce_maximum, figure(Figure::ForcedLoopback));
        let mut roce = roce_maximum.clone();
        SOURCE_PORT_SETTING.set(&mut roce, false);
        Self {
            maximum,
            current,
            atomic,
            roce_maximum,
            roce,
            ethernet: offer(ethernet::OFFLOAD_CAPS, cx6::ETHERNET),
            has_cx6_features,
        }
    }

    /// A general capability, as it is now.
    pub(super) fn get(&self, field: Field) -> u32 {
        field.get(&self.current)
    }

    pub(super) fn roce(&self, field: Field) -> u32 {
        field.get(&self.roce)
    }

    /// How many objects a logarithmic capability allows. Their numbers have 24 bits.
    pub(super) fn count(&self, field: Field) -> u32 {
        1 << self.get(field).min(23)
    }

    pub(super) fn host_endian_atomics(&self) -> bool {
        atomic_cap::ATOMIC_REQ_8B_ENDIANNESS_MODE.flag(&self.atomic)
    }
}

/// What a command can set, if it is SET_HCA_CAP.
pub(super) fn settable(input: &[u8]) -> Option<Part> {
    const GENERAL: [Field; SETTABLE.len()] = {
        let (mut fields, mut index) = ([hca_cap::LOG_MAX_QP; _], 0);
        while index < fields.len() {
            fields[index] = SETTABLE[index].0;
            index += 1;
        }
        fields
    };
    let fields: &[Field] = match header::OP_MOD.get(input) >> 1 {
        GENERAL_TYPE => &GENERAL,
        ATOMIC_TYPE => &[atomic_cap::ATOMIC_REQ_8B_ENDIANNESS_MODE],
        ROCE_TYPE => &[SOURCE_PORT_SETTING],
        _ => &[],
    };
    (header::OPCODE.get(input) == SET_HCA_CAP).then_some((CONTEXT, fields))
}

pub(super) fn query(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    card.pages.check_booted()?;
    let (caps, mode) = (&card.resources.caps, header::OP_MOD.get(input));
    // The host's function is taken to offer what this one does.
    let is_of_host = card.mode.is_ecpf() && mode >> 1 == GENERAL_TYPE;
    query_hca_cap::OTHER_FUNCTION.at_most(input, is_of_host.into())?;
    let page = match (mode >> 1, mode & 1 == 1) {
        (GENERAL_TYPE, false) => &caps.maximum,
        (GENERAL_TYPE, true) => &caps.current,
        (ATOMIC_TYPE, _) => &caps.atomic,
        (ROCE_TYPE, false) => &caps.roce_maximum,
        (ROCE_TYPE, true) => &caps.roce,
        (ETHERNET_TYPE, _) => &caps.ethernet,
        (FLOW_TABLE_TYPE, _) => &page(ethernet::FLOW_TABLE_CAPS),
        // The switch offers no table, and nothing optional.
        (ESWITCH_FLOW_TABLE_TYPE | ESWITCH_TYPE, _) => &card.check_manager().map(|()| page(&[]))?,
        (kind, _) if caps.has_cx6_features && cx6::EMPTY_PAGES.contains(&kind) => &page(&[]),
        _ => return Err(unknown_mode(input)),
    };
    // rdma-core's tests leave room for only half a page.
    let len = LEN.min(output.len() - CONTEXT);
    output[CONTEXT..][..len].copy_from_slice(&page[..len]);
    Ok(())
}

pub(super) fn set(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    card.pages.check_booted()?;
    require!(
        !card.pages.init_was_queried,
        OutOfOrder,
        "the init pages depend on the capabilities, and were already asked for"
    );
    let (caps, wanted) = (&mut card.resources.caps, &input[CONTEXT..][..LEN]);
    match header::OP_MOD.get(input) >> 1 {
        GENERAL_TYPE => {
            let mut next = caps.current.clone();
            for &(field, _) in SETTABLE {
                field.set(&mut next, field.at_most(wanted, field.get(&caps.maximum))?);
            }
            check_unchanged(wanted, &next)?;
            // Linux asks for DC whenever it is offered, and uses it only if it was granted.
            newer::hca_cap::DCT.set(&mut next, false);
            caps.current = next;
        }
        ATOMIC_TYPE => {
            let mode = atomic_cap::ATOMIC_REQ_8B_ENDIANNESS_MODE;
            let offered = atomic_cap::SUPPORTED_ATOMIC_REQ_8B_ENDIANNESS_MODE_1.get(&caps.atomic);
            mode.set(&mut caps.atomic, mode.at_most(wanted, offered)?);
        }
        ROCE_TYPE => {
            let (field, mut next) = (SOURCE_PORT_SETTING, caps.roce.clone());
            field.set(
                &mut next,
                field.at_most(wanted, field.get(&caps.roce_maximum))?,
            );
            check_unchanged(wanted, &next)?;
            caps.roce = next;
        }
        _ => return Err(unknown_mode(input)),
    }
    Ok(())
}

fn check_unchanged(wanted: &[u8], current: &[u8]) -> Outcome {
    for (at, (wanted, current)) in wanted.iter().zip(current).enumerate() {
        require!(
            wanted == current,
            BadField,
            "byte {at:#x} of the capabilities is read-only: {current:#04x}, not {wanted:#04x}"
        );
    }
    Ok(())
}
