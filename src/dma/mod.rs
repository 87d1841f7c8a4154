//! Static memory, who owns each page of it, and the devices that can reach it.
//!
//! The types here stand in for a heap: [`Array`] for a boxed slice, `Shared` for `Arc`, and
//! [`Pool`] for a slab. A device joins through an `Attachment`, and the pages that it has been told
//! of are `Lent`, so that they cannot be freed under it.

mod array;
mod attachment;
mod block;
mod buffer;
mod devices;
mod lock;
mod mapping;
mod memory;
mod page_map;
mod pages;
mod pool;
mod pool_header;
mod shared;
mod span;
mod tree;

pub use array::Array;
pub use block::Block;
pub use buffer::Buffer;
pub use memory::{Dma, Memory, MemoryError};
pub use pool::{LocalPool, Pool, Pooled};

pub(crate) use attachment::{Attachment, Occasion, RESET, Resetter};
pub(crate) use block::LentBlock;
pub(crate) use devices::Epoch;
pub(crate) use lock::{Guard, Lock};
pub(crate) use mapping::Mapping;
pub(crate) use page_map::Reserve;
pub(crate) use pages::Lent;
use pages::Pages;
pub(crate) use pool::{Handle, ITEM_ALIGN};
pub(crate) use pool_header::return_to_pool;
pub(crate) use shared::Shared;
pub(crate) use span::Span;
pub(crate) use tree::{Links, Member, SharedTree};

/// Bytes in a kibibyte.
pub const KIB: usize = 1 << 10;
/// Bytes in a mebibyte.
pub const MIB: usize = 1 << 20;
