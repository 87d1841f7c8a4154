//! The connection manager: listen, accept, reject, connect and disconnect, as Linux's RDMA CM does
//! for `RDMA_PS_TCP`.
//!
//! It belongs to one core. Its handles borrow the [`Manager`], which must be polled often.
//!
//! ```
//! use bluebell::cm::{Failure, Manager, Offer};
//! use bluebell::{Driver, Pair, Rc, yield_now};
//!
//! async fn greet<D: Driver>(cm: &Manager<'_, D>, pair: &mut Pair<D, Rc, 64>) -> Result<(), Failure> {
//!     let listener = cm.listen(7000)?;
//!     loop {
//!         cm.poll()?;
//!         match listener.incoming() {
//!             Some(incoming) if incoming.private_data().starts_with(b"hello") => {
//!                 let session = incoming.accept(pair, Offer::new(b"welcome")).await?;
//!                 return Ok(session.disconnect().await?);
//!             }
//!             Some(incoming) => incoming.reject(b"say hello")?,
//!             None => yield_now().await,
//!         }
//!     }
//! }
//! ```

#![forbid(unsafe_code)]

mod connect;
mod datagram;
mod failure;
mod listener;
mod manager;
mod offer;
mod reason;
mod receive;
mod session;
mod table;
mod wire;

pub use failure::{Failure, Rejection};
pub use listener::{Incoming, Listener};
pub use manager::{Manager, static_memory};
pub use offer::Offer;
pub use reason::Reason;
pub use session::{Session, State};

/// The connections that a manager holds at once, in any state.
pub const MOST_CONNECTIONS: usize = 256;
