//! The receiving half: sequence checks, placement, responses and replay.

use std::collections::VecDeque;

use super::replies::{Answer, Replies};
use super::{
    Access, Arrival, Attributes, Denied, Failed, Host, MAX_INLINE, QpEvent, Region, Segments,
    Statistic, Status,
};
use crate::wire::{Aeth, Frame, Kind, Packet, Position, Psn, Reth, Service};

/// Why a request packet was not carried out.
enum Refusal {
    NotReady,
    Invalid,
    Access,
    /// The receive descriptor is at fault, and completes with this status.
    Receive(Status),
}

impl From<Denied> for Refusal {
    fn from(_: Denied) -> Self {
        Self::Access
    }
}

/// A message whose last packet has yet to come.
#[derive(Clone, Copy)]
struct Partial {
    kind: Kind,
    target: Reth,
    received: u64,
}

/// A READ or atomic that can be answered again.
struct Answered {
    first: Psn,
    packets: u64,
    original: Option<u64>,
}

#[derive(Default)]
pub(super) struct Responder {
    pub(super) expected: Psn,
    /// Messages completed.
    msn: u32,
    /// One NAK is enough until the expected packet comes.
    nak_sent: bool,
    partial: Option<Partial>,
    /// A receive that was taken and is not complete. UC reuses it after a lost message.
    receive: Option<Segments>,
    answered: VecDeque<Answered>,
    replies: Replies,
}

impl Responder {
    pub(super) fn flush(&mut self, host: &mut impl Host) {
        let shared = host.shares_receives();
        while self.receive.take().is_some() || (!shared && host.take_receive().is_some()) {
            host.complete_receive(Err(Status::Flushed));
        }
    }

    /// Sends the answers that are waiting.
    pub(super) fn reply(&mut self, qp: &Attributes, host: &mut impl Host) -> Result<(), Failed> {
        self.replies.send(qp, host, false).or_else(|psn| {
            host.raise(QpEvent::AccessError);
            self.refuse(qp, host, psn, Aeth::ACCESS_ERROR)
        })
    }

    /// A queue pair that has failed sends no more, so its last answers cannot wait.
    fn refuse(
        &mut self,
        qp: &Attributes,
        host: &mut impl Host,
        psn: Psn,
        syndrome: u8,
    ) -> Result<(), Failed> {
        self.acknowledge(psn, syndrome);
        _ = self.replies.send(qp, host, true);
        Err(Failed)
    }

    pub(super) fn receive(
        &mut self,
        qp: &Attributes,
        host: &mut impl Host,
        frame: &Frame<'_>,
    ) -> Result<(), Failed> {
        let outcome = match qp.service {
            Service::Rc => return self.reliable(qp, host, frame),
            Service::Uc => self.unreliable(qp, host, frame),
            Service::Ud => self.datagram(qp, host, frame),
        };
        // Without acknowledgements a bad message is dropped in silence.
        if outcome.is_err() {
            self.partial = None;
        }
        if let Err(Refusal::Receive(status)) = outcome {
            self.complete(host, Err(status));
            return Err(Failed);
        }
        Ok(())
    }

    fn datagram(
        &mut self,
        qp: &Attributes,
        host: &mut impl Host,
        frame: &Frame<'_>,
    ) -> Result<(), Refusal> {
        let packet = &frame.packet;
        if packet.deth.qkey != qp.qkey {
            return Err(Refusal::Invalid);
        }
        let message = [&frame.grh(), packet.payload].concat();
        let segments = self.hold_receive(host)?;
        (segments.scatter(host, Access::Receive, 0, &message)).map_err(Refusal::Receive)?;
        let arrival = arrival(frame, message.len() as u64, packet.deth.source_qpn);
        self.complete(host, Ok(arrival));
        Ok(())
    }

    fn unreliable(
        &mut self,
        qp: &Attributes,
        host: &mut impl Host,
        frame: &Frame<'_>,
    ) -> Result<(), Refusal> {
        let packet = &frame.packet;
        if packet.psn != self.expected || packet.position.starts() {
            self.partial = None;
        }
        self.expected = packet.psn.plus(1);
        self.place(qp, host, frame)
    }

