//! What the log says once the appliance serves.

use bluebell::Memory;

use crate::{Nvme, Reach, Settings, Srp};

/// The log line, at every log level, after which connections are taken.
pub const READY: &str = "the appliance is ready";

/// `served` says of each `[[ssd]]` whether it is.
pub(crate) fn announce(settings: &Settings, served: impl Iterator<Item = bool>, memory: Memory) {
    for ((ssd, is_served), place) in settings.ssds.iter().zip(served).zip(0u32..) {
        let (serial, namespace) = (ssd.serial.as_str(), ssd.namespace);
        match is_served {
            true => log!(
                info,
                "ssd {}: its namespace {} is served as NSID {} or LUN {}",
                serial,
                namespace,
                place + 1,
                place
            ),
            false => log!(
                warn,
                "ssd {}: NSID {} and LUN {} are left empty",
                serial,
                place + 1,
                place
            ),
        }
    }
    if let Some(disk) = settings.disk {
        log!(info, "there is a RAM disk of {} bytes", disk.bytes);
    }
    match settings.running_srp() {
        Some(srp) => announce_srp(srp),
        None => log!(info, "SRP is off, as srp.allow is not set"),
    }
    match (&settings.nvme, settings.nvme_reach()) {
        (None, _) => {}
        (_, Reach::Nothing) => log!(
            warn,
            "NVMe is off, as nvme.allow and nvme.hosts are not set"
        ),
        (Some(nvme), _) => announce_nvme(nvme),
    }
    if settings.rping.serve {
        log!(info, "rping is on port {}", settings.rping.port);
    }
    log!(
        info,
        "{} bytes of memory are free",
        memory.free_bytes() as u64
    );
    log!(println, "{}", READY);
}

fn announce_srp(srp: &Srp) {
    log!(
        info,
        "SRP is on port {}: id_ext={:016x},ioc_guid={:016x}",
        srp.port,
        srp.id_ext,
        srp.ioc_guid,
    );
    if srp.allow.is_empty() {
        log!(
            info,
            "srp.allow is not set, so SRP serves only the RAM disk, to the first address that logs in"
        );
    }
    for subnet in &srp.allow {
        log!(info, "srp.allow admits {}", subnet);
    }
}

fn announce_nvme(nvme: &Nvme) {
    log!(info, "NVMe is on port {}", nvme.port);
    if !nvme.has_allow_list() {
        log!(
            info,
            "nvme.allow and nvme.hosts are not set, so NVMe serves only the RAM disk, to the first \
             address that logs in"
        );
    }
    for subnet in &nvme.allow {
        log!(info, "nvme.allow admits {}", subnet);
    }
    for host in &nvme.hosts {
        log!(info, "nvme.hosts admits {}", host.as_str());
    }
}
