//! Checksums, and cutting a large send into segments.

use etherparse::IpNumber;
use etherparse::checksum::Sum16BitWords;

use super::headers::{Headers, Ip, word};

const TCP_FIN_PSH: u8 = 0x09;
const TCP_CWR: u8 = 0x80;

/// The Internet checksum, which is 0 over bytes that hold a right one.
pub(super) fn checksum(parts: &[&[u8]]) -> u16 {
    let sum = (parts.iter()).fold(Sum16BitWords::new(), |sum, part| sum.add_slice(part));
    sum.ones_complement().to_be()
}

pub(super) fn header_checksum(frame: &[u8], ip: &Ip) -> u16 {
    checksum(&[&frame[ip.header.clone()]])
}

pub(super) fn transport_checksum(frame: &[u8], ip: &Ip) -> u16 {
    let (protocol, len) = ([0, ip.protocol.0], (ip.payload.len() as u16).to_be_bytes());
    checksum(&[
        &frame[ip.addresses()],
        &protocol,
        &len,
        &frame[ip.payload.clone()],
    ])
}

fn put(frame: &mut [u8], at: usize, value: u16) {
    frame[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

/// A frame without the header that is asked for goes out as it is.
pub(super) fn fill_checksums(frame: &mut [u8], network: bool, transport: bool) {
    let Some(ip) = Headers::parse(frame).and_then(|headers| headers.ip) else {
        return;
    };
    if network && !ip.v6 {
        put(frame, ip.header.start + 10, 0);
        put(frame, ip.header.start + 10, header_checksum(frame, &ip));
    }
    if let Some(at) = ip.transport_checksum().filter(|_| transport) {
        put(frame, at, 0);
        let sum = transport_checksum(frame, &ip);
        // To UDP, zero means that there is no checksum.
        put(
            frame,
            at,
            if sum == 0 && ip.protocol == IpNumber::UDP {
                u16::MAX
            } else {
                sum
            },
        );
    }
}

/// Puts a copy of `header` before each `mss` bytes. `None` unless the header is TCP's or UDP's.
pub(super) fn segment(header: &[u8], payload: &[u8], mss: usize) -> Option<Vec<Vec<u8>>> {
    let ip = Headers::parse(header)?.ip.filter(|_| mss > 0)?;
    ip.transport_checksum()?;
    let (l3, l4, count) = (
        ip.header.start,
        ip.payload.start,
        payload.len().div_ceil(mss),
    );
    let build = |(index, piece): (usize, &[u8])| {
        let mut frame = [header, piece].concat();
        let len = frame.len();
        if ip.v6 {
            put(
                &mut frame,
                l3 + 4,
                (len - l3 - etherparse::Ipv6Header::LEN) as u16,
            );
        } else {
            put(&mut frame, l3 + 2, (len - l3) as u16);
            put(
                &mut frame,
                l3 + 4,
                word(header, l3 + 4).wrapping_add(index as u16),
            );
        }
        if ip.protocol == IpNumber::UDP {
            put(&mut frame, l4 + 4, (len - l4) as u16);
            return frame;
        }
        let first = u32::from(word(header, l4 + 4)) << 16 | u32::from(word(header, l4 + 6));
        let sequence = first.wrapping_add((index * mss) as u32);
        frame[l4 + 4..l4 + 8].copy_from_slice(&sequence.to_be_bytes());
        frame[l4 + 13] &=
            !((u8::from(index > 0) * TCP_CWR) | (u8::from(index + 1 < count) * TCP_FIN_PSH));
        frame
    };
    Some(payload.chunks(mss).enumerate().map(build).collect())
}
