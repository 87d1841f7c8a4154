//! What a configuration may decide in the machine's place.

use crate::{Console, Sbdf};

/// The section of a firmware's ELF file that holds a [`BoardBlock`].
pub const BOARD_SECTION: &str = ".board";

/// [`BoardSettings`] as little-endian words. All zeros leaves every choice to the machine.
pub type BoardBlock = [[u8; 8]; 3];

/// Settings that every firmware on the board support has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BoardSettings {
    /// The card to use, in place of the first.
    pub card: Option<Sbdf>,
    /// Where the log goes, in place of the port that ACPI names.
    pub console: Option<Console>,
}

const IS_SET: u64 = 1 << 32;

impl BoardSettings {
    /// The block that [`Self::decode`] reads.
    pub fn encode(&self) -> BoardBlock {
        let card = |card: Sbdf| IS_SET | u64::from(card.segment) << 16 | u64::from(card.routing_id);
        let (kind, address) = self.console.unwrap_or(Console::None).parts();
        [self.card.map_or(0, card), kind as u64, address].map(u64::to_le_bytes)
    }

    /// Reads a block.
    pub fn decode(block: &BoardBlock) -> Self {
        let [card, kind, address] = block.map(u64::from_le_bytes);
        let kind = Console::KINDS.get((kind as usize).wrapping_sub(1));
        Self {
            card: (card & IS_SET != 0).then_some(Sbdf {
                segment: (card >> 16) as u16,
                routing_id: card as u16,
            }),
            console: kind.map(|(_, kind)| kind(address)),
        }
    }
}
