//! The two families of cards, and the PCI device ids of each.

/// Which back end drives a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub enum Family {
    /// ConnectX-3 and ConnectX-3 Pro, which [`Mlx4`](crate::Mlx4) drives.
    Mlx4,
    /// ConnectX-4 and later, which [`Mlx5`](crate::Mlx5) drives.
    Mlx5,
}

impl Family {
    /// The PCI vendor id of every card.
    pub const VENDOR_ID: u16 = 0x15b3;

    /// The family of a network function, by its PCI device id. The vendor's bridges and management
    /// functions have none. Nor have mlx4's virtual functions, which need their host's driver for
    /// every command.
    pub const fn of(device_id: u16) -> Option<Self> {
        match Self::of_physical(device_id) {
            None => match Self::of_virtual(device_id) {
                Some(Self::Mlx4) => None,
                family => family,
            },
            family => family,
        }
    }

    /// Whether a function with this PCI device id is a virtual function.
    pub const fn is_virtual_function(device_id: u16) -> bool {
        Self::of_virtual(device_id).is_some()
    }

    const fn of_physical(device_id: u16) -> Option<Self> {
        match device_id {
            0x6340 | 0x634a | 0x6354 | 0x6732 | 0x673c // ConnectX
            | 0x6368 | 0x6372 | 0x6746 | 0x6750 | 0x675a | 0x6764 // ConnectX EN
            | 0x676e // ConnectX-2
            | 0x1003 // ConnectX-3
            | 0x1005..=0x1010 // ConnectX-3 Pro, which is 0x1007, and their relatives
            => Some(Self::Mlx4),
            0x1011 // Connect-IB
            | 0x1013 // ConnectX-4
            | 0x1015 // ConnectX-4 Lx
            | 0x1017 // ConnectX-5
            | 0x1019 // ConnectX-5 Ex
            | 0x101b // ConnectX-6
            | 0x101d // ConnectX-6 Dx
            | 0x101f // ConnectX-6 Lx
            | 0x1021 // ConnectX-7
            | 0x1023 // ConnectX-8
            | 0x1025 // ConnectX-9
            | 0x1027 | 0x2101 // ConnectX-10
            | 0xa2d2 // BlueField
            | 0xa2d6 // BlueField-2
            | 0xa2dc // BlueField-3
            | 0xa2df // BlueField-4
            => Some(Self::Mlx5),
            _ => None,
        }
    }

    pub(crate) const fn of_virtual(device_id: u16) -> Option<Self> {
        match device_id {
            0x1002 // ConnectX-2
            | 0x1004 // ConnectX-3 and ConnectX-3 Pro
            => Some(Self::Mlx4),
            0x1012 // Connect-IB
            | 0x1014 // ConnectX-4
            | 0x1016 // ConnectX-4 Lx
            | 0x1018 // ConnectX-5
            | 0x101a // ConnectX-5 Ex
            | 0x101c // ConnectX-6
            | 0x101e // ConnectX-6 Dx and later
            | 0xa2d3 // BlueField
            => Some(Self::Mlx5),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tables of Linux 6.12 have 25 ids of mlx5, and 27 of mlx4.
    #[test]
    fn every_id_is_of_one_kind() {
        let count = |of: fn(u16) -> Option<Family>, family| {
            (0..=u16::MAX).filter(|&id| of(id) == Some(family)).count()
        };
        let kinds = [Family::of_physical, Family::of_virtual, Family::of];
        assert_eq!(kinds.map(|of| count(of, Family::Mlx5)), [17, 8, 25]);
        assert_eq!(kinds.map(|of| count(of, Family::Mlx4)), [25, 2, 25]);
    }
}
