//! Listing and refusing, on machines that are only folders.

mod ssds;

use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::fs::symlink;

use bluebell::{Family, KIB, MIB};
use tempfile::TempDir;

use super::*;

const CARD: &str = "0000:03:00.0";

struct Fake {
    machine: Machine,
    _root: TempDir,
}

impl Fake {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let machine = Machine::under(root.path());
        Self {
            machine,
            _root: root,
        }
    }

    fn write(&self, path: &str, value: &str) {
        let path = self.machine.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{value}\n")).unwrap();
    }

    fn link(&self, path: &str, target: &str) {
        let [path, target] = [path, target].map(|it| self.machine.path(it));
        for folder in [path.parent().unwrap(), &target] {
            fs::create_dir_all(folder).unwrap();
        }
        symlink(target, path).unwrap();
    }

    fn add(&self, address: &str, id: &str, driver: Option<&str>, group: Option<u32>) {
        let folder = format!("sys/bus/pci/devices/{address}");
        let (vendor, device) = id.split_once(':').unwrap();
        self.write(&format!("{folder}/vendor"), &format!("0x{vendor}"));
        self.write(&format!("{folder}/device"), &format!("0x{device}"));
        self.write(&format!("{folder}/numa_node"), "-1");
        self.write(&format!("{folder}/enable"), "0");
        if let Some(driver) = driver {
            let target = format!("sys/bus/pci/drivers/{driver}");
            self.link(&format!("{folder}/driver"), &target);
        }
        if let Some(group) = group {
            let target = format!("sys/kernel/iommu_groups/{group}");
            self.link(&format!("{folder}/iommu_group"), &target);
            self.link(&format!("{target}/devices/{address}"), &folder);
            self.write(&format!("dev/vfio/{group}"), "");
            self.write("dev/vfio/vfio", "");
        }
    }

    fn with_card(driver: Option<&str>, group: Option<u32>) -> Self {
        let fake = Self::new();
        fake.add(CARD, "15b3:1017", driver, group);
        fake
    }

    fn set(&self, attribute: &str, value: &str) {
        self.write(&format!("sys/bus/pci/devices/{CARD}/{attribute}"), value);
    }

    fn card(&self) -> Function {
        self.machine.card(parse_address(CARD).unwrap()).unwrap()
    }

    /// Empty if the card is ready.
    fn problem(&self) -> String {
        let problem = self.machine.check_ready(&self.card()).err();
        problem.map(|it| it.to_string()).unwrap_or_default()
    }

    fn usage(&self, holder: &str) -> Option<String> {
        let address = IpAddr::from(Ipv4Addr::new(192, 0, 2, 7));
        (self.machine).use_by_linux(&self.card(), &[(holder.into(), address)])
    }
}

#[track_caller]
fn assert_has(text: &str, words: &str) {
    assert!(text.contains(words), "{text:?} lacks {words:?}");
}

#[test]
fn the_list_has_cards_and_virtual_functions_and_nothing_else() {
    let fake = Fake::new();
    assert_eq!(fake.machine.cards().unwrap(), []);
    fake.add("0000:81:00.0", "15b3:1007", None, None);
    fake.add("0000:03:00.2", "15b3:1018", Some("vfio-pci"), Some(70));
    fake.add(CARD, "15b3:1017", Some("mlx5_core"), Some(12));
    fake.add("0000:02:00.0", "8086:1017", Some("other"), Some(1));
    fake.add("0000:81:00.1", "15b3:1004", None, None);
    fake.add("10000:01:00.0", "8086:0a54", Some("nvme"), Some(2));
    fake.set("numa_node", "1");
    fake.set("net/eth0/flags", "0x1002");
    let parent = format!("sys/bus/pci/devices/{CARD}");
    fake.link("sys/bus/pci/devices/0000:03:00.2/physfn", &parent);

    let [card, function, old] = &fake.machine.cards().unwrap()[..] else {
        panic!("{:?}", fake.machine.cards());
    };
    assert_eq!(card.driver.as_deref(), Some("mlx5_core"));
    assert_eq!((card.iommu_group, card.numa_node), (Some(12), Some(1)));
    assert_eq!(card.interfaces, ["eth0"]);
    assert!(!card.is_virtual && function.is_virtual);
    assert_eq!(function.physical_function, Some(card.address));
    assert_eq!((old.family, old.iommu_group), (Family::Mlx4, None));
    assert_eq!((old.numa_node, &old.driver), (None, &None));

    let refusal = |address| fake.machine.card(parse_address(address).unwrap());
    assert!(matches!(refusal("02:00.0"), Err(Error::NotACard(_))));
    assert!(matches!(refusal("04:00.0"), Err(Error::NoFunction(_))));
}

