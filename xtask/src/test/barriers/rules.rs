//! The orders that the hardware needs.
//!
//! An access is named by a pattern for its source in [`Step`](super::code::Step), so renaming
//! one of these functions fails the test until it is renamed here too.

use super::decode::Access::{self, Load, Store};

#[derive(Clone, Copy)]
pub(super) struct Role {
    pub(super) name: &'static str,
    pub(super) access: Access,
    pub(super) pattern: &'static str,
    /// A core reads it and the card does not, so it is enough that it is a release store.
    pub(super) is_for_a_core: bool,
}

const fn role(name: &'static str, access: Access, pattern: &'static str) -> Role {
    Role {
        name,
        access,
        pattern,
        is_for_a_core: false,
    }
}

pub(super) struct Rule {
    pub(super) probes: &'static [&'static str],
    /// A barrier for the first one's kind of access stands between each and the next.
    pub(super) order: &'static [Role],
    /// Where the barrier depends on a value, not every path has it. Then some path must, and from
    /// the source that this matches.
    pub(super) conditional_in: Option<&'static str>,
}

const fn always(probes: &'static [&'static str], order: &'static [Role]) -> Rule {
    Rule {
        probes,
        order,
        conditional_in: None,
    }
}

const fn sometimes(
    probes: &'static [&'static str],
    order: &'static [Role],
    source: &'static str,
) -> Rule {
    Rule {
        probes,
        order,
        conditional_in: Some(source),
    }
}

const OWN_STORE: Role = role("the caller's store", Store, "::own_store$");
const OWN_LOAD: Role = role("the caller's load", Load, "::own_load$");
const REGISTER: Role = role("a register", Store, r"Mmio\S*::write(32|64)$");

const SEND: Role = role(
    "a descriptor",
    Store,
    "SendRing>?::(write|encode|stamp_and_pad|signal)|::own_store$",
);
const RECV: Role = role("a descriptor", Store, "RecvRing>::write");
const RECORD: Role = role(
    "the doorbell record",
    Store,
    r"^volatile .*Ring>::(ring_doorbell|ring_blueflame|update_record) \S*::record$",
);
const OWNER_WORD: Role = role(
    "the ownership word",
    Store,
    "^volatile .*SendRing>::hand_over$",
);

// On mlx4 the first word of each 64 bytes makes the rest of them valid.
const SEGMENT: Role = role("a data segment", Store, "^plain .*mlx4::send::put$");
const SEGMENT_LENGTH: Role = role("its length", Store, "^volatile .*mlx4::send::put$");
const INLINE: Role = role(
    "inline bytes",
    Store,
    r"^bulk .*::put_inline \S*::copy_inline$",
);
const INLINE_HEADER: Role = role("their header", Store, "^volatile .*::put_inline$");
const NOP: Role = role("a NOP", Store, r"^plain .*::stamp_and_pad(::\S+)?$");
const NOP_OWNER: Role = role("its ownership", Store, "^volatile .*::stamp_and_pad$");

const FIRST_OWNER: Role = role(
    "a window's first ownership",
    Load,
    r"^volatile .*::CqRing::peek$",
);
const OWNER: Role = role(
    "an entry's ownership",
    Load,
    r"^volatile .*::CqRing::scan\b",
);
const ENTRY: Role = role("the entry's body", Load, "::completion::Entry(_as_|::)");
const INDEX: Role = role(
    "the consumer index",
    Store,
    r"^volatile .*DoorbellRecord::update$",
);
// Only a post that has seen this can make the card write over the entry.
const TAIL: Role = Role {
    is_for_a_core: true,
    ..role(
        "the shadow ring's tail",
        Store,
        r"::ShadowRing::consume \S*::AtomicRingCounter::store$",
    )
};

const EVENT_OWNER: Role = role(
    "an event's ownership",
    Load,
    r"^volatile .*event::Ring\S*::is_pending$",
);
const EVENT: Role = role(
    "the event's body",
    Load,
    r"^volatile .*event::Ring\S*::next$",
);

