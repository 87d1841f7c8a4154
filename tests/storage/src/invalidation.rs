//! SEND with invalidate, for a host whose card has no key that a peer may invalidate.

const TRANSPORT_HEADER_V1: usize = 54;
const TRANSPORT_HEADER_V2: usize = 42;
const TRANSPORT_HEADER_IPV6: usize = 62;
const SEND_ONLY: u8 = 0x04;
const SEND_ONLY_WITH_INVALIDATE: u8 = 0x17;

/// Makes a SEND with invalidate into a plain one. The key is then the start of its message.
pub fn disarm(frame: &mut [u8]) {
    let start = match frame.get(12..38) {
        Some([0x89, 0x15, ..]) => TRANSPORT_HEADER_V1,
        Some([0x08, 0x00, .., 0x12, 0xb7]) => TRANSPORT_HEADER_V2,
        Some([0x86, 0xdd, ..]) if frame.get(56..58) == Some(&[0x12, 0xb7]) && frame[20] == 17 => {
            TRANSPORT_HEADER_IPV6
        }
        _ => return,
    };
    let (packet, icrc) = frame[start..].split_last_chunk_mut().unwrap();
    if packet[0] == SEND_ONLY_WITH_INVALIDATE {
        // A CRC is linear, so the bytes before these do not matter to its change.
        let before = crc32fast::hash(packet);
        packet[0] = SEND_ONLY;
        *icrc = (u32::from_le_bytes(*icrc) ^ before ^ crc32fast::hash(packet)).to_le_bytes();
    }
}