#[test]
fn a_card_behind_no_iommu_is_refused_and_keeps_its_driver() {
    let fake = Fake::with_card(Some("mlx5_core"), None);
    assert_has(&fake.problem(), "intel_iommu=on");
    let bound = fake.machine.bind(fake.card().address, true);
    assert!(matches!(bound, Err(Error::NoIommu(_))));
    assert!(
        !fake
            .machine
            .path("sys/bus/pci/drivers/mlx5_core/unbind")
            .exists()
    );

    let fake = Fake::with_card(Some("vfio-pci"), Some(0));
    fake.set("iommu_group/name", "vfio-noiommu");
    assert_has(&fake.problem(), "behind no IOMMU");
}

#[test]
fn a_card_is_ready_only_on_vfio_and_while_no_process_has_it() {
    let problem = |driver| Fake::with_card(driver, Some(12)).problem();
    let advice = r#"run `sudo "$(command -v bluebell)" bind 0000:03:00.0 --user $USER`"#;
    assert_has(&problem(Some("mlx5_core")), &format!("mlx5_core: {advice}"));
    assert_has(&problem(None), &format!("no driver: {advice}"));
    assert_eq!(problem(Some("vfio-pci")), "");
    assert_eq!(problem(Some("mlx5_vfio_pci")), "");

    let fake = Fake::with_card(Some("vfio-pci"), Some(12));
    fake.set("enable", "1");
    assert_has(&fake.problem(), "fuser /dev/vfio/12");

    let fake = Fake::with_card(Some("vfio-pci"), Some(12));
    for (address, driver) in [("0000:00:01.0", "pcieport"), ("0000:03:00.1", "vfio-pci")] {
        assert_eq!(fake.problem(), "");
        fake.add(address, "15b3:1017", Some(driver), Some(12));
        fake.write(&format!("sys/bus/pci/devices/{address}/enable"), "1");
    }
    assert_has(&fake.problem(), "is in use");
}

#[test]
fn a_shared_group_is_refused_for_the_functions_that_linux_drives() {
    let fake = Fake::with_card(Some("vfio-pci"), Some(12));
    fake.add("0000:00:01.0", "8086:1901", Some("pcieport"), Some(12));
    fake.add("0000:03:00.2", "15b3:1018", None, Some(12));
    fake.add("0000:03:00.3", "15b3:1018", Some("vfio-pci"), Some(12));
    assert_eq!(fake.problem(), "");
    fake.add("0000:03:00.1", "15b3:1017", Some("mlx5_core"), Some(12));
    assert_has(
        &fake.problem(),
        "group 12 with 0000:03:00.1 (mlx5_core), and",
    );
}

#[test]
fn linux_uses_a_card_whose_interface_is_up_and_has_an_address_or_carries_another() {
    let fake = Fake::with_card(Some("mlx5_core"), Some(12));
    assert_eq!(fake.usage("eth0"), None);
    fake.set("net/eth0/flags", "0x1002");
    assert_eq!(fake.usage("eth0"), None);

    fake.set("net/eth0/flags", "0x1003");
    assert_eq!(fake.usage("eth01"), None);
    assert_has(
        &fake.usage("eth0").unwrap(),
        "eth0 is up and has the address 192.0.2.7",
    );
    assert!(fake.usage("eth0:1").is_some());

    fake.set("net/eth0/upper_br0/flags", "0x1003");
    assert_has(&fake.usage("lo").unwrap(), "eth0 is up and carries br0");
}

#[test]
fn linux_uses_a_card_with_virtual_functions_or_an_interface_that_is_out_of_sight() {
    let fake = Fake::with_card(Some("mlx5_core"), Some(12));
    fake.set("sriov_numvfs", "0");
    assert_eq!(fake.usage("lo"), None);
    fs::create_dir(fake.machine.folder_of(fake.card().address).join("net")).unwrap();
    assert_has(&fake.usage("lo").unwrap(), "another network namespace");
    fake.set("mlx5_core.sf.2/sfnum", "0");
    assert_has(&fake.usage("lo").unwrap(), "subfunctions");
    fake.set("sriov_numvfs", "4");
    assert_has(&fake.usage("lo").unwrap(), "virtual functions (4)");
}

#[test]
fn huge_pages_come_from_the_cards_node_and_waste_the_least() {
    let fake = Fake::new();
    let pool = |folder: &str, kib: usize, free: &str| {
        fake.write(
            &format!("{folder}/hugepages/hugepages-{kib}kB/free_hugepages"),
            free,
        );
    };
    pool("sys/kernel/mm", 2048, "5000");
    pool("sys/devices/system/node/node0", 2048, "47");
    for kib in [64, 2048, 1 << 20] {
        pool("sys/devices/system/node/node1", kib, "2000");
    }
    let sizes = |mib, node| fake.machine.huge_page_sizes(mib * MIB, node);
    assert_eq!(sizes(96, None), [2 * MIB]);
    assert_eq!(sizes(94, Some(0)), [2 * MIB]);
    assert!(sizes(95, Some(0)).is_empty());
    assert_eq!(sizes(96, Some(1)), [2 * MIB, 64 * KIB, 1024 * MIB]);
    assert_eq!(sizes(1500, Some(1)), [1024 * MIB, 2 * MIB]);
}
