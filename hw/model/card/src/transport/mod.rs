//! The InfiniBand transport of one queue pair, for any family: RC, UC and UD.

mod replies;
mod requester;
mod responder;
mod work;

use std::time::Duration;

use requester::Requester;
use responder::Responder;
pub(crate) use work::{
    Access, Arrival, Datagram, Denied, Host, Operation, QpEvent, Region, Request, Segment,
    Segments, SendInfo, Statistic, Status,
};

use crate::wire::{Frame, Psn, Route, Service};

const MAX_MTU: usize = 4096;
/// The longest message that a completion can carry.
const MAX_INLINE: u64 = 32;
/// How long a failed queue pair takes to let go of its shared receive queue.
const DETACH_TIME: Duration = Duration::from_millis(5);

/// Both families number the states so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Reset = 0,
    Init = 1,
    ReadyToReceive = 2,
    ReadyToSend = 3,
    /// UC and UD only: sends are flushed, and receives go on.
    SendError = 4,
    Error = 6,
}

/// What the state changes have set.
#[derive(Clone, Copy)]
pub(crate) struct Attributes {
    pub(crate) service: Service,
    pub(crate) qpn: u32,
    pub(crate) remote_qpn: u32,
    pub(crate) route: Option<Route>,
    pub(crate) mtu: u64,
    pub(crate) max_message: u64,
    pub(crate) qkey: u32,
    pub(crate) remote_read: bool,
    pub(crate) remote_write: bool,
    pub(crate) remote_atomic: bool,
    /// READs and atomics that may be outstanding.
    pub(crate) initiator_depth: usize,
    /// READs and atomics that can be replayed.
    pub(crate) responder_depth: usize,
    /// The timeout is 4.096 µs times two to this power; 0 waits for ever.
    pub(crate) ack_timeout: u8,
    pub(crate) retry_count: u8,
    /// 7 retries for ever.
    pub(crate) rnr_retry: u8,
    pub(crate) min_rnr_timer: u8,
    /// Whether a short SEND, and a short response, go with their completions.
    pub(crate) inline_receive: bool,
    pub(crate) inline_response: bool,
}

impl Attributes {
    fn packets(&self, len: u64) -> u64 {
        len.div_ceil(self.mtu).max(1)
    }
}

/// The queue pair can go no further.
struct Failed;

#[derive(Clone, Copy)]
enum Detaching {
    NotBegun,
    Until(Duration),
    Done,
}

pub(crate) struct Transport {
    pub(crate) state: State,
    pub(crate) attributes: Attributes,
    requester: Requester,
    responder: Responder,
    established: bool,
    detaching: Detaching,
}

impl Transport {
    pub(crate) fn new(service: Service, qpn: u32) -> Self {
        let attributes = Attributes {
            service,
            qpn,
            remote_qpn: 0,
            route: None,
            mtu: MAX_MTU as u64,
            max_message: 0,
            qkey: 0,
            remote_read: false,
            remote_write: false,
            remote_atomic: false,
            initiator_depth: 1,
            responder_depth: 1,
            ack_timeout: 0,
            retry_count: 0,
            rnr_retry: 0,
            min_rnr_timer: 0,
            inline_receive: false,
            inline_response: false,
        };
        Self {
            state: State::Reset,
            attributes,
            requester: Requester::default(),
            responder: Responder::default(),
            established: false,
            detaching: Detaching::NotBegun,
        }
    }

    pub(crate) fn start_receiving(&mut self, first: Psn) {
        self.responder.expected = first;
    }

    pub(crate) fn start_sending(&mut self, first: Psn) {
        self.requester = Requester::starting_at(first);
    }

    pub(crate) fn next_send_psn(&self) -> Psn {
        self.requester.next_psn()
    }

    pub(crate) fn next_receive_psn(&self) -> Psn {
        self.responder.expected
    }

    /// Queues a request; [`run`](Self::run) starts it.
    pub(crate) fn post(&mut self, request: Request) {
        self.requester.post(&self.attributes, request);
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        match self.detaching {
            Detaching::Until(due) => Some(due),
            _ => self.requester.deadline(),
        }
    }

    /// Sends what can be sent, runs the timers, and flushes in the error states.
    pub(crate) fn run(&mut self, host: &mut impl Host) {
        if self.state != State::Error && self.responder.reply(&self.attributes, host).is_err() {
            self.state = State::Error;
        }
        if self.state == State::ReadyToSend && self.requester.run(&self.attributes, host).is_err() {
            self.state = match self.attributes.service {
                Service::Rc => State::Error,
                Service::Uc | Service::Ud => State::SendError,
            };
        }
        if matches!(self.state, State::SendError | State::Error) {
            self.requester.flush(host);
        }
        match self.state {
            State::Error if host.shares_receives() => self.detach(host),
            State::Error => self.responder.flush(host),
            _ => {}
        }
    }

    /// A reset before this has ended loses the receive that was being filled.
    fn detach(&mut self, host: &mut impl Host) {
        match self.detaching {
            Detaching::NotBegun => self.detaching = Detaching::Until(host.now() + DETACH_TIME),
            Detaching::Until(due) if host.now() >= due => {
                self.responder.flush(host);
                host.raise(QpEvent::LastReceive);
                self.detaching = Detaching::Done;
            }
            _ => {}
        }
    }

    pub(crate) fn receive(&mut self, host: &mut impl Host, frame: &Frame<'_>) {
        let attributes = &self.attributes;
        let from_peer = attributes.route.is_none_or(|route| {
            (route.dest_gid, route.source_gid) == (frame.route.source_gid, frame.route.dest_gid)
                && route.version == frame.route.version
        });
        if frame.packet.service != attributes.service || !from_peer {
            return;
        }
        let connecting = self.state == State::ReadyToReceive && attributes.service != Service::Ud;
        if connecting && !std::mem::replace(&mut self.established, true) {
            host.raise(QpEvent::Established);
        }
        let outcome = match (self.state, frame.packet.is_response()) {
            (State::ReadyToSend, true) => self.requester.receive(attributes, host, &frame.packet),
            (State::ReadyToReceive | State::ReadyToSend | State::SendError, false) => {
                self.responder.receive(attributes, host, frame)
            }
            _ => return,
        };
        if outcome.is_err() {
            self.state = State::Error;
        }
        self.run(host);
    }
}
