//! A queue pair's changes of state, and the fields that each one takes.

use super::command::{Call, QP_CONTEXT};
use super::layout::{dev_cap, init_hca, modify_qp, path, qpc, rss};
use super::ordering::BarrierCheck;
use super::port::{self, PathFields};
use super::qp::{self, Context, ETHERNET_LINK, Qp};
use super::{Mlx4, Resources};
use crate::common::field::Field;
use crate::common::refusal::{Outcome, Refusal, Status};
use crate::transport::{Attributes, State};
use crate::violation::{Violation, require};
use crate::wire::{Psn, Route, Service, Version};

const MIGRATED: u32 = 3;
const RAW_MTU: u32 = 7;
/// A responder's UDP source port, until RTR2RTS gives it one.
const FIRST_ENTROPY: u16 = 0xc000;

/// The bits of `opt_param_mask` that bring a field along.
const OPTIONAL: &[(u32, Field)] = &[
    (1 << 1, qpc::RRE),
    (1 << 2, qpc::RAE),
    (1 << 3, qpc::RWE),
    (1 << 4, path::PKEY_INDEX),
    (1 << 5, qpc::QKEY),
    (1 << 6, qpc::MIN_RNR_NAK),
    (1 << 10, qpc::PM_STATE),
];
/// With those that Linux sets for fields which a transition takes anyway: the primary path, both
/// READ depths, both retry counts, the timeout, the schedule queue and the counter.
const KNOWN_OPTIONS: u32 = 0x11_77fe;

const PATH: PathFields = PathFields {
    gid_index: path::MGID_INDEX,
    dmac: path::DMAC,
    dgid: path::RGID,
    tclass: path::TCLASS,
    flow_label: path::FLOW_LABEL,
    hop_limit: path::HOP_LIMIT,
};

pub(super) struct Transition {
    from: State,
    to: State,
    /// The fields that it always takes. It ignores the others, unless the mask names them.
    takes: &'static [Field],
}

#[rustfmt::skip]
pub(super) const RST2INIT: Transition = Transition {
    from: State::Reset,
    to: State::Init,
    takes: &[
        qpc::ST, qpc::RSS, qpc::PM_STATE, qpc::PD, qpc::LOG_RQ_SIZE, qpc::LOG_RQ_STRIDE,
        qpc::SQ_NO_PREFETCH, qpc::LOG_SQ_SIZE, qpc::LOG_SQ_STRIDE, qpc::RLKEY, qpc::USR_PAGE,
        qpc::LOCAL_QPN, qpc::FRE, qpc::CQN_SEND, qpc::RRE, qpc::RWE, qpc::RAE, qpc::RIC,
        qpc::CQN_RECV, qpc::DB_REC_ADDR, qpc::QKEY, qpc::SRQ, qpc::SRQN, qpc::VSD,
        qpc::LOG_PAGE_SIZE, qpc::MTT_BASE_ADDR, path::PKEY_INDEX, path::LINK_TYPE,
    ],
};

const INIT2INIT: Transition = Transition {
    from: State::Init,
    to: State::Init,
    takes: &[],
};

#[rustfmt::skip]
const INIT2RTR: Transition = Transition {
    from: State::Init,
    to: State::ReadyToReceive,
    takes: &[
        qpc::MTU, qpc::MSG_MAX, qpc::ROCE_MODE, qpc::REMOTE_QPN, qpc::NEXT_RECV_PSN, qpc::RRA_MAX,
        qpc::MIN_RNR_NAK, path::CV, path::COUNTER_INDEX, path::GRH, path::SMAC_INDEX,
        path::LINK_TYPE, path::MGID_INDEX, path::STATIC_RATE, path::HOP_LIMIT, path::TCLASS,
        path::FLOW_LABEL, path::RGID, path::SCHED_POLICY, path::PORT, path::PRIORITY,
        path::SCHED_QUEUE, path::VLAN_INDEX, path::NO_FSM, path::FEUP, path::FVL, path::DMAC,
    ],
};

