//! What a port counts: the frames that cross its wire, those that it drops, and pauses.

use etherparse::{EtherType, Ethernet2Header};

use super::FlowControl;
use super::headers::{TAG, word};

pub(super) const FCS_LEN: usize = 4;
const PRIORITIES: usize = 8;

const MAC_CONTROL: u16 = 0x8808;
const PAUSE: u16 = 0x0001;
const PRIORITY_PAUSE: u16 = 0x0101;
/// A pause is measured in the time that so many bits take.
const QUANTUM_BITS: u64 = 512;

#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub(crate) frames: u64,
    pub(crate) octets: u64,
}

impl Traffic {
    pub(crate) fn add(&mut self, len: usize) {
        self.frames += 1;
        self.octets += (len + FCS_LEN) as u64;
    }
}

/// The traffic of each priority, and then that without a tag.
#[derive(Default)]
pub(crate) struct ByPriority(pub(crate) [Traffic; PRIORITIES + 1]);

impl ByPriority {
    pub(super) fn add(&mut self, frame: &[u8]) {
        let class = match has_type(frame, EtherType::VLAN_TAGGED_FRAME.0) {
            true => frame.get(TAG + 2).map_or(0, |tag| usize::from(tag >> 5)),
            false => PRIORITIES,
        };
        self.0[class].add(frame.len());
    }

    pub(crate) fn total(&self) -> Traffic {
        Traffic {
            frames: self.0.iter().map(|class| class.frames).sum(),
            octets: self.0.iter().map(|class| class.octets).sum(),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Pauses {
    pub(crate) frames: u64,
    quanta: u64,
}

impl Pauses {
    /// The time that they asked for, on a link of this speed.
    pub(crate) fn micros(self, gigabits: u64) -> u64 {
        self.quanta * QUANTUM_BITS / (gigabits * 1000)
    }
}

#[derive(Default)]
pub(crate) struct Statistics {
    pub(crate) sent: ByPriority,
    pub(crate) received: ByPriority,
    /// Frames that a fault lost on their way in.
    pub(crate) damaged: u64,
    pub(crate) received_too_long: u64,
    pub(crate) unsent_too_long: u64,
    pub(crate) unsent_without_link: u64,
    pub(crate) pause_frames: u64,
    /// Those that the port is set to heed. A pause of the whole link counts at priority 0.
    pub(crate) pauses: [Pauses; PRIORITIES],
}

impl Statistics {
    /// Counts a MAC control frame (IEEE 802.3, annexes 31B and 31D). False for any other frame.
    pub(super) fn take_control(&mut self, frame: &[u8], flow: FlowControl) -> bool {
        if !has_type(frame, MAC_CONTROL) {
            return false;
        }
        let words = frame[Ethernet2Header::LEN..].as_chunks().0.iter();
        let words = Vec::from_iter(words.map(|&word| u16::from_be_bytes(word)));
        let (heeded, times) = match &words[..] {
            [PAUSE, times @ ..] => (u8::from(flow.pause_rx), times),
            [PRIORITY_PAUSE, named, times @ ..] => (*named as u8 & flow.pfc_rx, times),
            _ => return true,
        };
        self.pause_frames += 1;
        for (priority, (pauses, &quanta)) in self.pauses.iter_mut().zip(times).enumerate() {
            if heeded >> priority & 1 == 1 {
                pauses.frames += 1;
                pauses.quanta += u64::from(quanta);
            }
        }
        true
    }
}

fn has_type(frame: &[u8], ether_type: u16) -> bool {
    frame.len() >= Ethernet2Header::LEN && word(frame, TAG) == ether_type
}
