//! The connection manager's messages, as bytes. Offsets are those of the InfiniBand specification's
//! chapter 12, and count from the end of the management datagram's own header.

use core::net::{IpAddr, SocketAddr};
use core::time::Duration;

use super::Reason;
use crate::{Endpoint, Gid, Mtu, PairNumber, Psn};

pub(super) const MAD_BYTES: usize = 256;
pub(super) type Mad = [u8; MAD_BYTES];
const HEADER_BYTES: usize = 24;
/// The base version, the CM's class and its version, and the method Send.
const PREFIX: [u8; 4] = [1, 0x07, 2, 0x03];

pub(super) const REQUEST_DATA: usize = 56;
pub(super) const REPLY_DATA: usize = 196;
pub(super) const REJECT_DATA: usize = 148;

const REQ: u16 = 0x10;
const MRA: u16 = 0x11;
const REJ: u16 = 0x12;
const REP: u16 = 0x13;
const RTU: u16 = 0x14;
const DREQ: u16 = 0x15;
const DREP: u16 = 0x16;

/// The service ids of `RDMA_PS_TCP`, whose last two bytes are the port.
const TCP_SERVICE: [u8; 6] = [0, 0, 0, 0, 0x01, 0x06];
/// The version of the header that the RDMA CM puts in the private data, and then that of IP.
const IPV4_HEADER: [u8; 2] = [0, 4 << 4];
const IPV6_HEADER: [u8; 2] = [0, 6 << 4];
/// The default partition, and the LIDs of a path that has none.
const ALL_ONES: [u8; 2] = [0xff; 2];
const NO_FAILOVER: u8 = 1 << 1;

/// One end's name for a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct CommId(pub(super) u32);

/// 4.096 µs times two to this power.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TimeoutExponent(pub(super) u8);

impl TimeoutExponent {
    pub(super) const fn duration(self) -> Duration {
        Duration::from_nanos(4096 << self.0)
    }

    /// The shortest that lasts as long as `time`, or else the longest. Zero would mean for ever.
    pub(super) fn covering(time: Duration) -> Self {
        let mut all = (1..31).map(Self);
        all.find(|it| it.duration() >= time).unwrap_or(Self(31))
    }
}

/// What a request and a reply both say of their sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct QpParameters {
    pub(super) guid: u64,
    pub(super) pair: PairNumber,
    /// The first packet that the sender expects to receive.
    pub(super) psn: Psn,
    pub(super) responder_resources: u8,
    pub(super) initiator_depth: u8,
    /// How often the other end should send again when the sender has no receive posted.
    pub(super) rnr_retries: u8,
}

impl QpParameters {
    /// The READs and atomics that we may have outstanding.
    pub(super) fn outstanding(&self, theirs: &Self) -> u8 {
        self.initiator_depth.min(theirs.responder_resources)
    }

