//! The advisory locks that pgweave takes on shards. Each constant is the first half of a two-part key.

/// The second half of the key says which lock is meant:
/// - 0: held by the transaction that runs DDL.
/// - 1: held by that transaction while it commits.
/// - 2: shared by each proxy's lease.
/// - 3: held by a proxy that is starting.
/// - 4: the [`WRITE_FENCE`].
/// - 5: [`SOLE_PROXY`].
/// - 6: held by a SERIALIZABLE writer of several shards while it commits (`pgweave.become_pivot`).
pub const CATALOG: i32 = 1_885_828_981;
/// On a move's source shard. Transactions that write the moving keys share this lock, and each cutover takes it
/// exclusively.
pub const WRITE_FENCE: (i32, i32) = (CATALOG, 4);
/// Shared by the proxies that use a shard, and exclusive while there is only one.
pub const SOLE_PROXY: (i32, i32) = (CATALOG, 5);
/// With a table's OID: the DDL that is committing changes which shards have the table's rows.
pub const MOVED: i32 = 1_885_828_982;
/// With a proxy's id: the proxy is alive.
pub const PROXY: i32 = 1_885_828_983;
/// With a materialized view's OID: the view is being refreshed.
pub const REFRESH: i32 = 1_885_828_984;
