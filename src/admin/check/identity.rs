//! Whether each database is the shard that the configuration says it is.

use tokio_postgres::{Client, error::SqlState};

use crate::inspect::Fault;
use crate::placement::ShardId;

/// What a shard stored about itself when it joined its cluster.
pub struct Identity {
    cluster: String,
    id: i32,
    name: String,
}

impl Identity {
    pub async fn read(client: &Client) -> anyhow::Result<Option<Identity>> {
        let query = "SELECT cluster_id::text, shard_id::int, shard_name::text FROM pgweave.identity";
        match client.query_opt(query, &[]).await {
            Ok(Some(row)) => {
                Ok(Some(Identity { cluster: row.try_get(0)?, id: row.try_get(1)?, name: row.try_get(2)? }))
            }
            Ok(None) => Ok(None),
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub fn id(&self) -> Option<ShardId> {
        self.id.try_into().ok().map(ShardId)
    }

    pub fn is_home(&self) -> bool {
        self.id == 0
    }
}

/// If the home shard is among `shards`, it must be first.
pub fn faults(shards: &[(&str, &Identity)], all_answered: bool) -> Vec<Fault> {
    let Some(&(first_name, first)) = shards.first() else { return Vec::new() };
    let mut faults = Vec::new();
    if all_answered && !first.is_home() {
        let problem = "belongs to a cluster whose home shard is not listed";
        faults.push(Fault::new(first_name, problem, "add the home shard to [[shards]]"));
    }
    for &(name, identity) in shards {
        if identity.cluster != first.cluster {
            let problem = format!("belongs to another cluster than shard {first_name}");
            faults.push(Fault::new(name, problem, "correct its `url`, or remove it from [[shards]]"));
        } else if identity.name != name {
            let problem = format!("joined the cluster as shard {}", identity.name);
            faults.push(Fault::new(
                name,
                problem,
                format!("set its `name` to {:?}, or correct its `url`", identity.name),
            ));
        }
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strangers_renamed_shards_and_a_missing_home_are_named() {
        let identity = |cluster: &str, id| Identity { cluster: cluster.into(), id, name: format!("s{id}") };
        let (one, two, stranger) = (identity("a", 1), identity("a", 2), identity("b", 3));
        let found = faults(&[("s1", &one), ("east", &two), ("s3", &stranger)], true);
        assert_eq!(
            found.iter().map(|fault| format!("{} {}", fault.shard, fault.problem)).collect::<Vec<_>>(),
            [
                "s1 belongs to a cluster whose home shard is not listed",
                "east joined the cluster as shard s2",
                "s3 belongs to another cluster than shard s1"
            ]
        );
        assert_eq!(faults(&[("s1", &one)], false), []);
    }
}