#[rustfmt::skip]
const RTR2RTS: Transition = Transition {
    from: State::ReadyToReceive,
    to: State::ReadyToSend,
    takes: &[
        qpc::NEXT_SEND_PSN, qpc::SRA_MAX, qpc::RETRY_COUNT, qpc::RNR_RETRY, qpc::ACK_REQ_FREQ,
        qpc::ROCE_ENTROPY, path::ACK_TIMEOUT,
    ],
};

const RTS2RTS: Transition = Transition {
    from: State::ReadyToSend,
    to: State::ReadyToSend,
    takes: &[],
};

const SQERR2RTS: Transition = Transition {
    from: State::SendError,
    ..RTS2RTS
};

/// What RST2INIT keeps of a context.
pub(super) fn first_context(given: &[u8]) -> Context {
    let mut context = [0; _];
    let spreading = rss::FIELDS.iter().filter(|_| qpc::RSS.flag(given));
    for field in RST2INIT.takes.iter().chain(spreading) {
        field.copy(given, &mut context);
    }
    context
}

impl Transition {
    fn run<'a>(&self, card: &'a mut Mlx4, call: &Call) -> Result<&'a mut Qp, Refusal> {
        let qp = (card.qps.get_mut(call.modifier))
            .map_err(|missing| Refusal::blaming(Status::BadQpState, missing))?;
        self.apply(&card.resources, qp, call)?;
        Ok(qp)
    }

    pub(super) fn apply(&self, resources: &Resources, qp: &mut Qp, call: &Call) -> Outcome {
        Refusal::check_state(qp.transport.state, self.from)?;
        let (given, mut context) = (&call.input[QP_CONTEXT..], qp.queues.context);
        qpc::ST.checked(given, "the QP's own", |st| st == qpc::ST.get(&context))?;
        qpc::LOCAL_QPN.checked(given, "the command's own", |qpn| qpn == call.modifier)?;
        let mask = modify_qp::OPT_PARAM_MASK.get(&call.input);
        let stray = mask & !KNOWN_OPTIONS;
        require!(
            stray == 0,
            BadField,
            "opt_param_mask may not have {stray:#x}"
        );
        // The context of one that only spreads frames is fixed, and has no path.
        if !qpc::RSS.flag(&context) {
            let named = OPTIONAL.iter().filter(|(bit, _)| mask & bit != 0);
            for field in self.takes.iter().chain(named.map(|(_, field)| field)) {
                field.copy(given, &mut context);
            }
            qp.transport.attributes = self.attributes(resources, qp, &context)?;
        }
        (qp.queues.context, qp.transport.state) = (context, self.to);
        Ok(())
    }

    fn attributes(
        &self,
        resources: &Resources,
        qp: &Qp,
        context: &[u8],
    ) -> Result<Attributes, Violation> {
        let mut attributes = qp.transport.attributes;
        path::PKEY_INDEX.checked(context, "0", |index| index == 0)?;
        if attributes.service != Service::Ud {
            qpc::PM_STATE.checked(context, "3 (migrated)", |state| state == MIGRATED)?;
        }
        if self.to == State::ReadyToReceive {
            resources.connect(&mut attributes, context)?;
        }
        if let Some(route) = (attributes.route.as_mut()).filter(|_| self.to == State::ReadyToSend) {
            route.source_port = qpc::ROCE_ENTROPY.get(context) as u16;
        }
        let depth = |field: Field, most| field.at_most(context, most).map(|log| 1 << log);
        Ok(Attributes {
            remote_qpn: qpc::REMOTE_QPN.get(context),
            qkey: qpc::QKEY.get(context),
            remote_read: qpc::RRE.flag(context),
            remote_write: qpc::RWE.flag(context),
            remote_atomic: qpc::RAE.flag(context),
            initiator_depth: depth(qpc::SRA_MAX, resources.cap(dev_cap::LOG_MAX_RA_REQ_QP))?,
            responder_depth: depth(qpc::RRA_MAX, resources.tables.get(init_hca::LOG_RD_PER_QP))?,
            ack_timeout: path::ACK_TIMEOUT.get(context) as u8,
            retry_count: qpc::RETRY_COUNT.get(context) as u8,
            rnr_retry: qpc::RNR_RETRY.get(context) as u8,
            min_rnr_timer: qpc::MIN_RNR_NAK.get(context) as u8,
            ..attributes
        })
    }
}

