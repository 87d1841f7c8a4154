//! A QEMU that runs the Linux guest, and the channels into it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::SyncSender;
use std::thread;

use anyhow::{Context, Result};
use command_fds::CommandFdExt;
use rustix::process::Pid;
use serde_json::json;

use super::archive::Archive;
use crate::arch::Arch;
use crate::process::{Run, Running, path_of};
use crate::setup::emulator::{Emulator, HARMLESS};
use crate::setup::guest::System;
use crate::ssd::{SHUTDOWN_EVENT, Ssd};

const PROGRAMS: [(&str, &str); 12] = [
    ("init", include_str!("guest/init")),
    (
        "usr/bin/appliance-restart",
        include_str!("guest/appliance-restart"),
    ),
    ("usr/bin/as-user", include_str!("guest/as-user")),
    ("usr/bin/await-ping", include_str!("guest/await-ping")),
    ("usr/bin/meet", include_str!("guest/meet")),
    ("usr/bin/nvme-login", include_str!("guest/nvme-login")),
    ("usr/bin/nvme-logout", include_str!("guest/nvme-logout")),
    ("usr/bin/rdma-up", include_str!("guest/rdma-up")),
    ("usr/bin/serve", include_str!("guest/serve")),
    ("usr/bin/srp-login", include_str!("guest/srp-login")),
    ("usr/bin/srp-logout", include_str!("guest/srp-logout")),
    ("usr/bin/vfio-up", include_str!("guest/vfio-up")),
];

/// A panic ends QEMU. The rest saves time under emulation.
const KERNEL_FLAGS: &str = "console=ttyS0 console_msg_format=syslog quiet panic=-1 \
    mitigations=off nokaslr tsc=reliable no_timer_check cryptomgr.notests init_on_alloc=0";

const FREE_RAM_MIB: u64 = 1024;

/// What joins a guest to the wire.
pub(super) enum Adapter {
    /// A modelled card, by the path of its vfio-user socket.
    Card {
        socket: String,
        behind_iommu: bool,
        no_posted_writes: bool,
    },
    /// A plain Ethernet adapter, with a frame to a datagram.
    Ethernet { wire: UnixDatagram, mac: String },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Channel {
    Control,
    Stdout,
    Stderr,
    Meet,
    Power,
    Terminal,
}

/// Bytes from the guest with that index. There are none when its QEMU has ended.
pub(super) type Message = (usize, Channel, Vec<u8>);

/// A kernel, and an initramfs with our programs and the user's files added.
pub(super) struct Boot {
    kernel: PathBuf,
    initramfs: File,
    pub(super) processors: u16,
    /// The index of the guest whose clock goes by instructions while it is not idle.
    pub(super) counted: Option<usize>,
}

impl Boot {
    pub(super) fn new(system: System, copies: &[PathBuf], programs: &[PathBuf]) -> Result<Self> {
        let mut initramfs = tempfile::tempfile()?;
        io::copy(&mut File::open(&system.initramfs)?, &mut initramfs)?;
        let mut archive = Archive::new(initramfs.try_clone()?);
        for (name, text) in PROGRAMS {
            archive.program(name, text)?;
        }
        archive.folder("root")?;
        let copies = copies.iter().map(|path| ("root", path));
        for (folder, path) in copies.chain(programs.iter().map(|path| ("usr/bin", path))) {
            let mut copy = || {
                let source = path.canonicalize()?;
                let name = path.file_name().or(source.file_name());
                let name = Path::new(folder).join(name.context("it has no name")?);
                archive.tree(&source, &name, &[])
            };
            copy().with_context(|| format!("cannot copy {}", path.display()))?;
        }
        archive.finish()?;
        let kernel = system.kernel;
        Ok(Self {
            kernel,
            initramfs,
            processors: 1,
            counted: None,
        })
    }
}

/// Its files and sockets have no names, so there is nothing to clean up, however we end.
pub(super) struct Machine {
    qemu: Running,
    control: UnixStream,
    pub(super) meet: UnixStream,
    pub(super) power: UnixStream,
    pub(super) terminal: UnixStream,
    /// The kernel's console, and QEMU's own complaints.
    log: File,
}

impl Machine {
    pub(super) fn start(
        boot: &Boot,
        adapter: Adapter,
        ssds: &[Ssd],
        index: usize,
        messages: &SyncSender<Message>,
    ) -> Result<Self> {
        let mut qemu = Emulator::provide(Arch::X86_64)?.command;
        // The archive and its files are both in memory, and the files may fill only half of it.
        let ram = FREE_RAM_MIB + 3 * (boot.initramfs.metadata()?.len() >> 20);
        let memory = format!("memory-backend-memfd,id=ram,size={ram}M,share=on");
        let mut kernel_flags = KERNEL_FLAGS.to_owned();
        if let Adapter::Card {
            behind_iommu: true, ..
        } = adapter
        {
            // It must come before the devices. Only in caching mode does QEMU learn of mappings.
            qemu.args(["-device", "intel-iommu,caching-mode=on,intremap=on"]);
            kernel_flags += " intel_iommu=on";
        }
        qemu.args(["-nodefaults", "-no-user-config", "-no-reboot"])
            .args(["-machine", "q35,accel=tcg,memory-backend=ram,sata=off"])
            .args(["-cpu", "max", "-m", &ram.to_string(), "-object", &memory])
            .args(["-smp", &boot.processors.to_string()])
            .args(["-display", "none", "-serial", "stdio"])
            .args(["-device", "virtio-serial-pci", "-append", &kernel_flags])
            .args(["-initrd", &path_of(&boot.initramfs), "-kernel"])
            .arg(&boot.kernel);
        if boot.counted == Some(index) {
            qemu.args(["-icount", "shift=0,sleep=on"]);
        }
        attach(&mut qemu, adapter);
        for (option, value) in Ssd::options(ssds) {
            qemu.args([option, &value]);
        }
        if !ssds.is_empty() {
            qemu.args(["-trace", SHUTDOWN_EVENT]);
        }

        let mut open = |name: &str, channel| -> Result<UnixStream> {
            let (ours, theirs) = UnixStream::pair()?;
            let fd = pass(&mut qemu, theirs.into());
            let device = match channel {
                Channel::Terminal => "virtconsole",
                _ => "virtserialport",
            };
            qemu.args(["-chardev", &format!("socket,id={name},fd={fd}")])
                .args(["-device", &format!("{device},chardev={name},name={name}")]);
            forward(ours.try_clone()?, index, channel, messages.clone());
            Ok(ours)
        };
        let terminal = open("terminal", Channel::Terminal)?;
        let control = open("control", Channel::Control)?;
        let meet = open("meet", Channel::Meet)?;
        let power = open("power", Channel::Power)?;
        open("stdout", Channel::Stdout)?;
        open("stderr", Channel::Stderr)?;

        let log = tempfile::tempfile()?;
        qemu.stdout(log.try_clone()?).stderr(log.try_clone()?);
        Ok(Self {
            qemu: qemu.start()?,
            control,
            meet,
            power,
            terminal,
            log,
        })
    }

