//! The back ends: each family's commands and ring formats, and the driver that picks one.
//!
//! Neither family knows the other. What they share is in `common`.

mod common;
#[cfg(all(feature = "mlx4", feature = "mlx5"))]
mod connectx;
#[cfg(feature = "mlx4")]
mod mlx4;
#[cfg(feature = "mlx5")]
mod mlx5;

#[cfg(all(feature = "mlx4", feature = "mlx5"))]
pub use connectx::ConnectX;
#[cfg(feature = "mlx4")]
pub use mlx4::Mlx4;
#[cfg(feature = "mlx5")]
pub use mlx5::Mlx5;

/// The driver for any card that this build has a back end for.
#[cfg(all(feature = "mlx4", not(feature = "mlx5")))]
pub type ConnectX<P> = Mlx4<P>;
/// The driver for any card that this build has a back end for.
#[cfg(all(feature = "mlx5", not(feature = "mlx4")))]
pub type ConnectX<P> = Mlx5<P>;
