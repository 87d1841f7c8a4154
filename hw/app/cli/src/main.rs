//! The `bluebell` command, which joins the applications to the Linux board. `docs/cli.md` is its manual.

mod bind;
mod card;
mod check;
mod list;
mod output;
mod perf;
mod profile;
mod serve;
mod signals;
mod ssd;
mod threads;

use std::process::ExitCode;

use bluebell_plan::{exit_code, size};
use clap::{Parser, Subcommand};
use log::LevelFilter;

use crate::output::Format;

/// Drives a ConnectX card from a Linux process, through VFIO.
#[derive(Parser)]
#[command(name = "bluebell", version, after_help = FIRST_STEPS)]
struct Flags {
    /// Print JSON instead of text
    #[arg(long, global = true)]
    json: bool,
    /// Log each step, and the reasons for it
    #[arg(long, short, global = true)]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

const FIRST_STEPS: &str = "To try a card:
  bluebell list
  sudo \"$(command -v bluebell)\" bind ADDRESS --user \"$USER\"
  bluebell check ADDRESS

The exit status is 0 for success, 1 for a refusal or a failure, and 2 for bad flags or settings.";

#[derive(Subcommand)]
enum Command {
    /// List the cards, virtual functions and SSDs, and say whether each is ready
    List,
    /// Bind a card or an SSD to vfio-pci (as root)
    Bind(bind::BindFlags),
    /// Give a card or an SSD back to the driver that it had (as root)
    Unbind(bind::UnbindFlags),
    /// Bring a card up step by step, and run the whole self-test on it
    Check(check::Flags),
    /// Print a card's limits as a profile, for `size` and the model
    Profile(profile::Flags),
    /// Say what a request gets on a card, and why, with no device
    Size(size::Flags),
    /// Measure bandwidth, message rate and latency, alone or against a Bluebell or perftest
    Perf(perf::Flags),
    /// Serve SSDs or a RAM disk over NVMe and SRP, as appliance.toml says, until SIGTERM or Ctrl-C
    Serve(serve::Flags),
}

fn main() -> ExitCode {
    let flags = Flags::parse();
    let format = if flags.json {
        Format::Json
    } else {
        Format::Text
    };
    let is_server = matches!(flags.command, Command::Serve(_));
    let level = match (flags.verbose, is_server) {
        (true, _) => LevelFilter::Debug,
        (false, true) => LevelFilter::Info,
        (false, false) => LevelFilter::Warn,
    };
    // A server's log is its output. Another command keeps stdout for its answer.
    output::start_log(level, if is_server { format } else { Format::Text });

    let result = match &flags.command {
        Command::List => list::run(format),
        Command::Bind(flags) => bind::bind(flags, format),
        Command::Unbind(flags) => bind::unbind(flags, format),
        Command::Check(flags) => check::run(flags, format),
        Command::Profile(flags) => profile::run(flags, format),
        Command::Size(flags) => size::run(flags),
        Command::Perf(flags) => perf::run(flags, format),
        Command::Serve(flags) => serve::run(flags, format),
    };
    exit_code(result.inspect_err(|error| output::report_error(format, error)))
}
