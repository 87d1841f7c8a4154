//! The card's own limits, worked back from what Linux's `query_device` makes of them.

use super::dump::{Device, Entry, Key, Mistake};
use crate::profile::value::Value;
use crate::profile::{Figure, Origin, Profile};

/// The entries of a ring that Linux leaves out of `max_qp_wr`.
pub(super) const MLX4_SPARE: u32 = 33;
/// The ring of every mlx5 card that we have figures for.
const USUAL_RING: u32 = 1 << 15;
/// Newer Linux counts requests of its largest kind, which takes so many entries.
const ENTRIES_A_REQUEST: u32 = 4;
const SGE_BYTES: u64 = 16;
/// The control and remote address segments, which Linux leaves room for.
const SEND_OVERHEAD: u64 = 32;
/// Linux counts no more than 512 bytes of a send descriptor, so this says only that it has those.
const MOST_MLX5_SGES: u32 = 30;

pub(super) fn read_mlx5(device: &Device<'_>, profile: &mut Profile) -> Result<(), Mistake> {
    // Linux does give each READ depth under the other's name.
    let counts = [
        (Key::MaxQp, 0, Figure::LogMaxQp),
        (Key::MaxCq, 0, Figure::LogMaxCq),
        (Key::MaxCqe, 1, Figure::LogMaxCqSz),
        (Key::MaxQpRdAtom, 0, Figure::LogMaxRaReqQp),
        (Key::MaxQpInitRdAtom, 0, Figure::LogMaxRaResQp),
    ];
    read_logarithms(device, profile, &counts)?;
    if let Some(depth) = device.get(Key::MaxQpWr) {
        read_mlx5_ring(depth, profile)?;
    }
    if let Some(atomics) = device.get(Key::AtomicCap) {
        let is_offered = match atomics.text.to_ascii_uppercase().as_str() {
            "ATOMIC_NONE" => false,
            "ATOMIC_HCA" | "ATOMIC_GLOB" => true,
            _ => return Err(atomics.mistake("ATOMIC_NONE, ATOMIC_HCA or ATOMIC_GLOB")),
        };
        atomics.gives(profile, Figure::AtomicHostEndian, is_offered)?;
    }

    let receives = receive_sges(device)?;
    if let Some((entry, sges)) = receives {
        entry.gives(profile, Figure::MaxWqeSzRq, SGE_BYTES * sges)?;
    }
    // It is the lesser of a send's and a receive's, and only a receive's is a power of two.
    if let Some(entry) = device.get(Key::MaxSge)
        && let sges @ ..MOST_MLX5_SGES = entry.number()?
    {
        let sges = u64::from(sges);
        match receives {
            Some((_, of_a_receive)) if of_a_receive == sges => {}
            None if sges.is_power_of_two() => {
                entry.gives(profile, Figure::MaxWqeSzRq, SGE_BYTES * sges)?
            }
            _ => entry.gives(
                profile,
                Figure::MaxWqeSzSq,
                SEND_OVERHEAD + SGE_BYTES * sges,
            )?,
        }
    }
    Ok(())
}

/// A dump does not say which Linux made it, so the reading that is nearer the usual ring is taken.
fn read_mlx5_ring(entry: Entry<'_>, profile: &mut Profile) -> Result<(), Mistake> {
    let depth = 1 << logarithm(entry, 0)?;
    let is_quarter = depth <= USUAL_RING / ENTRIES_A_REQUEST;
    let (ring, reading) = match is_quarter {
        true => (
            depth * ENTRIES_A_REQUEST,
            "a quarter of the ring, as newer Linux gives it",
        ),
        false => (depth, "the whole ring, as older Linux gives it"),
    };
    entry.gives(profile, Figure::LogMaxQpSz, ring.ilog2())?;
    if ring != USUAL_RING {
        let guess = (Value::Number(ring.ilog2()), Origin::Assumed);
        profile.figures.insert(Figure::LogMaxQpSz, guess);
    }
    if depth != USUAL_RING {
        profile.notes.push(format!(
            "max_qp_wr {depth} is read as {reading}: the ring has {ring} entries, unless \
             `--set max_ring=N` says otherwise"
        ));
    }
    Ok(())
}

/// The numbers of pairs and CQs, and the READs that a pair serves, are Linux's own choice.
pub(super) fn read_mlx4(device: &Device<'_>, profile: &mut Profile) -> Result<(), Mistake> {
    let counts = [
        (Key::MaxCqe, 1, Figure::LogMaxCqSz),
        (Key::MaxQpInitRdAtom, 0, Figure::LogMaxRaReqQp),
    ];
    read_logarithms(device, profile, &counts)?;
    if let Some(depth) = device.get(Key::MaxQpWr) {
        depth.gives(
            profile,
            Figure::MaxWqes,
            1u64 << logarithm(depth, MLX4_SPARE)?,
        )?;
    }

    let receives = receive_sges(device)?;
    if let Some((entry, sges)) = receives {
        entry.gives(profile, Figure::MaxRqSg, sges)?;
    }
    // It is the lesser of a send's and a receive's, which as a rule is the receive's.
    if let Some(entry) = device.get(Key::MaxSge) {
        let sges = u64::from(entry.number()?);
        let figure = match receives {
            Some((_, of_a_receive)) if of_a_receive > sges => Figure::MaxSqSg,
            _ => Figure::MaxRqSg,
        };
        entry.gives(profile, figure, sges)?;
    }
    Ok(())
}

/// A card counts as Ethernet if any of its ports is.
pub(super) fn read_ports(device: &Device<'_>, profile: &mut Profile) {
    let port = |names: &[&str]| {
        let is_named = |port: &&Entry<'_>| {
            names
                .iter()
                .any(|name| name.eq_ignore_ascii_case(port.text))
        };
        device.link_layers.iter().find(is_named)
    };
    let (port, is_ethernet) = match (port(&["Ethernet"]), port(&["InfiniBand", "IB"])) {
        (Some(port), _) => (port, true),
        (None, Some(port)) => (port, false),
        (None, None) => return,
    };
    let given = port.gives(profile, Figure::Ethernet, is_ethernet);
    assert!(given.is_ok(), "the figure is a flag");
    if !is_ethernet {
        let note = "the port is in InfiniBand mode, which can be sized but not driven: \
                    `--set ethernet=1` gives the card in Ethernet mode";
        profile.notes.push(note.to_owned());
    }
}

/// A shared queue's entry gives one of them to its link.
fn receive_sges<'a>(device: &Device<'a>) -> Result<Option<(Entry<'a>, u64)>, Mistake> {
    let Some(entry) = device.get(Key::MaxSrqSge) else {
        return Ok(None);
    };
    Ok(Some((entry, u64::from(entry.number()?) + 1)))
}

/// Each line is a power of two, less so many that Linux holds back.
fn read_logarithms(
    device: &Device<'_>,
    profile: &mut Profile,
    counts: &[(Key, u32, Figure)],
) -> Result<(), Mistake> {
    for &(key, held_back, figure) in counts {
        if let Some(entry) = device.get(key) {
            entry.gives(profile, figure, logarithm(entry, held_back)?)?;
        }
    }
    Ok(())
}

fn logarithm(entry: Entry<'_>, held_back: u32) -> Result<u32, Mistake> {
    let whole = entry.number()?.checked_add(held_back);
    let log = whole
        .filter(|whole| whole.is_power_of_two())
        .map(u32::ilog2);
    log.ok_or_else(|| match held_back {
        0 => entry.mistake("a power of two on this card"),
        _ => entry.mistake(&format!(
            "{held_back} less than a power of two on this card"
        )),
    })
}
