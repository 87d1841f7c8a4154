//! VFIO's requests.

use std::ffi::c_void;
use std::os::fd::AsFd;
use std::ptr;

use rustix::io::Result;
use rustix::ioctl::{Ioctl, IoctlOutput, Opcode, opcode};
use vfio_bindings::bindings::vfio::{VFIO_BASE, VFIO_TYPE};

/// Each request's number, counting from `VFIO_BASE`.
#[derive(Clone, Copy)]
pub(super) enum Request {
    SetIommu = 2,
    GroupSetContainer = 4,
    GroupGetDeviceFd = 6,
    DeviceGetRegionInfo = 8,
    DeviceReset = 11,
    IommuMapDma = 13,
    IommuUnmapDma = 14,
}

impl Request {
    /// Makes a request whose argument is a number.
    ///
    /// # Safety
    ///
    /// As for [`Self::with_pointer`].
    pub(super) unsafe fn with_number(self, file: impl AsFd, number: u32) -> Result<i32> {
        // SAFETY: the caller's promise.
        unsafe { self.with_pointer(file, ptr::without_provenance_mut::<()>(number as usize)) }
    }

    /// # Safety
    ///
    /// The request is one that `file` takes, with this argument, and its effect is sound.
    pub(super) unsafe fn with_pointer<T>(self, file: impl AsFd, argument: *mut T) -> Result<i32> {
        // SAFETY: the caller's promise.
        unsafe { rustix::ioctl::ioctl(file, Call(self, argument.cast())) }
    }
}

struct Call(Request, *mut c_void);

// SAFETY: `with_pointer`'s caller vouches for the argument, and the output is only the status.
unsafe impl Ioctl for Call {
    type Output = i32;

    const IS_MUTATING: bool = true;

    fn opcode(&self) -> Opcode {
        opcode::none(VFIO_TYPE, VFIO_BASE as u8 + self.0 as u8)
    }

    fn as_ptr(&mut self) -> *mut c_void {
        self.1
    }

    unsafe fn output_from_ptr(status: IoctlOutput, _: *mut c_void) -> Result<i32> {
        Ok(status)
    }
}
