//! Every key of the file, and what it sets.

use bluebell::{FlowControl, RoceVersion, nvmf, srp};
use bluebell_appliance::{Disk, MOST_ALLOWED, MOST_CORES, Nvme, Settings};
use toml::de::DeValue;

use super::value::Value;
use super::{Config, MOST_MEMORY, addresses, ssds};

/// The newest format that this release reads.
const FORMAT: u8 = 1;
const RPING_PORT: u16 = 7174;
const ANY_ADDRESS: &str = "Leave it out to give a RAM disk to the first address that logs in, or \
                           write \"0.0.0.0/0\" to let anyone in by IPv4, and \"::/0\" by IPv6";
const ANY_HOST: &str = "Leave it out to go by nvme.allow alone";

type Set = fn(&mut Config, Value) -> Result<(), String>;

macro_rules! keys {
    ($($key:literal => $first:ident $(($($call:tt)*))? $(.$field:ident)* = |$value:ident $(, $old:ident)?| $read:expr;)*) => {
        &[$(($key, |config, $value| {
            let place = &mut config.$first $(($($call)*))? $(.$field)*;
            $(let $old = *place;)?
            *place = $read;
            Ok(())
        })),*]
    };
}

/// In the order in which they are applied.
pub(super) const KEYS: &[(&str, Set)] = keys! {
    "memory" => budget = |v| Some(v.size(1..=MOST_MEMORY)?);
    "cores" => settings.cores = |v| cores(v)?;

    "board.card" => board.card = |v| Some(v.text().parse()?);
    "board.console" => board.console = |v| Some(v.text().parse()?);

    "network.address" => settings.network = |v, old| addresses::with_addresses(old, v)?;
    "network.gateway" => settings.network = |v, old| addresses::with_gateways(old, v)?;
    "network.card_port" => settings.network.card_port = |v| v.number(1..=2)?;
    "network.vlan" => settings.network.vlan = |v| Some(v.number(0..=4094)?);
    "network.priority" => settings.network.priority = |v| v.number(0..=7)?;
    "network.traffic_class" => settings.network.traffic_class = |v| v.number(0..=255)?;
    "network.mtu" => settings.network.mtu = |v| v.number(576..=9600)?;
    "network.flow_control" => settings.network.flow_control = |v| flow_control(v)?;
    "network.roce_version" => settings.network.roce_version = |v| roce_version(v)?;

    "disk.size" => disk().bytes = |v| v.size(512..=MOST_MEMORY)?;
    "disk.block_size" => disk().block_size = |v| block_size(v)?;

    "srp.port" => settings.srp.port = |v| v.number(1..=u16::MAX)?;
    "srp.id_ext" => settings.srp.id_ext = |v| v.identifier()?;
    "srp.ioc_guid" => settings.srp.ioc_guid = |v| v.identifier()?;
    "srp.send_depth" => settings.srp.send_depth = |v| v.number(16..=1 << 24)?;
    "srp.send_sge" => settings.srp.send_sge = |v| v.number(1..=255)?;
    "srp.queue_depth" => settings.srp.queue_depth = |v| v.number(1..=srp::MOST_QUEUE_DEPTH)?;
    "srp.connections" => settings.srp.connections = |v| v.number(1..=srp::MOST_CONNECTIONS)?;
    "srp.connections_per_host" => settings.srp.connections_per_host =
        |v| Some(v.number(1..=srp::MOST_CONNECTIONS)?);
    "srp.allow" => settings.srp.allow = |v| allow_list(v, Value::subnet, ANY_ADDRESS)?;

    "nvme.port" => nvme().port = |v| v.number(1..=u16::MAX)?;
    "nvme.nqn" => nvme().nqn = |v| Some(v.nqn()?);
    "nvme.send_depth" => nvme().send_depth = |v| v.number(16..=1 << 24)?;
    "nvme.queue_depth" => nvme().queue_depth = |v| v.number(2..=nvmf::MOST_QUEUE_DEPTH)?;
    "nvme.connections" => nvme().connections = |v| v.number(2..=nvmf::MOST_CONNECTIONS)?;
    "nvme.connections_per_host" => nvme().connections_per_host =
        |v| Some(v.number(2..=nvmf::MOST_CONNECTIONS)?);
    "nvme.io_queues" => nvme().io_queues = |v| Some(v.number(1..=nvmf::MOST_CONNECTIONS - 1)?);
    "nvme.allow" => nvme().allow = |v| allow_list(v, Value::subnet, ANY_ADDRESS)?;
    "nvme.hosts" => nvme().hosts = |v| allow_list(v, Value::nqn, ANY_HOST)?;

    "rping.serve" => settings.rping.serve = |v| v.switch()?;
    "rping.port" => settings.rping.port = |v| v.number(1..=u16::MAX)?;
    "rping.messages" => settings.rping.messages = |v| v.number(1..=1 << 16)?;
    "rping.connect" => settings.rping.connect = |v| Some(v.peer(RPING_PORT)?);
    "rping.count" => settings.rping.count = |v| v.number(1..=u32::MAX)?;
    "rping.size" => settings.rping.size = |v| v.size(1..=u16::MAX.into())? as u16;

    "log.host" => settings.log_host = |v| Some(addresses::log_host(v)?);
};

