//! The Ethernet addresses of the hosts on the link.

use core::net::IpAddr;
use core::time::Duration;

use super::wire::{Advertisement, Host};
use crate::sizing::footprint::PAGE;
use crate::{Array, Mac, Memory, MemoryError};

const MOST: usize = 128;
/// With this many unanswered, a question takes the place of no address that is known.
const MOST_UNANSWERED: usize = MOST / 2;
/// After this an address is still used, and is asked for again.
const FRESH_FOR: Duration = Duration::from_secs(30);
const ASK_EVERY: Duration = Duration::from_millis(500);

struct Neighbour {
    ip: IpAddr,
    mac: Option<Mac>,
    next_ask: Duration,
    last_use: Duration,
}

pub(super) struct Neighbours {
    places: Array<Neighbour>,
    /// How many of the first places are in use.
    len: usize,
}

impl Neighbour {
    fn unknown(ip: IpAddr, now: Duration) -> Self {
        Self {
            ip,
            mac: None,
            next_ask: now,
            last_use: now,
        }
    }
}

impl Neighbours {
    pub(super) const MEMORY: u64 = (MOST * size_of::<Neighbour>()).next_multiple_of(PAGE) as u64;

    pub(super) fn new(memory: Memory) -> Result<Self, MemoryError> {
        let vacant = |_| Neighbour::unknown([0; 4].into(), Duration::ZERO);
        let places = memory.array(MOST, vacant)?;
        Ok(Self { places, len: 0 })
    }

    fn in_use(&self) -> impl Iterator<Item = &Neighbour> {
        self.places[..self.len].iter()
    }

    fn position(&self, ip: IpAddr) -> Option<usize> {
        self.in_use().position(|neighbour| neighbour.ip == ip)
    }

    /// Its entry, or a new one in the place of the least useful that `may_go`.
    fn entry(
        &mut self,
        ip: IpAddr,
        now: Duration,
        may_go: impl Fn(&Neighbour) -> bool,
    ) -> Option<&mut Neighbour> {
        if let Some(at) = self.position(ip) {
            return self.places.get_mut(at);
        }
        let place = if self.len < MOST {
            self.len += 1;
            &mut self.places[self.len - 1]
        } else {
            let places = self.places.iter_mut().filter(|neighbour| may_go(neighbour));
            places.min_by_key(|neighbour| (neighbour.mac.is_some(), neighbour.last_use))?
        };
        *place = Neighbour::unknown(ip, now);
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

    /// By RFC 4861, section 7.2.5. Only an answer to a question shows that the address works.
    pub(super) fn update(&mut self, told: Advertisement, now: Duration) {
        let ip = told.target.into();
        let Some(at) = self.position(ip) else { return };
        let neighbour = &mut self.places[at];
        let Some(mac) = told.target_mac.or(neighbour.mac) else {
            return;
        };
        let is_news = neighbour.mac != Some(mac);
        if neighbour.mac.is_none() || told.overrides {
            neighbour.mac = Some(mac);
        }
        if told.is_solicited && neighbour.mac == Some(mac) {
            neighbour.next_ask = now + FRESH_FOR;
        } else if is_news {
            self.mark_stale(ip, now);
        }
    }

    pub(super) fn known(&self, ip: IpAddr) -> Option<Mac> {
        self.places[self.position(ip)?].mac
    }

    /// Has the next look-up ask for it, unless a question has just been asked.
    pub(super) fn mark_stale(&mut self, ip: IpAddr, now: Duration) {
        if let Some(at) = self.position(ip)
            && self.places[at].next_ask > now + ASK_EVERY
        {
            self.places[at].next_ask = now;
        }
    }

    /// Its address if that is known, and whether to ask for it now.
    pub(super) fn look_up(&mut self, ip: IpAddr, now: Duration) -> (Option<Mac>, bool) {
        // A question stays until it is due, or many silent hosts would each be asked for at every poll.
        let unanswered = self.in_use().filter(|other| other.mac.is_none()).count();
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
