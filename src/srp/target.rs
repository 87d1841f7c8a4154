//! The datapath: every channel, and the device that they share.

use super::channel::Channel;
use super::device::check_shape;
use super::identity::{Identity, Site};
use super::scsi::Disk;
use super::{BlockDevice, Settings};
use crate::log::log;
use crate::platform::Platform;
use crate::sizing::footprint::PAGE;
use crate::{Array, Driver, Error, cm};

/// The most data in one command.
const MOST_TRANSFER_BYTES: u32 = 16 << 20;

pub(super) struct Target<'m, D: Driver, B> {
    pub(super) channels: Array<Option<Channel<'m, D>>>,
    pub(super) device: &'m mut B,
    disk: Disk,
    /// Where the last round of turns began. It moves on, so that no channel keeps the device to itself.
    first: usize,
    /// Task management may be waiting for some channel.
    is_managing: bool,
}

impl<'m, D: Driver, B: BlockDevice> Target<'m, D, B> {
    pub(super) fn new(
        manager: &cm::Manager<'_, D>,
        device: &'m mut B,
        settings: &Settings<'_>,
    ) -> Result<Self, Error> {
        // `channel_memory` counts on this.
        const { assert!(size_of::<Option<Channel<'m, D>>>() <= PAGE) };
        settings.check()?;
        if settings.allowed.is_none() && device.incarnation().is_none() {
            return Err(Error::Invalid(
                "only a RAM disk is served with no allow-list: name the hosts with \
                 `srp::Settings::allow`, where `Subnet::ANY` (0.0.0.0/0) admits all",
            ));
        }
        let (block_size, blocks) = (device.block_size(), device.block_count());
        check_shape(block_size, blocks)?;
        let most_blocks = device.most_blocks().min(MOST_TRANSFER_BYTES / block_size);
        Error::check_range("the most blocks in a request", most_blocks, 1, u32::MAX)?;
        let identity = identify(manager, device, settings);
        log!(
            info,
            "srp: the disk has LUN {=u64:016x} and WWN {=u64:016x}",
            identity.lun.0,
            identity.wwn(),
        );
        let memory = manager.nic().memory();
        Ok(Self {
            channels: memory.array(settings.connections as usize, |_| None)?,
            device,
            disk: Disk {
                block_size,
                blocks,
                most_blocks,
                identity,
            },
            first: 0,
            is_managing: false,
        })
    }

    pub(super) fn channels(&mut self) -> impl Iterator<Item = &mut Channel<'m, D>> {
        self.channels.iter_mut().flatten()
    }

    /// Gives each channel a turn.
    pub(super) fn poll(&mut self) {
        if self.is_managing {
            let is_managing = self.channels().any(|channel| channel.is_awaited());
            self.is_managing = is_managing;
        }
        let count = self.channels.len();
        self.first = (self.first + 1) % count;
        for place in (self.first..count).chain(0..self.first) {
            let Some(channel) = &mut self.channels[place] else {
                continue;
            };
            let Some(function) = channel.poll(self.device, &self.disk, self.is_managing) else {
                continue;
            };
            let initiator = channel.initiator;
            let (before, rest) = self.channels.split_at_mut(place);
            for other in before.iter_mut().chain(&mut rest[1..]).flatten() {
                other.abort_for(initiator, function);
            }
            self.is_managing = true;
        }
    }
}

fn identify<D: Driver>(
    manager: &cm::Manager<'_, D>,
    device: &mut impl BlockDevice,
    settings: &Settings<'_>,
) -> Identity {
    let site = Site {
        mac: manager.mac(),
        port: settings.port,
    };
    if let Some(incarnation) = device.incarnation() {
        let board = manager.nic().platform();
        let draw = || Identity::drawn(site, board.entropy(), board.now());
        return *incarnation.identity.get_or_insert_with(draw);
    }
    match device.serial_number() {
        Some(serial) => Identity::numbered(serial),
        None => Identity::derived(site, settings.name),
    }
}
