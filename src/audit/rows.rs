//! Finds rows that are on the wrong shard, and copies of reference tables that differ.
//!
//! Invariant: a table is read only with its owner's privileges, since even planning can run the functions in its
//! indexes. Whatever such code does is rolled back before anything else runs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::shard::{AuditedShard, Findings, text};
use crate::catalog::{Catalog, DeclaredKey, ForeignKey, Placement, RelationKind, Table};
use crate::cluster::MUTE_EVENT_TRIGGERS;
use crate::index::{TEXT_FORMAT_CLAUSES, hand_over_sql};
use crate::inspect::{Fault, FaultKind};
use crate::integrity::cross_tenant_sql;
use crate::placement::ShardId;
use crate::sql::quote_literal;
use crate::wire::Oid;

/// The result of auditing the tables of one shard.
#[derive(Default)]
struct TableAudit {
    findings: Findings,
    /// The count and the checksum of each reference table's rows.
    copies: BTreeMap<Oid, (u64, String)>,
}

/// A table as one shard has it.
struct ShardTable {
    owner: String,
    is_empty: bool,
    is_readable: bool,
}

pub async fn findings(
    catalog: &Catalog,
    shards: &[AuditedShard<'_>],
    reader: Option<&str>,
) -> anyhow::Result<Findings> {
    let audits = try_join_all(shards.iter().map(|shard| audit_shard(catalog, shard, reader))).await?;
    let (mut all, mut first) = (Findings::default(), BTreeMap::new());
    for (shard, TableAudit { findings, copies }) in shards.iter().zip(audits) {
        all.faults.extend(findings.faults);
        all.skipped.extend(findings.skipped);
        for (table, copy) in copies.into_iter().filter_map(|(oid, copy)| Some((catalog.table(oid)?, copy))) {
            let (other, expected) = first.entry(table.oid).or_insert_with(|| (shard.name, copy.clone()));
            if copy != *expected {
                let how = match copy.0 == expected.0 {
                    true => "some values differ".into(),
                    false => format!("it has {}, and that has {}", count_of_rows(copy.0), count_of_rows(expected.0)),
                };
                let problem = format!(
                    "its copy of reference table {}.{} differs from that of shard {other}: {how}",
                    table.schema, table.name
                );
                let mend = "call create_reference_table on it again, which copies the home shard's rows";
                all.faults.push(Fault::new(shard.name, problem, mend).of_kind(FaultKind::Copy).about(&table.name));
            }
        }
    }
    Ok(all)
}

async fn audit_shard(catalog: &Catalog, shard: &AuditedShard<'_>, reader: Option<&str>) -> anyhow::Result<TableAudit> {
    let (stored, mut audit) = (stored_tables(shard, reader).await?, TableAudit::default());
    shard.client.batch_execute(MUTE_EVENT_TRIGGERS).await?;
    for table in catalog.tables() {
        let Some(stored) = stored.get(&(table.schema.clone(), table.name.clone())) else { continue };
        let is_local = table.placement == Placement::Local;
        if is_local && (shard.id == ShardId::HOME || stored.is_empty) || table.placement == Placement::Undeclared {
            continue;
        }
        if !stored.is_readable {
            audit.findings.skipped.insert(table.name.clone());
        } else if let Err(error) = audit.add(catalog, shard, table, stored).await {
            // Only the SQLSTATE is shown, since users' code can put a row's values in a message.
            let code = error.code().cloned().ok_or(error)?;
            let problem = format!("table {}.{} could not be read: SQLSTATE {}", table.schema, table.name, code.code());
            let mend =
                "let its owner read it, grant the owner's role to pgweave's login, and end DDL that has locked it";
            let fault = Fault::new(shard.name, problem, mend).of_kind(FaultKind::Unchecked);
            audit.findings.faults.push(fault.about(&table.name));
        }
    }
    Ok(audit)
}

/// The indexes listed as dangling for which some row on this shard still lacks its parent.
pub async fn dangling(catalog: &Catalog, shard: &AuditedShard<'_>) -> anyhow::Result<BTreeSet<u32>> {
    shard.client.batch_execute(MUTE_EVENT_TRIGGERS).await?;
    let mut found = BTreeSet::new();
    for table in catalog.tables().filter(|table| table.parent.is_none() && shard.id == ShardId::HOME) {
        let Some(id) = listed_parent(catalog, table) else { continue };
        let belongs = catalog.belongs_sql(table, "t", shard.id);
        let sql = format!("SELECT true FROM {} t WHERE NOT {belongs} LIMIT 1", table.sql_name());
        let orphan = read_as(shard, &table.owner, &Vec::from_iter(catalog.lineage(table)), &sql).await?;
        found.extend((!orphan.is_empty()).then_some(id));
    }
    for key in catalog.tenant_keys().filter(|&key| !key.link.unchecked && !catalog.is_crossed(key)) {
        let DeclaredKey { child: table, link, parent: target } = key;
        let Some(id) = listed_target(catalog, link, target) else { continue };
        let tables = Vec::from_iter(catalog.lineage(table).chain(catalog.lineage(target)));
        let orphan = read_as(shard, &table.owner, &tables, &cross_tenant_sql(catalog, key, "true")).await?;
        found.extend((!orphan.is_empty()).then_some(id));
    }
    Ok(found)
}

/// A dangling index on the way to this child table's parents. If there is one, rows without a parent may rightly be on
/// the home shard.
fn listed_parent(catalog: &Catalog, table: &Arc<Table>) -> Option<u32> {
    catalog.lineage(table).filter_map(|each| catalog.parent_lookup_index(each)).find(|&id| catalog.map.is_dangling(id))
}

fn listed_target(catalog: &Catalog, link: &ForeignKey, target: &Table) -> Option<u32> {
    Some(catalog.index_on(target, &link.target_columns)?.id).filter(|&id| catalog.map.is_dangling(id))
}

/// The shard's tables, by schema and name. An extension's tables are left out, since its script fills them on every
/// shard.
async fn stored_tables(
    shard: &AuditedShard<'_>,
    reader: Option<&str>,
) -> anyhow::Result<HashMap<(String, String), ShardTable>> {
    let is_readable = reader.map(quote_literal).map_or("true".into(), |reader| {
        format!(
            "pg_has_role({reader}, (SELECT datdba FROM pg_database WHERE datname = current_database()), 'USAGE') \
             OR pg_has_role({reader}, relowner, 'USAGE') OR has_table_privilege({reader}, c.oid, 'SELECT') AND NOT relrowsecurity"
        )
    });
    let sql = format!(
        "SELECT s.name, relname, pg_get_userbyid(relowner), relkind = 'r' AND pg_relation_size(c.oid) = 0, {is_readable} \
         FROM pg_class c JOIN pgweave.user_schemas() s ON s.oid = relnamespace WHERE relkind IN ('r', 'p') \
             AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e'))"
    );
    let table = |row| {
        let stored =
            ShardTable { owner: text(row, 2).into(), is_empty: text(row, 3) == "t", is_readable: text(row, 4) == "t" };
        ((text(row, 0).into(), text(row, 1).into()), stored)
    };
    Ok(shard.rows(&sql).await?.iter().map(table).collect())
}

impl TableAudit {
    async fn add(
        &mut self,
        catalog: &Catalog,
        shard: &AuditedShard<'_>,
        table: &Arc<Table>,
        stored: &ShardTable,
    ) -> Result<(), tokio_postgres::Error> {
        let (name, shown) = (table.sql_name(), format!("{}.{}", table.schema, table.name));
        let mut report = |problem: String, mend: &str| {
            let fault = Fault::new(shard.name, problem, mend).of_kind(FaultKind::Misplaced);
            self.findings.faults.push(fault.about(&table.name));
        };
        let read = async |tables: Vec<&Arc<Table>>, sql: String| match stored.is_empty {
            true => Ok(String::new()),
            false => read_as(shard, &stored.owner, &tables, &sql).await,
        };
        for key @ DeclaredKey { link, parent, .. } in catalog.keys_of(table).filter(|&key| catalog.is_confined(key)) {
            let tables = catalog.lineage(table).chain(catalog.lineage(parent)).collect();
            if !read(tables, cross_tenant_sql(catalog, key, "true")).await?.is_empty() {
                let problem =
                    format!("rows of table {shown} refer by foreign key {} to no row of their tenant", link.name);
                report(problem, "store the rows that they refer to, or change or delete them");
            }
        }
        if table.kind != RelationKind::Table || shard.id == ShardId::HOME && listed_parent(catalog, table).is_some() {
            return Ok(());
        }
        if table.placement == Placement::Reference {
            let sql = format!(
                "SELECT count(*) || ' ' || sum(hashtextextended(concat(ROW(t.*)) COLLATE \"C\", 0)) FROM ONLY {name} t"
            );
            let found = read(vec![table], sql).await?;
            let (count, sum) = found.split_once(' ').unwrap_or_default();
            self.copies.insert(table.oid, (count.parse().unwrap_or(0), sum.into()));
            return Ok(());
        }
        let sql = format!("SELECT count(*) FROM ONLY {name} t WHERE NOT {}", catalog.belongs_sql(table, "t", shard.id));
        let count = read(catalog.lineage(table).collect(), sql).await?.parse().unwrap_or(0);
        let why = match (catalog.placement_parent(table), table.distribution()) {
            (Some((parent, _)), _) => format!("with no row of {} beside it", parent.name),
            (None, Some(_)) => "whose key belongs on another shard".into(),
            (None, None) => "outside the home shard".into(),
        };
        if count > 0 {
            let mend = "connect to the shard directly and take them out, and insert them through pgweave";
            report(format!("table {shown} has {} {why}", count_of_rows(count)), mend);
        }
        Ok(())
    }
}

/// Runs a query of `tables` as `owner`, and returns its first value or an empty string. `FORCE ROW LEVEL SECURITY` is
/// lifted meanwhile, which locks such a table.
async fn read_as(
    shard: &AuditedShard<'_>,
    owner: &str,
    tables: &[&Arc<Table>],
    sql: &str,
) -> Result<String, tokio_postgres::Error> {
    let forced = tables.iter().filter(|table| table.row_security && table.forces_security);
    let lifted = String::from_iter(
        forced.map(|table| format!("ALTER TABLE ONLY {} NO FORCE ROW LEVEL SECURITY;", table.sql_name())),
    );
    // A SECURITY DEFINER function is used because the code that it runs could undo a SET ROLE.
    let function = format!("pgweave.audit_{}()", rand::random::<u64>());
    let script = format!(
        "SAVEPOINT audit; {lifted} CREATE FUNCTION {function} RETURNS text LANGUAGE plpgsql SECURITY DEFINER \
         SET search_path = pg_catalog, pg_temp SET row_security = off SET quote_all_identifiers = off SET xmlbinary = base64 \
         {TEXT_FORMAT_CLAUSES} AS {}; GRANT EXECUTE ON FUNCTION {function} TO PUBLIC; {} SELECT {function}",
        quote_literal(&format!("BEGIN RETURN ({sql}); END")),
        hand_over_sql(&function, owner)
    );
    let rows = shard.rows(&script).await;
    shard.client.batch_execute("ROLLBACK TO audit; RELEASE audit").await?;
    Ok(rows?.last().map_or("", |row| text(row, 0)).into())
}

fn count_of_rows(count: u64) -> String {
    format!("{count} row{}", if count == 1 { "" } else { "s" })
}
