//! The static memory that the driver takes. It allocates by these same figures.

use super::{Family, Grant, Limits, RecvGeometry, SendGeometry, max, min, reserved_pages};

/// The card's page, whatever the host's is.
pub(crate) const PAGE: usize = 4096;
pub(crate) const CACHE_LINE: usize = 64;
/// Room for an object's own state, ahead of its tables.
pub(crate) const HEADER: usize = 512;
/// Bookkeeping for one ring entry: the caller's id and the buffer's handle.
pub(crate) const SHADOW_ENTRY: usize = 16;
/// A receive's entry also has its length.
pub(crate) const RECV_SHADOW_ENTRY: usize = SHADOW_ENTRY + size_of::<u32>();
/// A doorbell record has a cache line to itself.
pub(crate) const RECORD: usize = CACHE_LINE;
/// What a pool keeps beside its items and their addresses.
pub(crate) const POOL_HEADER: usize = 80;
/// The allocator's own state, with a record for each device.
pub(crate) const ARENA_HEADER: usize = 3072;
/// The allocator's room, in maps of one bit a page: one says what is free, and one is its index.
pub(crate) const BITMAPS: usize = 2;

/// Commands in flight at once: the caller's, and one that gives the card pages meanwhile.
pub(crate) const COMMAND_SLOTS: usize = 2;
/// The mailbox pages that each of their entries keeps. A longer command borrows more while it runs.
pub(crate) const MAILBOX_PAGES: usize = 4;
/// The command bytes that a page of mailboxes carries.
const MAILBOX_PAGE_PAYLOAD: u64 = 2048;
/// The context that precedes a ring's page list in a create command.
const CONTEXT_BYTES: u64 = 256;
pub(crate) const EVENT_RING_PAGES: usize = 4;
/// The event ring and the events read from it, which come after the firmware's pages.
const EVENT_PAGES: u64 = EVENT_RING_PAGES as u64 + 1;
const DOMAIN_PAGES: u64 = 1;
/// The registry of a card's pairs and addresses, which is made once the card is up.
const REGISTRY_PAGES: u64 = 1;

const fn pages(bytes: u64) -> u64 {
    bytes.div_ceil(PAGE as u64)
}

/// The pages that the allocator keeps for itself out of `total`.
pub(crate) const fn allocator_pages(total: u64) -> u64 {
    let bitmaps = BITMAPS as u64 * total.div_ceil(u64::BITS as u64) * 8;
    // One byte for each page says which device holds it.
    pages(ARENA_HEADER as u64 + bitmaps + total)
}

/// The bytes of a static memory of `total` bytes that are free at first.
pub const fn usable_memory(total: u64) -> u64 {
    let total = total / PAGE as u64;
    total.saturating_sub(allocator_pages(total)) * PAGE as u64
}

/// The bytes that an open card takes for its table of the static memory, given the
/// [`usable_memory`]. Only mlx4 has one, with an entry for each page.
pub const fn translation_memory(family: Family, usable: u64) -> u64 {
    match family {
        Family::Mlx4 => pages(usable / PAGE as u64 * size_of::<u64>() as u64) * PAGE as u64,
        Family::Mlx5 => 0,
    }
}

/// The least static memory that has `wanted` pages besides those that keep track of it.
const fn total_for(family: Family, wanted: u64) -> u64 {
    let (wanted, mut total) = (wanted * PAGE as u64, 0);
    loop {
        let kept = allocator_pages(total / PAGE as u64) * PAGE as u64;
        match wanted + kept + translation_memory(family, usable_memory(total)) {
            needed if needed > total => total = needed,
            _ => return total,
        }
    }
}

/// On mlx5 the command ring and its mailboxes. On mlx4 one mailbox, and the numbers in use.
const fn command_pages(family: Family) -> u64 {
    match family {
        Family::Mlx4 => 2,
        Family::Mlx5 => (1 + COMMAND_SLOTS * MAILBOX_PAGES) as u64,
    }
}

/// The pages that a command borrows to list `listed` pages after `context` bytes.
const fn borrowed_mailboxes(family: Family, context: u64, listed: u64) -> u64 {
    let needed = (context + 8 * listed).div_ceil(MAILBOX_PAGE_PAYLOAD);
    match family {
        Family::Mlx5 if needed > MAILBOX_PAGES as u64 => needed,
        _ => 0,
    }
}

/// Both rings of a pair, and then their doorbell record.
pub(crate) const fn pair_ring_bytes(send: &SendGeometry, recv: &RecvGeometry) -> usize {
    recv.ring_bytes as usize + send.ring_bytes as usize + RECORD
}

