//! The answer to a request, as JSON. The firmware and `cargo xtask size` both write it here, so
//! the two can be compared.

use core::fmt::{self, Display, Formatter, Write};

use bluebell::sizing::{self, Cause, CqGeometry, Grant, Limits, RecvGeometry, SendGeometry, Tried};

/// Starts a log line whose rest is a JSON object. The firmware's report is their union.
pub const PREFIX: &str = "report ";

/// A value that can be written as JSON by displaying it.
pub struct Json<T>(pub T);

/// A request that was granted on a card with these limits.
pub struct Granted(pub Grant, pub Limits);

/// A request that was refused.
pub struct Refused<E> {
    /// The depths tried, unless the card could not even be opened.
    pub tried: Option<Tried>,
    /// The check that refused the last.
    pub cause: Cause,
    /// The same in words.
    pub error: E,
}

/// The number of operations whose outcome the self-test checked.
pub struct Verified(pub u64);

/// The same, after a self-test that had no link.
pub(crate) struct WithoutLink(pub(crate) u64, pub(crate) &'static str);

macro_rules! object {
    ($f:expr, $first:ident: $first_value:expr $(, $name:ident: $value:expr)* $(,)?) => {
        write!(
            $f,
            concat!("{{\"", stringify!($first), "\":{}", $(",\"", stringify!($name), "\":{}",)* "}}"),
            $first_value $(, $value)*
        )
    };
}

macro_rules! figures {
    ($type:ty: $($name:ident),*) => {
        impl Display for Json<$type> {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                object!(f, $($name: self.0.$name),*)
            }
        }
    };
}

figures!(SendGeometry: stride, slots_per_request, request_bytes, ring_entries, spare, usable_depth,
    granted_sge, granted_inline, ring_bytes);
figures!(RecvGeometry: stride, ring_entries, usable_depth, granted_sge, ring_bytes);
figures!(sizing::Reservation: send, recv);

impl Display for Json<CqGeometry> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let cq = self.0;
        object!(f, request: cq.request, ring_entries: cq.ring_entries, capacity: cq.capacity,
            entry_bytes: cq.entry_size.bytes(), ring_bytes: cq.ring_bytes)
    }
}

impl Display for Json<Option<Tried>> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        (f.debug_list()
            .entries(self.0.iter().flat_map(Tried::depths)))
        .finish()
    }
}

impl Display for Json<Granted> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Granted(grant, limits) = self.0;
        object!(f, ok: true, tried: Json(Some(grant.tried)), send: Json(grant.send),
            recv: Json(grant.recv), cq: Json(grant.cq), reserved: Json(grant.reserved),
            static_memory: sizing::static_memory(limits, &grant),
            card_memory: sizing::card_memory(limits))
    }
}

impl<E: Display> Display for Json<Refused<E>> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let refused = &self.0;
        object!(f, ok: false, tried: Json(refused.tried), cause: Quoted(refused.cause.name()),
            error: Quoted(&refused.error))
    }
}

impl Display for Json<Verified> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        object!(f, verified: self.0.0)
    }
}

impl Display for Json<WithoutLink> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let WithoutLink(verified, caveat) = self.0;
        object!(f, link: false,
            self_test: Quoted(format_args!("{verified} operations verified; {caveat}")))
    }
}

/// Text as a JSON string.
struct Quoted<T>(T);

impl<T: Display> Display for Quoted<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        write!(Escaping(&mut *f), "{}", self.0)?;
        f.write_char('"')
    }
}

struct Escaping<W>(W);

impl<W: Write> Write for Escaping<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|letter| match letter {
            '"' | '\\' | ..' ' => write!(self.0, "\\u{:04x}", u32::from(letter)),
            _ => self.0.write_char(letter),
        })
    }
}
