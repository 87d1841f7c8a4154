//! Checksums, the RSS hash, and cutting a large send into segments.

use etherparse::IpNumber;
use etherparse::checksum::Sum16BitWords;

use super::headers::{Headers, Ip, word};

const TCP_FIN_PSH: u8 = 0x09;
const TCP_CWR: u8 = 0x80;

/// The Internet checksum, which is 0 over bytes that hold a right one.
pub(crate) fn checksum(parts: &[&[u8]]) -> u16 {
    let sum = (parts.iter()).fold(Sum16BitWords::new(), |sum, part| sum.add_slice(part));
    sum.ones_complement().to_be()
}

pub(crate) fn header_checksum(frame: &[u8], ip: &Ip) -> u16 {
    checksum(&[&frame[ip.header.clone()]])
}

fn transport_checksum(frame: &[u8], ip: &Ip) -> u16 {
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
pub(crate) fn fill_checksums(frame: &mut [u8], network: bool, transport: bool) {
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
pub(crate) fn segment(header: &[u8], payload: &[u8], mss: usize) -> Option<Vec<Vec<u8>>> {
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

/// Each set bit of the input adds the 32 bits of the key that start at its place.
pub(crate) fn toeplitz(key: &[u8], input: &[u8]) -> u32 {
    let mut hash = 0;
    for (byte, window) in input.iter().zip(key.windows(5)) {
        let window = window
            .iter()
            .fold(0, |word, &next| word << 8 | u64::from(next));
        for bit in (0..8).filter(|bit| byte >> bit & 1 == 1) {
            hash ^= (window >> (bit + 1)) as u32;
        }
    }
    hash
}

/// Whether a whole TCP or UDP header follows, and its checksum is right or left out.
pub(crate) fn transport_is_sound(frame: &[u8], ip: &Ip) -> bool {
    ip.transport_checksum().is_some_and(|at| {
        let unchecked = ip.protocol == IpNumber::UDP && !ip.v6 && word(frame, at) == 0;
        unchecked || transport_checksum(frame, ip) == 0
    })
}

#[cfg(test)]
mod tests {
    /// The first IPv4 row of Microsoft's "Verifying the RSS Hash Calculation".
    #[test]
    fn toeplitz_gives_the_published_hash() {
        let key = hex::decode("6d5a56da255b0ec24167253d43a38fb0d0ca2bcb").unwrap();
        let input = [66, 9, 149, 187, 161, 142, 100, 80, 0x0a, 0xea, 0x06, 0xe6];
        assert_eq!(super::toeplitz(&key, &input[..8]), 0x323e_8fc2);
        assert_eq!(super::toeplitz(&key, &input), 0x51cc_c178);
    }
}
