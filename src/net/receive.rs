//! What an interface does with each frame that comes.

use core::net::IpAddr;
use core::time::Duration;

use super::addresses::Addresses;
use super::wire::{self, Advertisement, Arp, Datagram, Echo, Host, Packet, Solicitation};
use super::{Interface, dhcp};
use crate::counters::Incident;
use crate::ip::ALL_NODES;
use crate::log::log;
use crate::{Driver, Error, Mac, Work};

const REPORT_CONFLICT_EVERY: Duration = Duration::from_secs(60);

impl<D: Driver> Interface<'_, D> {
    pub(super) fn receive(&self) -> Result<(), Error> {
        self.frames.borrow_mut().poll(|outbox, mut frame, len| {
            let Some(len) = self.answer(&mut frame[..], len) else {
                return Some(frame);
            };
            outbox.send(Work::frame(frame, len));
            None
        })
    }

    /// Takes in the first `len` bytes. If they call for a reply, it writes that in their place, and
    /// returns its length.
    fn answer(&self, frame: &mut [u8], len: usize) -> Option<usize> {
        let packet = wire::parse(&frame[..len], self.settings.marks.vlan)?;
        let (ours, own_mac) = (&self.addresses(), self.writer.mac);
        match packet {
            // Our own broadcasts and multicasts may come back.
            Packet::Arp(arp) if arp.sender_mac == own_mac => {}
            Packet::Solicitation(asked) if asked.sender.mac == own_mac => {}
            Packet::Advertisement(told) if told.sender_mac == own_mac => {}

            Packet::Arp(arp) => return self.answer_arp(ours, frame, arp),
            Packet::Solicitation(asked) => return self.answer_solicitation(ours, frame, asked),
            Packet::Echo(echo) => return self.answer_echo(ours, frame, echo),
            Packet::Advertisement(told) => self.hear_advertisement(ours, told),
            Packet::Query(query) => self.hear_query(query),
            Packet::Udp(datagram) => self.deliver(ours, frame, datagram),
        }
        None
    }

    fn answer_arp(&self, ours: &Addresses, frame: &mut [u8], arp: Arp) -> Option<usize> {
        let (mac, ip) = (arp.sender_mac, arp.sender.into());
        if let Some(client) = &self.dhcp {
            client.borrow_mut().hear_of(arp.sender, mac);
        }
        if ours.has(ip) {
            self.report_conflict(ip, mac);
            return None;
        }
        let is_for_us = ours.has(arp.target.into());
        if ours.is_neighbour(ip) {
            let mut neighbours = self.neighbours.borrow_mut();
            neighbours.learn(Host { mac, ip }, is_for_us, self.now());
        }
        (arp.is_request && is_for_us).then(|| self.writer.arp_reply(frame, arp))
    }

    fn answer_solicitation(
        &self,
        ours: &Addresses,
        frame: &mut [u8],
        asked: Solicitation,
    ) -> Option<usize> {
        let sender = asked.sender;
        if ours.has(sender.ip) {
            self.report_conflict(sender.ip, sender.mac);
            return None;
        }
        let is_probe = sender.ip.is_unspecified();
        if !ours.has(asked.target.into()) || !(is_probe || ours.is_peer(sender.ip)) {
            return None;
        }
        if asked.names_mac && ours.is_neighbour(sender.ip) {
            self.neighbours.borrow_mut().learn(sender, true, self.now());
        }
        let asker = (!is_probe).then_some(sender);
        Some(self.writer.advertisement(frame, asked.target, asker))
    }

    fn hear_advertisement(&self, ours: &Addresses, told: Advertisement) {
        let target = told.target.into();
        if ours.has(target) {
            self.report_conflict(target, told.target_mac.unwrap_or(told.sender_mac));
        } else {
            self.neighbours.borrow_mut().update(told, self.now());
        }
    }

    fn answer_echo(&self, ours: &Addresses, frame: &mut [u8], echo: Echo) -> Option<usize> {
        let own = match echo.target {
            IpAddr::V6(ALL_NODES) => ours.facing(echo.sender.ip)?.own(),
            target => target,
        };
        let fits = echo.reply_bytes() <= self.settings.mtu as usize;
        (ours.has(own) && ours.is_peer(echo.sender.ip) && fits)
            .then(|| self.writer.echo_reply(frame, own, echo))
    }

    fn deliver(&self, ours: &Addresses, frame: &[u8], datagram: Datagram) {
        let (from, to) = (datagram.source, datagram.target);
        let payload = &frame[datagram.payload];
        // A server writes to all hosts, or to an address that is not ours yet.
        if let Some(client) = &self.dhcp
            && (from.port(), to.port()) == (dhcp::SERVER_PORT, dhcp::CLIENT_PORT)
            && from.is_ipv4()
        {
            let mut client = client.borrow_mut();
            client.receive(payload, datagram.sender_mac, self.now());
        } else if ours.has(to.ip())
            && ours.is_peer(from.ip())
            && let Some(inbox) = self.inboxes.borrow_mut().of(to.port())
        {
            inbox.push(from, payload);
        }
    }

    fn report_conflict(&self, ip: IpAddr, mac: Mac) {
        let now = self.now();
        if now >= self.next_conflict.get() {
            self.next_conflict.set(now + REPORT_CONFLICT_EVERY);
            self.source().epoch.tally().count(Incident::AddressConflict);
            log!(
                warn,
                "another host has our address {}: its MAC is {}",
                ip,
                mac
            );
        }
    }
}
