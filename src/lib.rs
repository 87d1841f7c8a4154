//! A `no_std`, heap-free, poll-mode RDMA datapath for ConnectX cards.

#![no_std]
