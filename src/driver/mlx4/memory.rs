//! Memory keys.

use super::Mlx4;
use super::layout::mpt;
use super::opcodes::{HW2SW_MPT, SW2HW_MPT};
use crate::platform::Platform;
use crate::verbs::backend::KeySpec;
use crate::verbs::types::{Access, Error, LocalKey};

/// The status of an entry that is being handed to the card.
const OWNED_BY_SOFTWARE: u32 = 0xf;
/// A key is its entry's `mem_key`, rotated by this.
const ROTATION: u32 = 8;

impl<P: Platform> Mlx4<P> {
    fn key_mask(&self) -> u32 {
        self.card.capabilities.keys.end - 1
    }

    pub(super) async fn create_key(&self, spec: &KeySpec) -> Result<LocalKey, Error> {
        // The card looks up a key by its low bits, and compares the rest.
        let tag = self.attachment.platform().entropy() as u32 & !self.key_mask();
        let keys = &self.card.objects.keys;
        let number = keys.take(&|_| true)?;
        let translated = self.card.contexts.translations.of_key(number, spec);
        let (pages, log_page) = keys.settle(number, translated)?;
        let created = self.commands().run(SW2HW_MPT, number, |input| {
            input.set(&[
                (mpt::status, OWNED_BY_SOFTWARE),
                (mpt::mio, 1),
                (mpt::region, 1),
                (mpt::lr, 1),
                (mpt::lw, 1),
                (mpt::rr, spec.access.allows(Access::READ).into()),
                (mpt::rw, spec.access.allows(Access::WRITE).into()),
                (mpt::a, spec.access.allows(Access::ATOMIC).into()),
                (mpt::mem_key, tag | number),
                (mpt::pd, spec.domain.0),
                (mpt::mtt_addr_l, pages.0),
                (mpt::entity_size, log_page),
            ]);
            input.set_wide(mpt::start, spec.address);
            input.set_wide(mpt::length, spec.len);
        });
        keys.settle(number, created.await)?;
        Ok(LocalKey((tag | number).rotate_left(ROTATION)))
    }

    pub(super) async fn destroy_key(&self, key: LocalKey) -> Result<(), Error> {
        let number = key.0.rotate_right(ROTATION) & self.key_mask();
        self.commands().order(HW2SW_MPT, number).await?;
        self.card.objects.keys.free(number);
        Ok(())
    }
}
