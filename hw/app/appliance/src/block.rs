//! The settings as they lie in the firmware's `.config` section.
//!
//! The same source writes and reads a block, so its layout is no promise.

use core::fmt;
use core::net::{IpAddr, Ipv4Addr, SocketAddrV4};

use bluebell::net::Subnet;
use bluebell::{FlowControl, RoceVersion};

use crate::{Disk, MOST_ALLOWED, Network, Rping, Settings, Srp};

const MAGIC: u64 = u64::from_le_bytes(*b"bbappl01");
const WORDS: usize = 26 + MOST_ALLOWED;
/// Marks a word that holds something, where nothing is a choice too.
const PRESENT: u64 = 1 << 63;

/// Little-endian words.
pub type Block = [[u8; 8]; WORDS];

/// What a firmware holds until it is configured. It does not decode.
pub const BLANK: Block = [[0; 8]; WORDS];

/// Writes the block.
pub fn encode(settings: &Settings) -> Block {
    let Settings {
        network,
        disk,
        srp,
        rping,
    } = settings;
    let fixed: [u64; WORDS - MOST_ALLOWED] = [
        MAGIC,
        address_word(network.address, network.prefix.into()),
        network.gateway.map_or(0, |ip| address_word(ip, 0)),
        network.card_port.into(),
        network.vlan.map_or(0, |id| PRESENT | u64::from(id)),
        network.priority.into(),
        network.traffic_class.into(),
        network.mtu.into(),
        match network.flow_control {
            FlowControl::Priorities(mask) => PRESENT | u64::from(mask),
            other => (other == FlowControl::Pause).into(),
        },
        match network.roce_version {
            None => 0,
            Some(RoceVersion::V1) => 1,
            Some(_) => 2,
        },
        disk.bytes,
        disk.block_size.into(),
        srp.port.into(),
        srp.id_ext,
        srp.ioc_guid,
        srp.send_depth.into(),
        srp.send_sge.into(),
        srp.queue_depth.into(),
        srp.connections.into(),
        (srp.connections_per_host).map_or(0, |most| PRESENT | u64::from(most)),
        rping.serve.into(),
        rping.port.into(),
        rping.messages.into(),
        (rping.connect).map_or(0, |peer| address_word(*peer.ip(), peer.port())),
        rping.count.into(),
        rping.size.into(),
    ];
    let allowed = srp.allow.iter().copied().map(subnet_word);
    let mut block = BLANK;
    for (place, word) in block.iter_mut().zip(fixed.into_iter().chain(allowed)) {
        *place = word.to_le_bytes();
    }
    block
}

/// Reads the block.
pub fn decode(block: &Block) -> Result<Settings, BadBlock> {
    // Anything that reading ignored or cut short, the magic number included, shows up here.
    (read(block).filter(|settings| encode(settings) == *block)).ok_or(BadBlock)
}

fn read(block: &Block) -> Option<Settings> {
    let (fixed, allowed) = block.split_at(WORDS - MOST_ALLOWED);
    let mut words = fixed.iter().skip(1).map(|&word| u64::from_le_bytes(word));
    let allowed = allowed.iter().map(|&word| u64::from_le_bytes(word));
    let own = address(words.next()?)?;
    Some(Settings {
        network: Network {
            address: *own.ip(),
            prefix: own.port() as u8,
            gateway: address(words.next()?).map(|gateway| *gateway.ip()),
            card_port: words.next()? as u8,
            vlan: present(words.next()?).map(|id| id as u16),
            priority: words.next()? as u8,
            traffic_class: words.next()? as u8,
            mtu: words.next()? as u32,
            flow_control: match words.next()? {
                0 => FlowControl::Off,
                1 => FlowControl::Pause,
                mask => FlowControl::Priorities(mask as u8),
            },
            roce_version: match words.next()? {
                0 => None,
                1 => Some(RoceVersion::V1),
                _ => Some(RoceVersion::V2),
            },
        },
        disk: Disk {
            bytes: words.next()?,
            block_size: words.next()? as u32,
        },
        srp: Srp {
            port: words.next()? as u16,
            id_ext: words.next()?,
            ioc_guid: words.next()?,
            send_depth: words.next()? as u32,
            send_sge: words.next()? as u32,
            queue_depth: words.next()? as u32,
            connections: words.next()? as u32,
            connections_per_host: present(words.next()?).map(|most| most as u32),
            allow: allowed.map_while(subnet).collect(),
        },
        rping: Rping {
            serve: words.next()? != 0,
            port: words.next()? as u16,
            messages: words.next()? as u32,
            connect: address(words.next()?),
            count: words.next()? as u32,
            size: words.next()? as u16,
        },
    })
}

