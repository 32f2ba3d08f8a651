//! One shard, as `pgweave check` has found it.

use std::sync::Arc;

use tokio_postgres::Client;

use super::identity::Identity;
use crate::audit::AuditedShard;
use crate::backend::Endpoint;
use crate::inspect::ServerFacts;

/// A shard that answered.
pub struct CheckedShard {
    pub endpoint: Arc<Endpoint>,
    pub client: Client,
    pub server: ServerFacts,
    pub identity: Option<Identity>,
}

impl CheckedShard {
    pub fn name(&self) -> &str {
        self.endpoint.name()
    }

    pub fn audited(&self) -> Option<AuditedShard<'_>> {
        Some(AuditedShard { id: self.identity.as_ref()?.id()?, name: self.name(), client: &self.client })
    }
}
