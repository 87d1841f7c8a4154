//! Linux's VFIO, by its container and group interface.

mod address_space;
mod config_space;
mod device;
mod group;
mod ioctl;
mod wait;
mod window;

pub(crate) use device::Device;
pub use window::Window;
