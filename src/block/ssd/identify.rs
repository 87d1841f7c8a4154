//! Reading what Identify and the health log return. Any bytes at all may be there.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use super::identity::Identifiers;
use super::staging::CHUNK;
use super::{Identity, NamespaceFault, SsdError};
use crate::block::Health;
use crate::sizing::footprint::PAGE;

/// The bounds on the time that a drive is given to shut down, whatever it asks for.
const SHUTDOWN_TIMES: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(60)];

/// The page that an admin command has filled.
#[derive(Clone, Copy)]
pub(super) struct Data<'a>(pub(super) &'a [AtomicU64]);

impl Data<'_> {
    fn byte(self, offset: usize) -> u8 {
        let word = self.0.get(offset / 8).map_or(0, |word| word.load(Relaxed));
        word.to_ne_bytes()[offset % 8]
    }

    fn bytes<const N: usize>(self, offset: usize) -> [u8; N] {
        core::array::from_fn(|index| self.byte(offset + index))
    }

    fn u16(self, offset: usize) -> u16 {
        u16::from_le_bytes(self.bytes(offset))
    }

    fn u32(self, offset: usize) -> u32 {
        u32::from_le_bytes(self.bytes(offset))
    }

    fn u64(self, offset: usize) -> u64 {
        u64::from_le_bytes(self.bytes(offset))
    }

    /// A counter of 16 bytes, held to 8.
    fn counter(self, offset: usize) -> u64 {
        u64::try_from(u128::from_le_bytes(self.bytes(offset))).unwrap_or(u64::MAX)
    }

    /// A limit in pages, as a power of two or zero for none. The driver needs no more than a chunk.
    fn size_limit(self, offset: usize) -> Option<u32> {
        let power = u32::from(self.byte(offset));
        (power != 0).then(|| (PAGE as u32) << power.min((CHUNK / PAGE).ilog2()))
    }

    pub(super) fn controller(self) -> Result<Controller, SsdError> {
        // Each is the least size and then the most, as powers of two. Only the least is sure to work.
        if self.byte(512) & 0xf > 6 || self.byte(513) & 0xf > 4 {
            return Err(SsdError::Unsupported(
                "the drive needs larger queue entries than the NVM command set's",
            ));
        }
        let [least, most] = SHUTDOWN_TIMES;
        let optional_commands = self.u16(520);
        Ok(Controller {
            identity: Identity::new(self.u16(0), self.bytes(4), self.bytes(24), self.bytes(64)),
            abilities: Abilities {
                most_bytes: self.size_limit(77).unwrap_or(CHUNK as u32),
                can_deallocate: optional_commands & 1 << 2 != 0,
                can_write_zeroes: optional_commands & 1 << 3 != 0,
                has_volatile_cache: self.byte(525) & 1 != 0,
            },
            last_namespace: self.u32(516),
            shutdown_time: Duration::from_micros(self.u32(88).into()).clamp(least, most),
        })
    }

    pub(super) fn command_set(self) -> CommandSetLimits {
        let total = u32::try_from(self.u64(8)).unwrap_or(u32::MAX);
        let limits = [self.u32(4), total].into_iter();
        CommandSetLimits {
            most_zeroed_bytes: self.size_limit(1),
            most_deallocated_blocks: limits.filter(|&blocks| blocks != 0).min(),
        }
    }

    pub(super) fn namespace(self, id: u32) -> Result<Format, SsdError> {
        let refuse = |fault| Err(SsdError::Namespace { id, fault });
        let (block_count, capacity) = (self.u64(0), self.u64(8));
        if block_count == 0 || capacity == 0 {
            return refuse(NamespaceFault::Absent);
        }
        let (last_format, chosen) = (self.byte(25), self.byte(26));
        // The index has two more bits only where there are more than 16 formats.
        let high_bits = if last_format < 16 { 0 } else { chosen >> 5 & 3 };
        let index = high_bits << 4 | chosen & 0xf;
        if u16::from(index) > u16::from(last_format) + u16::from(self.byte(82)) {
            return Err(SsdError::BadReply("a namespace has an unlisted format"));
        }
        let format = 128 + 4 * usize::from(index);
        let block_shift = match (self.u16(format), self.byte(format + 2)) {
            (0, power @ (9 | 12)) => power,
            (0, power) => return refuse(NamespaceFault::BlockSize(power)),
            (bytes, _) => return refuse(NamespaceFault::Metadata(bytes)),
        };
        if block_count > u64::MAX >> block_shift {
            return Err(SsdError::BadReply("a namespace has 16 EiB or more"));
        }
        Ok(Format {
            block_shift,
            block_count,
            is_write_protected: self.byte(99) & 1 != 0,
            // Deallocated blocks read as zeros, and Write Zeroes can deallocate.
            zeroes_may_deallocate: self.byte(33) & 0xf == 0b1001,
            identifiers: Identifiers {
                nguid: u128::from_be_bytes(self.bytes(104)),
                eui64: u64::from_be_bytes(self.bytes(120)),
                uuid: 0,
            },
        })
    }

    /// A namespace's list of identification descriptors.
    pub(super) fn descriptors(self, id: u32) -> Result<Identifiers, SsdError> {
        let (mut found, mut offset) = (Identifiers::default(), 0);
        while let [kind @ 1..=u8::MAX, len @ 1..=u8::MAX] = self.bytes(offset) {
            let value = offset + 4;
            offset = value + usize::from(len);
            match (kind, len) {
                _ if offset > PAGE => {
                    return Err(SsdError::BadReply("a descriptor runs past its list"));
                }
                (1, 8) => found.eui64 = u64::from_be_bytes(self.bytes(value)),
                (2, 16) => found.nguid = u128::from_be_bytes(self.bytes(value)),
                (3, 16) => found.uuid = u128::from_be_bytes(self.bytes(value)),
                (4, 1) if self.byte(value) == 0 => {}
                (4, 1) => {
                    let fault = NamespaceFault::CommandSet(self.byte(value));
                    return Err(SsdError::Namespace { id, fault });
                }
                (1..=4, _) => return Err(SsdError::BadReply("a descriptor has the wrong length")),
                _ => {}
            }
        }
        Ok(found)
    }

    pub(super) fn health(self) -> Health {
        Health {
            critical_warning: self.byte(0),
            temperature: self.u16(1),
            available_spare: self.byte(3),
            available_spare_threshold: self.byte(4),
            percentage_used: self.byte(5),
            data_units_read: self.counter(32),
            data_units_written: self.counter(48),
            read_commands: self.counter(64),
            write_commands: self.counter(80),
            busy_minutes: self.counter(96),
            power_cycles: self.counter(112),
            power_on_hours: self.counter(128),
            unsafe_shutdowns: self.counter(144),
            media_errors: self.counter(160),
            error_log_entries: self.counter(176),
            warning_temperature_minutes: self.u32(192),
            critical_temperature_minutes: self.u32(196),
        }
    }
}

