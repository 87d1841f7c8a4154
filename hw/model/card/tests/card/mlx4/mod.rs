//! The mlx4 family, with a minimal driver of its own.

mod bring_up;
mod driver;
mod frames;
mod ports;
mod queues;
mod send_ring;
mod traffic;
mod user_space;
