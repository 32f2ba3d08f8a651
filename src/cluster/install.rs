//! Creates the schema `pgweave` on one shard, or brings it up to date.
//!
//! Invariant: a shard that is up to date gets no DDL and no write. Any other shard is changed in one transaction.

use sha2::{Digest, Sha256};
use tokio_postgres::Client;

use crate::catalog::{Map, Snapshot};

/// The stored format of the first release.
pub const OLDEST_FORMAT: i32 = 3;
/// The version of everything that this release stores on a shard.
pub const FORMAT: i32 = OLDEST_FORMAT + MIGRATIONS.len() as i32;
const TABLES: &str = include_str!("tables.sql");
/// One entry for each format after the oldest: a script to run before the functions are replaced, and one to run after.
const MIGRATIONS: [(&str, &str); 3] = [
    (include_str!("tables_4.sql"), include_str!("tables_4_after.sql")),
    (include_str!("tables_5.sql"), ""),
    (include_str!("tables_6.sql"), ""),
];
const FUNCTIONS: &str = concat!(
    include_str!("functions.sql"),
    include_str!("stored_catalog.sql"),
    include_str!("commit.sql"),
    include_str!("queues.sql"),
    include_str!("../integrity/reference.sql"),
    include_str!("../integrity/guard.sql"),
    include_str!("../integrity/row_locks.sql"),
    include_str!("../index/indexes.sql"),
    include_str!("../txn/clock.sql"),
    include_str!("../ddl/shared_state.sql"),
    include_str!("../ddl/declarations.sql"),
    include_str!("../routine/sources.sql"),
    include_str!("../integrity/foreign_keys.sql"),
    include_str!("../routine/trigger/triggers.sql"),
    include_str!("../routine/rule/rules.sql"),
    include_str!("../exec/replay/stubs.sql"),
    include_str!("../ddl/lifted_expressions.sql"),
    include_str!("read_schema.sql"),
    include_str!("read_changes.sql"),
    include_str!("../ddl/views.sql"),
    include_str!("../status/views.sql"),
    include_str!("../status/totals.sql"),
    include_str!("../ddl/by_column.sql"),
    include_str!("../moves/moves.sql"),
    include_str!("../backend/definer.sql"),
    include_str!("../routine/routines.sql"),
    include_str!("sessions.sql"),
    include_str!("rows.sql"),
    include_str!("event_triggers.sql"),
    include_str!("restore.sql"),
    include_str!("rights.sql")
);

/// A digest of the functions' source (whose own digest is `$1`) and of the definitions that the shard has now. So a
/// function that was changed by hand is replaced too.
const DIGEST: &str = r"(
    SELECT sha256($1 || convert_to(string_agg(part, '' ORDER BY part COLLATE ucs_basic), 'UTF8')) FROM (
        SELECT proname || prosrc FROM pg_proc WHERE pronamespace = 'pgweave'::regnamespace AND proname !~ '^generated_|_\d+$'
        UNION ALL SELECT relname FROM pg_class WHERE relnamespace = 'pgweave'::regnamespace AND relkind = 'v') parts (part))";
/// Keeps users' event triggers from firing for pgweave's own DDL, until the transaction ends.
pub const MUTE_EVENT_TRIGGERS: &str = "
    SELECT set_config('session_replication_role', 'replica', true)
    WHERE EXISTS (SELECT FROM pg_event_trigger) AND has_parameter_privilege('session_replication_role', 'SET')";

/// The shard's stored format. `None` if the shard lacks the schema `pgweave`.
pub async fn format_of(client: &Client) -> anyhow::Result<Option<i32>> {
    let has = async |table: &str| {
        let sql = "SELECT to_regclass('pgweave.' || $1) IS NOT NULL";
        client.query_one(sql, &[&table]).await?.try_get::<_, bool>(0)
    };
    Ok(if has("installation").await? {
        Some(client.query_one("SELECT format FROM pgweave.installation", &[]).await?.try_get(0)?)
    } else if has("jobs").await? {
        Some(OLDEST_FORMAT)
    } else {
        has("identity").await?.then_some(OLDEST_FORMAT - 1)
    })
}

/// The shard must have no schema `pgweave`, or a format from [`OLDEST_FORMAT`] to [`FORMAT`].
pub(super) async fn update(client: &Client) -> anyhow::Result<()> {
    let format = format_of(client).await?;
    client.batch_execute(&format!("BEGIN; {MUTE_EVENT_TRIGGERS}")).await?;
    let outcome = update_from(client, format).await;
    let ended = client.batch_execute(if outcome.is_ok() { "COMMIT" } else { "ROLLBACK" }).await;
    outcome.and(ended.map_err(Into::into))
}

async fn update_from(client: &Client, format: Option<i32>) -> anyhow::Result<()> {
    if format.is_none() {
        client.batch_execute(TABLES).await?;
        let (map, snapshot) = (serde_json::to_string(&Map::default())?, serde_json::to_string(&Snapshot::default())?);
        client.execute("INSERT INTO pgweave.map VALUES (0, $1, $2)", &[&map, &snapshot]).await?;
    }
    let pending = || MIGRATIONS.iter().zip(OLDEST_FORMAT + 1..).filter(|&(_, next)| Some(next) > format);
    for ((before, _), next) in pending() {
        client.batch_execute(before).await?;
        client.execute("UPDATE pgweave.installation SET format = $1, digest = ''", &[&next]).await?;
        client.execute("UPDATE pgweave.identity SET format = $1", &[&next]).await?;
    }
    let source = Sha256::digest(FUNCTIONS).to_vec();
    let is_current = format!("SELECT FROM pgweave.installation WHERE digest = {DIGEST}");
    if client.query_opt(&is_current, &[&source]).await?.is_none() {
        client.batch_execute(FUNCTIONS).await?;
        client.execute(&format!("UPDATE pgweave.installation SET digest = {DIGEST}"), &[&source]).await?;
    }
    for ((_, after), _) in pending() {
        client.batch_execute(after).await?;
    }
    Ok(client.batch_execute("SELECT pgweave.fit_definer_functions(), pgweave.reset_rights()").await?)
}
