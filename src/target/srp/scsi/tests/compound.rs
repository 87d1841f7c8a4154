//! UNMAP, WRITE SAME and VERIFY's byte check: their CDBs, their lists, and what a disk says of them.

use super::*;

const THIN: LogicalUnit = LogicalUnit {
    blocks: 1 << 32,
    operations: (DISK.operations)
        .and(DiskOperations::DEALLOCATE)
        .and(DiskOperations::WRITE_ZEROES),
    ..DISK
};
const LARGE_BLOCKS: LogicalUnit = LogicalUnit {
    block_size: 8192,
    ..THIN
};

fn compound(disk: LogicalUnit, cdb: &str) -> Result<(Compound, u32), Sense> {
    assert_eq!(run_on(disk, cdb)?.0, Need::Steps);
    let command = disk.compound(&cdb_of(cdb))?;
    Ok((command, disk.data_bytes(command)))
}

fn list(extents: &[(u64, u32)]) -> Vec<u8> {
    let bytes = 16 * extents.len() as u16;
    let mut list = [
        (bytes + 6).to_be_bytes(),
        bytes.to_be_bytes(),
        [0; 2],
        [0; 2],
    ]
    .concat();
    for (first, count) in extents {
        list.extend([&first.to_be_bytes()[..], &count.to_be_bytes(), &[0; 4]].concat());
    }
    list
}

/// It panics if a byte is read that the target would not hold.
fn extents(list: &[u8]) -> Result<Vec<(u64, u32)>, Sense> {
    let held = &list[..list.len().min(HELD_BYTES)];
    let read = |at: usize, into: &mut [u8]| into.copy_from_slice(&held[at..][..into.len()]);
    let count = THIN.check_unmap_list(list.len() as u32, read)?;
    let all = (0..count).map(|index| unmap_descriptor(index, read));
    Ok(all.map(|it| (it.first, it.count)).collect())
}

#[test]
fn a_disk_claims_just_what_it_can_do() {
    let no_zeroes = LogicalUnit {
        operations: DISK.operations.and(DiskOperations::DEALLOCATE),
        ..DISK
    };
    for (disk, limits, provisioning, [unmaps, repeats]) in [
        (THIN, "00200000 000000ff 00080000", "e0 02", [true, true]),
        (
            no_zeroes,
            "00200000 000000ff 00080000",
            "80 02",
            [true, true],
        ),
        (DISK, "00000000 00000000 00080000", "00 00", [false, true]),
        (
            LARGE_BLOCKS,
            "00020000 000000ff 00000000",
            "80 02",
            [true, false],
        ),
    ] {
        let data = |cdb: &str| run_on(disk, cdb).unwrap().1;
        let capacity = data("9e 10 0000000000000000 00000020 00 00");
        assert_eq!(capacity[14], u8::from(unmaps) << 7);
        let page = data("12 01 b0 00ff 00");
        assert_eq!([&page[20..28], &page[40..44]].concat(), hex(limits));
        assert_eq!((page.len(), page[4]), (64, repeats.into()));
        assert_eq!(data("12 01 b2 00ff 00")[5..7], hex(provisioning));

        let all = data("a3 0c 80 00 0000 00001000 00 00");
        let one = |opcode: u8| data(&std::format!("a3 0c 01 {opcode:02x} 0000 00000200 00 00"));
        for (opcode, has) in [(0x42, unmaps), (0x41, repeats), (0x93, repeats)] {
            assert_eq!(one(opcode)[1], if has { 0b011 } else { 0b001 });
            assert_eq!(all[4..].chunks_exact(20).any(|it| it[0] == opcode), has);
        }
        assert_eq!(one(0x2f)[5], if repeats { 0x16 } else { 0x10 });
    }
}

#[test]
fn each_cdb_says_what_to_do_and_how_much_data_it_has() {
    let blocks = Extent { first: 5, count: 9 };
    let same = |has_data, may_unmap| Compound::WriteSame {
        blocks,
        has_data,
        may_unmap,
    };
    let compare = |is_repeated| Compound::Compare {
        blocks,
        is_repeated,
    };
    let unmap = |list_bytes| Compound::Unmap { list_bytes };
    for (cdb, command, bytes) in [
        ("42 00 00000000 00 0018 00", unmap(24), 24),
        ("42 00 00000000 00 0000 00", unmap(0), 0),
        ("41 00 00000005 00 0009 00", same(true, false), 512),
        ("41 08 00000005 00 0009 00", same(true, true), 512),
        (
            "93 09 0000000000000005 00000009 00 00",
            same(false, true),
            0,
        ),
        ("2f 02 00000005 00 0009 00", compare(false), 9 * 512),
        ("8f 06 0000000000000005 00000009 00 00", compare(true), 512),
    ] {
        assert_eq!(compound(THIN, cdb), Ok((command, bytes)), "{cdb}");
    }
}

