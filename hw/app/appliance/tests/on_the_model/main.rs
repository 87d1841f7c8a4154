//! The appliance on one modelled card, and its clients on another.

/// Runs each test on both families.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn mlx4() {
                super::$test::<bluebell::ConnectX<bluebell_sim::Board>>("connectx3-pro");
            }

            #[test]
            fn mlx5() {
                super::$test::<bluebell::ConnectX<bluebell_sim::Board>>("connectx5");
            }
        }
    )*};
}

mod cores;
mod dhcp_server;
mod initiator;
mod machine;
mod network;
mod recovery;
mod rig;
mod services;
mod ssds;
mod start;
