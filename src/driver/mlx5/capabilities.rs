//! What the card can do, and the few of its settings that we change.

use super::bluefield::NIC_MODE;
use super::command::Commands;
use super::command_entry::CommandEntry;
use super::counters::Counting;
use super::layout::{atomic_caps, hca_cap, header, roce_cap};
use super::opcodes::{QUERY_HCA_CAP, SET_HCA_CAP};
use super::switch::Switch;
use crate::driver::common::command::CommandGuard;
use crate::driver::common::context::MOST_LOG_READ_DEPTH;
use crate::driver::common::require;
use crate::platform::Platform;
use crate::sizing::Limits;
use crate::sizing::Mlx5Limits;
use crate::verbs::backend::{Atomics, DeviceAttributes, Fallible, blueflame_buffer_bytes};
use crate::verbs::types::{DEFAULT_LINK_MTU, Error, RoceVersion};

#[derive(Clone, Copy)]
enum Group {
    General = 0,
    Atomic = 3,
    Roce = 4,
}

const ETHERNET: u32 = 1;
pub(super) const ROCE_V2: u32 = 2;
const COMPARE_SWAP_AND_FETCH_ADD: u32 = 0b11;
const REAL_TIME_ONLY: u32 = 1;

#[derive(Clone, Copy)]
pub(super) struct Capabilities {
    pub(super) switch: Switch,
    pub(super) counting: Counting,
    pub(super) attributes: DeviceAttributes,
    /// The READs and atomics that a pair may have outstanding.
    pub(super) log_max_ra_req_qp: u32,
    pub(super) min_udp_source_port: u16,
    /// Whether an address names its port.
    pub(super) has_vhca_ports: bool,
    /// Whether a pair must choose a timestamp format.
    pub(super) has_ts_formats: bool,
    /// Whether a raw send queue, and a raw receive queue, lack free-running timestamps.
    pub(super) is_real_time_only: [bool; 2],
    /// Whether this function could bond its port with the card's other.
    pub(super) can_bond: bool,
}

