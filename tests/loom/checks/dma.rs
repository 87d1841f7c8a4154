//! What the private files that `ssd` and `target` compile import from the library's `dma`.

#[allow(dead_code, reason = "the library uses the rest")]
#[path = "../../../src/dma/lock.rs"]
mod lock;

pub(crate) use std::rc::Rc as Shared;

pub(crate) use lock::Lock;
