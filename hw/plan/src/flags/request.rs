//! The flags of a request for one queue pair.

use bluebell::sizing::{Ops, Transport};
use bluebell_selftest::settings::Settings;
use clap::{Args, ValueEnum};

use super::size;
use crate::BadFlags;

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

fn floor(text: &str) -> Result<u32, String> {
    let lowest = Settings::DEFAULT.min_depth;
    match text.parse().map_err(|error| format!("{error}"))? {
        depth if depth >= lowest => Ok(depth),
        _ => Err(format!(
            "halving's floor can be raised from {lowest}, not lowered"
        )),
    }
}
