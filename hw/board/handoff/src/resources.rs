//! The addresses that a device's `_CRS` lists.

use core::iter;

use crate::aml::{self, Term, little_endian};

#[derive(Clone, Copy)]
pub(crate) enum Resource {
    /// The processor reaches it `offset` higher.
    Memory {
        first: u64,
        last: u64,
        offset: u64,
    },
    Buses {
        first: u64,
        last: u64,
    },
}

/// A method is taken to return the first list that it holds or names, as that is written.
pub(crate) fn of(device: &[u8]) -> impl Iterator<Item = Resource> {
    let list = |term| match term {
        Term::Buffer(bytes @ [.., END, _]) => Some(bytes),
        _ => None,
    };
    let mut rest = match aml::object(device, b"_CRS") {
        Some(Term::Method(_, body)) => aml::terms(body).find_map(|term| match term {
            Term::Reference(name) => aml::object(device, &name).and_then(list),
            _ => list(term),
        }),
        other => other.and_then(list),
    }
    .unwrap_or_default();
    iter::from_fn(move || {
        let len = match *rest {
            [tag @ ..0x80, ..] => 1 + usize::from(tag & 7),
            [_, low, high, ..] => 3 + usize::from(u16::from_le_bytes([low, high])),
            _ => return None,
        };
        rest.split_off(..len)
    })
    .filter_map(resource)
}

const END: u8 = 0x79;

fn resource(descriptor: &[u8]) -> Option<Resource> {
    const FIXED_MEMORY: u8 = 0x86;
    const MEMORY: u8 = 0;
    const BUSES: u8 = 2;
    const IS_CONSUMED: u8 = 1;
    let (start, width) = match descriptor[0] {
        FIXED_MEMORY => (4, 4),
        0x88 => (6, 2),
        0x87 => (6, 4),
        0x8a => (6, 8),
        0x8b => (8, 8),
        _ => return None,
    };
    let field = |index: usize| {
        let bytes = descriptor.get(start + index * width..)?.get(..width)?;
        Some(little_endian(bytes))
    };
    if descriptor[0] == FIXED_MEMORY {
        let first = field(0)?;
        return Some(Resource::Memory {
            first,
            last: first + field(1)?.checked_sub(1)?,
            offset: 0,
        });
    }
    let (first, last, offset) = (field(1)?, field(2)?, field(3)?);
    match descriptor[3] {
        MEMORY => Some(Resource::Memory {
            first,
            last,
            // Only what a bridge passes on is translated.
            offset: match descriptor[4] & IS_CONSUMED {
                0 => offset,
                _ => 0,
            },
        }),
        BUSES => Some(Resource::Buses { first, last }),
        _ => None,
    }
}
