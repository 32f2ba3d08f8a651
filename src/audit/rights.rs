//! Whether pgweave's own login, if it is no superuser, has been granted what it needs.

use tokio_postgres::Client;

use crate::config::Config;
use crate::inspect::Fault;

/// Each missing privilege, and the statement that grants it. From Postgres 16, a role's member may also lack the SET
/// option.
const MISSING: &str = "
    SELECT problem, mend FROM (
        SELECT 'create schemas in the database', format('GRANT CREATE ON DATABASE %I TO %I', current_database(), current_user)
        WHERE NOT has_database_privilege(current_database(), 'CREATE')
        UNION ALL
        SELECT 'set session_replication_role', format('GRANT SET ON PARAMETER session_replication_role TO %I', current_user)
        WHERE NOT has_parameter_privilege('session_replication_role', 'SET')
        UNION ALL
        SELECT format('act as role %I', rolname), format('ALTER ROLE %2$I INHERIT; GRANT %1$I TO %2$I', rolname, current_user)
        FROM pg_roles r
        WHERE (rolname = ANY ($1) OR r.oid IN (
                SELECT relowner FROM pg_class c JOIN pg_namespace s ON s.oid = relnamespace
                WHERE relkind IN ('r', 'p') AND nspname !~ '^(pg_|information_schema$)'
                    AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e'))))
            AND NOT (pg_has_role(r.oid, 'USAGE')
                AND pg_has_role(r.oid, CASE WHEN current_setting('server_version_num')::int < 160000 THEN 'MEMBER' ELSE 'SET' END))
    ) missing (problem, mend)";

pub async fn faults(config: &Config, shard: &str, client: &Client) -> anyhow::Result<Vec<Fault>> {
    let (users, mut faults) = (Vec::from_iter(config.users.iter().map(|user| &user.name)), Vec::new());
    for row in client.query(MISSING, &[&users]).await? {
        let (problem, mend): (&str, &str) = (row.try_get(0)?, row.try_get(1)?);
        faults.push(Fault::new(shard, format!("pgweave's login cannot {problem}"), format!("run {mend}")));
    }
    Ok(faults)
}
