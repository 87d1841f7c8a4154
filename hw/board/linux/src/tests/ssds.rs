//! SSDs, on machines that are only folders.

use super::*;

const SSD: &str = "0000:04:00.0";

impl Fake {
    /// Under Linux's driver it has two namespaces, the second by multipath and with a partition.
    fn with_ssd(driver: &str) -> Self {
        let fake = Self::with_card(None, Some(12));
        fake.add(SSD, "144d:a808", Some(driver), Some(13));
        let folder = format!("sys/bus/pci/devices/{SSD}");
        fake.write(&format!("{folder}/class"), "0x010802");
        if driver != "nvme" {
            return fake;
        }
        for (name, value) in [
            ("serial", "S4ew 01      "),
            ("model", "Fast One  "),
            ("numa_node", "0"),
            ("ng3n1/dev", "240:0"),
            ("nvme3n1/dev", "259:0"),
            ("nvme1c3n2/hidden", "1"),
        ] {
            fake.write(&format!("{folder}/nvme/nvme3/{name}"), value);
        }
        for (minor, name) in ["nvme3n1", "nvme1n2", "nvme1n2p1"].iter().enumerate() {
            fake.write(
                &format!("sys/class/block/{name}/dev"),
                &format!("259:{minor}"),
            );
            fake.write(&format!("dev/{name}"), "");
        }
        fake.write("sys/class/block/nvme1n2/nvme1n2p1/partition", "1");
        fake
    }

    fn ssd(&self) -> SsdFunction {
        self.machine.ssd(parse_address(SSD).unwrap()).unwrap()
    }
}

#[test]
fn the_list_has_each_ssd_with_its_serial_and_block_devices() {
    let fake = Fake::with_ssd("nvme");
    let ssd = fake.ssd();
    assert_eq!(fake.machine.ssds().unwrap(), std::slice::from_ref(&ssd));
    assert_eq!(ssd.serial.as_deref(), Some("S4ew 01"));
    assert_eq!(ssd.model.as_deref(), Some("Fast One"));
    assert_eq!(ssd.block_devices, ["nvme1n2", "nvme3n1"]);
    assert_eq!(fake.machine.cards().unwrap(), [fake.card()]);
    let card = fake.machine.bind_ssd(fake.card().address, true);
    assert!(matches!(card, Err(Error::NotAnSsd(_))));
}

#[test]
fn a_bound_ssd_is_ready_once_its_serial_is_noted() {
    let fake = Fake::with_ssd("vfio-pci");
    let problem = fake.machine.check_ssd_ready(&fake.ssd()).unwrap_err();
    assert_has(&problem.to_string(), "serial number of 0000:04:00.0 is not");
    (fake.machine.note_ssd(fake.ssd().address, "A 1", "")).unwrap();
    assert_eq!(
        (fake.ssd().serial, fake.ssd().model),
        (Some("A 1".into()), None)
    );
    fake.machine.check_ssd_ready(&fake.ssd()).unwrap();
}

#[test]
fn linuxs_driver_is_believed_over_an_old_note() {
    let fake = Fake::with_ssd("nvme");
    (fake.machine.note_ssd(fake.ssd().address, "OLD", "")).unwrap();
    assert_eq!(fake.ssd().serial.as_deref(), Some("S4ew 01"));
}

#[test]
fn an_ssd_under_another_programs_driver_is_refused() {
    let fake = Fake::with_ssd("uio_pci_generic");
    let refusal = fake.machine.bind_ssd(fake.ssd().address, false);
    assert!(
        refusal
            .unwrap_err()
            .to_string()
            .contains("through uio_pci_generic")
    );
}

#[test]
fn an_ssd_that_linux_uses_is_refused_and_keeps_its_driver() {
    let mount = |device| format!("22 1 8:1 / / rw - ext4\n23 1 {device} / /data rw - xfs");
    let swap = |name| format!("Filename\tType\n/dev/{name}   partition");
    let numvfs = format!("sys/bus/pci/devices/{SSD}/sriov_numvfs");
    for (file, text, usage) in [
        (
            "proc/self/mountinfo",
            mount("259:0"),
            "nvme3n1 is mounted on /data",
        ),
        (
            "proc/self/mountinfo",
            mount("259:2"),
            "nvme1n2p1 is mounted",
        ),
        ("proc/swaps", swap("nvme1n2p1"), "nvme1n2p1 is swap"),
        (
            "sys/class/block/nvme1n2/holders/md0",
            String::new(),
            "nvme1n2 is part of md0",
        ),
        (
            "sys/class/block/nvme1n2p1/holders/dm-4",
            String::new(),
            "part of dm-4",
        ),
        (&numvfs, "2".into(), "virtual functions (2)"),
    ] {
        let fake = Fake::with_ssd("nvme");
        fake.write("proc/self/mountinfo", &mount("259:20"));
        fake.write("proc/swaps", &swap("nvme3n11"));
        assert_eq!(fake.machine.use_of_ssd(&fake.ssd()), None);
        fake.write(file, &text);
        let refusal = fake.machine.bind_ssd(fake.ssd().address, false);
        assert_has(&refusal.unwrap_err().to_string(), usage);
        assert!(
            !fake
                .machine
                .path("sys/bus/pci/drivers/nvme/unbind")
                .exists()
        );
    }
}

#[test]
fn a_block_device_that_cannot_be_checked_is_taken_to_be_in_use() {
    let fake = Fake::with_ssd("nvme");
    fs::remove_file(fake.machine.path("dev/nvme3n1")).unwrap();
    let usage = fake.machine.use_of_ssd(&fake.ssd()).unwrap();
    assert_has(&usage, "/dev/nvme3n1 cannot be opened");
}
