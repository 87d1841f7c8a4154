//! The drive names each mistake of a driver that is written here by hand.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bluebell_ssd_model::{Drive, HostMemory, Spec};

const ENTRIES: u32 = 8;
const DATA: u32 = 0x8000;

#[derive(Clone)]
struct Ram(Arc<Mutex<Vec<u8>>>);

impl HostMemory for Ram {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> bool {
        let ram = self.0.lock().unwrap();
        let from = ram.get(address as usize..address as usize + bytes.len());
        from.map(|from| bytes.copy_from_slice(from)).is_some()
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> bool {
        let mut ram = self.0.lock().unwrap();
        let to = ram.get_mut(address as usize..address as usize + bytes.len());
        to.map(|to| to.copy_from_slice(bytes)).is_some()
    }
}

/// Queue `n` has its rings in pages `2n + 1` and `2n + 2`.
struct Host {
    drive: Drive,
    ram: Ram,
    tails: [u32; 2],
}

impl Host {
    fn new() -> Self {
        let ram = Ram(Arc::new(Mutex::new(vec![0; 1 << 16])));
        let mut drive = Drive::new(Spec::new("SSD0", 1 << 20), ram.clone());
        drive.set_bus_master(true);
        let sizes = (ENTRIES - 1) * 0x1_0001;
        for (register, value) in [
            (0x24, sizes),
            (0x28, 0x1000),
            (0x30, 0x2000),
            (0x14, 0x46_0001),
        ] {
            drive.write_register(register, value);
        }
        drive.advance(Duration::from_secs(1));
        drive.write_register(0x0c, 1);
        let tails = [0; 2];
        let mut host = Self { drive, ram, tails };
        let queue = 1 | (ENTRIES - 1) << 16;
        host.send(0, &[(0, 0x09), (10, 7)]);
        host.send(0, &[(0, 0x05), (6, 0x4000), (10, queue), (11, 1)]);
        host.send(0, &[(0, 0x01), (6, 0x3000), (10, queue), (11, 0x1_0001)]);
        host
    }

    /// Sends a command with these dwords, and returns its status.
    fn send(&mut self, queue: usize, dwords: &[(usize, u32)]) -> u16 {
        let (mut entry, slot) = ([[0; 4]; 16], u64::from(self.tails[queue]));
        for &(index, value) in dwords {
            entry[index] = value.to_le_bytes();
        }
        let ring = 0x1000 + 0x2000 * queue as u64;
        self.ram.write(ring + 64 * slot, entry.as_flattened());
        self.tails[queue] += 1;
        self.drive.barrier();
        (self.drive).write_register(0x1000 + 8 * queue as u64, self.tails[queue]);
        let mut status = [0; 2];
        self.ram.read(ring + 0x1000 + 16 * slot + 14, &mut status);
        u16::from_le_bytes(status) >> 1
    }

    fn assert_blamed(&self, words: &str) {
        let violations = self.drive.violations();
        let is_named = violations.first().is_some_and(|it| it.0.contains(words));
        assert!(is_named, "{words}: {violations:?}");
    }
}

#[test]
fn a_write_is_cached_until_a_flush() {
    let mut host = Host::new();
    host.ram.write(DATA.into(), &[7; 512]);
    assert_eq!(host.send(1, &[(0, 0x01), (1, 1), (6, DATA), (10, 3)]), 0);
    assert_eq!(host.drive.read_blocks(1, 3, 1), [7; 512]);
    assert_eq!(host.drive.read_durable(1, 3, 1), [0; 512]);
    assert_eq!(host.send(1, &[(0, 0x00), (1, 1)]), 0);
    host.drive.lose_power();
    assert_eq!(host.drive.read_blocks(1, 3, 1), [7; 512]);
    assert_eq!(host.drive.read_register(0x1c), u32::MAX);
    assert_eq!(host.drive.violations(), []);
}

#[test]
fn a_wrong_command_is_refused_and_named() {
    let read = |more: &[(usize, u32)]| [&[(0, 0x02), (1, 1), (6, DATA)], more].concat();
    for (queue, dwords, status, words) in [
        (1, read(&[(10, 2048)]), 0x080, "outside the namespace"),
        (1, read(&[(1, 2)]), 0x00b, "namespace"),
        (1, read(&[(12, 256)]), 0x002, "MDTS"),
        (1, read(&[(6, DATA + 2)]), 0x013, "misaligned"),
        (1, read(&[(12, 15), (8, DATA + 8)]), 0x013, "misaligned"),
        (1, read(&[(6, 1 << 20)]), 0x004, "not mapped"),
        (1, read(&[(4, DATA)]), 0x002, "a field that it lacks"),
        (
            0,
            vec![(0, 0x80), (1, 1)],
            0x001,
            "an admin command that it lacks",
        ),
        (0, vec![(0, 0x09), (10, 7)], 0x00c, "when some exist"),
        (0, vec![(0, 0x04), (10, 1)], 0x10c, "a queue in use"),
        (0, vec![(0, 0x05), (10, 2 | 1024 << 16)], 0x102, "MQES"),
    ] {
        let mut host = Host::new();
        assert_eq!(host.send(queue, &dwords), status, "{words}");
        host.assert_blamed(words);
    }
}

#[test]
fn a_wrong_write_to_a_register_is_named() {
    for (writes, words) in [
        (&[(0x1008, 1)][..], "no barrier"),
        (&[(0x1008, ENTRIES)], "a tail of 8"),
        (&[(0x100c, 1)], "a head of 1"),
        (&[(0x1010, 1)], "absent"),
        (&[(0x28, 0)], "moved while enabled"),
        (&[(0x14, 0x46_0081)], "changed while enabled"),
        (&[(0x14, 0), (0x14, 1)], "before its reset had ended"),
    ] {
        let mut host = Host::new();
        for &(register, value) in writes {
            host.drive.write_register(register, value);
        }
        host.assert_blamed(words);
    }
}
