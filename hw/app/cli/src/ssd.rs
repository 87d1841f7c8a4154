//! Describing an SSD, and opening those that the settings name.

use anyhow::Result;
use bluebell::block::ssd::{Ssd, SsdError};
use bluebell::platform::PciAddress;
use bluebell::{MIB, block_on};
use bluebell_appliance::Settings;
use bluebell_linux::{Machine, PciFunction, SsdFunction};
use serde_json::{Value, json};

/// All that `list` knows of an SSD.
pub(crate) fn describe(machine: &Machine, ssd: &SsdFunction) -> Value {
    let problem = machine.check_ssd_ready(ssd).err();
    json!({
        "address": ssd.address.to_string(),
        "pci_id": format!("{:04x}:{:04x}", ssd.vendor_id, ssd.device_id),
        "model": ssd.model,
        "serial": ssd.serial,
        "driver": ssd.driver,
        "block_devices": ssd.block_devices,
        "iommu_group": ssd.iommu_group,
        "numa_node": ssd.numa_node,
        "ready": problem.is_none(),
        "problem": problem.map(|problem| problem.to_string()),
    })
}

/// Resets a drive that is bound, asks it who it is, and notes that.
pub(crate) fn identify(machine: &Machine, address: PciAddress) -> Result<()> {
    let function = PciFunction::open(address)?;
    let memory = function.shared_memory(2 * MIB, 0)?;
    let drive = block_on(Ssd::open(function, memory)).map_err(SsdError::from)?;
    let identity = *drive.identity();
    let closed = block_on(drive.close());
    machine.note_ssd(address, identity.serial(), identity.model())?;
    Ok(closed.map(drop).map_err(SsdError::from)?)
}

/// The drives that Linux or `bind` says have the serial numbers in the settings. Opening resets a
/// drive, and another may be meant for a virtual machine, so no other is opened.
pub(crate) fn open_named(machine: &Machine, settings: &Settings) -> Result<Vec<PciFunction>> {
    let all = machine.ssds()?;
    let is_named = |serial: &str| settings.serials().any(|named| named == serial);
    for ssd in &all {
        let (address, model) = (ssd.address, ssd.model.as_deref().unwrap_or("NVMe"));
        match ssd.serial.as_deref() {
            // The appliance logs it, once the drive has said so itself.
            Some(serial) if is_named(serial) => {}
            Some(serial) => {
                log::info!(
                    "found an SSD at {address}: {model}, serial {serial}, which is not named"
                );
            }
            None => log::info!(
                "found an SSD at {address}, which is left alone: its serial number is not known \
                 until `bluebell bind` notes it"
            ),
        }
    }
    let open = |serial: &str| {
        let has_it = |ssd: &&SsdFunction| ssd.serial.as_deref() == Some(serial);
        match Vec::from_iter(all.iter().filter(has_it))[..] {
            [] => None,
            [ssd] => (PciFunction::open(ssd.address))
                .inspect_err(|error| log::error!("ssd {serial}: {error}"))
                .ok(),
            [first, second, ..] => {
                let (first, second) = (first.address, second.address);
                log::error!(
                    "ssd {serial}: the drives at {first} and {second} both have this serial \
                     number, so neither is served"
                );
                None
            }
        }
    };
    Ok(settings.serials().filter_map(open).collect())
}
