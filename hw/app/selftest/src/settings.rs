//! What the firmware is asked to do, and the block of the image that says so.

use core::fmt;

use bluebell::sizing::{Ops, Request, Transport};
use bluebell::{Address, Gid, MIB};

/// The static memory that the firmware's image has for the card and the requested pair.
pub const STATIC_MEMORY: usize = 256 * MIB;
/// The static memory that the self-test needs on top, with the deepest pair.
pub const TEST_MEMORY: usize = 16 * MIB;

const MAGIC: u64 = u64::from_le_bytes(*b"bluebell");
/// Changes whenever a word of the block changes its meaning.
const VERSION: u64 = 2;
const WORDS: usize = 17;

/// The configuration block: little-endian words, starting with a magic number and a version.
pub type ConfigBlock = [[u8; 8]; WORDS];

/// A way for the firmware to go wrong on purpose, to show that the failure is noticed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    /// A Rust panic.
    Panic = 1,
    /// A CPU exception.
    Exception,
    /// An endless loop.
    Hang,
    /// A register write that the card does not allow.
    Violation,
}

impl Sabotage {
    /// Every kind, with its name on the command line.
    pub const NAMED: [(&str, Self); 4] = [
        ("panic", Self::Panic),
        ("exception", Self::Exception),
        ("hang", Self::Hang),
        ("violation", Self::Violation),
    ];
}

/// What the firmware is asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The pair's type.
    pub transport: Transport,
    /// The operations to leave room for, and to test.
    pub ops: Ops,
    /// See [`Request::depth`].
    pub depth: u32,
    /// See [`Request::send_sge`].
    pub send_sge: u32,
    /// See [`Request::inline`].
    pub inline: u32,
    /// See [`Request::recv_depth`].
    pub recv_depth: u32,
    /// See [`Request::recv_sge`].
    pub recv_sge: u32,
    /// See [`Request::signal_all`].
    pub signal_all: bool,
    /// See [`Request::min_depth`].
    pub min_depth: u32,
    /// The bytes of static memory that the card and the pair may take.
    pub memory: Option<u64>,
    /// How to go wrong.
    pub sabotage: Option<Sabotage>,
    /// See [`Address::vlan`].
    pub vlan: Option<u16>,
    /// See [`Address::priority`].
    pub priority: u8,
    /// See [`Address::traffic_class`].
    pub traffic_class: u8,
}

impl Settings {
    /// What an image does until it is told otherwise.
    pub const DEFAULT: Self = Self {
        transport: Transport::Rc,
        ops: Ops::Atomic,
        depth: 4096,
        send_sge: 1,
        inline: 0,
        recv_depth: 128,
        recv_sge: 1,
        signal_all: false,
        min_depth: 16,
        memory: None,
        sabotage: None,
        vlan: None,
        priority: 0,
        traffic_class: 0,
    };

    /// The pair to ask for.
    pub const fn request(&self) -> Request {
        let request = Request::new()
            .ops(self.ops)
            .depth(self.depth)
            .send_sge(self.send_sge)
            .inline(self.inline)
            .recv_depth(self.recv_depth)
            .recv_sge(self.recv_sge)
            .min_depth(self.min_depth);
        match self.signal_all {
            true => request.signal_all(),
            false => request,
        }
    }

    /// The address that `gid` has on the wire that was asked for.
    pub fn address(&self, gid: impl Into<Gid>) -> Address {
        let address = Address::new(gid)
            .priority(self.priority)
            .traffic_class(self.traffic_class);
        self.vlan.map_or(address, |id| address.vlan(id))
    }

    /// Writes the configuration block.
    pub const fn encode(&self) -> ConfigBlock {
        let words: [u64; WORDS] = [
            MAGIC,
            VERSION,
            self.transport as u64,
            self.ops as u64,
            self.depth as u64,
            self.send_sge as u64,
            self.inline as u64,
            self.recv_depth as u64,
            self.recv_sge as u64,
            self.signal_all as u64,
            self.min_depth as u64,
            self.memory.is_some() as u64,
            match self.memory {
                Some(bytes) => bytes,
                None => 0,
            },
            match self.sabotage {
                Some(sabotage) => sabotage as u64,
                None => 0,
            },
            match self.vlan {
                Some(id) => id as u64 + 1,
                None => 0,
            },
            self.priority as u64,
            self.traffic_class as u64,
        ];
        let mut block = [[0; 8]; WORDS];
        let mut index = 0;
        while index < WORDS {
            block[index] = words[index].to_le_bytes();
            index += 1;
        }
        block
    }

    /// Reads a configuration block.
    pub fn decode(block: &ConfigBlock) -> Result<Self, BadBlock> {
        Self::read(block)
            // Anything that reading ignored or cut short, the header included, shows up here.
            .filter(|settings| settings.encode() == *block)
            .ok_or(BadBlock)
    }

    fn read(block: &ConfigBlock) -> Option<Self> {
        let mut words = block.iter().skip(2).map(|&word| u64::from_le_bytes(word));
        let (transport, ops) = (words.next()?, words.next()?);
        Some(Self {
            transport: [Transport::Rc, Transport::Uc, Transport::Ud]
                .into_iter()
                .find(|&known| known as u64 == transport)?,
            ops: [Ops::Send, Ops::Rdma, Ops::Atomic]
                .into_iter()
                .find(|&known| known as u64 == ops)?,
            depth: words.next()? as u32,
            send_sge: words.next()? as u32,
            inline: words.next()? as u32,
            recv_depth: words.next()? as u32,
            recv_sge: words.next()? as u32,
            signal_all: words.next()? != 0,
            min_depth: words.next()? as u32,
            memory: (words.next()? != 0).then_some(words.next()?),
            sabotage: words.next().and_then(|word| {
                let mut known = Sabotage::NAMED.into_iter().map(|(_, sabotage)| sabotage);
                known.find(|&sabotage| sabotage as u64 == word)
            }),
            vlan: words.next()?.checked_sub(1).map(|id| id as u16),
            priority: words.next()? as u8,
            traffic_class: words.next()? as u8,
        })
    }
}

/// A configuration block that is damaged, or was written for another version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadBlock;

impl fmt::Display for BadBlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the configuration block is damaged, or not of version {VERSION}"
        )
    }
}

impl core::error::Error for BadBlock {}

#[cfg(test)]
mod tests {
    use super::*;

    const UNUSUAL: Settings = Settings {
        transport: Transport::Uc,
        ops: Ops::Rdma,
        depth: 2,
        send_sge: 3,
        inline: 4,
        recv_depth: 5,
        recv_sge: 6,
        signal_all: true,
        min_depth: u32::MAX,
        memory: Some(0),
        sabotage: Some(Sabotage::Hang),
        vlan: Some(0),
        priority: 7,
        traffic_class: 8,
    };

    #[test]
    fn the_defaults_are_the_librarys() {
        assert_eq!(Settings::DEFAULT.request(), Request::new());
    }

    #[test]
    fn a_block_reads_back() {
        for settings in [Settings::DEFAULT, UNUSUAL] {
            assert_eq!(Settings::decode(&settings.encode()), Ok(settings));
        }
    }

    #[test]
    fn a_word_out_of_range_is_refused() {
        for word in 0..WORDS {
            let mut block = Settings::DEFAULT.encode();
            block[word][7] ^= 1;
            assert_eq!(Settings::decode(&block), Err(BadBlock), "word {word}");
        }
    }
}
