//! Each operation, how it is split, and where its data goes.

use std::task::Poll;
use std::time::Duration;

use bluebell::block::ssd::Settings;
use bluebell::block::{Disk, DiskError, DiskOperation, DiskOperations, DiskQueue, Lease};
use bluebell::{KIB, MIB};
use bluebell_sim::ssd::{Fault, NamespaceSpec};

use crate::rig::*;

fn zeroes(first: u64, count: u32, fua: bool) -> DiskOperation {
    DiskOperation::WriteZeroes {
        first,
        count,
        fua,
        may_deallocate: !fua,
    }
}

#[test]
fn every_size_is_split_at_the_largest_transfer() {
    for (block_size, power) in [(512, 0), (512, 1), (512, 5), (4096, 2), (4096, 9)] {
        let spec = spec_with(|it| {
            it.largest_transfer = power;
            it.namespaces = vec![NamespaceSpec::new(block_size, 1 << 40)];
        });
        on(spec, |rig, user| {
            assert_eq!(user.disk.info().most_blocks * block_size, MIB as u32);
            let most = if power == 0 { MIB } else { 4096 << power };
            let sizes = [
                512,
                4096,
                4608,
                8192,
                8704,
                12288,
                132 * KIB,
                MIB - 4096,
                MIB,
            ];
            for len in sizes
                .into_iter()
                .filter(|len| len % block_size as usize == 0)
            {
                // The blocks cross from 32 bits to 33.
                let (first, data) = (u64::from(u32::MAX) - 9, pattern(len as u64, len));
                let before = rig.sim.drive().counts().writes;
                user.write(first, &data).unwrap();
                let commands = rig.sim.drive().counts().writes - before;
                assert_eq!(commands as usize, len.div_ceil(most));
                let count = len as u64 / u64::from(block_size);
                assert!(rig.sim.drive().read_blocks(1, first, count) == data);

                let mut other = pattern(1, len);
                rig.sim.drive().write_blocks(1, first, &other);
                assert!(user.holds(first, &other));
                other[len - 1] ^= 1;
                assert!(!user.holds(first, &other));
            }
        });
    }
}

/// The source changes after `take_data`, so a copy would have stored the old bytes.
#[test]
fn data_in_the_targets_own_memory_is_written_from_where_it_is() {
    on(spec(), |rig, user| {
        let mut source = rig.card.region(MIB + 8192);
        for (start, len, is_in_place) in [
            (64, 512, true),
            (4092, 512, true),
            (0, 8192, true),
            (68, 4096, true),
            (4092, 8192, true),
            (4092, MIB, true),
            (66, 8192, false),
        ] {
            let (old, new, operation) =
                (pattern(1, len), pattern(2, len), write(3, len as u32 / 512));
            let lease = user.queue.reserve(operation).unwrap();
            source.write(start, &old).unwrap();
            (user.queue.take_data(&lease, &source, start..start + len)).unwrap();
            source.write(start, &new).unwrap();
            user.submit(operation, &lease);
            user.finish(lease).unwrap();
            let stored = rig.sim.drive().read_blocks(1, 3, len as u64 / 512);
            assert!(
                stored == if is_in_place { new } else { old },
                "{len} at {start}"
            );
        }
    });
}

#[test]
fn a_write_is_durable_after_a_flush_or_with_fua() {
    on(spec(), |rig, user| {
        let (data, durable) = (pattern(1, MIB), |first| {
            rig.sim.drive().read_durable(1, first, 2048)
        });
        user.write(0, &data).unwrap();
        let (first, count, fua) = (2048, 2048, true);
        let lease = user.begin(DiskOperation::Write { first, count, fua }, &data);
        user.finish(lease).unwrap();
        assert!(durable(0) != data && durable(2048) == data);

        rig.inject(Fault::Hang);
        let lease = user.begin(DiskOperation::Flush, &[]);
        (0..100).for_each(|_| user.turn(Duration::from_millis(10)));
        assert!(user.ended.is_empty());
        rig.sim.drive().mend();
        user.finish(lease).unwrap();
        assert!(durable(0) == data);

        user.write(8192, &data).unwrap();
        let first = 8192;
        user.run(DiskOperation::Read { first, count, fua }).unwrap();
        assert!(durable(8192) == data);
    });
}

