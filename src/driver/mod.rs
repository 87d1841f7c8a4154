//! The back ends: each family's commands and ring formats, and the driver that picks one.
//!
//! Neither family knows the other. What they share is in `common`.

pub(crate) mod common;
mod connectx;
mod mlx4;
mod mlx5;

pub use connectx::ConnectX;
pub use mlx4::Mlx4;
pub use mlx5::Mlx5;