/// The shadow entries of both rings.
pub(crate) const fn shadow_ring_bytes(send: &SendGeometry, recv: &RecvGeometry) -> usize {
    SHADOW_ENTRY * send.ring_entries as usize + RECV_SHADOW_ENTRY * recv.ring_entries as usize
}

/// The most pages held at once while creating a pair on a CQ that exists.
pub(crate) const fn pair_pages(family: Family, Grant { send, recv, .. }: &Grant) -> u64 {
    let listed = pages(send.ring_bytes as u64 + recv.ring_bytes as u64);
    pages(pair_ring_bytes(send, recv) as u64)
        + pages((HEADER + shadow_ring_bytes(send, recv)) as u64)
        + borrowed_mailboxes(family, CONTEXT_BYTES, listed)
}

/// The most pages held at once while creating a CQ for one pair, and then the pair.
pub(crate) const fn link_pages(family: Family, grant: &Grant) -> u64 {
    let (cq_ring, pair) = (pages(grant.cq.ring_bytes as u64), pair_pages(family, grant));
    let cq_record_and_state = 2;
    cq_ring + cq_record_and_state + max(pair, borrowed_mailboxes(family, CONTEXT_BYTES, cq_ring))
}

/// `count` items of `size` bytes, each on cache lines of its own, and a stack of their addresses.
pub(crate) const fn pool_bytes(count: usize, size: usize) -> usize {
    let each = size.next_multiple_of(64) + size_of::<usize>();
    count.saturating_mul(each).saturating_add(POOL_HEADER)
}

/// The bytes that a pair with its own CQ takes, and a pool of `count` buffers of `size` bytes.
pub(crate) const fn link_and_pool(limits: Limits, grant: &Grant, count: u32, size: usize) -> u64 {
    let pool = pool_bytes(count as usize, size) as u64;
    (link_pages(limits.family(), grant) + pages(pool)) * PAGE as u64
}

/// The pages that an mlx5 command borrows to give the firmware `count` pages.
pub(crate) const fn giving_mailboxes(count: u64) -> u64 {
    borrowed_mailboxes(Family::Mlx5, 0, count)
}

/// The pages that a card's firmware asks for.
#[derive(Clone, Copy)]
struct Demand {
    family: Family,
    startup: u64,
    later: u64,
    host: u64,
}

impl Demand {
    const fn of(limits: Limits) -> Self {
        let (startup, later, host) = match limits {
            Limits::Mlx4(card) => (card.firmware_pages, 0, 0),
            Limits::Mlx5(card) => (card.firmware_pages, card.later_pages, card.host_pages),
        };
        Self {
            family: limits.family(),
            startup: startup as u64,
            later: later as u64,
            host: host as u64,
        }
    }

    /// As far as it is known while the card is being opened.
    const fn at_bring_up(family: Family, startup: u64, host: u64) -> Self {
        let later = match family {
            Family::Mlx4 => 0,
            Family::Mlx5 => reserved_pages(startup),
        };
        Self {
            family,
            startup,
            later,
            host,
        }
    }

    /// The least static memory that holds the open card, a domain, and `extra` pages more.
    const fn with_domain_and(self, extra: u64) -> u64 {
        let Self {
            family,
            startup,
            later,
            host,
        } = self;
        // The reserve keeps its mailboxes for good. A larger request borrows the rest, at the
        // first domain.
        let kept = giving_mailboxes(min(later, reserved_pages(startup)));
        let extra = REGISTRY_PAGES + DOMAIN_PAGES + max(extra, giving_mailboxes(later) - kept);
        // A BlueField's host is served last of all, in a command of its own.
        let running = EVENT_PAGES + later + kept + host + max(extra, giving_mailboxes(host));
        let starting = borrowed_mailboxes(family, 0, startup);
        total_for(
            family,
            command_pages(family) + startup + max(running, starting),
        )
    }
}

/// The static memory, in bytes, that brings a card up with one protection domain.
pub const fn card_memory(limits: Limits) -> u64 {
    Demand::of(limits).with_domain_and(0)
}

pub(crate) const fn card_and_domain(family: Family, firmware_pages: u64) -> u64 {
    Demand::at_bring_up(family, firmware_pages, 0).with_domain_and(0)
}

pub(crate) const fn card_host_and_domain(firmware_pages: u64, host_pages: u64) -> u64 {
    Demand::at_bring_up(Family::Mlx5, firmware_pages, host_pages).with_domain_and(0)
}

/// The static memory, in bytes, that holds a card, one protection domain, and the granted pair
/// with its own CQ. Buffers and regions come on top.
pub const fn static_memory(limits: Limits, grant: &Grant) -> u64 {
    Demand::of(limits).with_domain_and(link_pages(limits.family(), grant))
}