#[test]
fn a_wrong_cdb_gets_its_sense() {
    let (field, lacking) = (Sense::invalid_field, Sense::INVALID_OPCODE);
    for (disk, cdb, sense) in [
        (DISK, "42 00 00000000 00 0018 00", lacking),
        (THIN, "42 01 00000000 00 0018 00", field(1)),
        (THIN, "42 00 00000000 00 0007 00", Sense::LIST_LENGTH_ERROR),
        (THIN, "41 01 00000000 00 0001 00", field(1)),
        (THIN, "41 10 00000000 00 0001 00", field(1)),
        (THIN, "41 00 00000000 00 0000 00", field(7)),
        (THIN, "93 00 0000000000000000 00080001 00 00", field(10)),
        (THIN, "41 00 ffffffff 00 0002 00", Sense::LBA_OUT_OF_RANGE),
        (THIN, "2f 04 00000000 00 0001 00", field(1)),
        (THIN, "2f 02 00000000 00 0801 00", field(7)),
        (LARGE_BLOCKS, "41 00 00000000 00 0001 00", lacking),
        (LARGE_BLOCKS, "2f 02 00000000 00 0001 00", field(1)),
    ] {
        assert_eq!(compound(disk, cdb), Err(sense), "{cdb}");
    }
}

#[test]
fn an_unmap_list_is_held_to_its_length_the_disk_and_the_limits() {
    let end = THIN.blocks;
    for good in [
        &[][..],
        &[(end - 1, 1), (end, 0)],
        &[(0, 1 << 21)],
        &[(7, 1); 255],
    ] {
        assert_eq!(extents(&list(good)).as_deref(), Ok(good));
    }
    for (bad, sense) in [
        (&[(0, 1), (end, 1)][..], Sense::LBA_OUT_OF_RANGE),
        (&[(end + 1, 0)], Sense::LBA_OUT_OF_RANGE),
        (&[(u64::MAX, 2)], Sense::LBA_OUT_OF_RANGE),
        (&[(0, 1 << 21), (0, 1)], Sense::INVALID_FIELD_IN_LIST),
        (&[(0, u32::MAX), (0, 2)], Sense::INVALID_FIELD_IN_LIST),
        (&[(7, 1); 256], Sense::INVALID_FIELD_IN_LIST),
    ] {
        assert_eq!(extents(&list(bad)), Err(sense));
    }
    let mut two = list(&[(1, 2), (3, 4)]);
    assert_eq!(extents(&two[..39]), Err(Sense::LIST_LENGTH_ERROR));
    two[3] = 31;
    assert_eq!(extents(&two[..39]), Ok(std::vec![(1, 2)]));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 5_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_compound_command_leaves_the_disk(
        mut cdb in prop::array::uniform16(prop_oneof![6 => Just(0), 1 => 0..17u8, 1 => any::<u8>()]),
        opcode in prop::sample::select(&[0x2f, 0x41, 0x8f, 0x93][..]),
        flags in 0..16u8,
    ) {
        (cdb[0], cdb[1]) = (opcode, flags);
        let (blocks, most) = match DISK.compound(&cdb) {
            Ok(Compound::WriteSame { blocks, .. }) => (blocks, 0x8_0000),
            Ok(Compound::Compare { blocks, .. }) => (blocks, DISK.most_blocks),
            other => {
                prop_assert!(other.is_err());
                return Ok(());
            }
        };
        prop_assert!(blocks.count <= most && blocks.first + u64::from(blocks.count) <= DISK.blocks);
    }

    #[test]
    fn no_unmap_list_leaves_the_disk_or_is_read_past_its_end(
        sent in prop::collection::vec((0..1u64 << 31, 0..8192u32), 0..4),
        repeats in prop_oneof![4 => Just(1), 1 => 80..90usize],
        edits in prop::collection::vec((0..56usize, any::<u8>()), 0..3),
        cut in prop_oneof![3 => Just(0), 1 => 0..20usize],
    ) {
        let sent = sent.repeat(repeats);
        let mut bytes = list(&sent);
        bytes.truncate(bytes.len().saturating_sub(cut).max(8));
        for &(at, byte) in &edits {
            let at = at % bytes.len();
            bytes[at] = byte;
        }
        let parsed = extents(&bytes);
        if edits.is_empty() && cut == 0 && sent.len() <= 255 {
            prop_assert_eq!(&parsed, &Ok(sent));
        }
        let mut total = 0;
        for (first, count) in parsed.into_iter().flatten() {
            prop_assert!(u128::from(first) + u128::from(count) <= THIN.blocks.into());
            total += u64::from(count);
        }
        prop_assert!(total <= 1 << 21);
    }
}
