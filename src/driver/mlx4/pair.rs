//! The commands that move queue pairs between states, and query them.

use core::sync::atomic::Ordering::Relaxed;

use super::Mlx4;
use super::command::Mailbox;
use super::layout::{modify_qp, path, qpc};
use super::opcodes::{Command, INIT2RTR_QP, QP_2ERR, QP_2RST, QUERY_QP, RST2INIT_QP, RTR2RTS_QP};
use super::send;
use crate::dma::Lent;
use crate::driver::common::context::{
    LOG_ACK_REQ_FREQ, MIGRATED, log_stride, optional, pair_state,
};
use crate::platform::Platform;
use crate::sizing::footprint::RECORD;
use crate::sizing::{Grant, Transport};
use crate::verbs::backend::{Atomics, PairSpec, Transition};
use crate::verbs::types::{
    Access, Connection, Endpoint, Error, Mtu, PairNumber, PairStatus, Psn, QKey, RoceVersion, Route,
};

const ETHERNET: u32 = 1;
const ROCE_V2: u32 = 2;
/// What a pair that counts nothing names as its counter.
const NO_COUNTER: u32 = 0xff;

/// The state that a transition leads to.
#[derive(Clone, Copy)]
enum State {
    Init = 1,
    ReadyToReceive = 2,
    ReadyToSend = 3,
    Error = 6,
}

/// The bits of `opt_param_mask` that Linux sets on this family alone.
mod also {
    pub(super) const PKEY_INDEX: u32 = 1 << 4;
    pub(super) const RNR_TIMEOUT: u32 = 1 << 6;
    pub(super) const PRIMARY_ADDR_PATH: u32 = 1 << 7;
    pub(super) const SRA_MAX: u32 = 1 << 8;
    pub(super) const RRA_MAX: u32 = 1 << 9;
    pub(super) const RETRY_COUNT: u32 = 1 << 12;
    pub(super) const RNR_RETRY: u32 = 1 << 13;
    pub(super) const ACK_TIMEOUT: u32 = 1 << 14;
    pub(super) const SCHED_QUEUE: u32 = 1 << 16;
}

/// The queue that a pair's packets wait in, which also selects their port.
fn sched_queue(port: u8, priority: u8) -> u32 {
    const DEFAULT: u8 = 0x83;
    (DEFAULT | (port - 1) << 6 | priority << 3).into()
}

/// Where things are in a pair's pages: the ring with the larger stride, the other, and the receive
/// ring's doorbell record.
pub(super) struct Offsets {
    pub(super) recv: usize,
    pub(super) send: usize,
    pub(super) record: usize,
}

impl Offsets {
    pub(super) fn of(pages: &Lent, spec: &PairSpec) -> Self {
        let Grant { send, recv, .. } = &spec.grant;
        let (recv_bytes, send_bytes) = (recv.ring_bytes as usize, send.ring_bytes as usize);
        let (recv, send) = match recv.stride > send.stride {
            true => (0, recv_bytes),
            false => (send_bytes, 0),
        };
        // The card counts at least one receive entry, so the record keeps clear of it.
        let record = spec.record_offset(pages) + RECORD / 2;
        Self { recv, send, record }
    }
}

/// The commands on one pair.
pub(super) struct OnPair<'a, P: Platform> {
    pub(super) driver: &'a Mlx4<P>,
    pub(super) spec: &'a PairSpec,
    pub(super) number: PairNumber,
}

