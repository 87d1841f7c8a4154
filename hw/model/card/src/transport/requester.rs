//! The sending half: segmentation, acknowledgements and retries.
//!
//! Sequence numbers are counted in 64 bits here, and wrap only on the wire.

use std::collections::VecDeque;
use std::time::Duration;

use super::{
    Access, Attributes, Denied, Failed, Host, MAX_INLINE, MAX_MTU, Operation, Request, Segment,
    Statistic, Status,
};
use crate::wire::{Aeth, Deth, Kind, Packet, Position, Psn, Reth, Service};

/// Packets that may be unacknowledged.
const WINDOW: u64 = 128;
/// A long message asks for an ACK this often, to keep the window open.
const ACK_EVERY: u64 = 32;
const RNR_RETRY_FOR_EVER: u8 = 7;
/// A request's Q_Key with this bit stands for the queue pair's own.
const CONTROLLED_QKEY: u32 = 1 << 31;

struct Pending {
    request: Request,
    len: u64,
    first: u64,
    end: u64,
    /// A local error, reported once all earlier requests have completed.
    error: Option<Status>,
    /// A short response that goes with the completion.
    inline: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Requester {
    queue: VecDeque<Pending>,
    /// The request that `sending` lies in.
    cursor: usize,
    /// The oldest packet not acknowledged.
    acked: u64,
    /// The next packet to send. A retry moves it back.
    sending: u64,
    /// One past the furthest packet sent.
    sent: u64,
    retries: u8,
    rnr_retries: u8,
    /// A retry is under way, so further signs of the same loss are no news.
    recovering: bool,
    timeout: Option<Duration>,
    rnr_wait: Option<Duration>,
}

impl Requester {
    pub(super) fn starting_at(first: Psn) -> Self {
        let first = first.get().into();
        Self {
            acked: first,
            sending: first,
            sent: first,
            ..Self::default()
        }
    }

    pub(super) fn next_psn(&self) -> Psn {
        Psn::new(self.sent)
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.rnr_wait.or(self.timeout)
    }

    pub(super) fn post(&mut self, attributes: &Attributes, request: Request) {
        let len = request.segments.len();
        let limit = match attributes.service {
            Service::Ud => attributes.max_message.min(attributes.mtu),
            Service::Rc | Service::Uc => attributes.max_message,
        };
        let (packets, error) = match request.operation {
            Operation::Nop | Operation::Local => (0, None),
            Operation::Malformed => (0, Some(Status::LocalOperation)),
            _ if len > limit => (0, Some(Status::LocalLength)),
            _ => (attributes.packets(len), None),
        };
        let first = self.queue.back().map_or(self.sent, |last| last.end);
        self.queue.push_back(Pending {
            request,
            len,
            first,
            end: first + packets,
            error,
            inline: Vec::new(),
        });
    }

    pub(super) fn flush(&mut self, host: &mut impl Host) {
        for pending in &self.queue {
            host.complete_send(pending.request.info, Err(Status::Flushed), &[]);
        }
        *self = Self::starting_at(self.next_psn());
    }

    pub(super) fn run(&mut self, qp: &Attributes, host: &mut impl Host) -> Result<(), Failed> {
        let now = host.now();
        self.rnr_wait.take_if(|until| *until <= now);
        if self.timeout.take_if(|due| *due <= now).is_some() {
            self.retry(qp, host, Statistic::AckTimeout)?;
        }
        self.retire(host)?;
        while self.may_send(qp) && !host.is_congested() {
            if let Err(Denied) = self.send_next(qp, host) {
                self.queue[self.cursor].error = Some(Status::LocalProtection);
            }
            if qp.service != Service::Rc {
                self.acked = self.sending;
            }
            self.retire(host)?;
        }
        if self.acked < self.sent && qp.ack_timeout != 0 && self.rnr_wait.is_none() {
            let timeout = Duration::from_nanos(4096 << qp.ack_timeout);
            self.timeout = self.timeout.or(now.checked_add(timeout));
        }
        Ok(())
    }

    fn may_send(&self, qp: &Attributes) -> bool {
        let Some(next) = self.queue.get(self.cursor) else {
            return false;
        };
        let fetching = || {
            let earlier = self.queue.range(..self.cursor);
            earlier.filter(|p| p.request.operation.fetches()).count()
        };
        next.error.is_none()
            && !matches!(next.request.operation, Operation::Local)
            && self.rnr_wait.is_none()
            && self.sending - self.acked < WINDOW
            && (!next.request.fence || fetching() == 0)
            && (!next.request.operation.fetches() || fetching() < qp.initiator_depth)
    }

