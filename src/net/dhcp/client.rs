//! The client's states, by RFC 2131, section 4.4.

use core::net::Ipv4Addr;
use core::time::Duration;

use super::lease::{Binding, Lease};
use super::message::{Reply, ReplyKind, Request, RequestKind};
use crate::log::log;
use crate::{Error, Mac};

/// After so many unanswered requests for an offer, it looks for another.
const REQUESTS: u32 = 4;
const PROBES: u32 = 3;
const PROBE_EVERY: Duration = Duration::from_millis(200);
/// These keep a server that offers what it then refuses, or what is taken, from being flooded.
const PAUSE_AFTER_NAK: Duration = Duration::from_secs(3);
const PAUSE_AFTER_DECLINE: Duration = Duration::from_secs(10);
const LEAST_BETWEEN_RENEWALS: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
enum State {
    Selecting,
    /// It asks for this offer.
    Requesting(Lease),
    /// It asks by ARP whether another host has the address.
    Probing(Binding),
    Declining(Lease),
    /// Also while it renews or rebinds, which the time tells apart.
    Bound(Binding),
    Lost(&'static str),
}

/// What the interface is to do for the client.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// To one server through its next hop, or else to all.
    Send {
        request: Request,
        only_to: Option<(Mac, Ipv4Addr)>,
    },
    Probe(Ipv4Addr),
    Announce(Ipv4Addr),
}

pub(in crate::net) struct Client {
    mac: Mac,
    wanted: Option<Ipv4Addr>,
    state: State,
    /// When the state has something to do, and how often it has done so.
    due: Duration,
    tries: u32,
    xid: u32,
    /// When the state first sent under this `xid`.
    asked_at: Duration,
    /// How long it had been selecting at the last DISCOVER, which the REQUEST repeats.
    seconds: u16,
}

impl Client {
    pub(in crate::net) fn new(mac: Mac, wanted: Option<Ipv4Addr>) -> Self {
        Self {
            mac,
            wanted,
            state: State::Selecting,
            due: Duration::ZERO,
            tries: 0,
            xid: 0,
            asked_at: Duration::ZERO,
            seconds: 0,
        }
    }

    pub(super) fn lease(&self) -> Option<Lease> {
        match self.state {
            State::Bound(binding) => Some(binding.lease),
            _ => None,
        }
    }

