//! Who a drive says that it is.

use core::fmt;

/// One of a drive's strings. The drive pads it, and may put any bytes in it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Text<const N: usize> {
    bytes: [u8; N],
    len: u8,
}

impl<const N: usize> Text<N> {
    fn new(raw: [u8; N]) -> Self {
        let is_text = |byte: &u8| !matches!(byte, b' ' | 0);
        let start = raw.iter().position(is_text).unwrap_or(0);
        let end = raw.iter().rposition(is_text).map_or(0, |last| last + 1);
        let mut bytes = [0; N];
        for (to, &from) in bytes.iter_mut().zip(&raw[start..end]) {
            *to = if matches!(from, b' '..=b'~') {
                from
            } else {
                b'?'
            };
        }
        Self {
            bytes,
            len: (end - start) as u8,
        }
    }

    fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.len.into()]).unwrap_or_default()
    }
}

/// A drive's names. Each is printable ASCII without its padding, and has `?` for any other byte.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Identity {
    vendor_id: u16,
    serial: Text<20>,
    model: Text<40>,
    firmware: Text<8>,
}

/// The identifiers that a drive gives a namespace. Zero means none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Identifiers {
    pub(super) nguid: u128,
    pub(super) eui64: u64,
    pub(super) uuid: u128,
}

impl Identity {
    pub(super) fn new(vendor: u16, serial: [u8; 20], model: [u8; 40], firmware: [u8; 8]) -> Self {
        Self {
            vendor_id: vendor,
            serial: Text::new(serial),
            model: Text::new(model),
            firmware: Text::new(firmware),
        }
    }

    /// Its maker's PCI vendor id.
    pub fn vendor_id(&self) -> u16 {
        self.vendor_id
    }

    /// Its serial number, as `nvme list` shows it.
    pub fn serial(&self) -> &str {
        self.serial.as_str()
    }

    /// Its model number.
    pub fn model(&self) -> &str {
        self.model.as_str()
    }

    /// The revision of its firmware, when it was opened.
    pub fn firmware(&self) -> &str {
        self.firmware.as_str()
    }

    /// A reset may start new firmware.
    pub(super) fn is_same_drive(&self, other: &Self) -> bool {
        (self.vendor_id, self.serial, self.model) == (other.vendor_id, other.serial, other.model)
    }

    /// The name by which hosts know a namespace. **It must be the same in every release.**
    ///
    /// It is 128-bit FNV-1a, with the high half then folded into the low, which FNV mixes poorly.
    pub(super) fn digest(&self, namespace: u32, identifiers: &Identifiers) -> u128 {
        const BASIS: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
        const PRIME: u128 = 1 << 88 | 0x13b;
        let Identifiers { nguid, eui64, uuid } = *identifiers;
        // New firmware may add a UUID to the older identifiers, which must not rename the disk.
        let uuid = if nguid == 0 && eui64 == 0 { uuid } else { 0 };
        let fields: [&[u8]; _] = [
            &self.vendor_id.to_be_bytes(),
            &self.model.bytes,
            &self.serial.bytes,
            &namespace.to_be_bytes(),
            &nguid.to_be_bytes(),
            &eui64.to_be_bytes(),
            &uuid.to_be_bytes(),
        ];
        let mix = |hash: u128, &byte: &u8| (hash ^ u128::from(byte)).wrapping_mul(PRIME);
        let hash = fields.into_iter().flatten().fold(BASIS, mix);
        hash ^ hash >> 64
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (model, serial, firmware) = (self.model(), self.serial(), self.firmware());
        write!(f, "{model}, serial {serial}, firmware {firmware}")
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Identity({self})")
    }
}

impl defmt::Format for Identity {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::Display2Format(self).format(f);
    }
}