fn present(word: u64) -> Option<u64> {
    word.checked_sub(PRESENT)
}

fn address_word(ip: Ipv4Addr, number: u16) -> u64 {
    PRESENT | u64::from(number) << 32 | u64::from(ip.to_bits())
}

fn address(word: u64) -> Option<SocketAddrV4> {
    present(word).map(|word| SocketAddrV4::new((word as u32).into(), (word >> 32) as u16))
}

fn subnet_word(subnet: Subnet) -> u64 {
    match subnet.address() {
        IpAddr::V4(ip) => address_word(ip, subnet.prefix().into()),
        // No word holds it. This one does not decode, where a blank one would shorten the list.
        IpAddr::V6(_) => !PRESENT,
    }
}

fn subnet(word: u64) -> Option<Subnet> {
    address(word).map(|both| Subnet::new((*both.ip()).into(), both.port() as u8))
}

/// A block that was never written, or is damaged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadBlock;

impl fmt::Display for BadBlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the image's configuration block is blank or damaged")
    }
}

impl core::error::Error for BadBlock {}

#[cfg(test)]
mod tests {
    use super::*;

    fn unusual() -> Settings {
        let subnet = |last, prefix| Subnet::new([0, 0, 0, last].into(), prefix);
        Settings {
            network: Network {
                address: Ipv4Addr::new(0, 0, 0, 1),
                prefix: 2,
                gateway: Some(Ipv4Addr::BROADCAST),
                card_port: 3,
                vlan: Some(0),
                priority: 4,
                traffic_class: 5,
                mtu: 6,
                flow_control: FlowControl::Priorities(1),
                roce_version: Some(RoceVersion::V1),
            },
            disk: Disk {
                bytes: 7 << 32,
                block_size: 8,
            },
            srp: Srp {
                port: 9,
                id_ext: u64::MAX,
                ioc_guid: 10,
                send_depth: 11,
                send_sge: 12,
                queue_depth: 13,
                connections: 14,
                connections_per_host: Some(19),
                allow: (0..MOST_ALLOWED as u8).map(|n| subnet(n, n)).collect(),
            },
            rping: Rping {
                serve: true,
                port: 15,
                messages: 16,
                connect: Some(SocketAddrV4::new(Ipv4Addr::LOCALHOST, u16::MAX)),
                count: 17,
                size: 18,
            },
        }
    }

    #[test]
    fn a_block_reads_back() {
        for settings in [Settings::default(), unusual()] {
            assert_eq!(decode(&encode(&settings)), Ok(settings));
        }
    }

    #[test]
    fn an_allow_list_that_a_block_cannot_hold_is_refused_and_not_shortened() {
        let mut settings = Settings::default();
        settings.srp.allow = [Subnet::new([0u16; 8].into(), 0)].into();
        assert_eq!(decode(&encode(&settings)), Err(BadBlock));
    }

    #[test]
    fn a_blank_or_damaged_block_is_refused() {
        assert_eq!(decode(&BLANK), Err(BadBlock));
        for word in [0, 1, 3, WORDS - 1] {
            let mut block = encode(&Settings::default());
            block[word][7] ^= 1;
            assert_eq!(decode(&block), Err(BadBlock), "word {word}");
        }
    }
}