    fn send_next(&mut self, qp: &Attributes, host: &mut impl Host) -> Result<(), Denied> {
        let pending = &self.queue[self.cursor];
        if self.sending < pending.end {
            if self.sending == pending.first {
                check_keys(&pending.request, host)?;
            }
            transmit(pending, self.sending, qp, host)?;
            self.sending = match pending.request.operation.fetches() {
                true => pending.end,
                false => self.sending + 1,
            };
            self.sent = self.sent.max(self.sending);
        }
        if self.sending >= pending.end {
            self.cursor += 1;
        }
        Ok(())
    }

    fn retire(&mut self, host: &mut impl Host) -> Result<(), Failed> {
        while let Some(oldest) = self.queue.front() {
            if let Some(status) = oldest.error {
                return self.fail(host, status);
            }
            if oldest.end > self.acked {
                break;
            }
            if let Operation::Local = oldest.request.operation
                && let Err(status) = host.run_local(&oldest.request.segments)
            {
                return self.fail(host, status);
            }
            let fetched = oldest.len as u32 * u32::from(oldest.request.operation.fetches());
            host.complete_send(oldest.request.info, Ok(fetched), &oldest.inline);
            self.queue.pop_front();
            self.cursor = self.cursor.saturating_sub(1);
        }
        Ok(())
    }

    fn fail(&mut self, host: &mut impl Host, status: Status) -> Result<(), Failed> {
        if let Some(oldest) = self.queue.pop_front() {
            host.complete_send(oldest.request.info, Err(status), &[]);
        }
        Err(Failed)
    }

    fn rewind(&mut self) {
        (self.cursor, self.sending, self.timeout) = (0, self.acked, None);
    }

    fn retry(
        &mut self,
        qp: &Attributes,
        host: &mut impl Host,
        cause: Statistic,
    ) -> Result<(), Failed> {
        host.count(cause);
        if self.retries >= qp.retry_count {
            host.count(Statistic::RetriesExceeded);
            return self.fail(host, Status::RetriesExceeded);
        }
        self.retries += 1;
        self.recovering = true;
        self.rewind();
        Ok(())
    }

    fn recover(
        &mut self,
        qp: &Attributes,
        host: &mut impl Host,
        cause: Statistic,
    ) -> Result<(), Failed> {
        match self.recovering {
            true => Ok(()),
            false => self.retry(qp, host, cause),
        }
    }

    fn progress_to(&mut self, acked: u64) {
        if acked > self.acked {
            self.acked = acked;
            self.sending = self.sending.max(acked);
            (self.retries, self.rnr_retries) = (0, 0);
            (self.recovering, self.timeout) = (false, None);
        }
    }

    /// Acknowledges the packets before `end`, stopping at a READ or atomic that still lacks its
    /// response. Returns whether it got all the way.
    fn acknowledge(&mut self, host: &mut impl Host, end: u64) -> Result<bool, Failed> {
        let mut covered = self.queue.iter().take_while(|p| p.first < end);
        let unanswered = covered.find(|p| p.request.operation.fetches());
        self.progress_to(unanswered.map_or(end, |pending| pending.first));
        self.retire(host)?;
        Ok(self.acked == end)
    }

    pub(super) fn receive(
        &mut self,
        qp: &Attributes,
        host: &mut impl Host,
        packet: &Packet<'_>,
    ) -> Result<(), Failed> {
        let ahead = packet.psn.ahead_of(Psn::new(self.acked));
        let Some(psn) = ahead.map(|n| self.acked + n).filter(|&psn| psn < self.sent) else {
            return Ok(());
        };
        let syndrome = packet.aeth.syndrome;
        let is_ack = packet.kind == Kind::Ack && syndrome < Aeth::RNR_NAK;
        if !self.acknowledge(host, psn + u64::from(is_ack))? {
            return self.recover(qp, host, Statistic::ImpliedNak);
        }
        if packet.kind != Kind::Ack {
            return match self.store_response(qp, host, packet) {
                Ok(()) => {
                    self.progress_to(psn + 1);
                    self.retire(host)
                }
                Err(status) => self.fail(host, status),
            };
        }
        match syndrome {
            ..Aeth::RNR_NAK => Ok(()),
            Aeth::RNR_NAK..0x40 => self.wait_for_receiver(qp, host, syndrome & 0x1f),
            Aeth::SEQUENCE_ERROR => self.recover(qp, host, Statistic::SequenceNak),
            Aeth::INVALID_REQUEST => self.fail(host, Status::RemoteInvalidRequest),
            Aeth::ACCESS_ERROR => self.fail(host, Status::RemoteAccess),
            Aeth::OPERATIONAL_ERROR => self.fail(host, Status::RemoteOperation),
            _ => self.fail(host, Status::BadResponse),
        }
    }

