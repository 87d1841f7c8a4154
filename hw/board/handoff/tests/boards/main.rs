//! Faults of real boards that QEMU cannot show. Another project's encoder writes their AML.

mod cards;
mod devices;
mod seed;
mod tables;