    /// Our end and the peer's, once `self` has been sent and `theirs` received.
    pub(super) fn ends(&self, theirs: &Self, mtu: Mtu, read_depth: u8) -> [Endpoint; 2] {
        [
            Endpoint::new(self.pair, theirs.psn, mtu, read_depth),
            Endpoint::new(theirs.pair, self.psn, mtu, self.outstanding(theirs)),
        ]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ConnectRequest {
    pub(super) parameters: QpParameters,
    /// The sender's and the listener's. Absent unless the service is a TCP port at an IP address.
    pub(super) sockets: Option<[SocketAddr; 2]>,
    /// In the same order.
    pub(super) gids: [Gid; 2],
    pub(super) is_reliable: bool,
    pub(super) mtu: Option<Mtu>,
    pub(super) retries: u8,
    pub(super) ack_timeout: TimeoutExponent,
    /// How long the sender takes to answer, and how long it waits for us.
    pub(super) response_timeouts: [TimeoutExponent; 2],
    pub(super) max_cm_retries: u8,
    pub(super) priority: u8,
    pub(super) traffic_class: u8,
    pub(super) hop_limit: u8,
    pub(super) private_data: [u8; REQUEST_DATA],
}

/// Which message an answer is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AnsweredMessage {
    Request,
    Reply,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Reject {
    pub(super) answers: AnsweredMessage,
    pub(super) reason: Reason,
    /// The start of the additional information: for a timeout the sender's GUID, and for an MTU the
    /// one that it would take.
    pub(super) detail: [u8; 8],
    pub(super) private_data: [u8; REJECT_DATA],
}

impl Reject {
    pub(super) const fn new(answers: AnsweredMessage, reason: Reason) -> Self {
        Self {
            answers,
            reason,
            detail: [0; 8],
            private_data: [0; REJECT_DATA],
        }
    }

    pub(super) fn wanting(mtu: Mtu) -> Self {
        let detail = [(mtu as u8) << 4, 0, 0, 0, 0, 0, 0, 0];
        Self {
            detail,
            ..Self::new(AnsweredMessage::Request, Reason::InvalidMtu)
        }
    }

    pub(super) fn wanted_mtu(&self) -> Option<Mtu> {
        mtu(self.detail[0] >> 4).filter(|_| self.reason == Reason::InvalidMtu)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MessageBody {
    Request(ConnectRequest),
    /// MRA: the sender has the message, and needs this much longer.
    ReceiptAck(AnsweredMessage, TimeoutExponent),
    Reject(Reject),
    Reply(QpParameters, [u8; REPLY_DATA]),
    ReadyToUse,
    /// It names the receiver's pair.
    Disconnect(PairNumber),
    Disconnected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Message {
    pub(super) transaction: u64,
    pub(super) from: CommId,
    /// Zero in a request.
    pub(super) to: CommId,
    pub(super) body: MessageBody,
}

fn mtu(code: u8) -> Option<Mtu> {
    Mtu::at_most(128 << code).filter(|&mtu| mtu as u8 == code)
}

struct MadReader<'a>(&'a Mad);

impl MadReader<'_> {
    fn bytes<const LEN: usize>(&self, at: usize) -> [u8; LEN] {
        core::array::from_fn(|offset| self.0[HEADER_BYTES + at + offset])
    }

    fn byte(&self, at: usize) -> u8 {
        self.0[HEADER_BYTES + at]
    }

    fn word(&self, at: usize) -> u32 {
        u32::from_be_bytes(self.bytes(at))
    }

    fn answers(&self) -> AnsweredMessage {
        match self.byte(8) >> 6 {
            0 => AnsweredMessage::Request,
            1 => AnsweredMessage::Reply,
            _ => AnsweredMessage::Other,
        }
    }

    #[inline(never)]
    fn body(&self, attribute: u16) -> Option<MessageBody> {
        Some(match attribute {
            REQ => MessageBody::Request(self.request()),
            MRA => MessageBody::ReceiptAck(self.answers(), TimeoutExponent(self.byte(9) >> 3)),
            REJ => MessageBody::Reject(Reject {
                answers: self.answers(),
                reason: u16::from_be_bytes(self.bytes(10)).into(),
                detail: self.bytes(12),
                private_data: self.bytes(84),
            }),
            REP => MessageBody::Reply(self.reply(), self.bytes(36)),
            RTU => MessageBody::ReadyToUse,
            DREQ => MessageBody::Disconnect(PairNumber::new(self.word(8) >> 8)),
            DREP => MessageBody::Disconnected,
            _ => return None,
        })
    }

    /// Each address has 16 bytes, of which an IPv4 one takes the last.
    fn sockets(&self) -> Option<[SocketAddr; 2]> {
        let [source, target] = match [self.byte(140), self.byte(141) & 0xf0] {
            _ if self.bytes(8) != TCP_SERVICE => return None,
            IPV4_HEADER => [156, 172].map(|at| IpAddr::from(self.bytes::<4>(at))),
            IPV6_HEADER => [144, 160].map(|at| IpAddr::from(self.bytes::<16>(at))),
            _ => return None,
        };
        let port = |at| u16::from_be_bytes(self.bytes(at));
        Some([(source, port(142)), (target, port(14))].map(SocketAddr::from))
    }

    #[inline(never)]
    fn request(&self) -> ConnectRequest {
        ConnectRequest {
            parameters: QpParameters {
                guid: u64::from_be_bytes(self.bytes(16)),
                pair: PairNumber::new(self.word(32) >> 8),
                psn: Psn::new(self.word(44) >> 8),
                responder_resources: self.byte(35),
                initiator_depth: self.byte(39),
                rnr_retries: self.byte(50) & 7,
            },
            sockets: self.sockets(),
            gids: [56, 72].map(|at| Gid(self.bytes(at))),
            is_reliable: self.byte(43) & 0b110 == 0,
            mtu: mtu(self.byte(50) >> 4),
            retries: self.byte(47) & 7,
            ack_timeout: TimeoutExponent(self.byte(95) >> 3),
            response_timeouts: [47, 43].map(|at| TimeoutExponent(self.byte(at) >> 3)),
            max_cm_retries: self.byte(51) >> 4,
            priority: self.byte(94) >> 4,
            traffic_class: self.byte(92),
            hop_limit: self.byte(93),
            private_data: self.bytes(176),
        }
    }

    fn reply(&self) -> QpParameters {
        QpParameters {
            guid: u64::from_be_bytes(self.bytes(28)),
            pair: PairNumber::new(self.word(12) >> 8),
            psn: Psn::new(self.word(20) >> 8),
            responder_resources: self.byte(24),
            initiator_depth: self.byte(25),
            rnr_retries: self.byte(27) >> 5,
        }
    }
}

impl Message {
    /// Any other management datagram gives `None`.
    pub(super) fn parse(mad: &Mad) -> Option<Self> {
        let header: &[u8; HEADER_BYTES] = mad
            .first_chunk()
            .filter(|header| header.starts_with(&PREFIX))?;
        let read = MadReader(mad);
        let body = read.body(u16::from_be_bytes([header[16], header[17]]))?;
        Some(Self {
            transaction: u64::from_be_bytes(*header[8..].first_chunk()?),
            from: CommId(read.word(0)),
            // A request has the vendor's id there.
            to: CommId(if matches!(body, MessageBody::Request(_)) {
                0
            } else {
                read.word(4)
            }),
            body,
        })
    }

    pub(super) fn emit(&self, mad: &mut Mad) {
        mad.fill(0);
        let (header, rest) = mad.split_at_mut(HEADER_BYTES);
        let mut put = |at: usize, bytes: &[u8]| rest[at..][..bytes.len()].copy_from_slice(bytes);
        put(
            0,
            [self.from.0, self.to.0]
                .map(u32::to_be_bytes)
                .as_flattened(),
        );
        let attribute = match &self.body {
            MessageBody::Request(request) => {
                request.emit(&mut put);
                REQ
            }
            MessageBody::ReceiptAck(answers, timeout) => {
                put(8, &[(*answers as u8) << 6, timeout.0 << 3]);
                MRA
            }
            MessageBody::Reject(reject) => {
                let detail_bytes = match reject.reason {
                    Reason::Timeout => 8,
                    Reason::InvalidMtu => 1,
                    _ => 0,
                };
                put(8, &[(reject.answers as u8) << 6, detail_bytes << 1]);
                put(10, &reject.reason.code().to_be_bytes());
                put(12, &reject.detail);
                put(84, &reject.private_data);
                REJ
            }
            MessageBody::Reply(parameters, private_data) => {
                put(12, &(parameters.pair.get() << 8).to_be_bytes());
                put(20, &(parameters.psn.get() << 8).to_be_bytes());
                put(
                    24,
                    &[parameters.responder_resources, parameters.initiator_depth],
                );
                put(
                    26,
                    &[ACK_DELAY.0 << 3 | NO_FAILOVER, parameters.rnr_retries << 5],
                );
                put(28, &parameters.guid.to_be_bytes());
                put(36, private_data);
                REP
            }
            MessageBody::ReadyToUse => RTU,
            MessageBody::Disconnect(pair) => {
                put(8, &(pair.get() << 8).to_be_bytes());
                DREQ
            }
            MessageBody::Disconnected => DREP,
        };
        header[..4].copy_from_slice(&PREFIX);
        header[8..16].copy_from_slice(&self.transaction.to_be_bytes());
        header[16..18].copy_from_slice(&attribute.to_be_bytes());
    }
}

/// How long our card may take to acknowledge a packet: what ConnectX cards report.
const ACK_DELAY: TimeoutExponent = TimeoutExponent(16);

impl ConnectRequest {
    fn emit(&self, put: &mut impl FnMut(usize, &[u8])) {
        let (parameters, [own_timeout, wait]) = (&self.parameters, self.response_timeouts);
        put(16, &parameters.guid.to_be_bytes());
        put(
            32,
            &(parameters.pair.get() << 8 | u32::from(parameters.responder_resources)).to_be_bytes(),
        );
        put(39, &[parameters.initiator_depth]);
        put(43, &[wait.0 << 3 | u8::from(!self.is_reliable) << 1]);
        put(
            44,
            &(parameters.psn.get() << 8 | u32::from(own_timeout.0 << 3 | self.retries))
                .to_be_bytes(),
        );
        put(48, &ALL_ONES);
        put(
            50,
            &[
                self.mtu.map_or(0, |mtu| mtu as u8) << 4 | parameters.rnr_retries,
                self.max_cm_retries << 4,
            ],
        );
        put(52, [ALL_ONES; 2].as_flattened());
        put(56, self.gids.map(|gid| gid.0).as_flattened());
        put(
            92,
            &[
                self.traffic_class,
                self.hop_limit,
                self.priority << 4,
                self.ack_timeout.0 << 3,
            ],
        );
        if let Some([source, target]) = self.sockets {
            put(8, &TCP_SERVICE);
            put(14, &target.port().to_be_bytes());
            put(142, &source.port().to_be_bytes());
            put(
                140,
                if target.is_ipv4() {
                    &IPV4_HEADER
                } else {
                    &IPV6_HEADER
                },
            );
            for (at, socket) in [(144, source), (160, target)] {
                match socket.ip() {
                    IpAddr::V4(ip) => put(at + 12, &ip.octets()),
                    IpAddr::V6(ip) => put(at, &ip.octets()),
                }
            }
        }
        put(176, &self.private_data);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn whatever_is_read_is_written_back_the_same(attribute in REQ..=DREP + 1, mut mad: Mad) {
            mad[..4].copy_from_slice(&PREFIX);
            mad[16..18].copy_from_slice(&attribute.to_be_bytes());
            let message = Message::parse(&mad);
            prop_assert_eq!(message.is_some(), attribute <= DREP);
            if let Some(message) = message {
                message.emit(&mut mad);
                prop_assert_eq!(Message::parse(&mad), Some(message));
            }
        }

        #[test]
        fn a_request_of_either_family_keeps_its_addresses(is_ipv6: bool, mut mad: Mad) {
            mad[..4].copy_from_slice(&PREFIX);
            mad[16..18].copy_from_slice(&REQ.to_be_bytes());
            let body = &mut mad[HEADER_BYTES..];
            body[8..14].copy_from_slice(&TCP_SERVICE);
            body[140..142].copy_from_slice(&[0, if is_ipv6 { 0x60 } else { 0x40 }]);
            let sockets = MadReader(&mad).sockets().unwrap();
            prop_assert_eq!(sockets.map(|it| it.is_ipv6()), [is_ipv6; 2]);
            Message::parse(&mad).unwrap().emit(&mut mad);
            prop_assert_eq!(MadReader(&mad).sockets(), Some(sockets));
        }
    }
}