    /// Queues `script` to be run. A guest that has gone shows as a message, not as an error here.
    pub(super) fn send(&self, script: &[u8]) -> Result<()> {
        let request = [format!("{}\n", script.len()).as_bytes(), script].concat();
        let mut control = self.control.try_clone()?;
        thread::spawn(move || control.write_all(&request));
        Ok(())
    }

    pub(super) fn process(&self) -> Pid {
        Pid::from_child(&self.qemu.0)
    }

    pub(super) fn log(&self) -> Result<String> {
        let mut bytes = vec![0; self.log.metadata()?.len().try_into()?];
        self.log.read_exact_at(&mut bytes, 0)?;
        let text = String::from_utf8_lossy(&bytes);
        let lines = (text.lines()).filter(|line| !line.contains(HARMLESS));
        Ok(Vec::from_iter(lines).join("\n"))
    }
}

fn attach(qemu: &mut Command, adapter: Adapter) {
    match adapter {
        Adapter::Card {
            socket: path,
            no_posted_writes,
            ..
        } => {
            let socket = json!({"type": "unix", "path": path});
            let card = json!({
                "driver": "vfio-user-pci",
                "bus": "bridge",
                "socket": socket,
                "x-no-posted-writes": no_posted_writes,
            });
            qemu.args(["-device", "pcie-root-port,id=bridge,chassis=1"])
                .args(["-device", &card.to_string()]);
        }
        Adapter::Ethernet { wire, mac } => {
            let fd = pass(qemu, wire.into());
            let netdev = format!("dgram,id=wire,local.type=fd,local.str={fd}");
            let device = format!("virtio-net-pci,netdev=wire,mac={mac},romfile=");
            qemu.args(["-netdev", &netdev, "-device", &device]);
        }
    }
}

/// Lets QEMU inherit `fd`, and returns its number.
fn pass(qemu: &mut Command, fd: OwnedFd) -> i32 {
    let number = fd.as_raw_fd();
    qemu.preserved_fds(vec![fd]);
    number
}

fn forward(mut stream: UnixStream, index: usize, channel: Channel, to: SyncSender<Message>) {
    thread::spawn(move || {
        let mut buffer = [0; 16384];
        loop {
            let len = stream.read(&mut buffer).unwrap_or(0);
            if to.send((index, channel, buffer[..len].to_vec())).is_err() || len == 0 {
                return;
            }
        }
    });
}
