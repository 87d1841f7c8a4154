//! What a check is asked to do, and how a report says that.

use std::fmt::Debug;

use bluebell::sizing::{Ops, Transport};
use bluebell_selftest::settings::{STATIC_MEMORY, Sabotage, Settings, TEST_MEMORY};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// What a check is asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Options {
    /// The port to test, counting from 1.
    pub port: u8,
    /// The queue pair to test, and the memory for it and the card.
    #[serde(flatten, with = "WrittenSettings")]
    pub settings: Settings,
}

impl Options {
    /// The self-test's own settings, on the first port.
    pub const DEFAULT: Self = Self {
        port: 1,
        settings: Settings::DEFAULT,
    };

    /// The bytes of static memory that the check takes: the settings' budget, and the self-test's own.
    pub fn static_memory(&self) -> u64 {
        let budget = self.settings.memory.unwrap_or(STATIC_MEMORY as u64);
        budget.saturating_add(TEST_MEMORY as u64)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Settings")]
struct WrittenSettings {
    #[serde(
        rename = "type",
        serialize_with = "name",
        deserialize_with = "transport"
    )]
    transport: Transport,
    #[serde(serialize_with = "name", deserialize_with = "ops")]
    ops: Ops,
    depth: u32,
    send_sge: u32,
    inline: u32,
    recv_depth: u32,
    recv_sge: u32,
    signal_all: bool,
    min_depth: u32,
    memory: Option<u64>,
    // Only the test firmware acts on it.
    #[serde(skip)]
    sabotage: Option<Sabotage>,
    vlan: Option<u16>,
    priority: u8,
    traffic_class: u8,
}

fn name_of(value: &impl Debug) -> String {
    format!("{value:?}").to_lowercase()
}

fn name<S: Serializer>(value: &impl Debug, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&name_of(value))
}

fn one_of<'de, D: Deserializer<'de>, T: Debug>(known: [T; 3], from: D) -> Result<T, D::Error> {
    let name = String::deserialize(from)?;
    let all = known.each_ref().map(name_of).join(", ");
    (known.into_iter().find(|value| name_of(value) == name))
        .ok_or_else(|| D::Error::custom(format!("`{name}` is not one of {all}")))
}

fn transport<'de, D: Deserializer<'de>>(from: D) -> Result<Transport, D::Error> {
    one_of([Transport::Rc, Transport::Uc, Transport::Ud], from)
}

fn ops<'de, D: Deserializer<'de>>(from: D) -> Result<Ops, D::Error> {
    one_of([Ops::Send, Ops::Rdma, Ops::Atomic], from)
}
