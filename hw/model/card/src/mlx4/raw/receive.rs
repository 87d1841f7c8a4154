//! Delivering a frame to the raw queue pairs that steering picks.

use etherparse::{EtherType, IpNumber, SingleVlanHeader};

use crate::mlx4::cq::Cqe;
use crate::mlx4::datapath::{Datapath, RECV_SEND};
use crate::mlx4::layout::{cqe, dev_cap, qpc, raw_cqe, rss};
use crate::mlx4::{Mlx4, Resources, qp};
use crate::transport::{Access, Host, State};
use crate::violation::{Violation, require};
use crate::wire::PortId;
use crate::wire::headers::{Headers, TAG};
use crate::wire::offload::{header_checksum, toeplitz, transport_is_sound};

const TOEPLITZ: u32 = 1;

/// Checks the context of a queue pair that only spreads frames over others.
pub(in crate::mlx4) fn check_spreading(
    resources: &Resources,
    context: &[u8],
) -> Result<(), Violation> {
    require!(qp::is_raw(context), BadField, "only a raw QP can have rss");
    rss::HASH_FN.checked(context, "1 (Toeplitz)", |function| function == TOEPLITZ)?;
    let log = rss::LOG_RSS_TBL_SZ.at_most(context, resources.cap(dev_cap::LOG_MAX_RSS_TBL_SZ))?;
    let aligned = |qpn: u32| qpn.is_multiple_of(1 << log);
    (rss::BASE_QPN.checked(context, "a multiple of the table's size", aligned)).map(drop)
}

/// The queue pair that takes a frame, and the frame's hash.
fn spread(context: &[u8], headers: &Headers<'_>) -> (u32, u32) {
    let flags = |v6| match v6 {
        true => [rss::IPV6, rss::TCP_IPV6, rss::UDP_IPV6],
        false => [rss::IPV4, rss::TCP_IPV4, rss::UDP_IPV4],
    };
    let Some(ip) = headers
        .ip
        .as_ref()
        .filter(|ip| flags(ip.v6)[0].flag(context))
    else {
        return (rss::DEFAULT_QPN.get(context), 0);
    };
    let udp = ip.protocol == IpNumber::UDP;
    let ports = (headers.ports()).filter(|_| flags(ip.v6)[1 + usize::from(udp)].flag(context));
    let input = [headers.addresses(), ports].map(Option::unwrap_or_default);
    let hash = toeplitz(
        &context[rss::RSS_KEY.span()],
        &input.as_flattened().concat(),
    );
    let base = match udp && ports.is_some() {
        true => rss::BASE_QPN_UDP,
        false => rss::BASE_QPN,
    };
    (
        base.get(context) + hash % (1 << rss::LOG_RSS_TBL_SZ.get(context)),
        hash,
    )
}

impl Mlx4 {
    pub(in crate::mlx4) fn receive_frame(&mut self, port: PortId, frame: &[u8]) {
        let Some(headers) = Headers::parse(frame) else {
            return;
        };
        for qpn in self.resources.steer(port, &headers) {
            let (qpn, hash) = match self.qps.get(qpn).map(|qp| &qp.queues.context) {
                Ok(context) if qpc::RSS.flag(context) => spread(context, &headers),
                _ => (qpn, 0),
            };
            let Ok(qp) = self.qps.get_mut(qpn) else {
                continue;
            };
            let closed = matches!(qp.transport.state, State::Init | State::Error);
            if closed || !qp::is_raw(&qp.queues.context) || qp.queues.port() != port {
                continue;
            }
            let mut datapath = Datapath {
                machine: &mut self.machine,
                resources: &mut self.resources,
                queues: &mut qp.queues,
            };
            if !datapath.store(&headers, hash) {
                qp.transport.state = State::Error;
                qp.run(&mut self.machine, &mut self.resources);
            }
        }
    }
}

impl Datapath<'_> {
    /// Returns whether the queue pair can go on. With no receive posted, the frame is dropped.
    fn store(&mut self, headers: &Headers<'_>, hash: u32) -> bool {
        let Some(segments) = self.take_receive() else {
            return true;
        };
        let (mut frame, mut entry) = (headers.frame.to_vec(), describe(headers, hash));
        if let Some(tag) = headers.tag(EtherType::VLAN_TAGGED_FRAME) {
            cqe::CVLAN_PRESENT.set(&mut entry, true);
            cqe::SL_VID.set(&mut entry, tag);
            if !qpc::VSD.flag(&self.queues.context) {
                frame.drain(TAG..TAG + SingleVlanHeader::LEN);
            }
        }
        cqe::BYTE_CNT.set(&mut entry, frame.len() as u32);
        let stored = segments.scatter(self, Access::Receive, 0, &frame);
        match stored {
            Ok(()) => self.write_receive_cqe(entry, false),
            Err(status) => self.complete_receive(Err(status)),
        }
        stored.is_ok()
    }
}

/// What a CQE says of the headers. A checksum of all ones vouches for TCP's or UDP's.
fn describe(headers: &Headers<'_>, hash: u32) -> Cqe {
    let mut entry: Cqe = [0; _];
    cqe::OPCODE.set(&mut entry, RECV_SEND);
    raw_cqe::RSS_HASH.set(&mut entry, hash);
    let Some(ip) = &headers.ip else { return entry };
    let carries = |protocol| ip.protocol == protocol && ip.transport_checksum().is_some();
    for (flag, set) in [
        (raw_cqe::IPV4, !ip.v6),
        (raw_cqe::IPV4F, !ip.v6 && ip.fragmented),
        (raw_cqe::IPV6, ip.v6),
        (raw_cqe::TCP, carries(IpNumber::TCP)),
        (raw_cqe::UDP, carries(IpNumber::UDP)),
        (
            raw_cqe::IPOK,
            ip.v6 || header_checksum(headers.frame, ip) == 0,
        ),
    ] {
        flag.set(&mut entry, set);
    }
    let sound = transport_is_sound(headers.frame, ip);
    raw_cqe::CHECKSUM.set(&mut entry, u16::MAX * u16::from(sound));
    entry
}
