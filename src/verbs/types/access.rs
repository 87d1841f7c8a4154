//! Rights to registered memory, and the keys that name it.

use core::ops::BitOr;

/// The key by which our own requests name memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LocalKey(pub(crate) u32);

/// What peers may do to a region. Combine rights with `|`.
#[doc(alias = "ibv_access_flags")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
pub struct Access(u8);

impl Access {
    /// Nothing: only our own posts reach the region.
    pub const LOCAL: Self = Self(0);
    /// RDMA READ.
    pub const READ: Self = Self(1);
    /// RDMA WRITE.
    pub const WRITE: Self = Self(2);
    /// Fetch-and-add and compare-and-swap.
    pub const ATOMIC: Self = Self(4);
    /// All three.
    pub const ALL: Self = Self(7);

    /// Whether it has every right in `other`.
    pub const fn allows(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The key by which a peer names an exposed region.
#[doc(alias = "rkey")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, defmt::Format)]
pub struct RemoteKey(pub u32);

/// A place in an exposed region, as a peer names it.
#[doc(alias = "remote_addr")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
pub struct Remote {
    /// The address on the wire.
    pub address: u64,
    /// The region's key.
    pub key: RemoteKey,
}

impl Remote {
    /// The length of [`Self::to_be_bytes`].
    pub const BYTES: usize = 12;

    /// The address and then the key, both big-endian, to tell a peer in private data or a message.
    ///
    /// ```
    /// use bluebell::{Remote, RemoteKey};
    ///
    /// let remote = Remote { address: 0x0102_0304_0506_0708, key: RemoteKey(0x090a_0b0c) };
    /// assert_eq!(remote.to_be_bytes(), [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]);
    /// assert_eq!(Remote::from_be_bytes(remote.to_be_bytes()), remote);
    /// ```
    pub const fn to_be_bytes(self) -> [u8; Self::BYTES] {
        let wide = (self.address as u128) << u32::BITS | self.key.0 as u128;
        let [_, _, _, _, bytes @ ..] = wide.to_be_bytes();
        bytes
    }

    /// The reverse of [`Self::to_be_bytes`].
    pub const fn from_be_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let [address @ .., a, b, c, d] = bytes;
        Self {
            address: u64::from_be_bytes(address),
            key: RemoteKey(u32::from_be_bytes([a, b, c, d])),
        }
    }

    /// The place `bytes` further on.
    #[inline(always)]
    #[must_use]
    pub const fn offset(self, bytes: u64) -> Self {
        Self {
            address: self.address.wrapping_add(bytes),
            key: self.key,
        }
    }
}
