//! rdma-core's `rping`, and a small example of the connection manager.
//!
//! A ping has two halves. The client offers a buffer, which the server READs. It then offers
//! another, into which the server WRITEs the same bytes. The server answers each offer with a
//! message once it has finished with the buffer.

mod channel;
mod client;
mod server;

pub use client::ping;
pub(crate) use client::ping_once_there;
pub(crate) use server::CLIENTS;
pub use server::serve;

use bluebell::sizing::{self, Limits};
use bluebell::{Remote, Request};

/// The longest ping.
pub const MOST_BYTES: usize = 65535;

const MESSAGE_BYTES: usize = 16;

/// The only message: where a buffer is. The server's answers have the same length, and no meaning.
#[derive(Clone, Copy)]
struct Message {
    buffer: Remote,
    len: u32,
}

impl Message {
    fn parse(bytes: [u8; MESSAGE_BYTES]) -> Self {
        let [buffer @ .., a, b, c, d] = bytes;
        Self {
            buffer: Remote::from_be_bytes(buffer),
            len: u32::from_be_bytes([a, b, c, d]),
        }
    }

    fn emit(self) -> [u8; MESSAGE_BYTES] {
        let mut bytes = [0; MESSAGE_BYTES];
        bytes[..Remote::BYTES].copy_from_slice(&self.buffer.to_be_bytes());
        bytes[Remote::BYTES..].copy_from_slice(&self.len.to_be_bytes());
        bytes
    }
}

/// A service connection for so many control `messages`.
pub(crate) fn request(limits: Limits, messages: u32) -> Request {
    (sizing::service(limits, messages).request()).inline(MESSAGE_BYTES as u32)
}

/// The most that one connection takes beside its queues: an inbox, and the client's two buffers.
pub(crate) fn buffer_memory(limits: Limits, messages: u32) -> u64 {
    /// For rounding to pages, and for what the library keeps of two regions and a domain.
    const OVERHEAD: u64 = 8 * 4096;
    let inbox = u64::from(sizing::service(limits, messages).depth) * MESSAGE_BYTES as u64;
    inbox + 2 * MOST_BYTES as u64 + OVERHEAD
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_an_address_a_key_and_a_length_in_network_order() {
        let bytes = core::array::from_fn(|at| at as u8);
        let message = Message::parse(bytes);
        assert_eq!(message.buffer.address, 0x0001_0203_0405_0607);
        assert_eq!(message.buffer.key.0, 0x0809_0a0b);
        assert_eq!(message.len, 0x0c0d_0e0f);
        assert_eq!(message.emit(), bytes);
    }
}
