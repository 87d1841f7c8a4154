//! A command's bytes, which are mostly zeros and lists of pages.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Serialize};

use super::number;

/// More than the list of pages of the largest static memory takes.
const MOST_BYTES: usize = 128 << 20;
const WIDE: usize = size_of::<u64>();
/// Fewer addresses than this are easier to read as they are.
const SHORTEST_RUN: usize = 8;

/// Some bytes. A report gives their length, and then by offset each stretch that is not zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "Sparse", try_from = "Sparse")]
pub struct Dump(pub Vec<u8>);

impl Dump {
    /// The field of at most 64 bits that starts at `bit`, counting from the top of the first byte.
    /// Bits past the end are zero.
    pub fn field(&self, bit: usize, width: usize) -> u64 {
        (bit..bit + width).fold(0, |value, bit| {
            let byte = self.get(bit / 8).copied().unwrap_or(0);
            value << 1 | u64::from(byte >> (7 - bit % 8) & 1)
        })
    }
}

impl Deref for Dump {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Dump {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

#[derive(Serialize, Deserialize)]
struct Sparse {
    len: usize,
    #[serde(flatten)]
    stretches: BTreeMap<String, Stretch>,
}

#[derive(Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "expected hexadecimal words, or first, step and count"
)]
enum Stretch {
    Words(String),
    /// Addresses of 64 bits that are evenly spaced.
    Run {
        #[serde(with = "number")]
        first: u64,
        step: i64,
        count: usize,
    },
}

impl Stretch {
    /// The stretch that `bytes` start with, and its length. `None` if they start with zeros.
    fn starting(bytes: &[u8]) -> Option<(Self, usize)> {
        if let Some((first, step, count)) = run(bytes) {
            return Some((Self::Run { first, step, count }, count * WIDE));
        }
        let wides = (0..).step_by(WIDE).zip(bytes.chunks(WIDE));
        let len = wides
            .take_while(|&(at, wide)| wide.iter().any(|&b| b != 0) && run(&bytes[at..]).is_none())
            .map(|(_, wide)| wide.len())
            .sum();
        let words = Vec::from_iter(bytes[..len].chunks(4).map(hex::encode));
        (len > 0).then(|| (Self::Words(words.join(" ")), len))
    }

    /// Writes it at the start of `room`.
    fn expand(&self, room: &mut [u8]) -> Result<(), String> {
        const TOO_LONG: &str = "it goes past the end";
        match *self {
            Self::Words(ref words) => {
                let bytes = hex::decode(words.replace(' ', "")).map_err(|e| e.to_string())?;
                let room = room.get_mut(..bytes.len()).ok_or(TOO_LONG)?;
                room.copy_from_slice(&bytes);
            }
            Self::Run { first, step, count } => {
                let mut address = first;
                for wide in room.as_chunks_mut().0.get_mut(..count).ok_or(TOO_LONG)? {
                    *wide = address.to_be_bytes();
                    address = address.wrapping_add_signed(step);
                }
            }
        }
        Ok(())
    }
}

/// The first address, the step and the count of a run that `bytes` start with.
fn run(bytes: &[u8]) -> Option<(u64, i64, usize)> {
    let wides = bytes.as_chunks().0;
    let mut steps = wides.array_windows().map(|&[from, to]| {
        (u64::from_be_bytes(to).wrapping_sub(u64::from_be_bytes(from))).cast_signed()
    });
    let step = steps.next().filter(|&step| step != 0)?;
    let count = 2 + steps.take_while(|&next| next == step).count();
    (count >= SHORTEST_RUN).then(|| (u64::from_be_bytes(wides[0]), step, count))
}

impl From<Dump> for Sparse {
    fn from(Dump(bytes): Dump) -> Self {
        let (len, mut stretches, mut at) = (bytes.len(), BTreeMap::new(), 0);
        // Offsets of one width sort in their order.
        let width = format!("{:#x}", len.saturating_sub(1)).len();
        while at < len {
            at += Stretch::starting(&bytes[at..]).map_or(WIDE, |(stretch, taken)| {
                stretches.insert(format!("{at:#0width$x}"), stretch);
                taken
            });
        }
        Self { len, stretches }
    }
}

impl TryFrom<Sparse> for Dump {
    type Error = String;

    fn try_from(Sparse { len, stretches }: Sparse) -> Result<Self, String> {
        if len > MOST_BYTES {
            return Err(format!("no command has {len} bytes"));
        }
        let mut bytes = vec![0; len];
        for (offset, stretch) in stretches {
            let room = bytes.get_mut(number::parse(&offset)?..).unwrap_or_default();
            (stretch.expand(room))
                .map_err(|cause| format!("at {offset} of {len} bytes: {cause}"))?;
        }
        Ok(Self(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeros_are_left_out_and_a_list_of_pages_is_one_entry() {
        let pages = (0..1000).flat_map(|page: u64| (0x80_0000 - 4096 * page).to_be_bytes());
        let bytes = [1, 8].into_iter().chain([0; 14]).chain(pages).chain([0, 7]);
        assert_eq!(
            serde_json::to_string(&Dump(bytes.collect())).unwrap(),
            r#"{"len":8018,"0x0000":"01080000 00000000","0x0010":{"first":"0x800000","step":-4096,"count":1000},"0x1f50":"0007"}"#
        );
    }

    #[test]
    fn any_bytes_read_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut bytes = Vec::new();
            for _ in 0..random.usize(..6) {
                let (count, first, step) = (random.u64(..20), random.u64(..), random.u64(..));
                match random.u8(..3) {
                    0 => bytes.extend((0..4 * count).map(|_| 0)),
                    1 => bytes.extend((0..count).map(|_| random.u8(..))),
                    _ => bytes.extend(
                        (0..count)
                            .flat_map(|n| first.wrapping_add(step.wrapping_mul(n)).to_be_bytes()),
                    ),
                }
            }
            let text = serde_json::to_string(&Dump(bytes.clone())).unwrap();
            assert_eq!(serde_json::from_str::<Dump>(&text).unwrap().0, bytes);
        }
    }
}
