//! What Identify and the health log return.

use crate::entry::{Outcome, blame, fail, require, status};
use crate::{Drive, NamespaceSpec, Submission};

fn put(data: &mut [u8], offset: usize, bytes: &[u8]) {
    data[offset..][..bytes.len()].copy_from_slice(bytes);
}

fn put_text(data: &mut [u8], offset: usize, len: usize, text: &[u8]) {
    data[offset..][..len].fill(b' ');
    put(&mut data[..offset + len], offset, text);
}

impl Drive {
    pub(crate) fn identify(&self, command: &Submission) -> Outcome<Vec<u8>> {
        let (spec, id, mut data) = (&self.spec, command.namespace(), vec![0; 4096]);
        let is_valid = (1..=spec.namespaces.len()).contains(&(id as usize));
        // A namespace is inactive unless its command set is enabled.
        let is_enabled =
            |it: &&NamespaceSpec| it.command_set == 0 || self.registers.has_all_command_sets();
        let namespace = spec.namespace(id).filter(is_enabled);
        match command.dwords[10] {
            0x00 => {
                require(
                    is_valid,
                    status::INVALID_NAMESPACE,
                    "a namespace past the last",
                )?;
                namespace.inspect(|it| describe_namespace(it, &mut data));
            }
            0x01 if id == 0 => self.describe_controller(&mut data),
            0x03 if spec.version >= (1, 3) => match namespace {
                Some(namespace) => self.list_descriptors(namespace, &mut data),
                None => return fail(status::INVALID_FIELD),
            },
            0x06 if spec.version >= (2, 0) || spec.has_command_sets() => {
                data[1] = spec.largest_zeroing;
                put(&mut data, 4, &spec.largest_deallocation.to_le_bytes());
            }
            _ => return blame(status::INVALID_FIELD, "a kind of Identify that it lacks"),
        }
        Ok(data)
    }

    fn describe_controller(&self, data: &mut [u8]) {
        let spec = &self.spec;
        put(data, 0, &spec.vendor_id.to_le_bytes());
        put_text(data, 4, 20, &spec.serial);
        put_text(data, 24, 40, &spec.model);
        put_text(data, 64, 8, &spec.firmware);
        data[77] = spec.largest_transfer;
        data[81] = spec.version.1;
        put(data, 82, &spec.version.0.to_le_bytes());
        put(
            data,
            88,
            &(spec.settling_time.as_micros() as u32).to_le_bytes(),
        );
        put(data, 512, &[0x66, 0x44]);
        put(data, 516, &(spec.namespaces.len() as u32).to_le_bytes());
        data[520] = u8::from(spec.can_deallocate) << 2 | u8::from(spec.can_write_zeroes) << 3;
        data[525] = u8::from(spec.has_volatile_cache);
    }

    fn list_descriptors(&self, namespace: &NamespaceSpec, data: &mut [u8]) {
        let identifiers: [(u8, &[u8]); _] = [
            (1, &namespace.eui64.to_be_bytes()),
            (2, &namespace.nguid.to_be_bytes()),
            (3, &namespace.uuid.to_be_bytes()),
        ];
        let present = identifiers
            .into_iter()
            .filter(|(_, value)| value.iter().any(|&it| it != 0));
        let set = [namespace.command_set];
        let set = self.spec.has_command_sets().then_some((4, &set[..]));
        let mut offset = 0;
        for (kind, value) in present.chain(set) {
            put(data, offset, &[kind, value.len() as u8]);
            put(data, offset + 4, value);
            offset += 4 + value.len();
        }
    }

    pub(crate) fn health_log(&self) -> Vec<u8> {
        let (counts, mut log) = (&self.counts, vec![0; 512]);
        put(&mut log, 1, &310u16.to_le_bytes());
        put(&mut log, 3, &[100, 10, 3]);
        for (offset, count) in [
            (32, counts.bytes_read.div_ceil(512_000)),
            (48, counts.bytes_written.div_ceil(512_000)),
            (64, counts.reads),
            (80, counts.writes),
            (112, counts.power_cycles),
            (128, self.now.as_secs() / 3600),
            (144, counts.unsafe_shutdowns),
            (160, counts.media_errors),
        ] {
            put(&mut log, offset, &count.to_le_bytes());
        }
        log
    }
}

fn describe_namespace(namespace: &NamespaceSpec, data: &mut [u8]) {
    for offset in [0, 8, 16] {
        put(data, offset, &namespace.blocks.to_le_bytes());
    }
    // The format in use is the last of three, and the others could not be served.
    put(data, 25, &[2, 2]);
    put(data, 128, &[8, 0, 9, 0, 64, 0, 12, 0]);
    put(data, 136, &namespace.metadata.to_le_bytes());
    data[138] = namespace.block_size.ilog2() as u8;
    // Deallocated blocks read as zeros, and Write Zeroes can deallocate.
    data[33] = 0b1001;
    data[99] = u8::from(namespace.is_write_protected);
    put(data, 104, &namespace.nguid.to_be_bytes());
    put(data, 120, &namespace.eui64.to_be_bytes());
}
