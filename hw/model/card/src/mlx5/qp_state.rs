//! A queue pair's changes of state, and the fields that each one takes.

use super::caps::Caps;
use super::command::{Outcome, QP_CONTEXT, Refusal};
use super::layout::{hca_cap, modify_qp, object, path, qpc, roce_cap};
use super::qp::{self, Context, MIGRATED, Qp, REG_UMR};
use super::vport::PathFields;
use super::{Mlx5, Resources, cx6};
use crate::common::field::Field;
use crate::transport::{Attributes, State};
use crate::violation::{Violation, require};
use crate::wire::{Psn, Route, Service};

// The bits of `opt_param_mask`.
const RRE: u32 = 1 << 1;
const RAE: u32 = 1 << 2;
const RWE: u32 = 1 << 3;
const PKEY_INDEX: u32 = 1 << 4;
const Q_KEY: u32 = 1 << 5;
const RNR_TIMEOUT: u32 = 1 << 6;
const PM_STATE: u32 = 1 << 10;
const PRI_PORT: u32 = 1 << 16;
const RIGHTS: u32 = RRE | RAE | RWE;

const OPTIONAL: &[(u32, Field)] = &[
    (RRE, qpc::RRE),
    (RAE, qpc::RAE),
    (RAE, qpc::ATOMIC_MODE),
    (RWE, qpc::RWE),
    (PKEY_INDEX, path::PKEY_INDEX),
    (Q_KEY, qpc::Q_KEY),
    (RNR_TIMEOUT, qpc::MIN_RNR_NAK),
    (PM_STATE, qpc::PM_STATE),
    (PRI_PORT, path::VHCA_PORT_NUM),
];

const PATH: PathFields = PathFields {
    src_addr_index: path::SRC_ADDR_INDEX,
    rmac: path::RMAC,
    rgid: path::RGID_RIP,
    eth_prio: path::ETH_PRIO,
    tclass: path::TCLASS,
    flow_label: path::FLOW_LABEL,
    hop_limit: path::HOP_LIMIT,
    udp_sport: path::UDP_SPORT,
};

struct Transition {
    from: State,
    to: State,
    /// The fields that it always takes. It ignores the others, unless the mask names them.
    takes: &'static [Field],
    /// The mask that RC, UC and UD may give.
    optional: [u32; 3],
}

#[rustfmt::skip]
const RST2INIT: Transition = Transition {
    from: State::Reset,
    to: State::Init,
    takes: &[
        qpc::PM_STATE, qpc::RRE, qpc::RWE, qpc::RAE, qpc::ATOMIC_MODE, qpc::Q_KEY, qpc::RLKY,
        qpc::COUNTER_SET_ID, path::PKEY_INDEX, path::VHCA_PORT_NUM,
    ],
    optional: [0; 3],
};

const INIT2INIT: Transition = Transition {
    from: State::Init,
    to: State::Init,
    takes: &[],
    optional: [
        RIGHTS | PKEY_INDEX | PRI_PORT,
        RWE | PKEY_INDEX | PRI_PORT,
        PKEY_INDEX | Q_KEY | PRI_PORT,
    ],
};

#[rustfmt::skip]
const INIT2RTR: Transition = Transition {
    from: State::Init,
    to: State::ReadyToReceive,
    takes: &[
        qpc::MTU, qpc::LOG_MSG_MAX, qpc::REMOTE_QPN, qpc::NEXT_RCV_PSN, qpc::LOG_RRA_MAX,
        qpc::MIN_RNR_NAK, path::SRC_ADDR_INDEX, path::RMAC, path::RGID_RIP, path::ETH_PRIO,
        path::FLOW_LABEL, path::HOP_LIMIT, path::UDP_SPORT, path::TCLASS, path::DSCP, path::ECN,
        path::FL,
    ],
    optional: [RIGHTS | PKEY_INDEX, RWE | PKEY_INDEX, PKEY_INDEX | Q_KEY],
};

