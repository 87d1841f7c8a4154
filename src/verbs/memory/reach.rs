//! Which memory a queue's requests may name.

use super::Domain;
use super::key::KeyUse;
use crate::dma::Span;
use crate::verbs::types::{PostError, reject_if};

/// The buffers of one static memory, and the regions of one domain.
#[derive(Clone, Copy)]
pub(in crate::verbs) struct Reach<'a> {
    pub(in crate::verbs) memory: &'a Span,
    pub(in crate::verbs) domain: &'a Domain,
}

impl Reach<'_> {
    #[inline(always)]
    pub(super) fn check_buffer(self, buffer: *mut u8) -> Result<(), PostError> {
        reject_if(!self.memory.contains(buffer), PostError::ForeignBuffer)
    }

    #[inline(always)]
    pub(super) fn check_key(self, key: &KeyUse) -> Result<(), PostError> {
        reject_if(!key.is_valid_in(self.domain), PostError::ForeignRegion)
    }
}
