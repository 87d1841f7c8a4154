//! A running QEMU.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Seek, Write};
use std::process::Stdio;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Pid;
use serde_json::json;

use super::layout::Layout;
use crate::image::quirks_disk;
use crate::process::{Run, Running, path_of};
use crate::setup::emulator::{Emulator, HARMLESS};

pub(super) const RESET_ITSELF: &str =
    "the machine reset itself, as it does on a triple fault or when its watchdog runs out";

/// Its files have no names, so there is nothing to clean up, however we end.
pub struct Machine {
    qemu: Running,
    /// What the machine writes to its serial port. It disconnects when QEMU ends.
    pub serial: Receiver<Vec<u8>>,
    messages: File,
    /// QEMU's monitor, if the machine is to get non-maskable interrupts.
    monitor: Option<(PipeReader, PipeWriter)>,
    nmis: u32,
    _files: [File; 3],
}

impl Machine {
    /// Powers it on, with a copy of `disk_image` as its boot disk.
    pub fn boot(emulator: Emulator, disk_image: &[u8], layout: &Layout) -> Result<Self> {
        let Emulator {
            mut command,
            uefi,
            arch,
        } = emulator;
        let (mut disk, messages) = (tempfile::tempfile()?, tempfile::tempfile()?);
        disk.write_all(disk_image)?;
        let uefi = uefi.to_str().context("the path of UEFI is not UTF-8")?;

        // JSON keeps a comma in a path from starting another option.
        let file = |node, path: &str, read_only| json!({"driver": "file", "node-name": node, "filename": path, "read-only": read_only});
        let options = [
            ("-blockdev", file("uefi", uefi, true).to_string()),
            (
                "-blockdev",
                file("disk", &path_of(&disk), false).to_string(),
            ),
            ("-device", "virtio-blk-pci,drive=disk,bootindex=1".into()),
            ("-display", "none".into()),
            ("-serial", "stdio".into()),
        ];
        command.args(["-nodefaults", "-no-user-config", "-no-reboot"]);
        for (option, value) in layout.options(arch).into_iter().chain(options) {
            command.args([option, &value]);
        }
        let (mut first_disk, quirks) = (tempfile::tempfile()?, layout.quirks());
        if !quirks.is_empty() {
            first_disk.write_all(&quirks_disk(&quirks, arch, layout.sources)?)?;
            let node = file("quirks", &path_of(&first_disk), false).to_string();
            command.args(["-blockdev", &node]);
            command.args(["-device", "virtio-blk-pci,drive=quirks,bootindex=0"]);
        }
        let input = |id, path| format!("file,id={id},path=/dev/null,input-path={path}");
        let mut script = tempfile::tempfile()?;
        if let Some(text) = layout.script(arch) {
            script.write_all(text.as_bytes())?;
            command.args(["-chardev", &input("script", path_of(&script))]);
            command.args(["-object", "qtest,id=qtest,chardev=script,log=none"]);
        }
        let monitor = layout.nmi.then(io::pipe).transpose()?;
        if let Some((commands, _)) = &monitor {
            command.args(["-chardev", &input("monitor", path_of(commands))]);
            command.args(["-monitor", "chardev:monitor"]);
        }
        let mut qemu = (command.stdout(Stdio::piped()).stderr(messages.try_clone()?)).start()?;

        let mut port = qemu.0.stdout.take().expect("stdout is piped");
        let (sender, serial) = mpsc::channel();
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(len @ 1..) = port.read(&mut buffer)
                && sender.send(buffer[..len].to_vec()).is_ok()
            {}
        });
        Ok(Self {
            qemu,
            serial,
            messages,
            monitor,
            nmis: 0,
            _files: [disk, first_disk, script],
        })
    }

    /// The process that emulates it.
    pub fn process(&self) -> Pid {
        Pid::from_child(&self.qemu.0)
    }

    /// Raises a non-maskable interrupt, if the layout asks for them.
    pub(super) fn disturb(&mut self) -> io::Result<()> {
        // The firmware logs them, so they would otherwise never end, and hide a hang.
        const MOST_NMIS: u32 = 20;
        if let Some((_, monitor)) = &mut self.monitor
            && self.nmis < MOST_NMIS
        {
            self.nmis += 1;
            monitor.write_all(b"nmi\n")?;
        }
        Ok(())
    }

    /// Whether it resets itself within `time`.
    pub fn restarts_within(&mut self, time: Duration) -> Result<bool> {
        loop {
            match self.serial.recv_timeout(time) {
                Ok(_) => {}
                Err(RecvTimeoutError::Timeout) => return Ok(false),
                Err(RecvTimeoutError::Disconnected) => return Ok(self.qemu.0.wait()?.success()),
            }
        }
    }

    /// Waits for a QEMU that has closed its serial port, and says why it ended.
    pub fn last_words(&mut self) -> Result<String> {
        let status = self.qemu.0.wait()?;
        if status.success() {
            return Ok(RESET_ITSELF.into());
        }
        self.messages.rewind()?;
        let messages = io::read_to_string(&self.messages)?;
        let messages: Vec<_> = messages
            .lines()
            .filter(|line| !line.contains(HARMLESS))
            .collect();
        Ok(format!("QEMU ended ({status})\n{}", messages.join("\n"))
            .trim_end()
            .into())
    }
}