#[rustfmt::skip]
const RTR2RTS: Transition = Transition {
    from: State::ReadyToReceive,
    to: State::ReadyToSend,
    takes: &[
        qpc::NEXT_SEND_PSN, qpc::LOG_SRA_MAX, qpc::RETRY_COUNT, qpc::RNR_RETRY,
        qpc::LOG_ACK_REQ_FREQ, path::ACK_TIMEOUT,
    ],
    optional: [RIGHTS | PM_STATE | RNR_TIMEOUT, RWE | PM_STATE, Q_KEY],
};

const RTS2RTS: Transition = Transition {
    from: State::ReadyToSend,
    takes: &[],
    ..RTR2RTS
};

const SQERR2RTS: Transition = Transition {
    from: State::SendError,
    optional: [0, RWE, Q_KEY],
    ..RTS2RTS
};

impl Transition {
    fn apply<'a>(&self, card: &'a mut Mlx5, input: &[u8]) -> Result<&'a mut Qp, Refusal> {
        let qp = card.qps.get_mut(object::NUMBER.get(input))?;
        Refusal::check_state(qp.transport.state, self.from)?;
        let kind = (qp.transport.attributes.service, &card.resources.caps);
        let context = self.merge(qp.context, kind, input)?;
        card.resources.pds.get(qpc::PD.get(&context))?;
        if self.from == State::Reset {
            card.resources
                .counters
                .check_set(qpc::COUNTER_SET_ID.get(&context))?;
        }
        qp.transport.attributes = self.attributes(&card.resources, qp, &context)?;
        qp.queues.domain.pd = qpc::PD.get(&context);
        qp.queues.counter_set = qpc::COUNTER_SET_ID.get(&context);
        qp.queues.domain.reserved_lkey = qpc::RLKY.flag(&context);
        (qp.context, qp.transport.state) = (context, self.to);
        Ok(qp)
    }

    fn merge(
        &self,
        mut context: Context,
        (service, caps): (Service, &Caps),
        input: &[u8],
    ) -> Result<Context, Violation> {
        let (given, mask) = (&input[QP_CONTEXT..], modify_qp::OPT_PARAM_MASK.get(input));
        let service_type =
            qpc::ST.checked(given, "the QP's own", |st| st == qpc::ST.get(&context))?;
        if service_type == REG_UMR && !qpc::PD.flag(&context) {
            qpc::PD.copy(given, &mut context);
        }
        for fixed in [qpc::PD, qpc::CQN_SND, qpc::CQN_RCV, qpc::DBR_ADDR] {
            let same = [0, fixed.get64(&context)].contains(&fixed.get64(given));
            require!(same, BadField, "{fixed} differs from CREATE_QP's");
        }
        let [rc, uc, ud] = self.optional;
        let affinity = u32::from(caps.has_cx6_features) * cx6::LAG_TX_AFFINITY;
        let stray = mask
            & !affinity
            & !match service {
                Service::Rc => rc,
                Service::Uc => uc,
                Service::Ud => ud,
            };
        require!(
            stray == 0,
            BadField,
            "opt_param_mask may not have {stray:#x} here"
        );
        let named = OPTIONAL.iter().filter(|(bit, _)| mask & bit != 0);
        for field in self.takes.iter().chain(named.map(|(_, field)| field)) {
            field.copy(given, &mut context);
        }
        Ok(context)
    }

    fn attributes(
        &self,
        resources: &Resources,
        qp: &Qp,
        context: &[u8],
    ) -> Result<Attributes, Violation> {
        let (caps, mut attributes) = (&resources.caps, qp.transport.attributes);
        qpc::PM_STATE.checked(context, "3 (migrated)", |state| state == MIGRATED)?;
        path::VHCA_PORT_NUM.checked(context, "1", |port| port == 1)?;
        path::PKEY_INDEX.checked(context, "0", |index| index == 0)?;
        if qpc::RAE.flag(context) {
            qpc::ATOMIC_MODE.checked(context, "1 to 3 with rae", |mode| matches!(mode, 1..=3))?;
        }
        if self.to == State::ReadyToReceive {
            attributes.mtu = 128 << qpc::MTU.checked(context, "1 to 5", |m| matches!(m, 1..=5))?;
            qpc::LOG_MSG_MAX.checked(context, "1 or more", |log| log > 0)?;
            let most = caps.get(hca_cap::LOG_MAX_MSG);
            attributes.max_message = 1 << qpc::LOG_MSG_MAX.at_most(context, most)?;
            if path::FL.flag(context) {
                let is_offered = caps.roce(roce_cap::FL_RC_QP_WHEN_ROCE_ENABLED) == 1
                    && resources.vport.roce_enabled;
                require!(
                    is_offered && attributes.service == Service::Rc,
                    BadField,
                    "fl needs an RC QP, roce_en and fl_rc_qp_when_roce_enabled"
                );
                attributes.route = Some(Route::FORCED_LOOPBACK);
            } else if attributes.service != Service::Ud && qp.queues.service_type != REG_UMR {
                // RoCEv2 takes its traffic class from these, and not from `tclass`.
                let class = path::DSCP.get(context) << 2 | path::ECN.get(context);
                attributes.route = Some(resources.vport.route(&PATH, context, class)?);
            }
        }
        let depth = |field: Field, cap| field.at_most(context, caps.get(cap)).map(|log| 1 << log);
        Ok(Attributes {
            remote_qpn: qpc::REMOTE_QPN.get(context),
            qkey: qpc::Q_KEY.get(context),
            remote_read: qpc::RRE.flag(context),
            remote_write: qpc::RWE.flag(context),
            remote_atomic: qpc::RAE.flag(context),
            initiator_depth: depth(qpc::LOG_SRA_MAX, hca_cap::LOG_MAX_RA_REQ_QP)?,
            responder_depth: depth(qpc::LOG_RRA_MAX, hca_cap::LOG_MAX_RA_RES_QP)?,
            ack_timeout: path::ACK_TIMEOUT.get(context) as u8,
            retry_count: qpc::RETRY_COUNT.get(context) as u8,
            rnr_retry: qpc::RNR_RETRY.get(context) as u8,
            min_rnr_timer: qpc::MIN_RNR_NAK.get(context) as u8,
            ..attributes
        })
    }
}

