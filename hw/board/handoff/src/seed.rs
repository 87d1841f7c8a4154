//! The secret that keys are drawn from where the processor has no generator.

use core::hash::Hasher;

/// The best source that went into a seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum SeedSource {
    /// UEFI's random number generator.
    Uefi,
    /// The one that Arm's secure firmware offers, as SMCCC's TRNG.
    SecureFirmware,
    /// Only the jitter of a timer, of which nobody can say how hard it is to guess.
    Jitter,
}

/// Where a machine may have entropy.
pub trait Entropy {
    /// Bytes from UEFI's generator, if it has one that works.
    fn uefi(&mut self) -> Option<[u8; 16]>;

    /// Calls Arm's secure firmware, if the machine has any, and returns the first four registers.
    fn secure_call(&mut self, function: u32, argument: u64) -> Option<[u64; 4]>;

    /// Does some work whose time varies, and reads the cycle counter.
    fn jitter(&mut self) -> u64;

    /// The time of day, and UEFI's count of boots. They are no secret, but do not repeat.
    fn boot_marks(&mut self) -> [u64; 2];

    /// A seed that differs from boot to boot, as long as any one source does.
    #[expect(deprecated, reason = "its successor is in `std`, and takes no key")]
    fn seed(&mut self) -> ([u8; 16], SeedSource) {
        /// 128 bits, if each has a sixty-fourth of one.
        const JITTER_SAMPLES: usize = 8192;
        let is_alive = |bytes: &[u8; 16]| bytes.iter().any(|&byte| byte != bytes[0]);
        let mut pool = core::hash::SipHasher::new();
        let source = if let Some(bytes) = self.uefi().filter(is_alive) {
            pool.write(&bytes);
            SeedSource::Uefi
        } else if let Some(bytes) = trng(self).filter(is_alive) {
            pool.write(&bytes);
            SeedSource::SecureFirmware
        } else {
            (0..JITTER_SAMPLES).for_each(|_| pool.write_u64(self.jitter()));
            SeedSource::Jitter
        };
        // Even a generator may start from the same state at each boot.
        pool.write_u64(self.jitter());
        for mark in self.boot_marks() {
            pool.write_u64(mark);
        }
        let low = pool.finish();
        pool.write_u8(0);
        let seed = u128::from(pool.finish()) << 64 | u128::from(low);
        (seed.to_le_bytes(), source)
    }
}

/// Old firmware may not survive a call that it does not know, so each is first asked about.
fn trng(machine: &mut (impl Entropy + ?Sized)) -> Option<[u8; 16]> {
    const PSCI_VERSION: u32 = 0x8400_0000;
    const PSCI_FEATURES: u32 = 0x8400_000a;
    const SMCCC_VERSION: u32 = 0x8000_0000;
    const TRNG_VERSION: u32 = 0x8400_0050;
    const TRNG_RND64: u32 = 0xc400_0053;
    const NO_ENTROPY_YET: i32 = -3;
    const TRIES: usize = 1000;
    for (function, argument, least) in [
        (PSCI_VERSION, 0, 0x1_0000),
        (PSCI_FEATURES, SMCCC_VERSION.into(), 0),
        (SMCCC_VERSION, 0, 0x1_0001),
        (TRNG_VERSION, 0, 0x1_0000),
    ] {
        if (machine.secure_call(function, argument)?[0] as i32) < least {
            return None;
        }
    }
    let [status, _, high, low] = (0..TRIES)
        .map_while(|_| machine.secure_call(TRNG_RND64, u128::BITS.into()))
        .find(|answer| answer[0] as i32 != NO_ENTROPY_YET)?;
    (status as i32 == 0).then(|| (u128::from(high) << 64 | u128::from(low)).to_le_bytes())
}
