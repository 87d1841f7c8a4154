//! What the card and its ports can do, and how many objects we make room for.

use core::ops::Range;

use super::command::Commands;
use super::layout::{dev_cap, query_port};
use super::numbers;
use super::opcodes::{QUERY_DEV_CAP, QUERY_PORT};
use crate::driver::common::context::MOST_LOG_READ_DEPTH;
use crate::driver::common::field::Field;
use crate::driver::common::require;
use crate::platform::Platform;
use crate::sizing::Mlx4Limits;
use crate::sizing::footprint::PAGE;
use crate::sizing::{FirmwareVersion, Limits};
use crate::verbs::backend::{Atomics, DeviceAttributes, blueflame_buffer_bytes};
use crate::verbs::types::{DEFAULT_LINK_MTU, Error, MOST_PORTS, Mac, RoceVersion};

/// QP0 and QP1 of both ports have a block of this many numbers, which is aligned to its size.
pub(super) const SPECIAL_PAIRS: u32 = 8;
/// The card writes a port's address table whole, so we keep a copy of this many entries.
pub(super) const MOST_ADDRESSES: usize = 64;
/// The first doorbell pages belong to the event queues, four to a page.
const EVENT_PAGES: u32 = 128;
const EVENT_QUEUES_ON_A_PAGE: u32 = 4;
/// A descriptor has six bits for its size in units of 16 bytes, and the next bit is the fence.
const MOST_SEND_DESCRIPTOR: u32 = 63 * 16;
/// As many as Linux declares.
const MOST_EVENT_QUEUES: u32 = 128;
/// Each READ that a pair answers at once takes context memory. Linux allows 16 too.
const LOG_READ_DEPTH: u32 = 4;
/// The bits above these say which virtual function a domain belongs to.
const LOG_MOST_DOMAINS: u32 = 17;

/// The bytes in one entry of each table of the context memory.
#[derive(Clone, Copy)]
pub(super) struct EntrySizes {
    pub(super) qpc: u32,
    pub(super) altc: u32,
    pub(super) auxc: u32,
    pub(super) rdmarc: u32,
    pub(super) srqc: u32,
    pub(super) cqc: u32,
    pub(super) eqc: u32,
    pub(super) cmpt: u32,
    pub(super) dmpt: u32,
}

#[derive(Clone, Copy)]
pub(super) struct EthernetPort {
    pub(super) mac: Mac,
    pub(super) most_frame: u32,
}

/// Each range holds the numbers that are ours. Those below it are the firmware's.
pub(super) struct Capabilities {
    pub(super) attributes: DeviceAttributes,
    pub(super) ports: [Option<EthernetPort>; MOST_PORTS],
    /// The special pairs, and then the ordinary ones.
    pub(super) pairs: Range<u32>,
    pub(super) cqs: Range<u32>,
    pub(super) keys: Range<u32>,
    pub(super) domains: Range<u32>,
    pub(super) doorbell_pages: Range<u32>,
    pub(super) event_queues: Range<u32>,
    /// If it is not zero, the firmware shares out this many event queues itself.
    pub(super) num_sys_eqs: u32,
    pub(super) reserved_srqs: u32,
    /// What Linux names in an SRQ that is not for XRC.
    pub(super) first_xrc_domain: u32,
    pub(super) reserved_mtts: u32,
    pub(super) entry_sizes: EntrySizes,
    pub(super) most_context_memory: u64,
    /// The READs and atomics that a pair may have outstanding.
    pub(super) log_max_ra_req_qp: u32,
    pub(super) cqe_64: bool,
    pub(super) eqe_64: bool,
    /// Whether Ethernet frames can be steered to a pair by their address.
    pub(super) steers_by_address: bool,
    pub(super) counts_pauses: bool,
    /// Whether the transport's errors are counted for each port, and more kinds of them.
    pub(super) has_port_diagnostics: bool,
}

impl Capabilities {
    pub(super) fn has_roce_v2(&self) -> bool {
        self.attributes.versions.contains(&RoceVersion::V2)
    }

    pub(super) fn port(&self, port: u8) -> Result<EthernetPort, Error> {
        self.ports[usize::from(port - 1)].ok_or(INFINIBAND)
    }

    pub(super) fn ethernet_ports(&self) -> impl Iterator<Item = u8> {
        (1..=self.attributes.ports).filter(|&port| self.port(port).is_ok())
    }
}

const INFINIBAND: Error = Error::Unsupported(
    "the port is in InfiniBand mode: set LINK_TYPE_P1=ETH (or _P2) with mlxconfig",
);

impl<P: Platform> Commands<'_, P> {
    /// The limits count no pages yet.
    pub(super) async fn read_capabilities(
        self,
        firmware: FirmwareVersion,
    ) -> Result<Capabilities, Error> {
        let mut found = {
            let answer = self.order(QUERY_DEV_CAP, 0).reply().await?;
            let most_context_memory = u64::from_be_bytes(answer.get_bytes(dev_cap::max_icm_size));
            decode(&|field| answer.get(field), most_context_memory, firmware)?
        };
        for port in 1..=found.attributes.ports {
            let answer = self.order(QUERY_PORT, port.into()).reply().await?;
            if answer.get(query_port::ethernet) == 1 {
                let addresses = 1 << answer.get(query_port::log_max_gids);
                found.attributes.addresses = found.attributes.addresses.min(addresses);
                found.ports[usize::from(port - 1)] = Some(EthernetPort {
                    mac: Mac(answer.get_bytes(query_port::mac)),
                    most_frame: answer.get(query_port::eth_mtu),
                });
            }
        }
        found.ethernet_ports().next().ok_or(INFINIBAND)?;
        Ok(found)
    }
}