    fn reliable(
        &mut self,
        qp: &Attributes,
        host: &mut impl Host,
        frame: &Frame<'_>,
    ) -> Result<(), Failed> {
        let packet = &frame.packet;
        let outcome = match packet.psn.ahead_of(self.expected) {
            Some(0) => {
                self.nak_sent = false;
                self.execute(qp, host, frame)
            }
            Some(_) => {
                if !std::mem::replace(&mut self.nak_sent, true) {
                    host.count(Statistic::OutOfSequence);
                    self.acknowledge(self.expected, Aeth::SEQUENCE_ERROR);
                }
                Ok(())
            }
            None => self.replay(qp, host, packet),
        };
        let syndrome = match outcome {
            Ok(()) => return Ok(()),
            Err(Refusal::NotReady) => {
                self.nak_sent = true;
                host.count(Statistic::RnrNakSent);
                self.acknowledge(packet.psn, Aeth::RNR_NAK | qp.min_rnr_timer);
                return Ok(());
            }
            Err(Refusal::Invalid) => {
                host.raise(QpEvent::InvalidRequest);
                Aeth::INVALID_REQUEST
            }
            Err(Refusal::Access) => {
                host.raise(QpEvent::AccessError);
                Aeth::ACCESS_ERROR
            }
            Err(Refusal::Receive(status)) => {
                self.complete(host, Err(status));
                match status {
                    Status::LocalLength => Aeth::INVALID_REQUEST,
                    _ => Aeth::OPERATIONAL_ERROR,
                }
            }
        };
        self.refuse(qp, host, packet.psn, syndrome)
    }

    fn execute(
        &mut self,
        qp: &Attributes,
        host: &mut impl Host,
        frame: &Frame<'_>,
    ) -> Result<(), Refusal> {
        let packet = &frame.packet;
        if matches!(packet.kind, Kind::Send | Kind::Write) {
            self.place(qp, host, frame)?;
            self.expected = packet.psn.plus(1);
            if packet.ack_request {
                self.acknowledge(packet.psn, Aeth::ACK);
            }
            return Ok(());
        }
        if self.partial.is_some() {
            return Err(Refusal::Invalid);
        }
        self.msn = self.msn.wrapping_add(1);
        let (packets, original) = if packet.kind == Kind::Read {
            host.count(Statistic::Read);
            (self.answer_read(qp, host, packet)?, None)
        } else {
            let original = apply_atomic(qp, host, packet)?;
            host.count(Statistic::Atomic);
            self.replies
                .push(Answer::Atomic { original }, packet.psn, self.msn);
            (1, Some(original))
        };
        self.expected = packet.psn.plus(packets);
        if self.answered.len() >= qp.responder_depth {
            self.answered.pop_front();
        }
        self.answered.push_back(Answered {
            first: packet.psn,
            packets,
            original,
        });
        Ok(())
    }

    /// A duplicate is answered again, but only a READ is carried out again.
    fn replay(
        &mut self,
        qp: &Attributes,
        host: &mut impl Host,
        packet: &Packet<'_>,
    ) -> Result<(), Refusal> {
        host.count(Statistic::Duplicate);
        if matches!(packet.kind, Kind::Send | Kind::Write) {
            if packet.ack_request {
                self.acknowledge(packet.psn, Aeth::ACK);
            }
            return Ok(());
        }
        let covers = |a: &&Answered| packet.psn.ahead_of(a.first).is_some_and(|n| n < a.packets);
        let original = self.answered.iter().find(covers).map(|a| a.original);
        match (packet.kind, original) {
            (Kind::Read, Some(None)) => {
                self.replies.forget_from(qp, packet.psn);
                self.answer_read(qp, host, packet)?;
            }
            (Kind::CompareSwap | Kind::FetchAdd, Some(Some(original))) => {
                self.replies
                    .push(Answer::Atomic { original }, packet.psn, self.msn);
            }
            _ => {}
        }
        Ok(())
    }