/// What Identify Controller says.
#[derive(Clone, Copy)]
pub(super) struct Controller {
    pub(super) identity: Identity,
    pub(super) abilities: Abilities,
    pub(super) last_namespace: u32,
    pub(super) shutdown_time: Duration,
}

/// What the queues rely on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Abilities {
    /// In one command: MDTS, or a chunk if that is less.
    pub(super) most_bytes: u32,
    pub(super) can_deallocate: bool,
    pub(super) can_write_zeroes: bool,
    pub(super) has_volatile_cache: bool,
}

/// The limits on commands that move no data, where the drive states them.
#[derive(Clone, Copy, Default)]
pub(super) struct CommandSetLimits {
    pub(super) most_zeroed_bytes: Option<u32>,
    pub(super) most_deallocated_blocks: Option<u32>,
}

/// A namespace that can be served.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Format {
    pub(super) block_shift: u8,
    pub(super) block_count: u64,
    pub(super) is_write_protected: bool,
    pub(super) zeroes_may_deallocate: bool,
    pub(super) identifiers: Identifiers,
}

impl Format {
    /// Takes from the descriptors each identifier that Identify Namespace did not give.
    pub(super) fn with(mut self, listed: Identifiers) -> Self {
        let own = &mut self.identifiers;
        if own.nguid == 0 {
            own.nguid = listed.nguid;
        }
        if own.eui64 == 0 {
            own.eui64 = listed.eui64;
        }
        own.uuid = listed.uuid;
        self
    }

    /// Whether it still holds the same blocks.
    pub(super) fn is_same_namespace(&self, other: &Self) -> bool {
        let essence = |it: &Self| (it.block_shift, it.block_count, it.identifiers);
        essence(self) == essence(other)
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 3000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        /// The page repeats a short run of bytes, most of which mean something in some field.
        #[test]
        fn whatever_is_accepted_can_be_used(
            run in prop::collection::vec(
                prop_oneof![4 => Just(0), 1 => Just(9), 2 => 0..17u8, 1 => any::<u8>()],
                1..200,
            ),
        ) {
            let word = |at: usize| core::array::from_fn(|byte| run[(8 * at + byte) % run.len()]);
            let page = Vec::from_iter((0..PAGE / 8).map(|at| u64::from_ne_bytes(word(at)).into()));
            let data = Data(&page);
            let is_size = |bytes: u32| bytes.is_power_of_two() && (8192..=1 << 20).contains(&bytes);
            if let Ok(controller) = data.controller() {
                let names = std::format!("{}", controller.identity);
                prop_assert!(names.bytes().all(|byte| matches!(byte, b' '..=b'~')));
                prop_assert!(is_size(controller.abilities.most_bytes));
                prop_assert!((5..=60).contains(&controller.shutdown_time.as_secs()));
            }
            if let Ok(format) = data.namespace(1) {
                prop_assert!(matches!(format.block_shift, 9 | 12));
                prop_assert!(format.block_count.checked_mul(1 << format.block_shift) > Some(0));
            }
            let limits = data.command_set();
            prop_assert!(limits.most_zeroed_bytes.is_none_or(is_size));
            prop_assert_ne!(limits.most_deallocated_blocks, Some(0));
            prop_assert_eq!(data.health().critical_warning, run[0]);
            if run[0] == 0 {
                prop_assert_eq!(data.descriptors(1), Ok(Identifiers::default()));
            } else if let Err(SsdError::Namespace { fault, .. }) = data.descriptors(1) {
                prop_assert!(matches!(fault, NamespaceFault::CommandSet(1..)));
            }
        }
    }
}
