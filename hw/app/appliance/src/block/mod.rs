//! The settings as they lie in the firmware's `.config` section.
//!
//! The same source writes and reads a block, so its layout is no promise.

mod addresses;
#[cfg(test)]
mod tests;
mod words;

use core::fmt;

use bluebell::{FlowControl, RoceVersion};

use self::words::{Reader, Writer};
use crate::{Disk, Ipv4, MOST_ALLOWED, MOST_SSDS, Network, Nvme, Rping, Settings, Srp, Ssd};

const MAGIC: u64 = u64::from_le_bytes(*b"bbappl04");
/// Text is its length, and then its bytes.
const SERIAL_WORDS: usize = 1 + 3;
const NQN_WORDS: usize = 1 + 28;
/// An address, with its prefix length or its port.
const ADDRESS_WORDS: usize = 3;
/// Room for every list at its longest.
const WORDS: usize = 45
    + (6 + 2 * MOST_ALLOWED) * ADDRESS_WORDS
    + MOST_SSDS * (SERIAL_WORDS + 2)
    + (1 + MOST_ALLOWED) * NQN_WORDS;
/// Marks a word that holds something, where nothing is a choice too.
const PRESENT: u64 = 1 << 63;

/// Little-endian words.
pub type Block = [[u8; 8]; WORDS];

/// What a firmware holds until it is configured. It does not decode.
pub const BLANK: Block = [[0; 8]; WORDS];

/// Writes the block.
pub fn encode(settings: &Settings) -> Block {
    let Settings {
        cores,
        budgeted_cores,
        network,
        disk,
        ssds,
        srp,
        nvme,
        rping,
        log_host,
    } = settings;
    let mut block = BLANK;
    let mut out = Writer(block.iter_mut());
    out.words(&[MAGIC]);
    match &network.ipv4 {
        Ipv4::Off => out.words(&[0]),
        Ipv4::Dhcp => out.words(&[1]),
        Ipv4::Static(ipv4) => {
            out.words(&[2]);
            out.own_address(ipv4);
        }
    }
    out.list(network.ipv6.as_slice(), Writer::own_address);
    out.words(&[
        network.card_port.into(),
        optional_word(network.vlan.map(u32::from)),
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
    ]);
    out.list(disk.as_slice(), |out, disk| {
        out.words(&[disk.bytes, disk.block_size.into()]);
    });
    out.list(ssds, |out, ssd| {
        out.text(&ssd.serial);
        out.words(&[ssd.namespace.into(), ssd.write_back.into()]);
    });
    out.words(&[
        srp.port.into(),
        srp.id_ext,
        srp.ioc_guid,
        srp.send_depth.into(),
        srp.send_sge.into(),
        srp.queue_depth.into(),
        srp.connections.into(),
        optional_word(srp.connections_per_host),
    ]);
    out.list(&srp.allow, Writer::subnet);
    out.list(nvme.as_slice(), |out, nvme| {
        out.words(&[nvme.port.into()]);
        out.list(nvme.nqn.as_slice(), |out, nqn| out.text(nqn));
        out.words(&[
            nvme.send_depth.into(),
            nvme.queue_depth.into(),
            nvme.connections.into(),
            optional_word(nvme.connections_per_host),
            optional_word(nvme.io_queues),
        ]);
        out.list(&nvme.allow, Writer::subnet);
        out.list(&nvme.hosts, |out, host| out.text(host));
    });
    out.words(&[
        rping.serve.into(),
        rping.port.into(),
        rping.messages.into(),
        rping.count.into(),
        rping.size.into(),
    ]);
    out.list(rping.connect.as_slice(), Writer::peer);
    out.list(log_host.as_slice(), Writer::peer);
    out.words(&[optional_word(*cores), optional_word(*budgeted_cores)]);
    block
}

/// Reads the block.
pub fn decode(block: &Block) -> Result<Settings, BadBlock> {
    // Anything that reading ignored or cut short, the magic number included, shows up here.
    (read(block).filter(|settings| encode(settings) == *block)).ok_or(BadBlock)
}

fn read(block: &Block) -> Option<Settings> {
    let mut words = Reader(&block[1..]);
    Some(Settings {
        network: Network {
            ipv4: match words.next()? {
                0 => Ipv4::Off,
                1 => Ipv4::Dhcp,
                _ => Ipv4::Static(words.own_address(|ip| ip.to_ipv4_mapped())?),
            },
            ipv6: words.optional(|words| words.own_address(Some))?,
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
        disk: words.optional(|words| {
            Some(Disk {
                bytes: words.next()?,
                block_size: words.next()? as u32,
            })
        })?,
        ssds: words.list(|words| {
            Some(Ssd {
                serial: words.text()?,
                namespace: words.next()? as u32,
                write_back: words.next()? != 0,
            })
        })?,
        srp: Srp {
            port: words.next()? as u16,
            id_ext: words.next()?,
            ioc_guid: words.next()?,
            send_depth: words.next()? as u32,
            send_sge: words.next()? as u32,
            queue_depth: words.next()? as u32,
            connections: words.next()? as u32,
            connections_per_host: present(words.next()?).map(|most| most as u32),
            allow: words.list(Reader::subnet)?,
        },
        nvme: words.optional(|words| {
            Some(Nvme {
                port: words.next()? as u16,
                nqn: words.optional(Reader::text)?,
                send_depth: words.next()? as u32,
                queue_depth: words.next()? as u32,
                connections: words.next()? as u32,
                connections_per_host: present(words.next()?).map(|most| most as u32),
                io_queues: present(words.next()?).map(|most| most as u32),
                allow: words.list(Reader::subnet)?,
                hosts: words.list(Reader::text)?,
            })
        })?,
        rping: Rping {
            serve: words.next()? != 0,
            port: words.next()? as u16,
            messages: words.next()? as u32,
            count: words.next()? as u32,
            size: words.next()? as u16,
            connect: words.optional(Reader::peer)?,
        },
        log_host: words.optional(Reader::peer)?,
        cores: present(words.next()?).map(|cores| cores as u32),
        budgeted_cores: present(words.next()?).map(|cores| cores as u32),
    })
}

fn optional_word(number: Option<u32>) -> u64 {
    number.map_or(0, |number| PRESENT | u64::from(number))
}

fn present(word: u64) -> Option<u64> {
    word.checked_sub(PRESENT)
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
