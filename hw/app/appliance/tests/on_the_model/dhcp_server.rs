//! Enough of a DHCP server to lease one address.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::iter;
use std::net::Ipv4Addr;

use etherparse::{PacketBuilder, SlicedPacket, TransportSlice};

const OWN: [u8; 4] = [192, 0, 2, 254];
const LEASE_SECONDS: u32 = 600;
/// Where a message's options start, after its magic cookie.
const OPTIONS: usize = 240;
const REQUESTED_ADDRESS: u8 = 50;
const MESSAGE_TYPE: u8 = 53;
const DISCOVER: u8 = 1;
const OFFER: u8 = 2;
const ACK: u8 = 5;
const NAK: u8 = 6;

#[derive(Default)]
pub struct DhcpServer {
    /// What it leases. With none it is silent.
    pub address: Cell<Option<Ipv4Addr>>,
    /// What the DISCOVERs have asked for.
    pub wishes: RefCell<BTreeSet<Option<Ipv4Addr>>>,
}

fn option(message: &[u8], code: u8) -> Option<&[u8]> {
    let mut rest = &message[OPTIONS..];
    let mut options = iter::from_fn(|| {
        let (&[code, len], after) = rest.split_first_chunk()?;
        let value;
        (value, rest) = after.split_at_checked(len.into())?;
        Some((code, value))
    });
    options.find_map(|(found, value)| (found == code).then_some(value))
}

impl DhcpServer {
    /// The frame with which it answers this one.
    pub fn answer(&self, frame: &[u8]) -> Option<Vec<u8>> {
        let message = match SlicedPacket::from_ethernet(frame).ok()?.transport? {
            TransportSlice::Udp(udp) if udp.destination_port() == 67 => udp.payload(),
            _ => return None,
        };
        let address = |bytes: &[u8]| Ipv4Addr::from(<[u8; 4]>::try_from(bytes).unwrap());
        let wish = option(message, REQUESTED_ADDRESS).map(address);
        let is_discover = option(message, MESSAGE_TYPE) == Some(&[DISCOVER]);
        self.wishes.borrow_mut().extend(is_discover.then_some(wish));
        let leased = self.address.get()?;
        let kind = match wish.unwrap_or(address(&message[12..16])) {
            _ if is_discover => OFFER,
            asked if asked == leased => ACK,
            _ => NAK,
        };

        let mut reply = message[..OPTIONS].to_vec();
        reply[0] = 2;
        reply[16..20].copy_from_slice(&leased.octets());
        reply.extend([MESSAGE_TYPE, 1, kind]);
        let (server, mask, time) = (54, 1, 51);
        for (code, value) in [
            (server, OWN),
            (mask, [255, 255, 255, 0]),
            (time, LEASE_SECONDS.to_be_bytes()),
        ] {
            reply.extend([code, 4].iter().chain(&value));
        }
        reply.push(255);
        let mut frame = Vec::new();
        let headers = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 254], [0xff; 6]);
        let headers = headers.ipv4(OWN, [255; 4], 64).udp(67, 68);
        headers.write(&mut frame, &reply).unwrap();
        Some(frame)
    }
}
