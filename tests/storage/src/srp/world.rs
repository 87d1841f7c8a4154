//! A target, the host that logs in to it, and the wire between them.

use std::cell::Cell;
use std::net::IpAddr;
use std::ops::Deref;
use std::rc::Rc;

use bluebell::{Request, srp};

use super::program::{Controls, Layout, program};
pub use super::program::{DISK_BYTES, Disk};
use crate::lan::Lan;
pub use crate::lan::{Family, HOST_IP, TARGET_IP, pattern};
use crate::staged_disk::Medium;
pub use crate::station::Station;

pub const HOST: srp::Subnet = srp::Subnet::new(IpAddr::V4(HOST_IP), 32);
pub const NO_ALLOW_LIST: srp::Settings = srp::Settings::new().request(Request::new().depth(128));
pub const SETTINGS: srp::Settings = NO_ALLOW_LIST.allow(&[HOST]);

/// Runs a test on a new world of each family.
pub fn on_both(disk: Disk, settings: srp::Settings<'static>, test: impl Fn(&World)) {
    on_layouts(&[Layout::OneCore], disk, settings, test);
}

/// Like [`on_both`], and again with the channels spread over two other threads.
pub fn on_any_cores(disk: Disk, settings: srp::Settings<'static>, test: impl Fn(&World)) {
    let each = settings.connections_per_host(8).host_share();
    on_layouts(
        &[Layout::OneCore, Layout::IoThreads(each)],
        disk,
        settings,
        test,
    );
}

pub fn on_layouts(
    layouts: &[Layout],
    disk: Disk,
    settings: srp::Settings<'static>,
    test: impl Fn(&World),
) {
    for &layout in layouts {
        for family in Family::ALL {
            println!("on {family:?}, {layout:?}");
            test(&World::with(1, family, (disk, layout, settings)));
        }
    }
}

pub struct World {
    lan: Lan,
    pub controls: Rc<Controls>,
    /// Where the next login goes.
    pub ip: Cell<IpAddr>,
    pub port: Cell<u16>,
    /// Where the hosts have found the disk. Like Linux, they do not look again when they reconnect.
    pub lun: Cell<Option<u64>>,
}

impl World {
    pub fn new(family: Family, disk: Disk, settings: srp::Settings<'static>) -> Self {
        Self::on_card(1, family, disk, settings)
    }

    /// `mac` ends the address of the target's card.
    pub fn on_card(mac: u8, family: Family, disk: Disk, settings: srp::Settings<'static>) -> Self {
        Self::with(mac, family, (disk, Layout::OneCore, settings))
    }

    fn with(mac: u8, family: Family, target: (Disk, Layout, srp::Settings<'static>)) -> Self {
        Self::with_limits(mac, family, &[], target)
    }

    /// `limits` are the keys and values that differ in the target's profile.
    pub fn with_limits(
        mac: u8,
        family: Family,
        limits: &[(&str, &str)],
        target: (Disk, Layout, srp::Settings<'static>),
    ) -> Self {
        let controls = Rc::<Controls>::default();
        for medium in &controls.media {
            *medium.lock().unwrap() = Medium::new();
        }
        controls.gap.set(1);
        let lan = Lan::new(mac, family, limits, DISK_BYTES, |card, panel| {
            Box::pin(program(card, target, controls.clone(), panel))
        });
        Self {
            lan,
            controls,
            ip: Cell::new(TARGET_IP.into()),
            port: Cell::new(5555),
            lun: Cell::new((target.0 != Disk::Ram).then_some(0)),
        }
    }

    pub fn medium(&self) -> std::sync::MutexGuard<'_, Medium> {
        self.medium_at(0)
    }

    pub fn medium_at(&self, place: usize) -> std::sync::MutexGuard<'_, Medium> {
        self.controls.media[place].lock().unwrap()
    }
}

impl Deref for World {
    type Target = Lan;

    fn deref(&self) -> &Lan {
        &self.lan
    }
}
