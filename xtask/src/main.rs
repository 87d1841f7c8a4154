//! The project's commands. `docs/commands.md` is their manual.

mod appliance;
mod audit;
mod bench;
mod cargo;
mod conformance;
mod image;
mod interop;
mod lint;
mod linux;
mod qemu;
mod rows;
mod soak;
mod test;

use std::process::ExitCode;

use bluebell_plan::{Verdict, exit_code, size};
use bluebell_tool::{arch, card, log, process, setup, ssd};
use clap::Parser;

/// Bluebell's commands.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Say what a request gets on a card, and why, with no device
    Size(size::Flags),
    /// Boot the firmware on a modelled card, and run its self-test
    Qemu(qemu::Flags),
    /// Write the appliance, or your own firmware, as a disk image and a UEFI program, to flash
    Image(image::Flags),
    /// Decode what a machine writes to its serial port, or sends by UDP
    Log(log::Flags),
    /// Run every test, on the host and in QEMU
    Test(test::Flags),
    /// Simulate two hosts under faults, and check them against a reference
    Soak(soak::Flags),
    /// Check format, clippy and rustdoc, on every crate and for every target
    Lint,
    /// Measure posting and polling, beside rdma-core
    Bench(bench::Flags),
    /// Boot Debian with a modelled card, and run a script or a shell
    Linux(linux::Flags),
    /// Run Linux's driver and tools on the model, against Soft-RoCE
    Interop(interop::Flags),
    /// Run rdma-core's own tests on the model, under Linux's driver and its VFIO driver
    Conformance(conformance::Flags),
    /// List what our driver does on the card that Linux's does not vouch for
    Audit(audit::Flags),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Size(flags) => size::run(&flags),
        Task::Qemu(flags) => qemu::run(&flags),
        Task::Image(flags) => image::run(&flags),
        Task::Log(flags) => log::run(&flags),
        Task::Test(flags) => test::run(&flags),
        Task::Soak(flags) => soak::run(&flags),
        Task::Bench(flags) => bench::run(&flags),
        Task::Lint => lint::run().map(|()| Verdict::Passed),
        Task::Linux(flags) => linux::run(&flags),
        Task::Audit(flags) => audit::run(&flags),
        Task::Interop(flags) => interop::run(&flags),
        Task::Conformance(flags) => conformance::run(&flags),
    };
    exit_code(result)
}

#[test]
fn flags_that_would_be_ignored_are_refused() {
    use clap::error::ErrorKind::{ArgumentConflict, MissingRequiredArgument};

    <Task as clap::CommandFactory>::command().debug_assert();
    for (line, refusal) in [
        ("image --out a --elf b --card 03:00.0", None),
        (
            "image --out a --elf b --device connectx4",
            Some(ArgumentConflict),
        ),
        ("qemu --elf a --until b", None),
        ("qemu --elf a --depth 16", Some(ArgumentConflict)),
        ("qemu --image a --vlan 1", Some(ArgumentConflict)),
        ("linux --vfio --peer-run a", None),
        ("linux --appliance --cores 2 --config a", None),
        ("linux --elf a --ssd b --ready c", None),
        ("linux --cores 2", Some(MissingRequiredArgument)),
        ("linux --ready a", Some(MissingRequiredArgument)),
        ("linux --appliance --ready a", Some(ArgumentConflict)),
        ("linux --appliance --elf a", Some(ArgumentConflict)),
        ("linux --elf a --config b", Some(ArgumentConflict)),
        ("linux --elf a --vfio", Some(ArgumentConflict)),
    ] {
        let parsed = Task::try_parse_from(["xtask"].into_iter().chain(line.split(' ')));
        assert_eq!(parsed.err().map(|error| error.kind()), refusal, "{line}");
    }
}
