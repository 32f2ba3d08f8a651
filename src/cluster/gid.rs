//! The name of a prepared transaction. It is a stored format: recovery in every later release reads it.

use std::fmt;

use super::Cluster;
use crate::backend::Credential;
use crate::placement::ShardId;

/// `pgweave:CLUSTER:COORDINATOR:BACKEND:PROXY:HASH`. Each shard appends `:SHARD`, since shards may share a server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gid {
    text: String,
    pub coordinator: ShardId,
    /// The process id of the backend on the commit coordinator, whose commit decides the outcome.
    pub backend: i32,
    pub proxy: i32,
}

const HASH_LENGTH: usize = 32;

impl Gid {
    /// A new gid, and the token that `pgweave.decide` needs in order to commit it.
    pub fn new(cluster: &Cluster, coordinator: ShardId, backend: i32) -> (Self, Credential) {
        let token = Credential::random();
        let hash = token.digest();
        let text =
            format!("pgweave:{}:{}:{backend}:{}:{}", cluster.id, coordinator.0, cluster.proxy, &hash[..HASH_LENGTH]);
        (Self { text, coordinator, backend, proxy: cluster.proxy }, token)
    }

    /// `None` for a name that this cluster did not make.
    pub fn parse(name: &str, cluster_id: &str) -> Option<Self> {
        let parts: Vec<&str> = name.split(':').collect();
        let (["pgweave", cluster, coordinator, backend, proxy, hash]
        | ["pgweave", cluster, coordinator, backend, proxy, hash, _]) = parts[..]
        else {
            return None;
        };
        let ours = cluster == cluster_id && hash.len() == HASH_LENGTH;
        let (coordinator, backend, proxy) =
            (ShardId(coordinator.parse().ok()?), backend.parse().ok()?, proxy.parse().ok()?);
        ours.then(|| Self { text: parts[..6].join(":"), coordinator, backend, proxy })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn prefix(&self) -> &str {
        &self.text[..self.text.len() - HASH_LENGTH]
    }

    pub fn on(&self, shard: ShardId) -> String {
        format!("{}:{}", self.text, shard.0)
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

pub(super) fn random_hex() -> String {
    format!("{:032x}", rand::random::<u128>())
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = "pgweave:00ff:2:4711:99:0123456789abcdef0123456789abcdef:3";

    #[test]
    fn format_one_is_read() {
        let gid = Gid::parse(STORED, "00ff").unwrap();
        assert_eq!((gid.coordinator, gid.backend, gid.proxy), (ShardId(2), 4711, 99));
        assert_eq!(gid.on(ShardId(3)), STORED);
    }

    #[test]
    fn other_names_are_not_ours() {
        assert_eq!(Gid::parse(STORED, "00fe"), None);
        assert_eq!(Gid::parse("pgweave:00ff:mine", "00ff"), None);
    }
}
