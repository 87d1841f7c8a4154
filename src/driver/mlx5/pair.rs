//! The commands that create queue pairs, move them between states and query them.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::capabilities::Capabilities;
use super::command::Commands;
use super::command_entry::CommandEntry;
use super::completion::user_index;
use super::layout::{ads, header, modify_qp, qpc};
use super::opcodes::{
    CREATE_QP, Command, INIT2RTR_QP, QP_2ERR, QP_2RST, QUERY_QP, RST2INIT_QP, RTR2RTS_QP,
};
use super::port::PORT;
use crate::dma::Lent;
use crate::driver::common::context::{
    LOG_ACK_REQ_FREQ, MIGRATED, log_stride, optional, pair_state,
};
use crate::platform::Platform;
use crate::sizing::footprint::PAGE;
use crate::sizing::{Grant, Transport};
use crate::verbs::backend::{Atomics, Fallible, PairSpec, Transition};
use crate::verbs::types::{
    Access, Connection, Endpoint, Error, Mtu, PairNumber, PairStatus, Psn, QKey, Route,
};

const REGULAR_RQ: u32 = 0;
const SHARED_RQ: u32 = 1;
const ZERO_LEN_RQ: u32 = 3;
/// The specification's two atomics, on 8 bytes.
const IB_COMPLIANT: u32 = 1;

/// A pair's memory: the receive ring, the send ring, and a doorbell record of one word for each.
pub(super) struct Rings {
    pub(super) recv: NonNull<u8>,
    pub(super) send: NonNull<u8>,
    pub(super) recv_record: NonNull<u32>,
    pub(super) send_record: NonNull<u32>,
}

impl Rings {
    pub(super) fn of(pages: &Lent, spec: &PairSpec) -> Self {
        let grant = &spec.grant;
        let (recv_bytes, send_bytes) = (
            grant.recv.ring_bytes as usize,
            grant.send.ring_bytes as usize,
        );
        let record = |nth| {
            pages.at(
                spec.record_offset(pages) + nth * size_of::<u32>(),
                size_of::<u32>(),
            )
        };
        Self {
            recv: pages.at(0, recv_bytes),
            send: pages.at(recv_bytes, send_bytes),
            recv_record: record(0).cast(),
            send_record: record(1).cast(),
        }
    }
}

/// The commands on one pair.
pub(super) struct OnPair<'a, P: Platform> {
    pub(super) commands: Commands<'a, P>,
    pub(super) capabilities: &'a Capabilities,
    pub(super) spec: &'a PairSpec,
}

