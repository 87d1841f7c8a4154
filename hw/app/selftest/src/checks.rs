//! The list of checks, and the messages that each one sends.

use bluebell::sizing::{MOST_READ_SGE, Transport};
use bluebell::{Grant, Ops};

use crate::test_memory::SLOTS;

/// The longest payload that fits a buffer, beside a datagram's header and the guard bytes.
const LONGEST_IN_A_BUFFER: u32 = 192;
/// The descriptor counters have this many values.
const COUNTER_RANGE: u32 = 1 << 16;
pub(crate) const LARGEST_BATCH: usize = 32;

/// The checks that the brief self-test selects. Their messages take from one packet to four.
const BRIEF: [&str; 3] = ["long SEND", "long WRITE", "long READ"];
/// The messages that each of them then sends.
pub(crate) const BRIEF_MESSAGES: u32 = 4;

/// The requests that are posted to a queue pair in the error state.
pub(crate) const FLUSH: Check = Check {
    local: DataForm::Parts(1),
    receive: DataForm::Parts(1),
    shortest: 1,
    ..Check::new("flush", Op::Send)
};
/// Their number. No other message has it, and it uses the first slot of memory.
pub(crate) const FLUSHED_MESSAGE: u32 = SLOTS << 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Op {
    Send,
    Write,
    Read,
    FetchAdd,
    CompareSwap,
}

/// How a request names its memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DataForm {
    Buffer,
    /// So many parts of the region: a list, if there are several.
    Parts(u32),
    Inline,
}

/// How a check differs from a plain run of messages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Variant {
    Plain,
    /// Every second message is solicited.
    Solicited,
    /// Most batches ask for no CQ entry, and some requests inside them do.
    Selective,
    /// Each odd request is a fenced WRITE of what the READ before it fetched.
    Fence,
    /// No send is polled until the queue has refused one more.
    FillSends,
    /// Nothing is sent until the queue has refused one more receive.
    FillReceives,
    /// Each request has its own number of parts, from one up to the check's.
    Mixed,
    /// The request has more parts than its kind allows, and must be refused at the post.
    TooWide,
}

/// A run of similar messages between the pair under test and its peer.
#[derive(Clone, Copy)]
pub(crate) struct Check {
    pub(crate) name: &'static str,
    /// The peer sends, and the pair under test receives.
    pub(crate) inbound: bool,
    pub(crate) op: Op,
    pub(crate) immediate: bool,
    pub(crate) local: DataForm,
    pub(crate) receive: DataForm,
    pub(crate) variant: Variant,
    pub(crate) count: u32,
    shortest: u32,
    longest: u32,
}

/// One request of a check. Both ends work out the same from its number.
#[derive(Clone, Copy)]
pub(crate) struct Message {
    pub(crate) number: u32,
    pub(crate) op: Op,
    pub(crate) len: usize,
    pub(crate) local: DataForm,
    /// Decides the payload, and whatever else should differ between messages.
    pub(crate) seed: u64,
    pub(crate) immediate: Option<u32>,
    pub(crate) solicited: bool,
    pub(crate) signalled: bool,
    pub(crate) fenced: bool,
}

/// Scatters the bits of `value`, as SplitMix64 does.
pub(crate) fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    value ^ value >> 27
}

impl Check {
    const fn new(name: &'static str, op: Op) -> Self {
        Self {
            name,
            inbound: false,
            op,
            immediate: false,
            local: DataForm::Buffer,
            receive: DataForm::Buffer,
            variant: Variant::Plain,
            count: 200,
            shortest: 0,
            longest: LONGEST_IN_A_BUFFER,
        }
    }

    fn lengths(self, shortest: u32, longest: u32) -> Self {
        Self {
            shortest,
            longest,
            ..self
        }
    }

    fn local(self, local: DataForm) -> Self {
        Self { local, ..self }
    }

    fn receive(self, receive: DataForm) -> Self {
        Self { receive, ..self }
    }

    fn variant(self, variant: Variant) -> Self {
        Self { variant, ..self }
    }

    fn count(self, count: u32) -> Self {
        Self { count, ..self }
    }

    fn immediate(self) -> Self {
        Self {
            immediate: true,
            ..self
        }
    }

    fn inbound(self) -> Self {
        Self {
            inbound: true,
            ..self
        }
    }

    /// Whether each message uses up a receive.
    pub(crate) fn is_received(&self) -> bool {
        self.op == Op::Send || self.immediate
    }

    pub(crate) fn message(&self, number: u32) -> Message {
        let fenced = self.variant == Variant::Fence && number % 2 == 1;
        let content = number - u32::from(fenced);
        let seed = mix(u64::from(content) | (self.name.len() as u64) << 32);
        let len = match content {
            0 => self.longest,
            1 => self.shortest,
            _ => self.shortest + (seed >> 32) as u32 % (self.longest - self.shortest + 1),
        };
        Message {
            number,
            op: if fenced { Op::Write } else { self.op },
            len: len as usize,
            local: match (self.local, self.variant) {
                (DataForm::Parts(most), Variant::Mixed) => {
                    DataForm::Parts(1 + mix(seed) as u32 % most)
                }
                (form, _) => form,
            },
            seed,
            immediate: self.immediate.then_some(seed as u32),
            solicited: self.variant == Variant::Solicited && number.is_multiple_of(2),
            signalled: self.variant == Variant::Selective && number.is_multiple_of(7),
            fenced,
        }
    }
}