#[test]
fn zeroes_are_written_whether_or_not_the_drive_has_the_command() {
    for (has_command, limit) in [(true, 0), (true, 2), (false, 0)] {
        let spec = spec_with(|it| {
            (it.can_write_zeroes, it.largest_zeroing, it.version) = (has_command, limit, (2, 0));
        });
        on(spec, |rig, user| {
            let info = user.disk.info();
            assert!(info.operations.contains(DiskOperations::WRITE_ZEROES));
            for (count, fua) in [
                (1, true),
                (16, false),
                (17, true),
                (info.most_zeroed_blocks, false),
            ] {
                let mut data = pattern(1, (count as usize + 2) * 512);
                rig.sim.drive().write_blocks(1, 99, &data);
                user.run(zeroes(100, count, fua)).unwrap();
                data[512..][..count as usize * 512].fill(0);
                let drive = rig.sim.drive();
                assert!(drive.read_blocks(1, 99, u64::from(count) + 2) == data);
                assert_eq!(drive.read_durable(1, 99, u64::from(count) + 2) == data, fua);
            }
            assert_eq!(rig.sim.drive().counts().writes == 0, has_command);
        });
    }
}

#[test]
fn deallocation_keeps_to_its_range_and_to_the_drives_limit() {
    for (limit, most) in [(0, 4 << 20), (1000, 1000)] {
        let spec = spec_with(|it| (it.largest_deallocation, it.command_sets) = (limit, 0x41));
        on(spec, |rig, user| {
            assert_eq!(user.disk.info().most_deallocated_blocks, most);
            let edges = [9, 9 + u64::from(most)];
            for first in edges {
                rig.sim.drive().write_blocks(1, first, &[7; 1024]);
            }
            let (first, count) = (10, most);
            user.run(DiskOperation::Deallocate { first, count })
                .unwrap();
            assert!(user.holds(edges[0], [[7; 512], [0; 512]].as_flattened()));
            assert!(user.holds(edges[1], [[0; 512], [7; 512]].as_flattened()));
        });
    }
    on(spec_with(|it| it.can_deallocate = false), |_, user| {
        assert!(
            !user
                .disk
                .info()
                .operations
                .contains(DiskOperations::DEALLOCATE)
        );
    });
}

#[test]
fn a_poll_rings_each_doorbell_once_and_reads_no_register() {
    on(spec(), |rig, user| {
        let before = rig.sim.drive().counts();
        let leases = Vec::from_iter((0..32).map(|at| user.begin(read(at * 64, 64), &[])));
        assert_eq!(rig.sim.drive().counts(), before);
        (0..10).for_each(|_| user.poll());
        assert_eq!(user.ended.len(), leases.len());
        let after = rig.sim.drive().counts();
        assert_eq!(after.submission_doorbells, before.submission_doorbells + 1);
        assert_eq!(after.completion_doorbells, before.completion_doorbells + 1);
        assert_eq!(after.register_reads, before.register_reads);
    });
}

#[test]
fn leases_never_overlap_and_all_come_back() {
    on(spec(), |_, user| {
        let (mut random, mut held) = (fastrand::Rng::with_seed(1), Vec::new());
        for _ in 0..20_000 {
            let most = 1 << random.u32(..12);
            let count = random.u32(1..=most);
            match user.queue.reserve(read(0, count)) {
                Some(lease) => {
                    let new = lease.offset()..lease.offset() + count as usize * 512;
                    let is_apart = |(_, old): &(_, std::ops::Range<usize>)| {
                        old.end <= new.start || new.end <= old.start
                    };
                    assert!(held.iter().all(is_apart));
                    held.push((lease, new));
                }
                None => (0..2).for_each(|_| {
                    user.queue
                        .release(held.swap_remove(random.usize(..held.len())).0)
                }),
            }
        }
        held.into_iter()
            .for_each(|(lease, _)| user.queue.release(lease));
        let whole = std::iter::from_fn(|| user.queue.reserve(read(0, 2048)));
        assert_eq!(whole.count(), 4);
    });
}

