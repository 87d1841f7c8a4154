//! A target, the host that logs in to it, and the wire between them.

use std::cell::Cell;
use std::net::IpAddr;
use std::ops::Deref;
use std::rc::Rc;

use bluebell::{Mlx4, Mlx5, Request, srp};
use bluebell_sim::Board;

pub use crate::program::{DISK_BYTES, Disk};
use crate::program::{Layout, Panel, program};
use crate::staged_disk::Medium;
use crate::storage::lan::Lan;
pub use crate::storage::lan::{Family, HOST_IP, TARGET_IP, pattern};
pub use crate::storage::station::{Host, Station};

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
        for family in [Family::Mlx5, Family::Mlx4] {
            println!("on {family:?}, {layout:?}");
            test(&World::with(1, family, (disk, layout, settings)));
        }
    }
}

pub struct World {
    lan: Lan,
    pub panel: Rc<Panel>,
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
        let panel = Rc::<Panel>::default();
        for medium in &panel.media {
            *medium.lock().unwrap() = Medium::new();
        }
        panel.gap.set(1);
        let shared = panel.clone();
        let lan = Lan::new(mac, family, limits, DISK_BYTES, |card| match family {
            Family::Mlx5 => Box::pin(program::<Mlx5<Board>>(card, target, shared)),
            Family::Mlx4 => Box::pin(program::<Mlx4<Board>>(card, target, shared)),
        });
        let world = Self {
            lan,
            panel,
            ip: Cell::new(TARGET_IP.into()),
            port: Cell::new(5555),
            lun: Cell::new((target.0 != Disk::Ram).then_some(0)),
        };
        world.until(|| world.panel.limits.get());
        world
    }

    /// Has the target's program reset its card, and returns once it serves again.
    pub fn reset_card(&self) {
        self.panel.wants_reset.set(true);
        self.until(|| (!self.panel.wants_reset.get()).then_some(()));
        self.until(|| self.panel.limits.get());
    }

    pub fn cut_power(&self) {
        self.panel.loses_the_disk.set(true);
        self.reset_card();
    }

    pub fn medium(&self) -> std::sync::MutexGuard<'_, Medium> {
        self.medium_at(0)
    }

    pub fn medium_at(&self, place: usize) -> std::sync::MutexGuard<'_, Medium> {
        self.panel.media[place].lock().unwrap()
    }
}

impl Deref for World {
    type Target = Lan;

    fn deref(&self) -> &Lan {
        &self.lan
    }
}