    /// What stands between it and a lease.
    pub(super) fn awaited(&self) -> &'static str {
        match self.state {
            State::Requesting(_) => "a DHCP server's acknowledgement",
            State::Probing(_) => "the check that no other host has the leased address",
            _ => "a usable offer from a DHCP server",
        }
    }

    fn enter(&mut self, state: State, due: Duration) {
        (self.state, self.due, self.tries) = (state, due, 0);
    }

    /// The link has come up, so what was sent before may have gone nowhere.
    pub(in crate::net) fn hurry(&mut self) {
        if matches!(self.state, State::Selecting) && self.tries > 0 {
            self.enter(State::Selecting, Duration::ZERO);
        }
    }

    pub(super) fn poll(
        &mut self,
        now: Duration,
        entropy: impl Fn() -> u64,
    ) -> Result<Option<Step>, Error> {
        if now < self.due {
            return Ok(None);
        }
        Ok(match self.state {
            State::Lost(why) => return Err(Error::AddressLost(why)),
            State::Bound(binding) if now >= binding.ends_at => {
                self.lose("the DHCP lease has expired: no server renewed it");
                return self.poll(now, entropy);
            }
            State::Bound(binding) => Some(self.renew(&binding, now, entropy())),
            State::Selecting => {
                if self.tries == 0 {
                    (self.xid, self.asked_at) = (entropy() as u32, now);
                }
                let seconds = now.saturating_sub(self.asked_at).as_secs();
                self.seconds = seconds.try_into().unwrap_or(u16::MAX);
                self.back_off(now, entropy());
                Some(self.broadcast(RequestKind::Discover, self.wanted, None))
            }
            State::Requesting(offer) if self.tries < REQUESTS => {
                if self.tries == 0 {
                    self.asked_at = now;
                }
                self.back_off(now, entropy());
                let (address, server) = (Some(offer.address), Some(offer.server));
                Some(self.broadcast(RequestKind::Request, address, server))
            }
            State::Probing(binding) if self.tries < PROBES => {
                (self.due, self.tries) = (now + PROBE_EVERY, self.tries + 1);
                Some(Step::Probe(binding.lease.address))
            }
            State::Probing(binding @ Binding { lease, .. }) if now < binding.ends_at => {
                let subnet = lease.network().subnet;
                log!(
                    info,
                    "DHCP server {} has leased us {}",
                    lease.server,
                    subnet
                );
                self.enter(State::Bound(binding), binding.renew_at);
                Some(Step::Announce(lease.address))
            }
            State::Requesting(_) | State::Probing(_) => {
                self.enter(State::Selecting, now);
                None
            }
            State::Declining(lease) => {
                (self.wanted, self.seconds) = (None, 0);
                self.enter(State::Selecting, now + PAUSE_AFTER_DECLINE);
                let (address, server) = (Some(lease.address), Some(lease.server));
                Some(self.broadcast(RequestKind::Decline, address, server))
            }
        })
    }

    /// Waits 4 s, and twice as long each time up to 64 s, give or take a second.
    fn back_off(&mut self, now: Duration, random: u64) {
        let millis = (4000 << self.tries.min(4)) - 1000 + random % 2001;
        self.due = now + Duration::from_millis(millis);
        self.tries = self.tries.saturating_add(1);
    }

    fn broadcast(
        &self,
        kind: RequestKind,
        address: Option<Ipv4Addr>,
        server: Option<Ipv4Addr>,
    ) -> Step {
        let request = Request {
            kind,
            xid: self.xid,
            seconds: self.seconds,
            mac: self.mac,
            own: Ipv4Addr::UNSPECIFIED,
            address,
            server,
        };
        let only_to = None;
        Step::Send { request, only_to }
    }

    /// Asks the lease's server until it is time to rebind, and then any server.
    fn renew(&mut self, binding: &Binding, now: Duration, random: u64) -> Step {
        let (only_to, end) = match now < binding.rebind_at {
            true => (
                Some((binding.next_hop, binding.lease.server)),
                binding.rebind_at,
            ),
            false => (None, binding.ends_at),
        };
        self.due = end.min(now + LEAST_BETWEEN_RENEWALS.max((end - now) / 2));
        // Each try has its own id, so that the new lease counts from the one that was answered.
        (self.xid, self.asked_at, self.tries) = (random as u32, now, self.tries + 1);
        let request = Request {
            kind: RequestKind::Request,
            xid: self.xid,
            seconds: 0,
            mac: self.mac,
            own: binding.lease.address,
            address: None,
            server: None,
        };
        Step::Send { request, only_to }
    }

    fn lose(&mut self, why: &'static str) {
        self.enter(State::Lost(why), Duration::ZERO);
    }

    /// Another host has sent ARP from `ip`.
    pub(in crate::net) fn hear_of(&mut self, ip: Ipv4Addr, mac: Mac) {
        if let State::Probing(Binding { lease, .. }) = self.state
            && lease.address == ip
        {
            log!(warn, "declining the DHCP lease of {}: {} has it", ip, mac);
            self.enter(State::Declining(lease), Duration::ZERO);
        }
    }

    /// Takes in a datagram from a server's port, whose frame came from `next_hop`.
    pub(in crate::net) fn receive(&mut self, message: &[u8], next_hop: Mac, now: Duration) {
        let is_ours = |it: &Reply| self.tries > 0 && (it.xid, it.mac) == (self.xid, self.mac);
        let Some(reply) = Reply::parse(message).filter(is_ours) else {
            return;
        };
        let was_asked = match self.state {
            State::Selecting => reply.kind == ReplyKind::Offer,
            State::Requesting(offer) => reply.server == offer.server,
            State::Bound(old) => reply.server == old.lease.server || self.asked_at >= old.rebind_at,
            _ => false,
        };
        if !was_asked {
            return;
        }
        let asked_at = self.asked_at;
        let granted = || {
            let binding = Binding::new(&reply, next_hop, asked_at);
            let (address, server) = (reply.address, reply.server);
            let refuse = |why: &Error| {
                log!(
                    warn,
                    "ignoring {} from DHCP server {}: {}",
                    address,
                    server,
                    why
                );
            };
            binding.inspect_err(refuse).ok()
        };
        match (self.state, reply.kind) {
            (State::Selecting, _) if let Some(offer) = granted() => {
                self.enter(State::Requesting(offer.lease), now);
            }
            (State::Requesting(_), ReplyKind::Nak) => {
                self.wanted = None;
                self.enter(State::Selecting, now + PAUSE_AFTER_NAK);
            }
            (State::Requesting(offer), ReplyKind::Ack)
                if reply.address == offer.address
                    && let Some(binding) = granted() =>
            {
                if let (Some(router), None) = (reply.router, binding.lease.router) {
                    log!(
                        warn,
                        "ignoring DHCP's router {}: it is no other host in the subnet",
                        router
                    );
                }
                self.enter(State::Probing(binding), now);
            }
            (State::Bound(_), ReplyKind::Nak) => {
                self.lose("the DHCP server has refused to renew the lease");
            }
            (State::Bound(old), ReplyKind::Ack) if let Some(new) = granted() => {
                match new.lease.address == old.lease.address {
                    true => self.enter(State::Bound(new), new.renew_at),
                    false => self.lose("the DHCP server has moved the lease to another address"),
                }
            }
            _ => {}
        }
    }
}
