//! The static memory that an appliance needs.

use bluebell::block::ssd;
use bluebell::sizing::{self, Limits, Refusal, Transport};
use bluebell::srp::ChannelMemory;
use bluebell::{KIB, MIB, Request, cm, net, nvmf, srp};

use crate::drives::drive_settings;
use crate::{Settings, rping};

/// For the gaps that connections leave as they come and go, and for the few pages each of the list of
/// disks and the futures of the targets and of rping's connections.
const MARGIN: u64 = MIB as u64;
/// A file that a release accepted must still open, so the least budget may not grow. What its parts
/// gain comes out of this.
const LEAST_MARGIN: u64 = 384 * KIB as u64;
/// In a poll group, for each disk but the first.
const DISK_IN_GROUP: u64 = 4 * KIB as u64;
/// These take any send depth to the least.
pub(crate) const ALL_HALVINGS: u32 = u32::BITS;

/// A service whose queues a card can refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// The interface, or the connection manager.
    Network,
    /// The SRP target.
    Srp,
    /// The NVMe over Fabrics target.
    Nvme,
    /// rping, at either end.
    Rping,
}

/// Bytes of static memory, by what they are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// The pages that the card demands, and the driver's own.
    pub card: u64,
    /// The interface, the connection manager and the log's socket.
    pub network: u64,
    /// The RAM disk.
    pub disk: u64,
    /// Every SSD's queues and staging buffers, which are never counted as halved.
    pub ssds: u64,
    /// Every SRP connection.
    pub srp: u64,
    /// Every NVMe connection.
    pub nvme: u64,
    /// Every rping connection.
    pub rping: u64,
}

impl Budget {
    /// On so many cores, with every connection at the send depth that the settings ask for, or that
    /// it halves to.
    pub fn full(
        limits: Limits,
        settings: &Settings,
        cores: u32,
    ) -> Result<Self, (Service, Refusal)> {
        Self::after(0, limits, settings, cores)
    }

    /// With every SRP and NVMe connection at the least send depth.
    pub fn halved(
        limits: Limits,
        settings: &Settings,
        cores: u32,
    ) -> Result<Self, (Service, Refusal)> {
        Self::after(ALL_HALVINGS, limits, settings, cores)
    }

    /// The least that a file may state: as [`Self::halved`], without the card's later pages.
    pub fn least(
        mut limits: Limits,
        settings: &Settings,
        cores: u32,
    ) -> Result<Self, (Service, Refusal)> {
        if let Limits::Mlx5(card) = &mut limits {
            card.later_pages = 0;
        }
        Self::halved(limits, settings, cores)
    }

    /// With the send depths halved so often.
    pub(crate) fn after(
        halvings: u32,
        limits: Limits,
        settings: &Settings,
        cores: u32,
    ) -> Result<Self, (Service, Refusal)> {
        let margin = if halvings == ALL_HALVINGS {
            LEAST_MARGIN
        } else {
            MARGIN
        };
        let [srp, nvme] = connections(limits, settings, cores, halvings)?;
        let groups = poll_groups(limits, settings, cores);
        let drive = |serial| ssd::static_memory(&drive_settings(settings, serial, groups));
        let ssds = settings.serials().map(drive).sum::<u64>() + disks_in_groups(settings, groups);
        let disk = settings.disk.map_or(0, |disk| disk.bytes);
        let pings = settings.rping;
        let pingers = u32::from(pings.serve) * rping::CLIENTS + u32::from(pings.connect.is_some());
        let pinger = link_memory(limits, rping::request(limits, pings.messages))
            .map_err(|refusal| (Service::Rping, refusal))?
            + rping::buffer_memory(limits, pings.messages);
        let log_socket = settings.log_host.map_or(0, |_| net::SOCKET_MEMORY);
        let network = |bytes: Result<u64, _>| bytes.map_err(|refusal| (Service::Network, refusal));
        Ok(Self {
            card: sizing::card_memory(limits) + margin + bookkeeping(disk + ssds),
            network: network(net::static_memory(limits))?
                + network(cm::static_memory(limits))?
                + log_socket,
            disk,
            ssds,
            srp,
            nvme,
            rping: u64::from(pingers) * pinger,
        })
    }

    /// All of it, in whole MiB.
    pub fn total(&self) -> u64 {
        let services = self.network + self.srp + self.nvme + self.rping;
        (self.card + self.disk + self.ssds + services).next_multiple_of(MIB as u64)
    }
}

/// How often to halve both targets' send depths, so that all their connections fit in `free_bytes`.
/// A target halves by itself, but takes all the free memory for its own. So one alone needs none.
pub(crate) fn halvings(limits: Limits, settings: &Settings, cores: u32, free_bytes: u64) -> u32 {
    let (Some(srp), Some(nvme)) = (settings.running_srp(), settings.running_nvme()) else {
        return 0;
    };
    let groups = poll_groups(limits, settings, cores);
    let room = free_bytes.saturating_sub(disks_in_groups(settings, groups));
    let is_settled = |&halvings: &u32| {
        let requests = |halvings| (srp.request(halvings), nvme.request(halvings));
        let needed = connections(limits, settings, cores, halvings);
        // A target reports the card's refusal itself.
        needed.ok().is_none_or(|[srp, nvme]| srp + nvme <= room)
            || requests(halvings) == requests(halvings + 1)
    };
    (0..ALL_HALVINGS).find(is_settled).unwrap_or(ALL_HALVINGS)
}