fn decode(
    get: &dyn Fn(Field) -> u32,
    most_context_memory: u64,
    fw_ver: FirmwareVersion,
) -> Result<Capabilities, Error> {
    let has = |flag| get(flag) == 1;
    let power = |log| 1 << get(log).min(30);
    require(
        has(dev_cap::iboe),
        "the card's firmware has no RoCE: burn the vendor's current firmware with mstflint",
    )?;
    require(
        power(dev_cap::log_pg_sz) <= PAGE as u32,
        "the card's smallest page is over 4 KiB",
    )?;

    let room = |first: u32, log_most| match (first + numbers::LEAST).next_power_of_two() {
        _ if first >= power(log_most) => {
            Err(Error::BadReply("it reserves more objects than it has"))
        }
        end => Ok(first..end.min(power(log_most))),
    };
    let size = |field| match get(field) {
        bytes if bytes.is_power_of_two() => Ok(bytes),
        _ => Err(Error::BadReply(
            "a context whose size is not a power of two",
        )),
    };
    if get(dev_cap::mtt_entry_sz) as usize != size_of::<u64>() {
        return Err(Error::BadReply("a translation entry that is not 8 bytes"));
    }
    let reserved_pages = get(dev_cap::num_rsvd_uars);
    let special = power(dev_cap::log2_rsvd_qps).next_multiple_of(SPECIAL_PAIRS);
    let first_eq = power(dev_cap::log2_rsvd_eqs).max(reserved_pages * EVENT_QUEUES_ON_A_PAGE);
    let limits = Mlx4Limits {
        max_wqes: power(dev_cap::log_max_qp_sz),
        max_sq_desc_sz: get(dev_cap::max_desc_sz_sq).min(MOST_SEND_DESCRIPTOR) as u16,
        max_sq_sg: get(dev_cap::max_sg_sq) as u8,
        max_rq_sg: get(dev_cap::max_sg_rq) as u8,
        log_max_cq_sz: get(dev_cap::log_max_cq_sz) as u8,
        log_max_msg: get(dev_cap::log_max_msg) as u8,
        cqe_64: has(dev_cap::cqe_64),
        fw_ver,
        firmware_pages: 0,
    };
    Ok(Capabilities {
        attributes: DeviceAttributes {
            limits: Limits::Mlx4(limits),
            firmware: fw_ver,
            ports: get(dev_cap::num_ports).min(MOST_PORTS as u32) as u8,
            link_mtu: DEFAULT_LINK_MTU,
            // Linux forces only frames and datagrams back, and never a connected pair.
            has_forced_loopback: false,
            addresses: MOST_ADDRESSES as u16,
            most_srq_entries: power(dev_cap::log_max_srq_sz),
            most_srq_units: limits.max_rq_sg.into(),
            versions: match has(dev_cap::roce_v1_v2) {
                true => &[RoceVersion::V2, RoceVersion::V1],
                false => &[RoceVersion::V1],
            },
            read_depth: 1 << get(dev_cap::log_max_ra_res_qp).min(LOG_READ_DEPTH),
            // INIT_HCA tells the card our byte order.
            atomics: if has(dev_cap::atomic) {
                Atomics::Native
            } else {
                Atomics::None
            },
            blueflame_bytes: blueflame_buffer_bytes(
                get(dev_cap::bf),
                get(dev_cap::log_bf_reg_size),
            ),
        },
        ports: [None; MOST_PORTS],
        pairs: special..room(special + SPECIAL_PAIRS, dev_cap::log_max_qp)?.end,
        cqs: room(power(dev_cap::log2_rsvd_cqs), dev_cap::log_max_cq)?,
        keys: room(power(dev_cap::log2_rsvd_mrws), dev_cap::log_max_mpts)?,
        domains: get(dev_cap::num_rsvd_pds)..1 << get(dev_cap::log_max_pd).min(LOG_MOST_DOMAINS),
        // The size counts from 1 MiB.
        doorbell_pages: EVENT_PAGES..256 << get(dev_cap::uar_sz).min(16),
        event_queues: first_eq..power(dev_cap::log_max_eq).min(MOST_EVENT_QUEUES),
        num_sys_eqs: get(dev_cap::num_sys_eqs),
        reserved_srqs: power(dev_cap::log2_rsvd_srqs),
        first_xrc_domain: get(dev_cap::num_rsvd_xrcds),
        reserved_mtts: power(dev_cap::log2_rsvd_mtts),
        entry_sizes: EntrySizes {
            qpc: size(dev_cap::qpc_entry_sz)?,
            altc: size(dev_cap::altc_entry_sz)?,
            auxc: size(dev_cap::aux_entry_sz)?,
            rdmarc: size(dev_cap::rdmarc_entry_sz)?,
            srqc: size(dev_cap::srq_entry_sz)?,
            cqc: size(dev_cap::cqc_entry_sz)?,
            eqc: size(dev_cap::eqc_entry_sz)?,
            cmpt: size(dev_cap::c_mpt_entry_sz)?,
            dmpt: size(dev_cap::d_mpt_entry_sz)?,
        },
        most_context_memory,
        log_max_ra_req_qp: get(dev_cap::log_max_ra_req_qp).min(MOST_LOG_READ_DEPTH),
        cqe_64: limits.cqe_64,
        eqe_64: has(dev_cap::eqe_64),
        steers_by_address: has(dev_cap::vep_uc_steering) && has(dev_cap::vep_mc_steering),
        counts_pauses: has(dev_cap::flowstats),
        has_port_diagnostics: has(dev_cap::diag_per_port),
    })
}