impl<P: Platform> OnPair<'_, P> {
    pub(super) async fn modify(self, to: Transition<'_>) -> Result<(), Error> {
        let (driver, transport) = (self.driver, self.spec.transport);
        let commands: &[Command] = match to {
            Transition::Init(_) => &[RST2INIT_QP],
            Transition::Connect { connection, .. } => {
                driver.card.capabilities.port(connection.route.local.port)?;
                &[INIT2RTR_QP, RTR2RTS_QP]
            }
            Transition::Activate { port, .. } => {
                driver.card.capabilities.port(port)?;
                &[INIT2RTR_QP, RTR2RTS_QP]
            }
            Transition::Error => &[QP_2ERR],
            Transition::Reset => {
                driver.detach(self.number).await?;
                &[QP_2RST]
            }
        };
        for &command in commands {
            let describe = |input: &mut _| self.describe(input, command, &to);
            driver
                .commands()
                .run(command, self.number.get(), describe)
                .await?;
        }
        match (to, transport) {
            (Transition::Activate { port, groups, .. }, Transport::Ethernet) => {
                driver.attach(port, self.number, groups).await
            }
            _ => Ok(()),
        }
    }

    /// Writes the context for one of a transition's commands.
    fn describe(&self, input: &mut Mailbox<P>, command: Command, to: &Transition<'_>) {
        let is_second = command == RTR2RTS_QP;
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
            Transition::Activate {
                port,
                version,
                qkey,
                ..
            } => match self.spec.transport {
                Transport::Ud => self.receive_datagrams(input, port, qkey),
                _ => self.receive_frames(input, port, version),
            },
            Transition::Error => self.begin(input, State::Error, 0),
            Transition::Reset => {}
        }
    }

    /// Writes the part of the context that Linux repeats in every command.
    fn begin(&self, input: &mut Mailbox<P>, state: State, optional: u32) {
        let PairSpec {
            grant: Grant { send, recv, .. },
            transport,
            domain,
            cq,
            doorbells,
            ..
        } = self.spec;
        let service = match transport {
            Transport::Rc => 0,
            Transport::Uc => 1,
            Transport::Ud => 3,
            Transport::Management | Transport::Ethernet => 7,
        };
        input.set(&[
            (modify_qp::opt_param_mask, optional),
            (qpc::state, state as u32),
            (qpc::st, service),
            (qpc::pm_state, MIGRATED),
            (qpc::pd, domain.0),
            (qpc::log_rq_size, recv.ring_entries.max(1).ilog2()),
            (qpc::log_rq_stride, log_stride(recv.stride)),
            (qpc::log_sq_size, send.ring_entries.ilog2()),
            (qpc::log_sq_stride, log_stride(send.stride)),
            (qpc::usr_page, doorbells.0),
            (qpc::local_qpn, self.number.get()),
            (qpc::log_ack_req_freq, LOG_ACK_REQ_FREQ),
            (qpc::cqn_snd, cq.0),
            (qpc::cqn_rcv, cq.0),
        ]);
        if let Some(srq) = self.spec.srq {
            input.set(&[(qpc::srq, 1), (qpc::srqn, srq.0), (qpc::ric, 1)]);
        }
        let (mtu, msg_max) = match transport {
            Transport::Rc | Transport::Uc => (0, 0),
            Transport::Ud => (Mtu::Bytes4096 as u32, 13),
            Transport::Management => (Mtu::Bytes4096 as u32, 11),
            // All ones leave frames to the port's own limit.
            Transport::Ethernet => (7, 31),
        };
        input.set(&[(qpc::mtu, mtu), (qpc::msg_max, msg_max)]);
        if *transport == Transport::Ethernet {
            input.set(&[(path::link_type, ETHERNET)]);
        }
    }

    fn initialise(&self, input: &mut Mailbox<P>, pages: &Lent) {
        let taken = match self.spec.transport {
            Transport::Ethernet => 0,
            Transport::Management => also::PKEY_INDEX | optional::Q_KEY,
            _ => also::PKEY_INDEX,
        };
        self.begin(input, State::Init, taken);
        // A pair that is new or reset has nothing posted, and the card is not reading it.
        let (mapping, at) = (
            self.driver.attachment.mapping,
            Offsets::of(pages, self.spec),
        );
        let words_from = |offset| &pages.words()[offset / size_of::<u64>()..];
        words_from(at.record)[0].store(0, Relaxed);
        let send_words = self.spec.grant.send.ring_bytes as usize / size_of::<u64>();
        send::invalidate(&words_from(at.send)[..send_words]);
        let first_page = self
            .driver
            .card
            .contexts
            .translations
            .of_ring(mapping.bus(pages.start()));
        input.set(&[(qpc::mtt_base_addr_l, first_page.0)]);
        match self.spec.transport {
            Transport::Management => input.set(&[(qpc::q_key, QKey::MANAGEMENT.0)]),
            // VLAN tags stay in the frame.
            Transport::Ethernet => input.set(&[(qpc::vsd, 1)]),
            _ => {}
        }
        input.set_wide(
            qpc::db_record_addr,
            mapping.bus(pages.at(at.record, size_of::<u32>())).0,
        );
    }

    /// Starts the transition to receiving, on a port's first MAC address.
    fn begin_path(&self, input: &mut Mailbox<P>, optional: u32, port: u8, priority: u8) {
        self.begin(
            input,
            State::ReadyToReceive,
            optional | also::PRIMARY_ADDR_PATH,
        );
        input.set(&[
            (path::link_type, ETHERNET),
            (path::grh, 1),
            (path::sched_queue, sched_queue(port, priority)),
            (path::counter_index, NO_COUNTER),
        ]);
    }

    fn receive_datagrams(&self, input: &mut Mailbox<P>, port: u8, qkey: QKey) {
        self.begin_path(input, optional::Q_KEY, port, 0);
        input.set(&[(qpc::q_key, qkey.0)]);
    }

    /// For a management or a raw pair, whose frames we build whole.
    fn receive_frames(&self, input: &mut Mailbox<P>, port: u8, version: RoceVersion) {
        self.begin(input, State::ReadyToReceive, 0);
        input.set(&[
            (path::sched_queue, sched_queue(port, 0)),
            (path::counter_index, NO_COUNTER),
        ]);
        match (self.spec.transport, version) {
            (Transport::Ethernet, _) => {}
            (_, RoceVersion::V1) => input.set(&[(path::dont_force_smac, 1)]),
            // The mode decides the ICRC of what the pair sends.
            (_, RoceVersion::V2) => {
                input.set(&[(path::dont_force_smac, 1), (qpc::roce_mode, ROCE_V2)])
            }
        }
    }

    fn receive_from(&self, input: &mut Mailbox<P>, local: Endpoint, connection: &Connection) {
        let Connection {
            route,
            peer,
            access,
            ..
        } = connection;
        let (card, is_rc) = (&self.driver.card, self.spec.transport == Transport::Rc);
        let reliable = if is_rc {
            also::RRA_MAX | also::RNR_TIMEOUT
        } else {
            0
        };
        let taken = optional::RWE | optional::RRE | optional::RAE | also::SCHED_QUEUE | reliable;
        self.begin_path(input, taken, route.local.port, route.local.priority);
        input.set_bytes(path::rgid, &route.peer.0);
        input.set_bytes(path::dmac, &route.next_hop.0);
        input.set(&[
            (path::mgid_index, route.source_index.into()),
            (path::hop_limit, route.local.hop_limit.into()),
            (path::tclass, route.local.traffic_class.into()),
            (path::feup, 1),
            (
                qpc::roce_mode,
                if route.local.is_v1() { 0 } else { ROCE_V2 },
            ),
            (qpc::mtu, local.mtu.min(peer.mtu) as u32),
            (
                qpc::msg_max,
                card.capabilities.attributes.limits.max_msg_sz().ilog2(),
            ),
            (qpc::remote_qpn, peer.pair.get()),
            (qpc::next_rcv_psn, peer.psn.get()),
            (qpc::rwe, access.allows(Access::WRITE).into()),
        ]);
        if route.local.vlan.is_some() {
            let index = card.objects.addresses.lock().vlan_index(route.source_index);
            input.set(&[
                (path::cv, 1),
                (path::fvl, 1),
                (path::vlan_index, index.into()),
            ]);
        }
        if is_rc {
            let has_atomics = card.capabilities.attributes.atomics != Atomics::None;
            input.set(&[
                (qpc::rre, access.allows(Access::READ).into()),
                (
                    qpc::rae,
                    (access.allows(Access::ATOMIC) && has_atomics).into(),
                ),
                (qpc::log_rra_max, local.read_depth.ilog2()),
                (qpc::min_rnr_nak, connection.rnr_delay_code().into()),
            ]);
        }
    }

    fn start_sending(
        &self,
        input: &mut Mailbox<P>,
        local: Endpoint,
        connection: Option<&Connection>,
    ) {
        let card = &self.driver.card.capabilities;
        self.begin(input, State::ReadyToSend, 0);
        // The others' frames come whole, with any sequence number in them.
        if let Transport::Rc | Transport::Uc | Transport::Ud = self.spec.transport {
            input.set(&[(qpc::next_send_psn, local.psn.get())]);
        }
        if card.has_roce_v2() {
            let peer = connection.map_or(local.pair, |connection| connection.peer.pair);
            input.set(&[(
                qpc::roce_entropy,
                Route::udp_source_port(local.pair, peer).into(),
            )]);
        }
        if let (Some(connection), Transport::Rc) = (connection, self.spec.transport) {
            let log_peer_depth = connection.peer.read_depth.max(1).ilog2();
            let taken = also::ACK_TIMEOUT | also::RETRY_COUNT | also::RNR_RETRY | also::SRA_MAX;
            input.set(&[
                (modify_qp::opt_param_mask, taken),
                (path::ack_timeout, connection.ack_timeout_code().into()),
                (qpc::retry_count, connection.retries.into()),
                (qpc::rnr_retry, connection.rnr_retries.into()),
                (qpc::log_sra_max, log_peer_depth.min(card.log_max_ra_req_qp)),
            ]);
        }
    }

    pub(super) async fn query(self) -> Result<PairStatus, Error> {
        let context = self
            .driver
            .commands()
            .order(QUERY_QP, self.number.get())
            .reply()
            .await?;
        let has_recv_ring = self.spec.grant.recv.ring_entries > 0;
        Ok(PairStatus {
            state: pair_state(context.get(qpc::state))?,
            send_ring_entries: 1 << context.get(qpc::log_sq_size),
            recv_ring_entries: u32::from(has_recv_ring) << context.get(qpc::log_rq_size),
            mtu: Mtu::at_most(128 << context.get(qpc::mtu)),
            next_send_psn: Psn::new(context.get(qpc::next_send_psn)),
            next_recv_psn: Psn::new(context.get(qpc::next_rcv_psn)),
        })
    }
}
