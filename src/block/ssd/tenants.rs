//! The namespaces that are in use. Each is looked up at first, and again after every reset.

use super::admin::{Admin, Reply};
use super::command::{AdminCommand, Status};
use super::identify::Format;
use super::{NamespaceFault, SsdError};
use crate::platform::Registers;
use crate::{Array, Error};

/// A namespace that is in use.
#[derive(Clone, Copy)]
pub(super) struct Tenant {
    id: u32,
    /// What it first turned out to be.
    format: Option<Result<Format, SsdError>>,
    /// It has been looked at since the last reset.
    is_checked: bool,
}

#[derive(Default)]
pub(super) struct Tenants {
    /// One for each namespace that the settings allow, once the drive is started.
    pub(super) places: Option<Array<Option<Tenant>>>,
    /// What Identify Namespace said, while the descriptors are fetched.
    half_found: Option<Result<Format, SsdError>>,
}

impl Tenants {
    fn places(&mut self) -> &mut [Option<Tenant>] {
        self.places.as_deref_mut().unwrap_or_default()
    }

    /// Takes a place for a namespace, which is then looked up.
    pub(super) fn admit(&mut self, id: u32) -> Result<usize, Error> {
        let places = self.places();
        if places.iter().flatten().any(|tenant| tenant.id == id) {
            return Err(Error::Busy("the namespace is in use already"));
        }
        let place = (places.iter().position(Option::is_none))
            .ok_or(Error::exhausted("the namespaces in use", places.len()))?;
        places[place] = Some(Tenant {
            id,
            format: None,
            is_checked: false,
        });
        Ok(place)
    }

    pub(super) fn format(&self, place: usize) -> Option<Result<Format, SsdError>> {
        self.places.as_ref()?[place]?.format
    }

    pub(super) fn dismiss(&mut self, place: usize) {
        self.places()[place] = None;
    }

    /// Has each looked up again.
    pub(super) fn doubt(&mut self) {
        for tenant in self.places().iter_mut().flatten() {
            tenant.is_checked = false;
        }
    }

    /// The id of one that must be looked up.
    pub(super) fn unchecked(&mut self) -> Option<u32> {
        let mut tenants = self.places().iter().flatten();
        Some(tenants.find(|tenant| !tenant.is_checked)?.id)
    }

    /// Returns the command that must come next, if one must.
    pub(super) fn on_namespace(
        &mut self,
        id: u32,
        reply: Reply,
        admin: &Admin<impl Registers>,
    ) -> Result<Option<AdminCommand>, SsdError> {
        let fault = NamespaceFault::Absent;
        let found = match reply.status {
            Status::INVALID_NAMESPACE | Status::INVALID_COMMAND_SET => {
                Err(SsdError::Namespace { id, fault })
            }
            _ => (reply.result()).and_then(|_| admin.data().namespace(id)),
        };
        // Older drives may hang on a kind of Identify that they do not know.
        if admin.limits.version >= (1, 3) || admin.limits.has_command_sets {
            self.half_found = Some(found);
            return Ok(Some(AdminCommand::IdentifyDescriptors(id)));
        }
        self.on_found(id, found).map(|()| None)
    }

    pub(super) fn on_descriptors(
        &mut self,
        id: u32,
        reply: Reply,
        admin: &Admin<impl Registers>,
    ) -> Result<(), SsdError> {
        let listed = match reply.status {
            // Some drives lack the list. One with several command sets may not: it names the set.
            Status::INVALID_OPCODE | Status::INVALID_FIELD | Status::INVALID_NAMESPACE
                if !admin.limits.has_command_sets =>
            {
                Ok(Default::default())
            }
            _ => (reply.result()).and_then(|_| admin.data().descriptors(id)),
        };
        let half_found = self
            .half_found
            .take()
            .expect("Identify Namespace comes first");
        let found = match (half_found, listed) {
            // Another command set explains whatever else is amiss.
            (_, Err(error @ SsdError::Namespace { .. })) | (Err(error), _) | (_, Err(error)) => {
                Err(error)
            }
            (Ok(format), Ok(listed)) => Ok(format.with(listed)),
        };
        self.on_found(id, found)
    }

    fn on_found(&mut self, id: u32, found: Result<Format, SsdError>) -> Result<(), SsdError> {
        let Some(tenant) = self.places().iter_mut().flatten().find(|it| it.id == id) else {
            return Ok(());
        };
        match (tenant.format.get_or_insert(found), found) {
            (Err(_), _) => {}
            (Ok(known), Ok(found)) if known.is_same_namespace(&found) => {}
            (Ok(_), Err(error @ SsdError::Command { .. })) => return Err(error),
            (Ok(_), _) => return Err(SsdError::Changed("a namespace")),
        }
        tenant.is_checked = true;
        Ok(())
    }
}