#[test]
fn a_stream_of_small_leases_does_not_starve_a_large_one() {
    on(spec(), |_, user| {
        let mut random = fastrand::Rng::with_seed(1);
        let mut small = Vec::from_iter(std::iter::from_fn(|| user.queue.reserve(read(0, 128))));
        assert_eq!(small.len(), 64);
        let mut turns = 0;
        while user.queue.reserve(read(0, 2048)).is_none() {
            user.queue
                .release(small.swap_remove(random.usize(..small.len())));
            small.extend(user.queue.reserve(read(0, 128)));
            turns += 1;
            assert!(turns < 1000);
        }
        assert!(small.len() >= 48);
    });
}

#[test]
fn room_that_was_held_for_a_lease_that_nobody_wants_comes_back() {
    on(spec(), |_, user| {
        let all = |user: &mut User| {
            Vec::from_iter(std::iter::from_fn(|| user.queue.reserve(read(0, 128))))
        };
        let small = all(user);
        assert!(user.queue.reserve(read(0, 2048)).is_none());
        small
            .into_iter()
            .for_each(|lease| user.queue.release(lease));
        (0..4).for_each(|_| user.turn(Duration::from_secs(4)));
        assert_eq!(all(user).len(), 64);
    });
}

#[test]
fn operations_that_end_in_any_order_keep_their_own_data() {
    let spec = spec_with(|it| (it.latency, it.most_entries) = (Duration::from_millis(1), 16));
    let rig = Rig::new(spec, Settings::new());
    let (disk, mut random) = (rig.disk(), fastrand::Rng::with_seed(1));
    let mut user = rig.user(&disk);
    for round in 0..20 {
        let data =
            Vec::from_iter((0..20).map(|at| pattern(round * 20 + at, random.usize(1..=300) * 512)));
        let places = || {
            (0..)
                .step_by(300)
                .zip(&data)
                .map(|(first, data)| (first, data.len() as u32 / 512, data))
        };
        let writes = Vec::from_iter(
            places().map(|(first, count, data)| user.begin(write(first, count), data)),
        );
        assert!(writes.into_iter().all(|lease| user.finish(lease).is_ok()));
        let reads = Vec::from_iter(
            Vec::from_iter(places())
                .into_iter()
                .rev()
                .map(|(first, count, data)| (user.begin(read(first, count), &[]), data)),
        );
        for (lease, data) in reads {
            user.wait(&lease).unwrap();
            assert!(user.brought(&lease, data));
            user.queue.release(lease);
        }
    }
}

#[test]
fn a_lease_that_is_misused_never_reaches_the_drive() {
    on(spec(), |rig, user| {
        rig.sim.drive().take_history();
        let (source, refused) = (
            rig.card.region(4096),
            Poll::Ready(Err(DiskError::Unsupported)),
        );
        let lease = user.queue.reserve(write(0, 2)).unwrap();
        assert_eq!(user.queue.submit(0, write(0, 3), &lease), refused);
        assert_eq!(user.queue.submit(0, write(0, 0), &lease), refused);
        assert!(user.queue.take_data(&lease, &source, 0..512).is_err());
        assert!(user.queue.take_data(&lease, &source, 3584..4608).is_err());
        assert_eq!(user.queue.submit(0, zeroes(0, 0, false), &lease), refused);
        user.queue.take_data(&lease, &source, 0..1024).unwrap();
        assert_eq!(user.queue.submit(0, read(0, 2), &lease), refused);
        for token in [1, 256, u64::MAX] {
            let forged = Lease::without_data(token);
            assert_eq!(user.queue.submit(0, DiskOperation::Flush, &forged), refused);
            user.queue.release(forged);
        }
        // The staging memory's PRP list is at this offset.
        let far = rig.card.far_region(1024);
        let forged = Lease::new(lease.token(), &far, 5 * MIB);
        user.queue.take_data(&forged, &far, 0..1024).unwrap();
        user.queue.release(lease);
        user.poll();
        assert_eq!(rig.sim.drive().take_history(), []);
        user.assert_works();
    });
}