const COMMAND: Role = role(
    "a command",
    Store,
    r"::(Hcr|CommandEntry)\S*::(prepare|chain|set|write|seal)\b",
);
const COMMAND_RING: Role = role("the cleared command ring", Store, "::dma::");
const COMMAND_DOORBELL: Role = role("its doorbell", Store, r"::submit .*Mmio\S*::write32$");
const RING_ADDRESS: Role = role(
    "its address",
    Store,
    r"::set_command_ring .*Mmio\S*::write32$",
);
const MLX4_GO: Role = role("the go bit", Load, r"::reap .*Mmio\S*::read32$");
const MLX4_OUTPUT: Role = role("the output", Load, r"::Hcr\S*::(get|get_bytes|read)\b");
const MLX5_OWNER: Role = role("a command's ownership", Load, "^volatile .*::is_with_card ");
const MLX5_OUTPUT: Role = role("its outcome", Load, "::CommandEntry::outcome");

const REGION_LOAD: Role = role(
    "the region's bytes",
    Load,
    "^(bulk|volatile) .*::Region::(read|load|copy_from)$",
);
const REGION_STORE: Role = role(
    "the region's bytes",
    Store,
    "^(bulk|volatile) .*::Region::(write|store|copy_from)$",
);

const MLX4_POSTS: &[&str] = &[
    "mlx4::post_one",
    "mlx4::post_batch",
    "mlx4::post_list",
    "mlx4::post_inline",
    "mlx4::post_datagram",
];
const MLX5_POSTS: &[&str] = &[
    "mlx5::post_one",
    "mlx5::post_batch",
    "mlx5::post_list",
    "mlx5::post_inline",
    "mlx5::post_datagram",
];
const POLLS: &[&str] = &["mlx4::poll", "mlx5::poll"];

pub(super) const RULES: &[Rule] = &[
    always(MLX5_POSTS, &[SEND, RECORD, REGISTER]),
    always(MLX4_POSTS, &[SEND, OWNER_WORD, REGISTER]),
    always(
        &["mlx4::post_list", "mlx4::post_datagram"],
        &[SEGMENT, SEGMENT_LENGTH],
    ),
    always(&["mlx4::post_one"], &[NOP, NOP_OWNER]),
    // The first piece shares its 64 bytes with the ownership word, and needs no barrier.
    sometimes(
        &["mlx4::post_inline"],
        &[INLINE, INLINE_HEADER],
        "::put_inline ",
    ),
    always(&["mlx4::post_recv", "mlx5::post_recv"], &[RECV, RECORD]),
    always(POLLS, &[OWNER, ENTRY, TAIL]),
    always(POLLS, &[OWNER, INDEX]),
    always(POLLS, &[FIRST_OWNER, INDEX]),
    // An empty ring passes no barrier, and only the empty window keeps the poll from an entry.
    sometimes(POLLS, &[FIRST_OWNER, ENTRY], "::open_written "),
    always(
        &["mlx4::poll_event", "mlx5::poll_event"],
        &[EVENT_OWNER, EVENT, REGISTER],
    ),
    always(
        &["mlx4::command", "mlx5::command"],
        &[COMMAND, COMMAND_DOORBELL],
    ),
    always(&["mlx5::command"], &[MLX5_OWNER, MLX5_OUTPUT]),
    // A command that timed out passes no barrier, and only a returned value keeps it from the output.
    sometimes(&["mlx4::command"], &[MLX4_GO, MLX4_OUTPUT], "::reap "),
    always(&["open"], &[COMMAND_RING, RING_ADDRESS]),
    always(
        &["region_read", "region_copy"],
        &[OWN_LOAD, REGION_LOAD, OWN_LOAD],
    ),
    always(&["region_load"], &[REGION_LOAD, OWN_LOAD]),
    always(
        &["region_write", "region_store", "region_copy"],
        &[REGION_STORE, OWN_STORE],
    ),
];