    fn wait_for_receiver(
        &mut self,
        qp: &Attributes,
        host: &mut impl Host,
        timer: u8,
    ) -> Result<(), Failed> {
        host.count(Statistic::RnrNak);
        if qp.rnr_retry != RNR_RETRY_FOR_EVER {
            if self.rnr_retries >= qp.rnr_retry {
                host.count(Statistic::RnrRetriesExceeded);
                return self.fail(host, Status::RnrRetriesExceeded);
            }
            self.rnr_retries += 1;
        }
        // The peer answered, so the path works.
        self.retries = 0;
        self.rewind();
        self.rnr_wait = Some(host.now().saturating_add(rnr_delay(timer)));
        Ok(())
    }

    fn store_response(
        &mut self,
        qp: &Attributes,
        host: &mut impl Host,
        packet: &Packet<'_>,
    ) -> Result<(), Status> {
        let oldest = self.queue.front_mut().ok_or(Status::BadResponse)?;
        let offset = (self.acked - oldest.first) * qp.mtu;
        let expected = (oldest.len - offset).min(qp.mtu);
        let result = host.atomic_result(packet.original);
        let bytes = match (oldest.request.operation, packet.kind) {
            (Operation::Read { .. }, Kind::ReadResponse)
                if packet.payload.len() as u64 == expected =>
            {
                packet.payload
            }
            (Operation::CompareSwap(_) | Operation::FetchAdd(_), Kind::AtomicAck) => &result,
            _ => return Err(Status::BadResponse),
        };
        if qp.inline_response && oldest.request.info.signalled && oldest.len <= MAX_INLINE {
            oldest.inline = bytes.to_vec();
            return Ok(());
        }
        (oldest.request.segments).scatter(host, Access::LocalWrite, offset, bytes)
    }
}

fn check_keys(request: &Request, host: &impl Host) -> Result<(), Denied> {
    let access = match request.operation.fetches() {
        true => Access::LocalWrite,
        false => Access::LocalRead,
    };
    (request.segments.0.iter()).try_for_each(|segment| match segment {
        Segment::Memory(region) => host.check(access, *region),
        Segment::Inline(_) => Ok(()),
    })
}

/// Sends the request's packet number `psn`. For a READ, that asks for all the rest.
fn transmit(
    pending: &Pending,
    psn: u64,
    qp: &Attributes,
    host: &mut impl Host,
) -> Result<(), Denied> {
    let request = &pending.request;
    let offset = (psn - pending.first) * qp.mtu;
    let reth = |address: u64, rkey| Reth {
        address: address.wrapping_add(offset),
        rkey,
        len: (pending.len - offset) as u32,
    };
    let mut route = qp.route;
    let mut packet = Packet::new(qp.service, Kind::Send, qp.remote_qpn, Psn::new(psn));
    match request.operation {
        Operation::Nop | Operation::Local | Operation::Malformed | Operation::Send => {}
        Operation::SendTo(to) => {
            route = Some(to.route);
            packet.dest_qpn = to.qpn;
            let controlled = to.qkey & CONTROLLED_QKEY != 0;
            packet.deth = Deth {
                qkey: if controlled { qp.qkey } else { to.qkey },
                source_qpn: qp.qpn,
            };
        }
        Operation::Write { address, rkey } => {
            (packet.kind, packet.reth) = (Kind::Write, reth(address, rkey));
        }
        Operation::Read { address, rkey } => {
            (packet.kind, packet.reth) = (Kind::Read, reth(address, rkey));
        }
        Operation::CompareSwap(eth) => (packet.kind, packet.atomic) = (Kind::CompareSwap, eth),
        Operation::FetchAdd(eth) => (packet.kind, packet.atomic) = (Kind::FetchAdd, eth),
    }
    let mut buffer = [0; MAX_MTU];
    if !request.operation.fetches() {
        let payload = &mut buffer[..(pending.len - offset).min(qp.mtu) as usize];
        request.segments.gather(host, offset, payload)?;
        packet.payload = payload;
        packet.position = Position::of(psn - pending.first, pending.end - pending.first);
        if packet.position.ends() {
            (packet.immediate, packet.invalidate) = (request.immediate, request.invalidate);
            let consumes_receive = packet.kind == Kind::Send || packet.immediate.is_some();
            packet.solicited = request.solicited && consumes_receive;
        }
    }
    packet.ack_request =
        qp.service == Service::Rc && (packet.position.ends() || psn.is_multiple_of(ACK_EVERY));
    if let Some(route) = route {
        host.transmit(&route, &packet);
    }
    Ok(())
}

/// The RNR timer's scale: 10 µs at 1, then steps of about √2, with 0 as the longest.
fn rnr_delay(timer: u8) -> Duration {
    let tens_of_micros = match timer {
        0 => 1 << 16,
        1 => 1,
        _ if timer.is_multiple_of(2) => 1 << (timer / 2),
        _ => 3 << ((timer - 3) / 2),
    };
    Duration::from_micros(10 * tens_of_micros)
}
