//! Whether Linux would miss a card.

use std::net::IpAddr;
use std::path::Path;

use bluebell::platform::PciAddress;

use crate::machine::{hexadecimal, names_in, read};
use crate::{Function, Machine};

const IFF_UP: u64 = 1;

impl Machine {
    /// What Linux would lose with the card. `addresses` are those of every interface.
    pub(crate) fn use_by_linux(
        &self,
        card: &Function,
        addresses: &[(String, IpAddr)],
    ) -> Option<String> {
        let folder = self.folder_of(card.address);
        if let Some(usage) = self.use_by_virtual_functions(card.address) {
            return Some(usage);
        }
        if name_after(&folder, "mlx5_core.sf.").is_some() {
            return Some("it has subfunctions, which would go".into());
        }
        // sysfs shows the interfaces of this namespace alone.
        if card.interfaces.is_empty() && folder.join("net").exists() {
            return Some("its interface is in another network namespace".into());
        }
        (card.interfaces.iter())
            .find_map(|name| use_of_interface(name, &folder.join("net").join(name), addresses))
    }

    pub(crate) fn use_by_virtual_functions(&self, address: PciAddress) -> Option<String> {
        let count: u32 = read(self.folder_of(address).join("sriov_numvfs"))?;
        (count > 0).then(|| format!("it has virtual functions ({count}), which would go"))
    }
}

fn use_of_interface(name: &str, folder: &Path, addresses: &[(String, IpAddr)]) -> Option<String> {
    let flags = hexadecimal(&read::<String>(folder.join("flags"))?)?;
    if flags & IFF_UP == 0 {
        return None;
    }
    // An alias is named like eth0:1.
    let own = (addresses.iter()).find(|(holder, _)| holder.split(':').next() == Some(name));
    match own {
        Some((_, address)) => Some(format!("{name} is up and has the address {address}")),
        // A VLAN, a bond or a bridge.
        None => {
            name_after(folder, "upper_").map(|upper| format!("{name} is up and carries {upper}"))
        }
    }
}

/// The rest of the first name in `folder` that starts with `prefix`.
fn name_after(folder: &Path, prefix: &str) -> Option<String> {
    let names = names_in(folder).ok()?;
    (names.iter()).find_map(|name| name.strip_prefix(prefix).map(String::from))
}
