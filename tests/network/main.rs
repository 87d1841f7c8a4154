//! The interface and the connection manager, between modelled cards of each family.

mod abandoned;
mod bluefield;
mod cable;
mod connections;
mod crowds;
mod dhcp;
mod dual_stack;
mod foreign;
mod forged;
mod groups;
mod ipv6;
mod lan;
mod management;
mod moves;
mod reachable;
mod resets;
mod timers;
mod two_ports;
mod udp;
mod unreliable;

/// Makes a test of each generic function for each family.
macro_rules! on_both_families {
    ($($name:ident),* $(,)?) => {
        mod mlx4 {
            $(#[test] fn $name() { super::$name::<bluebell::Mlx4<bluebell_sim::Board>>() })*
        }
        mod mlx5 {
            $(#[test] fn $name() { super::$name::<bluebell::Mlx5<bluebell_sim::Board>>() })*
        }
    };
}
use on_both_families;