impl<'a, P: Platform> Commands<'a, P> {
    fn current(self, group: Group) -> impl Fallible<CommandGuard<'a, CommandEntry>> {
        self.query((group as u32) << 1 | 1)
    }

    fn maximum(self, group: Group) -> impl Fallible<CommandGuard<'a, CommandEntry>> {
        self.query((group as u32) << 1)
    }

    fn query(self, op_mod: u32) -> impl Fallible<CommandGuard<'a, CommandEntry>> {
        self.run(QUERY_HCA_CAP, move |input| {
            input.set(&[(header::op_mod, op_mod)])
        })
        .reply()
    }

    /// Settles the capabilities, and returns whether INIT_HCA takes an owner id.
    pub(super) async fn set_capabilities(self) -> Result<bool, Error> {
        let (all, has_roce, takes_owner_id) = {
            let general = self.current(Group::General).await?;
            // Before the card has taken tens of megabytes that it cannot use.
            require(
                general.get(hca_cap::port_type) == ETHERNET,
                "the port is in InfiniBand mode: set LINK_TYPE_P1=ETH (or _P2) with mlxconfig",
            )?;
            require(
                general.get(hca_cap::eth_net_offloads) == 1 || !self.own_function().is_embedded,
                NIC_MODE,
            )?;
            (
                general.get_bytes::<256>(hca_cap::all),
                general.get(hca_cap::roce) == 1,
                general.get(hca_cap::sw_owner_id) == 1,
            )
        };
        self.run(SET_HCA_CAP, |input| {
            input.set_bytes(hca_cap::all, &all);
            input.set(&[
                (header::op_mod, Group::General as u32),
                (hca_cap::cmdif_checksum, 0),
                // The smallest table, of 128 keys. RoCE uses one.
                (hca_cap::pkey_table_size, 0),
                // Doorbell pages are 4 KiB apart, whatever the host's page is.
                (hca_cap::uar_4k, 0),
                (hca_cap::log_uar_page_sz, 0),
                // Each promises that we will act on an event which we do not take.
                (hca_cap::release_all_pages, 0),
                (hca_cap::pci_sync_for_fw_update_event, 0),
            ]);
        })
        .await?;
        if has_roce {
            self.claim_source_ports().await?;
        }
        Ok(takes_owner_id)
    }

    /// A card that offers this setting picks each pair's UDP source port itself without it.
    async fn claim_source_ports(self) -> Result<(), Error> {
        let setting = roce_cap::sw_r_roce_src_udp_port;
        if self.maximum(Group::Roce).await?.get(setting) == 0 {
            return Ok(());
        }
        let all = (self.current(Group::Roce).await?).get_bytes::<256>(hca_cap::all);
        self.run(SET_HCA_CAP, |input| {
            input.set_bytes(hca_cap::all, &all);
            input.set(&[(header::op_mod, (Group::Roce as u32) << 1), (setting, 1)]);
        })
        .await
    }

    pub(super) async fn read_capabilities(self) -> Result<Capabilities, Error> {
        let general = self.current(Group::General).await?;
        require(
            general.get(hca_cap::roce) == 1,
            "RoCE is switched off in the card's firmware: set ROCE_CONTROL=ROCE_ENABLE with mlxconfig",
        )?;
        require(
            general.get(hca_cap::cqe_version) == 1,
            "the card's completions carry no user index",
        )?;
        let most_srq_entries = 1 << general.get(hca_cap::log_max_srq_sz).min(30);
        let most_srq_units = general.get(hca_cap::max_wqe_sz_rq) / 16;
        let limits = Limits::Mlx5(Mlx5Limits {
            log_max_qp_sz: general.get(hca_cap::log_max_qp_sz) as u8,
            max_wqe_sz_sq: general.get(hca_cap::max_wqe_sz_sq) as u16,
            max_wqe_sz_rq: general.get(hca_cap::max_wqe_sz_rq) as u16,
            log_max_cq_sz: general.get(hca_cap::log_max_cq_sz) as u8,
            log_max_msg: general.get(hca_cap::log_max_msg) as u8,
            cq_resize: general.get(hca_cap::cq_resize) == 1,
            firmware_pages: self.channel.pager.lock().accounts.held(),
            later_pages: 0,
            host_pages: 0,
        });
        let switch = Switch {
            is_ours: general.get(hca_cap::eswitch_manager) == 1,
            has_l2_table: general.get(hca_cap::log_max_l2_table) > 0,
            uplink_follows: general.get(hca_cap::uplink_follow) == 1,
        };
        let [has_atomics, log_requests, log_responses, vhca_ports] = [
            hca_cap::atomic,
            hca_cap::log_max_ra_req_qp,
            hca_cap::log_max_ra_res_qp,
            hca_cap::num_vhca_ports,
        ]
        .map(|field| general.get(field));
        let blueflame_bytes = blueflame_buffer_bytes(
            general.get(hca_cap::bf),
            general.get(hca_cap::log_bf_reg_size),
        );
        let is_real_time_only = [hca_cap::sq_ts_format, hca_cap::rq_ts_format]
            .map(|formats| general.get(formats) == REAL_TIME_ONLY);
        let can_bond = general.get(hca_cap::vport_group_manager) == 1
            && general.get(hca_cap::lag_master) == 1
            && general.get(hca_cap::num_lag_ports) > 1;
        let counting = Counting::offered(&general);
        drop(general);

        let atomics = if has_atomics == 1 {
            self.read_atomics().await?
        } else {
            Atomics::None
        };
        let roce = self.current(Group::Roce).await?;
        require(
            roce.get(roce_cap::roce_version) & 1 << ROCE_V2 != 0,
            "the card lacks RoCEv2",
        )?;
        Ok(Capabilities {
            switch,
            counting,
            attributes: DeviceAttributes {
                limits,
                firmware: self.channel.segment.firmware(),
                ports: 1,
                link_mtu: DEFAULT_LINK_MTU,
                has_forced_loopback: roce.get(roce_cap::fl_rc_qp_when_roce_enabled) == 1,
                most_srq_entries,
                most_srq_units,
                versions: &[RoceVersion::V2],
                addresses: roce.get(roce_cap::roce_address_table_size) as u16,
                read_depth: 1 << log_responses.min(MOST_LOG_READ_DEPTH),
                atomics,
                blueflame_bytes,
            },
            log_max_ra_req_qp: log_requests.min(MOST_LOG_READ_DEPTH),
            min_udp_source_port: roce.get(roce_cap::r_roce_min_src_udp_port) as u16,
            has_vhca_ports: vhca_ports > 0,
            has_ts_formats: roce.get(roce_cap::qp_ts_format) != 0,
            is_real_time_only,
            can_bond,
        })
    }

    async fn read_atomics(self) -> Result<Atomics, Error> {
        let caps = self.current(Group::Atomic).await?;
        let operations = caps.get(atomic_caps::atomic_operations) & COMPARE_SWAP_AND_FETCH_ADD;
        Ok(
            match (
                operations,
                caps.get(atomic_caps::atomic_req_8B_endianness_mode),
            ) {
                (COMPARE_SWAP_AND_FETCH_ADD, 0) => Atomics::BigEndian,
                (COMPARE_SWAP_AND_FETCH_ADD, _) => Atomics::Native,
                _ => Atomics::None,
            },
        )
    }
}
