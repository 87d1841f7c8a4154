//! DHCP's messages, by RFC 2131, and their options, by RFC 2132.

use core::net::Ipv4Addr;

use crate::Mac;
use crate::net::wire::{field, put};

/// BOOTP's length, and the least that every relay forwards.
const REQUEST_BYTES: usize = 300;
const BOOT_REQUEST: u8 = 1;
const BOOT_REPLY: u8 = 2;
const ETHERNET: u8 = 1;
const COOKIE: [u8; 4] = [99, 130, 83, 99];

const YIADDR: usize = 16;
const CHADDR: usize = 28;
const SNAME: usize = 44;
const FILE: usize = 108;
const OPTIONS: usize = 236;

const PAD: u8 = 0;
const MASK: u8 = 1;
const ROUTER: u8 = 3;
const REQUESTED_ADDRESS: u8 = 50;
const LEASE_TIME: u8 = 51;
const OVERLOAD: u8 = 52;
const MESSAGE_TYPE: u8 = 53;
const SERVER_ID: u8 = 54;
const PARAMETERS: u8 = 55;
const RENEWAL_TIME: u8 = 58;
const REBINDING_TIME: u8 = 59;
const CLIENT_ID: u8 = 61;
const END: u8 = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RequestKind {
    Discover = 1,
    Request = 3,
    Decline = 4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReplyKind {
    Offer,
    Ack,
    Nak,
}

/// A message to a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Request {
    pub(super) kind: RequestKind,
    pub(super) xid: u32,
    pub(super) seconds: u16,
    pub(super) mac: Mac,
    /// Unspecified until we have a lease.
    pub(super) own: Ipv4Addr,
    pub(super) address: Option<Ipv4Addr>,
    pub(super) server: Option<Ipv4Addr>,
}

impl Request {
    /// The broadcast flag stays clear: the port hears frames to its MAC address with any IP address.
    pub(super) fn emit(&self) -> [u8; REQUEST_BYTES] {
        let mut message = [0; REQUEST_BYTES];
        let (xid, seconds) = (self.xid.to_be_bytes(), self.seconds.to_be_bytes());
        let head = [BOOT_REQUEST, ETHERNET, 6, 0];
        put(
            &mut message,
            0,
            &[&head, &xid, &seconds, &[0; 2], &self.own.octets()],
        );
        put(&mut message, CHADDR, &[&self.mac.0]);
        let mut end = put(
            &mut message,
            OPTIONS,
            &[&COOKIE, &[MESSAGE_TYPE, 1, self.kind as u8]],
        );
        end = put(&mut message, end, &[&[CLIENT_ID, 7, ETHERNET], &self.mac.0]);
        for (code, ip) in [(REQUESTED_ADDRESS, self.address), (SERVER_ID, self.server)] {
            if let Some(ip) = ip {
                end = put(&mut message, end, &[&[code, 4], &ip.octets()]);
            }
        }
        if self.kind != RequestKind::Decline {
            let wanted = [MASK, ROUTER, LEASE_TIME, RENEWAL_TIME, REBINDING_TIME];
            end = put(
                &mut message,
                end,
                &[&[PARAMETERS, wanted.len() as u8], &wanted],
            );
        }
        message[end] = END;
        message
    }
}

/// A message from a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Reply {
    pub(super) kind: ReplyKind,
    pub(super) xid: u32,
    pub(super) mac: Mac,
    pub(super) address: Ipv4Addr,
    pub(super) server: Ipv4Addr,
    pub(super) mask: Option<Ipv4Addr>,
    pub(super) router: Option<Ipv4Addr>,
    /// In seconds, as are the next two.
    pub(super) lease_time: Option<u32>,
    pub(super) renewal_time: Option<u32>,
    pub(super) rebinding_time: Option<u32>,
}

/// The first value of option `wanted`, if there is one. The outer `None` is for a malformed area.
fn find(mut area: &[u8], wanted: u8) -> Option<Option<&[u8]>> {
    loop {
        area = match area {
            [] | [END, ..] => return Some(None),
            [PAD, rest @ ..] => rest,
            [code, len, rest @ ..] => match rest.split_at_checked(usize::from(*len))? {
                (value, _) if *code == wanted => return Some(Some(value)),
                (_, rest) => rest,
            },
            [_] => return None,
        }
    }
}

impl Reply {
    pub(super) fn parse(message: &[u8]) -> Option<Self> {
        if field(message, 0)? != [BOOT_REPLY, ETHERNET, 6] || field(message, OPTIONS)? != COOKIE {
            return None;
        }
        let options = &message[OPTIONS + COOKIE.len()..];
        let (file, sname) = (&message[FILE..OPTIONS], &message[SNAME..FILE]);
        // A server that runs out of room goes on in the fields for names.
        let areas: &[&[u8]] = match find(options, OVERLOAD)? {
            None => &[options],
            Some([1]) => &[options, file],
            Some([2]) => &[options, sname],
            Some([3]) => &[options, file, sname],
            Some(_) => return None,
        };
        // No option has the code of the end, so this walks each area whole.
        areas
            .iter()
            .try_for_each(|area| find(area, END).map(drop))?;
        let value = |code| areas.iter().find_map(|area| find(area, code)?);
        let quad = |code| <[u8; 4]>::try_from(value(code)?).ok();
        let seconds = |code| quad(code).map(u32::from_be_bytes);
        Some(Self {
            kind: match value(MESSAGE_TYPE)? {
                [2] => ReplyKind::Offer,
                [5] => ReplyKind::Ack,
                [6] => ReplyKind::Nak,
                _ => return None,
            },
            xid: u32::from_be_bytes(field(message, 4)?),
            mac: Mac(field(message, CHADDR)?),
            address: field(message, YIADDR)?.into(),
            server: quad(SERVER_ID)?.into(),
            mask: quad(MASK).map(Ipv4Addr::from),
            // The routers are listed in order of preference.
            router: value(ROUTER).and_then(|list| Some(field(list, 0)?.into())),
            lease_time: seconds(LEASE_TIME),
            renewal_time: seconds(RENEWAL_TIME),
            rebinding_time: seconds(REBINDING_TIME),
        })
    }
}