impl Config {
    fn disk(&mut self) -> &mut Disk {
        self.settings.disk.get_or_insert_default()
    }

    fn nvme(&mut self) -> &mut Nvme {
        self.settings.nvme.get_or_insert_default()
    }
}

/// Accepts a section, a key, or a format that this release knows.
pub(super) fn known(name: &str, value: &DeValue) -> Result<(), String> {
    let keys = || KEYS.iter().map(|&(key, _)| key);
    let within = |section: &str| {
        let names = keys().filter_map(|key| key.strip_prefix(section)?.strip_prefix('.'));
        Vec::from_iter(names).join(", ")
    };
    if name == "format" {
        let format = Value(value).number(FORMAT..=FORMAT).map(drop);
        return format
            .map_err(|_| format!("unknown format: this release reads `format = {FORMAT}`"));
    }
    if name == ssds::SECTION
        || keys().any(|key| key == name)
        || value.is_table() && !within(name).is_empty()
    {
        return Ok(());
    }
    let (section, word) = name.split_once('.').unwrap_or(("", name));
    let mut homes = keys().filter_map(|key| key.strip_suffix(word)?.strip_suffix('.'));
    let is_section = Value(value)
        .items()
        .next()
        .is_some_and(|it| it.0.is_table());
    Err(match homes.next() {
        _ if !within(name).is_empty() => format!("{name} is a section: write [{name}]"),
        _ if is_section && section.is_empty() => {
            format!(
                "unknown section [{name}]: there are [board], [network], [disk], [[ssd]], [srp], \
                 [nvme], [rping] and [log]"
            )
        }
        _ if name == "log.port" => "write the port in log.host, as in \"192.0.2.2:5140\"".into(),
        _ if ssds::KEYS.contains(&word) => format!("{word} belongs in an [[ssd]] section"),
        _ if ["format", "memory", "cores"].contains(&word) => {
            format!("{word} belongs at the top of the file, before any section")
        }
        _ if !within(section).is_empty() => {
            format!(
                "unknown key `{word}`: [{section}] takes {}",
                within(section)
            )
        }
        Some(home) => format!("{word} belongs in a section, such as [{home}]"),
        None => {
            format!("unknown key `{name}`: only format, memory and cores come before the sections")
        }
    })
}

/// What the library would refuse at boot.
pub(super) fn check(settings: &Settings) -> Result<(), String> {
    (settings.network.interface().check()).map_err(|error| error.to_string())
}

fn cores(value: Value) -> Result<Option<u32>, String> {
    let expected = format_args!("\"all\", or a whole number from 1 to {MOST_CORES}");
    match value.text().eq_ignore_ascii_case("all") {
        true => Ok(None),
        false => (value.number(1..=MOST_CORES).map(Some)).map_err(|_| value.is_not(expected)),
    }
}

fn flow_control(value: Value) -> Result<FlowControl, String> {
    let expected = "\"pause\", \"off\", or a list of priorities such as [3]";
    match (value.text().to_lowercase().as_str(), value.0.as_array()) {
        ("pause", _) => Ok(FlowControl::Pause),
        ("off", _) => Ok(FlowControl::Off),
        (_, Some(list)) if !list.is_empty() => {
            let add = |mask, each: Value| Ok(mask | 1 << each.number(0..=7u8)?);
            value.items().try_fold(0, add).map(FlowControl::Priorities)
        }
        _ => Err(value.is_not(expected)),
    }
}

/// People write it in many ways, such as 2, "v2" and "RoCE v2".
fn roce_version(value: Value) -> Result<Option<RoceVersion>, String> {
    let text = value.text().to_lowercase().replace([' ', '-', '_'], "");
    let text = text.strip_prefix("roce").unwrap_or(&text);
    match text.strip_prefix('v').unwrap_or(text) {
        "auto" => Ok(None),
        "1" | "1.0" => Ok(Some(RoceVersion::V1)),
        "2" | "2.0" => Ok(Some(RoceVersion::V2)),
        _ => Err(value.is_not("1, 2, or \"auto\" for the newest that the card has")),
    }
}

fn block_size(value: Value) -> Result<u32, String> {
    let size = value.size(512..=4096).ok().filter(|n| n.is_power_of_two());
    Ok(size.ok_or_else(|| value.is_not("512, 1024, 2048 or 4096"))? as u32)
}

fn allow_list<'a, T, List: FromIterator<T>>(
    value: Value<'a>,
    entry: fn(Value<'a>) -> Result<T, String>,
    instead: &str,
) -> Result<List, String> {
    let list: Vec<_> = value.items().map(entry).collect::<Result<_, _>>()?;
    match list.len() {
        0 => Err(format!("an empty list would let nobody in. {instead}")),
        1..=MOST_ALLOWED => Ok(list.into_iter().collect()),
        len => Err(format!(
            "it has {len} entries, and {MOST_ALLOWED} is the most"
        )),
    }
}
