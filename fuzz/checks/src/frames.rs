//! A peer's frames, built apart from both the library and the model.

use std::net::{IpAddr, Ipv4Addr};

use bluebell::RoceVersion;
use etherparse::{Ipv4Header, PacketBuilder};

use crate::host::{OWN_IP, OWN_MAC, PEER_MAC};

pub(crate) const ETHERNET_BYTES: usize = 14;
const ROCE_PORT: u16 = 4791;
const ROCE_V1: [u8; 2] = [0x89, 0x15];
const ICRC_BYTES: usize = 4;

pub(crate) fn arp_request(from: Ipv4Addr) -> Vec<u8> {
    let parts: [&[u8]; 7] = [
        &[0xff; 6],
        &PEER_MAC,
        &[8, 6, 0, 1, 8, 0, 6, 4, 0, 1],
        &PEER_MAC,
        &from.octets(),
        &[0; 6],
        &OWN_IP.octets(),
    ];
    parts.concat()
}

/// Puts right the checksum of the IPv4 header that `packet` starts with, if it has one.
pub(crate) fn mend_ipv4(packet: &mut [u8]) {
    if let Ok((header, _)) = Ipv4Header::from_slice(packet) {
        packet[10..12].copy_from_slice(&header.calc_header_checksum().to_be_bytes());
    }
}

/// The base transport header.
pub(crate) fn bth(opcode: u8, pair: u32, psn: u32) -> Vec<u8> {
    let words = [u32::from(opcode) << 24 | 0x40_ffff, pair, psn];
    words.map(u32::to_be_bytes).concat()
}

pub(crate) fn gid(ip: IpAddr) -> [u8; 16] {
    bluebell::Gid::from(ip).0
}

/// How RoCE packets travel to us.
#[derive(Clone, Copy)]
pub(crate) struct Path {
    pub(crate) version: RoceVersion,
    pub(crate) from: IpAddr,
    pub(crate) to: IpAddr,
}

impl Path {
    /// The lengths of the network header and of the UDP header.
    fn headers(self) -> (usize, usize) {
        match (self.version, self.from) {
            (RoceVersion::V1, _) => (40, 0),
            (_, IpAddr::V4(_)) => (20, 8),
            (_, IpAddr::V6(_)) => (40, 8),
        }
    }

    /// Where the base transport header starts.
    pub(crate) fn transport(self) -> usize {
        ETHERNET_BYTES + self.headers().0 + self.headers().1
    }

    pub(crate) fn frame(self, packet: &[u8]) -> Vec<u8> {
        let (payload, mut frame) = ([packet, &[0; ICRC_BYTES]].concat(), Vec::new());
        let ethernet = PacketBuilder::ethernet2(PEER_MAC, OWN_MAC);
        let network = match (self.version, self.from, self.to) {
            (RoceVersion::V2, IpAddr::V4(from), IpAddr::V4(to)) => {
                ethernet.ipv4(from.octets(), to.octets(), 64)
            }
            _ => ethernet.ipv6(gid(self.from), gid(self.to), 64),
        };
        if self.version == RoceVersion::V1 {
            // A GRH has the form of an IPv6 header.
            network.write(&mut frame, 0x1b.into(), &payload).unwrap();
            frame[12..ETHERNET_BYTES].copy_from_slice(&ROCE_V1);
        } else {
            let udp = network.udp(0xc000, ROCE_PORT);
            udp.write(&mut frame, &payload).unwrap();
        }
        self.seal(&mut frame);
        frame
    }

    /// Puts the checksums right, unless the frame is too short to have them.
    pub(crate) fn seal(self, frame: &mut [u8]) {
        if frame.len() < self.transport() + 12 + ICRC_BYTES {
            return;
        }
        let (ip, udp) = self.headers();
        mend_ipv4(&mut frame[ETHERNET_BYTES..]);
        let (packet, icrc) = frame[ETHERNET_BYTES..].split_last_chunk_mut().unwrap();
        // Ones stand for the local route header, and for each field that a router may change.
        let mut covered = [&[0xff; 8], &*packet].concat();
        let masked = &mut covered[8..];
        let variant = if ip == 20 {
            [1, 8, 10, 11]
        } else {
            [1, 2, 3, 7]
        };
        variant.iter().for_each(|&at| masked[at] = 0xff);
        masked[0] |= if ip == 20 { 0 } else { 0x0f };
        masked[ip + udp.saturating_sub(2)..ip + udp].fill(0xff);
        masked[ip + udp + 4] = 0xff;
        *icrc = crc32fast::hash(&covered).to_le_bytes();
    }
}