pub(super) fn rst2init(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    RST2INIT.apply(card, input).map(drop)
}

pub(super) fn init2init(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    INIT2INIT.apply(card, input).map(drop)
}

pub(super) fn init2rtr(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let qp = INIT2RTR.apply(card, input)?;
    let first = Psn::new(qpc::NEXT_RCV_PSN.get64(&qp.context));
    qp.transport.start_receiving(first);
    Ok(())
}

pub(super) fn rtr2rts(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let qp = RTR2RTS.apply(card, input)?;
    let first = Psn::new(qpc::NEXT_SEND_PSN.get64(&qp.context));
    qp.transport.start_sending(first);
    Ok(())
}

pub(super) fn rts2rts(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    RTS2RTS.apply(card, input).map(drop)
}

pub(super) fn sqerr2rts(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    SQERR2RTS.apply(card, input).map(drop)
}

pub(super) fn to_error(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let qp = card.qps.get_mut(object::NUMBER.get(input))?;
    qp.transport.state = State::Error;
    qp.run(&mut card.machine, &mut card.resources);
    Ok(())
}

/// Outstanding work vanishes without completions.
pub(super) fn to_reset(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let qp = card.qps.get_mut(object::NUMBER.get(input))?;
    qp.transport = qp::transport(qp.transport.attributes.service, &qp.created, qp.queues.qpn);
    qp.context = qp.created;
    qp.last_descriptor.clear();
    for queue in qp.work_queues() {
        queue.restart(&mut card.machine)?;
    }
    Ok(())
}