/// Every check that a pair with this type, these operations and this grant can take.
pub(crate) fn all(
    transport: Transport,
    ops: Ops,
    grant: &Grant,
    mtu: u32,
) -> impl Iterator<Item = Check> + use<> {
    use {DataForm::*, Op::*};
    let (send, recv) = (grant.send, grant.recv);
    let (sges, inline) = (send.granted_sge, send.granted_inline.min(mtu));
    let read_sges = sges.min(MOST_READ_SGE);
    // A datagram is one packet, and its header takes room in the receive.
    let long = if transport == Transport::Ud {
        mtu
    } else {
        3 * mtu + 100
    };
    let spread = |name, op, parts| Check::new(name, op).lengths(parts, long).receive(Parts(1));
    let gather = |name, op, parts| spread(name, op, parts).local(Parts(parts));
    let inlined = |name, op| {
        Check::new(name, op)
            .lengths(0, inline)
            .local(Inline)
            .receive(Parts(1))
    };
    let longest = |name, op| gather(name, op, 1).lengths(mtu - 1, long);
    let word = |name, op| Check::new(name, op).lengths(8, 8);
    let tiny = |name| Check::new(name, Send).lengths(1, 24);
    // Lists twice round the ring, if it has room for lists and each takes `entries` of it.
    let two_laps = |entries| {
        if sges > 1 {
            2 * send.ring_entries.div_ceil(entries)
        } else {
            0
        }
    };
    let widest = |name, op| {
        gather(name, op, sges)
            .lengths(sges, 3 * sges)
            .count(two_laps(send.slots_per_request))
    };
    let mixed = |name, op| {
        widest(name, op)
            .variant(Variant::Mixed)
            .count(two_laps(send.slots_per_request.div_ceil(3)))
    };
    // Past a counter's range, a ring of at most half that has wrapped twice.
    let wrap = |name| tiny(name).count(COUNTER_RANGE + 300);

    [
        Check::new("SEND", Send),
        Check::new("SEND with immediate", Send).immediate(),
        Check::new("solicited SEND", Send).variant(Variant::Solicited),
        Check::new("WRITE", Write),
        Check::new("WRITE with immediate", Write).immediate(),
        Check::new("READ", Read),
        word("fetch-and-add", FetchAdd),
        word("compare-and-swap", CompareSwap),
        Check::new("incoming SEND", Send).inbound(),
        Check::new("incoming WRITE with immediate", Write)
            .immediate()
            .inbound(),
        Check::new("incoming READ", Read).inbound(),
        word("incoming fetch-and-add", FetchAdd).inbound(),
        inlined("inline SEND", Send),
        inlined("inline WRITE", Write),
        longest("long SEND", Send),
        longest("long WRITE", Write),
        longest("long READ", Read),
        gather("gathered SEND", Send, sges),
        gather("gathered WRITE", Write, sges),
        gather("scattered READ", Read, read_sges),
        gather("refusal of a wider READ", Read, read_sges + 1)
            .variant(Variant::TooWide)
            .count(1),
        (spread("scattered receive", Send, recv.granted_sge).local(Parts(1)))
            .receive(Parts(recv.granted_sge))
            .inbound(),
        gather("fenced WRITE after READ", Read, 1).variant(Variant::Fence),
        tiny("selective signalling")
            .variant(Variant::Selective)
            .count(1000),
        // Requests of the largest size, since those are what the depth was granted for.
        (tiny("full send queue")
            .lengths(inline, inline)
            .local(Inline)
            .receive(Parts(1)))
        .variant(Variant::FillSends)
        .count(grant.reserved.send),
        (tiny("full receive queue").variant(Variant::FillReceives))
            .count(grant.reserved.recv)
            .inbound(),
        // Descriptors of mixed sizes, so that some straddle the ring's end.
        inlined("send ring wrap", Send).count(2 * (send.usable_depth + send.spare)),
        widest("ring wrap with the widest SENDs", Send),
        widest("ring wrap with the widest WRITEs", Write),
        mixed("ring wrap with mixed lists", Send),
        wrap("send counter wrap"),
        wrap("receive counter wrap").inbound(),
    ]
    .into_iter()
    .filter(move |check| {
        let has_op = match check.op {
            Send => true,
            Write => ops >= Ops::Rdma,
            Read => ops >= Ops::Rdma && transport == Transport::Rc,
            FetchAdd | CompareSwap => ops >= Ops::Atomic,
        };
        has_op
            && check.count > 0
            && !(check.inbound && check.is_received() && recv.usable_depth == 0)
    })
}

/// The brief self-test's selection, for an RC pair.
pub(crate) fn brief(grant: &Grant, mtu: u32) -> impl Iterator<Item = Check> + use<> {
    all(Transport::Rc, Ops::Rdma, grant, mtu)
        .filter(|check| BRIEF.contains(&check.name))
        .map(|check| check.count(BRIEF_MESSAGES))
}