    /// Stores one packet of a SEND or WRITE.
    fn place(
        &mut self,
        qp: &Attributes,
        host: &mut impl Host,
        frame: &Frame<'_>,
    ) -> Result<(), Refusal> {
        let packet = &frame.packet;
        let (len, ends) = (packet.payload.len() as u64, packet.position.ends());
        let mut message = match (self.partial, packet.position.starts()) {
            (None, true) => Partial {
                kind: packet.kind,
                target: packet.reth,
                received: 0,
            },
            (Some(partial), false) if partial.kind == packet.kind => partial,
            _ => return Err(Refusal::Invalid),
        };
        if len > qp.mtu || (!ends && len != qp.mtu) {
            return Err(Refusal::Invalid);
        }
        let consumes_receive = packet.kind == Kind::Send || packet.immediate.is_some();
        let mut inline = Vec::new();
        if packet.kind == Kind::Send {
            let segments = self.hold_receive(host)?;
            if qp.inline_receive
                && packet.position == Position::Only
                && len <= MAX_INLINE.min(segments.len())
            {
                inline = packet.payload.to_vec();
            } else {
                (segments.scatter(host, Access::Receive, message.received, packet.payload))
                    .map_err(Refusal::Receive)?;
            }
            packet
                .invalidate
                .map_or(Ok(()), |rkey| host.invalidate(rkey))?;
        } else {
            let (total, reached) = (message.target.len.into(), message.received + len);
            if !qp.remote_write || reached > total || ends != (reached == total) {
                return Err(Refusal::Invalid);
            }
            check(host, Access::RemoteWrite, message.target)?;
            if consumes_receive {
                self.hold_receive(host)?;
            }
            if len > 0 {
                let (rkey, address) = (message.target.rkey, message.target.address);
                let address = address.wrapping_add(message.received);
                host.write(Access::RemoteWrite, rkey, address, packet.payload)?;
            }
        }
        message.received += len;
        self.partial = (!ends).then_some(message);
        if ends {
            self.msn = self.msn.wrapping_add(1);
            if consumes_receive {
                let arrival = arrival(frame, message.received, qp.remote_qpn);
                self.complete(host, Ok(Arrival { inline, ..arrival }));
            }
            if packet.kind == Kind::Write {
                host.count(Statistic::Write);
            }
        }
        Ok(())
    }

    fn hold_receive(&mut self, host: &mut impl Host) -> Result<&Segments, Refusal> {
        if self.receive.is_none() {
            self.receive = host.take_receive();
        }
        self.receive.as_ref().ok_or_else(|| {
            host.count(Statistic::OutOfBuffer);
            Refusal::NotReady
        })
    }

    fn complete(&mut self, host: &mut impl Host, outcome: Result<Arrival, Status>) {
        self.receive = None;
        host.complete_receive(outcome);
    }

    /// Returns the number of response packets.
    fn answer_read(
        &mut self,
        qp: &Attributes,
        host: &mut impl Host,
        request: &Packet<'_>,
    ) -> Result<u64, Refusal> {
        let (source, len) = (request.reth, u64::from(request.reth.len));
        if !qp.remote_read || len > qp.max_message {
            return Err(Refusal::Invalid);
        }
        check(host, Access::RemoteRead, source)?;
        self.replies
            .push(Answer::Read(source), request.psn, self.msn);
        Ok(qp.packets(len))
    }

    fn acknowledge(&mut self, psn: Psn, syndrome: u8) {
        self.replies.push(Answer::Ack { syndrome }, psn, self.msn);
    }
}

/// A request for no bytes needs no valid key.
fn check(host: &impl Host, access: Access, reth: Reth) -> Result<(), Denied> {
    let region = Region {
        key: reth.rkey,
        address: reth.address,
        len: reth.len.into(),
    };
    match reth.len {
        0 => Ok(()),
        _ => host.check(access, region),
    }
}

/// The target word is in the host's byte order. Returns what it held.
fn apply_atomic(
    qp: &Attributes,
    host: &mut impl Host,
    packet: &Packet<'_>,
) -> Result<u64, Refusal> {
    let eth = packet.atomic;
    if !qp.remote_atomic || !eth.address.is_multiple_of(8) {
        return Err(Refusal::Invalid);
    }
    let mut word = [0; 8];
    host.read(Access::RemoteAtomic, eth.rkey, eth.address, &mut word)?;
    let original = u64::from_le_bytes(word);
    let new = match packet.kind {
        Kind::FetchAdd => original.wrapping_add(eth.swap_add),
        _ if original == eth.compare => eth.swap_add,
        _ => return Ok(original),
    };
    let word = new.to_le_bytes();
    host.write(Access::RemoteAtomic, eth.rkey, eth.address, &word)?;
    Ok(original)
}

fn arrival(frame: &Frame<'_>, len: u64, source_qpn: u32) -> Arrival {
    Arrival {
        len: len as u32,
        immediate: frame.packet.immediate,
        invalidated: frame.packet.invalidate,
        inline: Vec::new(),
        was_write: frame.packet.kind == Kind::Write,
        solicited: frame.packet.solicited,
        source_qpn,
        route: frame.route,
    }
}
