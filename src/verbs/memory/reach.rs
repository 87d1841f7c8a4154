//! Which memory a queue's requests may name.

use core::hint::cold_path;

use super::Domain;
use super::key::KeyUse;
use crate::dma::Span;
use crate::verbs::types::PostError;

/// The buffers of one static memory, and the regions of one domain.
#[derive(Clone, Copy)]
pub(in crate::verbs) struct Reach<'a> {
    pub(in crate::verbs) memory: &'a Span,
    pub(in crate::verbs) domain: &'a Domain,
}

impl Reach<'_> {
    #[inline(always)]
    pub(super) fn check_buffer(self, buffer: *mut u8) -> Result<(), PostError> {
        if !self.memory.contains(buffer) {
            cold_path();
            return Err(PostError::ForeignBuffer);
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn check_key(self, key: &KeyUse) -> Result<(), PostError> {
        if !key.is_valid_in(self.domain) {
            cold_path();
            return Err(PostError::ForeignRegion);
        }
        Ok(())
    }
}
