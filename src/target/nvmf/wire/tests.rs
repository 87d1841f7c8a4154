use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::RemoteKey;

fn entry(flags: u8, address: u64, len_and_key: [u8; 7], kind: u8) -> [u8; ENTRY_BYTES] {
    let mut entry = [0; ENTRY_BYTES];
    entry[1] = flags;
    entry[24..32].copy_from_slice(&address.to_le_bytes());
    entry[32..39].copy_from_slice(&len_and_key);
    entry[39] = kind;
    entry
}

#[test]
fn a_keyed_descriptor_has_three_bytes_of_length_and_then_its_key() {
    let fields = [0x00, 0x10, 0x02, 0x44, 0x33, 0x22, 0x11];
    for (kind, invalidate) in [(0x40, None), (0x4f, Some(RemoteKey(0x1122_3344)))] {
        let command = Submission::parse(&entry(0x40, 0xabc, fields, kind), 0);
        let DataPointer::Keyed(memory) = command.data else {
            panic!("{command:?}")
        };
        assert_eq!((memory.at.address, memory.len), (0xabc, 0x2_1000));
        assert_eq!(memory.at.key, RemoteKey(0x1122_3344));
        assert_eq!(command.invalidate, invalidate);
        assert_eq!(command.can_give(0x2_1000), Ok(()));
        assert_eq!(command.can_give(0x2_1001), Err(Status::SGL_LENGTH_INVALID));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(4420),
        failure_persistence: None,
        ..ProptestConfig::with_cases(4096)
    })]

    #[test]
    fn data_is_in_the_capsule_exactly_when_it_fits_there(
        offset in prop_oneof![0..9000u64, any::<u64>()],
        len in prop_oneof![0..9000u32, any::<u32>()],
        data_len in 0..=CAPSULE_DATA_BYTES,
    ) {
        let [a, b, c, d] = len.to_le_bytes();
        let command = Submission::parse(&entry(0x40, offset, [a, b, c, d, 0, 0, 0], 1), data_len);
        let fits = u128::from(offset) + u128::from(len) <= data_len as u128;
        match command.data {
            DataPointer::InCapsule { offset: at, len: found } => {
                prop_assert!(fits);
                prop_assert_eq!((u64::from(at), u32::from(found)), (offset + 64, len));
            }
            _ => prop_assert!(!fits && command.can_take(0).is_err()),
        }
        prop_assert!(command.can_give(0).is_err() && command.invalidate.is_none());
    }
}