impl<P: Platform> OnPair<'_, P> {
    /// Writes the part of the context that Linux repeats in every command.
    fn begin(&self, input: &mut CommandEntry, pair: PairNumber) {
        let service = match self.spec.transport {
            Transport::Rc => 0,
            Transport::Uc => 1,
            Transport::Ud | Transport::Ethernet => 2,
            Transport::Management => 8,
        };
        input.set(&[
            (header::object, pair.get()),
            (qpc::st, service),
            (qpc::pm_state, MIGRATED),
            (qpc::pd, self.spec.domain.0),
            (qpc::cqn_snd, self.spec.cq.0),
            (qpc::cqn_rcv, self.spec.cq.0),
        ]);
    }

    fn begin_transition(&self, input: &mut CommandEntry, pair: PairNumber) {
        self.begin(input, pair);
        input.set(&[(qpc::log_ack_req_freq, LOG_ACK_REQ_FREQ)]);
        if let Transport::Ud | Transport::Management = self.spec.transport {
            let mtu = if self.is_qp1() {
                Mtu::Bytes256
            } else {
                Mtu::Bytes4096
            };
            input.set(&[
                (qpc::mtu, mtu as u32),
                (qpc::log_msg_max, mtu.bytes().ilog2()),
            ]);
        }
        if self.is_qp1() {
            input.set(&[(ads::vhca_port_num, PORT)]);
        }
    }

    fn is_qp1(&self) -> bool {
        self.spec.transport == Transport::Management
    }

    fn set_record(&self, input: &mut CommandEntry, pages: &Lent) {
        let record = Rings::of(pages, self.spec).recv_record;
        // A pair that is new or reset has nothing posted, and the card is not reading it.
        let records = self.spec.record_offset(pages) / size_of::<u64>();
        pages.words()[records].store(0, Relaxed);
        input.set_wide(
            qpc::dbr_addr,
            0,
            self.commands.attachment.mapping.bus(record.cast()).0,
        );
    }

    pub(super) fn create(self, pages: &Lent) -> impl Fallible<PairNumber> {
        let Grant { send, recv, .. } = &self.spec.grant;
        let listed = (recv.ring_bytes as usize + send.ring_bytes as usize).div_ceil(PAGE);
        self.commands
            .run(CREATE_QP.listing(listed), move |input| {
                self.begin(input, PairNumber::new(0));
                input.set(&[
                    (qpc::log_sq_size, send.ring_entries.ilog2()),
                    (qpc::uar_page, self.spec.doorbells.0),
                    (qpc::user_index, user_index(self.spec.table_index.index)),
                    // The mode for 32 bytes is 1.
                    (qpc::cs_res, self.spec.scatters.into()),
                    (qpc::ts_format, self.capabilities.has_ts_formats.into()),
                    (
                        qpc::rq_type,
                        if recv.ring_entries == 0 {
                            ZERO_LEN_RQ
                        } else {
                            REGULAR_RQ
                        },
                    ),
                ]);
                if let Some(srq) = self.spec.srq {
                    input.set(&[(qpc::rq_type, SHARED_RQ), (qpc::srqn_rmpn_xrqn, srq.0)]);
                }
                if recv.ring_entries > 0 {
                    input.set(&[
                        (qpc::log_rq_size, recv.ring_entries.ilog2()),
                        (qpc::log_rq_stride, log_stride(recv.stride)),
                    ]);
                }
                self.set_record(input, pages);
                input.set_pages(
                    self.commands.attachment.mapping.bus(pages.start()),
                    PAGE,
                    listed,
                );
            })
            .create(PairNumber::new)
    }

    pub(super) async fn modify(self, pair: PairNumber, to: Transition<'_>) -> Result<(), Error> {
        let commands: &[Command] = match to {
            Transition::Init(_) => &[RST2INIT_QP],
            Transition::Connect { .. } | Transition::Activate { .. } => &[INIT2RTR_QP, RTR2RTS_QP],
            Transition::Error => &[QP_2ERR],
            Transition::Reset => &[QP_2RST],
        };
        for &command in commands {
            let describe = |input: &mut _| self.describe(input, command, pair, &to);
            self.commands.run(command, describe).await?;
        }
        Ok(())
    }

    /// Writes the input of one of a transition's commands.
    fn describe(
        &self,
        input: &mut CommandEntry,
        command: Command,
        pair: PairNumber,
        to: &Transition<'_>,
    ) {
        if let Transition::Error | Transition::Reset = to {
            return input.set(&[(header::object, pair.get())]);
        }
        self.begin_transition(input, pair);
        let is_second = command.opcode == RTR2RTS_QP.opcode;
        match *to {
            Transition::Init(pages) => self.initialise(input, pages),
            Transition::Connect { local, connection } if is_second => {
                self.start_sending(input, local, Some(connection))
            }
            Transition::Connect { local, connection } => {
                self.receive_from(input, local, connection)
            }
            Transition::Activate { local, .. } if is_second => {
                self.start_sending(input, local, None)
            }
            Transition::Activate { qkey, .. } => self.receive_datagrams(input, qkey),
            Transition::Error | Transition::Reset => {}
        }
    }

    fn initialise(&self, input: &mut CommandEntry, pages: &Lent) {
        let counter_set = self.capabilities.counting.set.unwrap_or(0);
        input.set(&[
            (ads::vhca_port_num, PORT),
            (qpc::counter_set_id, counter_set.into()),
        ]);
        if self.is_qp1() {
            input.set(&[(qpc::q_key, QKey::MANAGEMENT.0)]);
        }
        self.set_record(input, pages);
    }

    fn receive_datagrams(&self, input: &mut CommandEntry, qkey: QKey) {
        if !self.is_qp1() {
            input.set(&[
                (modify_qp::opt_param_mask, optional::Q_KEY),
                (qpc::q_key, qkey.0),
            ]);
        }
    }

    fn address(&self, input: &mut CommandEntry, local: Endpoint, connection: &Connection) {
        let Connection { route, peer, .. } = connection;
        let source_port = Route::udp_source_port(local.pair, peer.pair);
        input.set_bytes(ads::rgid_rip, &route.peer.0);
        input.set_bytes(ads::rmac, &route.next_hop.0);
        input.set(&[
            (ads::src_addr_index, route.source_index.into()),
            (ads::hop_limit, route.local.hop_limit.into()),
            (ads::tclass, route.local.traffic_class.into()),
            (ads::dscp, (route.local.traffic_class >> 2).into()),
            (ads::eth_prio, route.local.priority.into()),
            (
                ads::udp_sport,
                source_port
                    .max(self.capabilities.min_udp_source_port)
                    .into(),
            ),
        ]);
    }

    fn receive_from(&self, input: &mut CommandEntry, local: Endpoint, connection: &Connection) {
        let Connection { peer, access, .. } = connection;
        match connection.is_forced_loopback {
            // As in Linux's steering, such a path has no addresses.
            true => input.set(&[(ads::fl, 1)]),
            false => self.address(input, local, connection),
        }
        input.set(&[
            (ads::vhca_port_num, PORT),
            (qpc::mtu, local.mtu.min(peer.mtu) as u32),
            (
                qpc::log_msg_max,
                self.capabilities.attributes.limits.max_msg_sz().ilog2(),
            ),
            (qpc::remote_qpn, peer.pair.get()),
            (qpc::next_rcv_psn, peer.psn.get()),
            (qpc::rwe, access.allows(Access::WRITE).into()),
            (modify_qp::opt_param_mask, optional::RWE),
        ]);
        if self.spec.transport == Transport::Rc {
            let atomics = access.allows(Access::ATOMIC)
                && self.capabilities.attributes.atomics != Atomics::None;
            input.set(&[
                (qpc::rre, access.allows(Access::READ).into()),
                (qpc::rae, atomics.into()),
                (qpc::atomic_mode, if atomics { IB_COMPLIANT } else { 0 }),
                (qpc::log_rra_max, local.read_depth.ilog2()),
                (qpc::min_rnr_nak, connection.rnr_delay_code().into()),
                (
                    modify_qp::opt_param_mask,
                    optional::RWE | optional::RRE | optional::RAE,
                ),
            ]);
        }
    }

    fn start_sending(
        &self,
        input: &mut CommandEntry,
        local: Endpoint,
        connection: Option<&Connection>,
    ) {
        if !self.is_qp1() {
            input.set(&[(qpc::next_send_psn, local.psn.get())]);
        }
        if let (Some(connection), Transport::Rc) = (connection, self.spec.transport) {
            let log_peer_depth = connection.peer.read_depth.max(1).ilog2();
            input.set(&[
                (ads::ack_timeout, connection.ack_timeout_code().into()),
                (qpc::retry_count, connection.retries.into()),
                (qpc::rnr_retry, connection.rnr_retries.into()),
                (
                    qpc::log_sra_max,
                    log_peer_depth.min(self.capabilities.log_max_ra_req_qp),
                ),
            ]);
        }
    }
}

impl<P: Platform> Commands<'_, P> {
    pub(super) async fn query_pair(self, pair: PairNumber) -> Result<PairStatus, Error> {
        let context = self.order_on(QUERY_QP, pair.get()).reply().await?;
        let state = pair_state(context.get(qpc::state))?;
        let has_recv_ring = context.get(qpc::rq_type) == REGULAR_RQ;
        Ok(PairStatus {
            state,
            send_ring_entries: 1 << context.get(qpc::log_sq_size),
            recv_ring_entries: u32::from(has_recv_ring) << context.get(qpc::log_rq_size),
            mtu: Mtu::at_most(128 << context.get(qpc::mtu)),
            next_send_psn: Psn::new(context.get(qpc::next_send_psn)),
            next_recv_psn: Psn::new(context.get(qpc::next_rcv_psn)),
        })
    }
}
