//! Numbers that are written in hexadecimal, as the vendor's manuals have them.

use std::fmt::LowerHex;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

pub(super) fn serialize<S: Serializer>(number: &impl LowerHex, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&format_args!("{number:#x}"))
}

pub(super) fn deserialize<'de, D, T>(from: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: TryFrom<u64>,
{
    parse(&String::deserialize(from)?).map_err(D::Error::custom)
}

pub(super) fn parse<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let digits = text.strip_prefix("0x");
    let number = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
    let bits = 8 * size_of::<T>();
    (number.and_then(|number| number.try_into().ok()))
        .ok_or_else(|| format!("`{text}` is not 0x and a hexadecimal number of {bits} bits"))
}