impl Resources {
    /// Takes the port, the sizes and the route that INIT2RTR gives.
    fn connect(&self, attributes: &mut Attributes, context: &[u8]) -> Result<(), Violation> {
        let port = qp::port(context);
        if self.profile.port_count() == 1 {
            path::PORT.checked(context, "0 (the first)", |port| port == 0)?;
        }
        let qp1_of = self.port_of_qp1(qpc::LOCAL_QPN.get(context));
        require!(
            qp1_of.is_none_or(|own| own == port),
            BadField,
            "sched_queue names port {}, and this is the other port's QP1",
            port.number()
        );
        if qp::is_raw(context) {
            return (qpc::MTU.checked(context, "7 on a raw QP", |mtu| mtu == RAW_MTU)).map(drop);
        }
        attributes.mtu = 128 << qpc::MTU.checked(context, "1 to 5", |m| matches!(m, 1..=5))?;
        qpc::MSG_MAX.checked(context, "1 or more", |log| log > 0)?;
        attributes.max_message =
            1 << qpc::MSG_MAX.at_most(context, self.cap(dev_cap::LOG_MAX_MSG))?;
        let version = port::version(context, qpc::ROCE_MODE)?;
        if qp::is_mlx(context) {
            require!(
                version == Version::V1 || qp1_of.is_none(),
                Unimplemented,
                "QP1 with a roce_mode of v2: Linux sends that from a second pair"
            );
            return Ok(());
        }
        path::LINK_TYPE.checked(context, "1 (Ethernet)", |link| link == ETHERNET_LINK)?;
        let mac_index = path::SMAC_INDEX.get(context);
        if attributes.service == Service::Ud {
            return self.addresses[port].mac(mac_index).map(drop);
        }
        path::GRH.checked(context, "1", |grh| grh == 1)?;
        let route = self.addresses[port].route(&PATH, context, mac_index)?;
        let of_gid = route.version;
        require!(
            version == of_gid,
            BadField,
            "roce_mode is {version:?}, and its GID {of_gid:?}"
        );
        let tagged = path::CV.flag(context);
        let vlan = tagged.then(|| self.addresses[port].vlan(path::VLAN_INDEX.get(context)));
        attributes.route = Some(Route {
            vlan: vlan.transpose()?,
            priority: path::PRIORITY.get(context) as u8,
            source_port: FIRST_ENTROPY,
            ..route
        });
        Ok(())
    }
}

pub(super) fn init2init(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    INIT2INIT.run(card, call).map(drop)
}

pub(super) fn init2rtr(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let qp = INIT2RTR.run(card, call)?;
    let first = Psn::new(qpc::NEXT_RECV_PSN.get64(&qp.queues.context));
    qp.transport.start_receiving(first);
    Ok(())
}

pub(super) fn rtr2rts(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let watched = card.machine.sees_barriers;
    let qp = RTR2RTS.run(card, call)?;
    let first = Psn::new(qpc::NEXT_SEND_PSN.get64(&qp.queues.context));
    qp.transport.start_sending(first);
    qp.barrier_check = watched.then(BarrierCheck::default);
    Ok(())
}

pub(super) fn rts2rts(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    RTS2RTS.run(card, call).map(drop)
}

pub(super) fn sqerr2rts(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    SQERR2RTS.run(card, call).map(drop)
}

pub(super) fn to_error(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let qp = (card.qps.get_mut(call.modifier))
        .map_err(|missing| Refusal::blaming(Status::BadQpState, missing))?;
    qp.transport.state = State::Error;
    qp.run(&mut card.machine, &mut card.resources);
    Ok(())
}