/// How often the send depths would be halved if one core had a memory of this size.
pub(crate) fn halvings_on_one_core(limits: Limits, settings: &Settings, memory_bytes: u64) -> u32 {
    let fits = |&halvings: &u32| {
        Budget::after(halvings, limits, settings, 1).is_ok_and(|it| it.total() <= memory_bytes)
    };
    (0..ALL_HALVINGS).find(fits).unwrap_or(ALL_HALVINGS)
}

/// The most poll groups that SRP has on so many cores, and that NVMe has, at any send depth.
pub(crate) fn poll_groups(limits: Limits, settings: &Settings, cores: u32) -> [u32; 2] {
    // A target reports the card's refusal itself.
    let each = one_connection(limits, settings, cores, 0).unwrap_or_default();
    each.map(|target| target.map_or(0, |it| it.poll_groups))
}

/// What all of SRP's connections take, and all of NVMe's.
fn connections(
    limits: Limits,
    settings: &Settings,
    cores: u32,
    halvings: u32,
) -> Result<[u64; 2], (Service, Refusal)> {
    let [srp, nvme] = one_connection(limits, settings, cores, halvings)?;
    let all =
        |count, each: Option<ChannelMemory>| each.map_or(0, |it| u64::from(count) * it.requested);
    let of_nvme = settings.nvme.as_ref().map_or(0, |nvme| nvme.connections);
    Ok([all(settings.srp.connections, srp), all(of_nvme, nvme)])
}

/// Of SRP and of NVMe, if it runs.
fn one_connection(
    limits: Limits,
    settings: &Settings,
    cores: u32,
    halvings: u32,
) -> Result<[Option<ChannelMemory>; 2], (Service, Refusal)> {
    let srp = (settings.running_srp())
        .map(|srp| srp::channel_memory(limits, &srp.sized_target(cores, halvings)));
    let nvme = (settings.running_nvme())
        .map(|nvme| nvmf::queue_memory(limits, &nvme.sized_target(&[], cores, halvings)));
    Ok([
        srp.transpose().map_err(|it| (Service::Srp, it))?,
        nvme.transpose().map_err(|it| (Service::Nvme, it))?,
    ])
}

fn disks_in_groups(settings: &Settings, groups: [u32; 2]) -> u64 {
    u64::from(settings.ssd_groups(groups)) * settings.ssds.len() as u64 * DISK_IN_GROUP
}

fn link_memory(limits: Limits, request: Request) -> Result<u64, Refusal> {
    let grant = sizing::plan(limits, Transport::Rc, request, None).outcome?;
    Ok(sizing::static_memory(limits, &grant) - sizing::card_memory(limits))
}

/// The allocator's maps and a ConnectX-3's page tables grow with the memory. This and the margin
/// cover both.
fn bookkeeping(disk: u64) -> u64 {
    disk / 256
}

#[cfg(test)]
mod tests {
    use bluebell::sizing::{Mlx4Limits, Mlx5Limits};

    use super::*;

    #[test]
    fn every_budget_but_the_least_counts_the_later_pages() {
        let budgets = |later_pages| {
            let mut card = Mlx5Limits::CONNECTX4;
            card.later_pages = later_pages;
            [Budget::least, Budget::halved, Budget::full].map(|budget| {
                budget(Limits::Mlx5(card), &Settings::default(), 1)
                    .unwrap()
                    .card
            })
        };
        let (few, many) = (budgets(3332), budgets(3332 + 2560));
        let more_mib = [0, 1, 2].map(|kind| (many[kind] - few[kind]) >> 20);
        assert_eq!(more_mib, [0, 10, 10]);
    }

    #[test]
    fn the_least_budget_is_no_more_than_the_first_release_asked_for() {
        let cards = [
            Limits::Mlx4(Mlx4Limits::CONNECTX3),
            Limits::Mlx5(Mlx5Limits::CONNECTX4),
        ];
        // The connections, their depth, whether rping is on, and each card's bytes.
        for (connections, queue_depth, pings, released) in [
            // The fewest connections to share what the target keeps for all.
            (1, 1, true, [93_401_208, 127_733_880]),
            // Their CQ is rounded up to nearly twice its size.
            (65, 494, true, [389_668_984, 423_739_512]),
            (16, 64, false, [100_159_488, 135_036_928]),
            (128, 64, true, [174_084_216, 207_896_696]),
            (128, 512, true, [704_139_384, 737_951_864]),
        ] {
            let mut settings = Settings::default();
            (settings.srp.connections, settings.srp.queue_depth) = (connections, queue_depth);
            settings.rping.serve = pings;
            for (limits, released) in cards.into_iter().zip(released) {
                let Budget {
                    card,
                    network,
                    disk,
                    ssds,
                    srp,
                    nvme,
                    rping,
                } = Budget::least(limits, &settings, 1).unwrap();
                assert!(
                    card + network + disk + ssds + srp + nvme + rping <= released,
                    "{limits:?}"
                );
            }
        }
    }
}
