//! Memory keys.

use super::command::Commands;
use super::layout::{create_mkey, mkc};
use super::opcodes::{CREATE_MKEY, DESTROY_MKEY};
use crate::driver::common::context::PageList;
use crate::platform::Platform;
use crate::verbs::backend::{Fallible, KeySpec};
use crate::verbs::types::{Access, Error, LocalKey};

/// The key translates through a list of pages.
const MTT: u32 = 1;
const ANY_PAIR: u32 = 0xff_ffff;

impl<P: Platform> Commands<'_, P> {
    pub(super) async fn create_key(self, spec: &KeySpec) -> Result<LocalKey, Error> {
        let PageList {
            first,
            log_page,
            pages,
        } = PageList::of(spec)?;
        // The list is counted in pairs.
        let octwords = pages.div_ceil(2);
        // The card picks the key's upper 24 bits, and we the rest.
        let variant = self.attachment.platform().entropy() as u8;

        let command = CREATE_MKEY.listing(2 * octwords);
        let created = self.run(command, |input| {
            input.set(&[
                (mkc::access_mode_1_0, MTT),
                (mkc::pd, spec.domain.0),
                (mkc::qpn, ANY_PAIR),
                (mkc::mkey_7_0, variant.into()),
                (mkc::lr, 1),
                (mkc::lw, 1),
                (mkc::rr, spec.access.allows(Access::READ).into()),
                (mkc::rw, spec.access.allows(Access::WRITE).into()),
                (mkc::a, spec.access.allows(Access::ATOMIC).into()),
                (mkc::log_page_size, log_page),
                (mkc::translations_octword_size, octwords as u32),
                (
                    create_mkey::translations_octword_actual_size,
                    octwords as u32,
                ),
            ]);
            input.set_wide(mkc::start_addr, 0, spec.address);
            input.set_wide(mkc::len, 0, spec.len);
            input.set_pages(first, 1 << log_page, pages);
        });
        created
            .create(|index| LocalKey(index << 8 | u32::from(variant)))
            .await
    }

    pub(super) fn destroy_key(self, key: LocalKey) -> impl Fallible {
        self.order_on(DESTROY_MKEY, key.0 >> 8)
    }
}
