//! The flags that `size` and `qemu` share: a card, and a request to it.

use std::ffi::OsString;
use std::path::PathBuf;

use bluebell::sizing::{Ops, Transport};
use bluebell_model::Profile;
use bluebell_selftest::settings::Settings;
use clap::{Args, ValueEnum};

use crate::BadFlags;

/// A card, by its profile.
#[derive(Args, Clone)]
#[command(about = None, next_help_heading = "The card")]
pub struct CardFlags {
    #[arg(long, value_name = "NAME|FILE", default_value = Profile::DEFAULT, help = device_help())]
    device: PathBuf,
    /// Change one of the card's limits (repeatable)
    #[arg(long = "set", value_name = "LIMIT=VALUE", value_parser = assignment)]
    pub changes: Vec<(String, String)>,
}

impl CardFlags {
    /// The same flags, for another of our commands.
    pub fn as_args(&self) -> Vec<OsString> {
        let changes = (self.changes.iter()).map(|(name, value)| format!("--set={name}={value}"));
        let mut device = OsString::from("--device=");
        device.push(&self.device);
        changes.map(OsString::from).chain([device]).collect()
    }

    /// The profile, with its changes made.
    pub fn profile(&self) -> Result<Profile, BadFlags> {
        let mut profile = Profile::load(&self.device).map_err(|e| BadFlags(e.to_string()))?;
        for note in profile.notes() {
            eprintln!("note: {}: {note}", self.device.display());
        }
        for (name, value) in &self.changes {
            (profile.set(name, value)).map_err(|error| BadFlags(format!("--set: {error}")))?;
        }
        Ok(profile)
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum TypeFlag {
    Rc,
    Uc,
    Ud,
}

#[derive(Clone, Copy, ValueEnum)]
enum OpsFlag {
    Send,
    Rdma,
    Atomic,
}

/// A request for one queue pair.
#[derive(Args)]
#[command(about = None, next_help_heading = "The request")]
pub struct RequestFlags {
    /// The queue pair's type [default: rc]
    #[arg(long = "type", value_name = "TYPE", ignore_case = true)]
    transport: Option<TypeFlag>,
    /// The operations to leave room for; each includes those before it [default: all of the type's]
    #[arg(long, ignore_case = true)]
    ops: Option<OpsFlag>,
    /// Sends in flight at once, halved until it fits [default: 4096]
    #[arg(long, value_name = "N")]
    depth: Option<u32>,
    /// SGEs in a send [default: 1]
    #[arg(long, value_name = "N")]
    send_sge: Option<u32>,
    /// Bytes of inline data in a send [default: 0]
    #[arg(long, value_name = "N")]
    inline: Option<u32>,
    /// Receives posted at once; 0 for no receive ring [default: 128]
    #[arg(long, value_name = "N")]
    recv_depth: Option<u32>,
    /// SGEs in a receive [default: 1]
    #[arg(long, value_name = "N")]
    recv_sge: Option<u32>,
    /// Make every send ask for a completion
    #[arg(long)]
    signal_all: bool,
    /// Raise the depth at which halving gives up [default: 16]
    #[arg(long, value_name = "N", value_parser = floor)]
    min_depth: Option<u32>,
    /// Do not halve
    #[arg(long, conflicts_with = "min_depth")]
    exact: bool,
    /// Static memory for the card and the pair, in bytes or as 64M, 1.5GiB (powers of 1024)
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<u64>,
}

impl RequestFlags {
    /// `defaults`, with what the flags change.
    pub fn settings(&self, defaults: Settings) -> Result<Settings, BadFlags> {
        let transport = self
            .transport
            .map_or(defaults.transport, |flag| match flag {
                TypeFlag::Rc => Transport::Rc,
                TypeFlag::Uc => Transport::Uc,
                TypeFlag::Ud => Transport::Ud,
            });
        let ops = self.ops.map_or(transport.ops(), |flag| match flag {
            OpsFlag::Send => Ops::Send,
            OpsFlag::Rdma => Ops::Rdma,
            OpsFlag::Atomic => Ops::Atomic,
        });
        if ops > transport.ops() {
            let most = transport.ops();
            let problem =
                format!("--type {transport:?} has no --ops {ops:?}: it stops at {most:?}");
            return Err(BadFlags(problem.to_lowercase()));
        }
        Ok(Settings {
            transport,
            ops,
            depth: self.depth.unwrap_or(defaults.depth),
            send_sge: self.send_sge.unwrap_or(defaults.send_sge),
            inline: self.inline.unwrap_or(defaults.inline),
            recv_depth: self.recv_depth.unwrap_or(defaults.recv_depth),
            recv_sge: self.recv_sge.unwrap_or(defaults.recv_sge),
            signal_all: self.signal_all,
            min_depth: match self.exact {
                true => u32::MAX,
                false => self.min_depth.unwrap_or(defaults.min_depth),
            },
            memory: self.memory,
            ..defaults
        })
    }
}

fn device_help() -> String {
    let names: Vec<_> = Profile::names().collect();
    format!(
        "A profile file, the saved output of `ibv_devinfo -v`, or one of {}",
        names.join(", ")
    )
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        (text.split_once('=')).ok_or("expected a name and a value, such as log_max_qp_sz=13")?;
    Ok((name.trim().to_lowercase(), value.trim().to_owned()))
}

fn floor(text: &str) -> Result<u32, String> {
    let lowest = Settings::DEFAULT.min_depth;
    match text.parse().map_err(|error| format!("{error}"))? {
        depth if depth >= lowest => Ok(depth),
        _ => Err(format!(
            "halving's floor can be raised from {lowest}, not lowered"
        )),
    }
}

/// Reads bytes, or a size whose unit is a power of 1024.
pub fn size(text: &str) -> Result<u64, String> {
    (parse_size::Config::new().with_binary().parse_size(text))
        .map_err(|error| format!("{error}; expected a size such as 64M, 1.5GiB or 4096"))
}
