//! A responder's answers, which leave in order and no faster than the wire takes them.

use std::collections::VecDeque;

use super::{Access, Attributes, Host, MAX_MTU};
use crate::wire::{Aeth, Kind, Packet, Position, Psn, Reth, Service};

#[derive(Clone, Copy)]
pub(super) enum Answer {
    Ack { syndrome: u8 },
    Atomic { original: u64 },
    Read(Reth),
}

struct Reply {
    answer: Answer,
    psn: Psn,
    msn: u32,
    /// Packets sent so far.
    sent: u64,
}

#[derive(Default)]
pub(super) struct Replies(VecDeque<Reply>);

impl Replies {
    pub(super) fn push(&mut self, answer: Answer, psn: Psn, msn: u32) {
        self.0.push_back(Reply {
            answer,
            psn,
            msn,
            sent: 0,
        });
    }

    /// The peer has gone back to `psn`, and will ask again for all that follows it.
    pub(super) fn forget_from(&mut self, qp: &Attributes, psn: Psn) {
        self.0.retain(|reply| {
            reply
                .psn
                .plus(reply.packets(qp) - 1)
                .ahead_of(psn)
                .is_none()
        });
    }

    /// Sends what the wire has room for, or `all`. Fails with the number of a READ's packet whose
    /// key has been taken away meanwhile.
    pub(super) fn send(
        &mut self,
        qp: &Attributes,
        host: &mut impl Host,
        all: bool,
    ) -> Result<(), Psn> {
        while let Some(reply) = self.0.front_mut().filter(|_| all || !host.is_congested()) {
            if let Err(psn) = reply.send_next(qp, host) {
                self.0.clear();
                return Err(psn);
            }
            self.0.pop_front_if(|reply| reply.sent == reply.packets(qp));
        }
        Ok(())
    }
}

impl Reply {
    fn packets(&self, qp: &Attributes) -> u64 {
        match self.answer {
            Answer::Read(source) => qp.packets(source.len.into()),
            Answer::Ack { .. } | Answer::Atomic { .. } => 1,
        }
    }

    fn send_next(&mut self, qp: &Attributes, host: &mut impl Host) -> Result<(), Psn> {
        let mut packet = Packet::new(
            Service::Rc,
            Kind::Ack,
            qp.remote_qpn,
            self.psn.plus(self.sent),
        );
        packet.aeth = Aeth {
            syndrome: Aeth::ACK,
            msn: self.msn,
        };
        let mut buffer = [0; MAX_MTU];
        match self.answer {
            Answer::Ack { syndrome } => packet.aeth.syndrome = syndrome,
            Answer::Atomic { original } => {
                (packet.kind, packet.original) = (Kind::AtomicAck, original)
            }
            Answer::Read(source) => {
                let offset = self.sent * qp.mtu;
                let payload = &mut buffer[..(u64::from(source.len) - offset).min(qp.mtu) as usize];
                if !payload.is_empty() {
                    let address = source.address.wrapping_add(offset);
                    (host.read(Access::RemoteRead, source.rkey, address, payload))
                        .map_err(|_| packet.psn)?;
                }
                (packet.kind, packet.payload) = (Kind::ReadResponse, payload);
                packet.position = Position::of(self.sent, self.packets(qp));
            }
        }
        if let Some(route) = &qp.route {
            host.transmit(route, &packet);
        }
        self.sent += 1;
        Ok(())
    }
}
