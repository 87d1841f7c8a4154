//! The Ethernet addresses of the hosts on the link.

use core::net::Ipv4Addr;
use core::time::Duration;

use heapless::Vec;

use super::wire::Host;
use crate::Mac;

const MOST: usize = 128;
/// With this many unanswered, a question takes the place of no address that is known.
const MOST_UNANSWERED: usize = MOST / 2;
/// After this an address is still used, and is asked for again.
const FRESH_FOR: Duration = Duration::from_secs(30);
const ASK_EVERY: Duration = Duration::from_millis(500);

struct Neighbour {
    ip: Ipv4Addr,
    mac: Option<Mac>,
    next_ask: Duration,
    last_use: Duration,
}

#[derive(Default)]
pub(super) struct Neighbours(Vec<Neighbour, MOST>);

impl Neighbours {
    fn position(&self, ip: Ipv4Addr) -> Option<usize> {
        self.0.iter().position(|neighbour| neighbour.ip == ip)
    }

    /// Its entry, or a new one in the place of the least useful that `may_go`.
    fn entry(
        &mut self,
        ip: Ipv4Addr,
        now: Duration,
        may_go: impl Fn(&Neighbour) -> bool,
    ) -> Option<&mut Neighbour> {
        if let Some(at) = self.position(ip) {
            return self.0.get_mut(at);
        }
        let new = Neighbour {
            ip,
            mac: None,
            next_ask: now,
            last_use: now,
        };
        let Err(new) = self.0.push(new) else {
            return self.0.last_mut();
        };
        let places = self.0.iter_mut().filter(|neighbour| may_go(neighbour));
        let place = places.min_by_key(|neighbour| (neighbour.mac.is_some(), neighbour.last_use))?;
        *place = new;
        Some(place)
    }

    /// As RFC 826 has it, a host that is not talking to us only updates what we know of it.
    pub(super) fn learn(&mut self, host: Host, is_for_us: bool, now: Duration) {
        if (is_for_us || self.position(host.ip).is_some())
            && let Some(neighbour) = self.entry(host.ip, now, |_| true)
        {
            (neighbour.mac, neighbour.next_ask) = (Some(host.mac), now + FRESH_FOR);
        }
    }

    pub(super) fn known(&self, ip: Ipv4Addr) -> Option<Mac> {
        self.0[self.position(ip)?].mac
    }

    /// Has the next look-up ask for it, unless a question has just been asked.
    pub(super) fn mark_stale(&mut self, ip: Ipv4Addr, now: Duration) {
        if let Some(at) = self.position(ip)
            && self.0[at].next_ask > now + ASK_EVERY
        {
            self.0[at].next_ask = now;
        }
    }

    /// Its address if that is known, and whether to ask for it now.
    pub(super) fn look_up(&mut self, ip: Ipv4Addr, now: Duration) -> (Option<Mac>, bool) {
        // A question stays until it is due, or many silent hosts would each be asked for at every poll.
        let unanswered = self.0.iter().filter(|other| other.mac.is_none()).count();
        let may_go = |other: &Neighbour| match other.mac {
            Some(_) => unanswered < MOST_UNANSWERED,
            None => now >= other.next_ask,
        };
        let Some(neighbour) = self.entry(ip, now, may_go) else {
            return (None, false);
        };
        let should_ask = now >= neighbour.next_ask;
        if should_ask {
            neighbour.next_ask = now + ASK_EVERY;
        }
        neighbour.last_use = now;
        (neighbour.mac, should_ask)
    }
}
