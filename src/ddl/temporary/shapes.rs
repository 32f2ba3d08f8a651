//! Writes out the columns that a permanent table takes from a temporary one, which only the home shard has.

use crate::error::{Result, SqlError, SqlState};
use crate::placement::ShardId;
use crate::sql::temporary::like_clauses;
use crate::sql::{Tokens, array_text, quote_name};
use crate::statement::{StatementCtx, ask_on, describe_text};
use crate::wire::{Arguments, Column, Formats, Oid};

/// The definitions that `LIKE $1` stands for with the options `$2`, and whether it would also copy something that a table's
/// definition cannot hold. Last, whether the role may copy it.
const LIKE_SQL: &str = "
    WITH wanted (relation, options) AS (SELECT $1::pg_catalog.text::pg_catalog.regclass, $2::pg_catalog.text::pg_catalog.text[])
    SELECT pg_catalog.array_to_string(ARRAY(
            SELECT pg_catalog.concat_ws(' ', pg_catalog.quote_ident(attname), pg_catalog.format_type(atttypid, atttypmod),
                CASE WHEN attcollation <> typcollation THEN 'COLLATE ' || attcollation::pg_catalog.regcollation END,
                CASE WHEN attnotnull THEN 'NOT NULL' END,
                CASE WHEN attgenerated = '' AND 'defaults' = ANY (options) THEN 'DEFAULT (' || expression || ')'
                    WHEN attgenerated <> '' AND 'generated' = ANY (options)
                    THEN 'GENERATED ALWAYS AS (' || expression || CASE attgenerated WHEN 's' THEN ') STORED' ELSE ')' END END,
                (SELECT pg_catalog.format('GENERATED %s AS IDENTITY (START %s INCREMENT %s MINVALUE %s MAXVALUE %s CACHE %s %sCYCLE)',
                        CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, seqstart, seqincrement, seqmin, seqmax, seqcache,
                        CASE WHEN NOT seqcycle THEN 'NO ' END)
                    FROM pg_catalog.pg_sequence WHERE attidentity <> '' AND 'identity' = ANY (options)
                    AND seqrelid = pg_catalog.pg_get_serial_sequence(relation::pg_catalog.text, attname)::pg_catalog.regclass))
            FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_type t ON t.oid = atttypid
            LEFT JOIN pg_catalog.pg_attrdef ON (adrelid, adnum) = (attrelid, attnum), pg_catalog.pg_get_expr(adbin, adrelid) expression
            WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum
        ) || ARRAY(
            SELECT CASE contype WHEN 'c' THEN pg_catalog.format('CONSTRAINT %I ', conname) ELSE '' END || pg_catalog.pg_get_constraintdef(oid)
            FROM pg_catalog.pg_constraint WHERE conrelid = relation
            AND CASE WHEN contype = 'c' THEN 'constraints' WHEN contype IN ('p', 'u', 'x') THEN 'indexes' END = ANY (options) ORDER BY oid
        ), ', '),
        'indexes' = ANY (options) AND EXISTS (SELECT FROM pg_catalog.pg_index WHERE indrelid = relation
            AND NOT EXISTS (SELECT FROM pg_catalog.pg_constraint WHERE conrelid = relation AND conindid = indexrelid AND contype <> 'f'))
        OR 'statistics' = ANY (options) AND EXISTS (SELECT FROM pg_catalog.pg_statistic_ext WHERE stxrelid = relation)
        OR EXISTS (SELECT FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_type t ON t.oid = atttypid WHERE attrelid = relation AND attnum > 0
            AND ('storage' = ANY (options) AND attstorage <> typstorage OR 'compression' = ANY (options) AND attcompression <> ''
                OR 'comments' = ANY (options) AND pg_catalog.col_description(relation, attnum) IS NOT NULL)),
        (SELECT CASE relkind WHEN 'c' THEN pg_catalog.has_type_privilege(reltype, 'USAGE')
            ELSE pg_catalog.has_table_privilege(oid, 'SELECT') END FROM pg_catalog.pg_class WHERE oid = relation)
    FROM wanted";

/// The `CREATE TABLE` with definitions in the place of each `LIKE` of a temporary relation. `None` if it has none.
pub async fn without_temporary_likes(ctx: &mut StatementCtx<'_>, tokens: Tokens<'_>) -> Result<Option<String>> {
    let (names, mut edits) = (ctx.names.current.clone(), Vec::new());
    for like in like_clauses(tokens) {
        let Some(table) = names.resolver().temporary(&like.name) else { continue };
        let arguments = Arguments::text(&[&format!("pg_temp.{}", quote_name(&table.name)), &array_text(&like.options)]);
        let rows = ask_on(ctx, ShardId::HOME, LIKE_SQL, &[], &arguments, &Formats::Text).await?;
        if rows.first().is_some_and(|row| row.text(2) != Some("t")) {
            let message = format!("permission denied for table {}", table.name);
            return Err(SqlError::new(SqlState::INSUFFICIENT_PRIVILEGE, message));
        }
        let Some(definitions) = rows.first().filter(|row| row.text(1) == Some("f")).and_then(|row| row.text(0)) else {
            return Err(SqlError::refusal(
                format!("cannot copy all of temporary table \"{}\" to a permanent one", table.name),
                "Exclude indexes, statistics, storage, compression and comments from LIKE, and add them afterwards.",
            ));
        };
        edits.push((like.span, definitions.into()));
    }
    Ok((!edits.is_empty()).then(|| tokens.edited(&edits)))
}

/// A query that names no relation, and whose columns have the names, types and collations of this one's.
pub async fn query_of_same_shape(
    ctx: &mut StatementCtx<'_>,
    query: &str,
    types: &[Oid],
    arguments: &Arguments,
) -> Result<String> {
    let columns = describe_text(ctx, query, types).await?.columns.unwrap_or_default();
    if columns.is_empty() {
        return Ok("SELECT".into());
    }
    // A description has a domain's base type in the place of the domain.
    let null = |(Column { type_oid, typmod, .. }, number): (&Column, usize)| {
        let (kind, is_collatable) = (
            format!("pg_catalog.pg_typeof(c{number})"),
            ctx.names.catalog.type_of(*type_oid).is_some_and(|it| it.collatable),
        );
        let collation = if is_collatable { format!("pg_catalog.pg_collation_for(c{number})") } else { "NULL".into() };
        format!(
            "pg_catalog.format('CAST(NULL AS %s)%s', pg_catalog.format_type({kind}, \
             CASE {kind}::pg_catalog.oid WHEN {type_oid} THEN {typmod} END), ' COLLATE ' || {collation})"
        )
    };
    let sql = format!(
        "SELECT {} FROM (SELECT) one LEFT JOIN (SELECT * FROM ({query}) part LIMIT 0) part ({}) ON true",
        Vec::from_iter(columns.iter().zip(1..).map(null)).join(", "),
        Vec::from_iter((1..=columns.len()).map(|number| format!("c{number}"))).join(", ")
    );
    let rows = ask_on(ctx, ShardId::HOME, &sql, types, arguments, &Formats::Text).await?;
    let item = |(index, column): (usize, &Column)| {
        Some(format!("{} AS {}", rows.first()?.text(index)?, quote_name(&column.name)))
    };
    let items = Option::<Vec<_>>::from_iter(columns.iter().enumerate().map(item));
    Ok(format!("SELECT {}", items.ok_or_else(|| SqlError::internal("a column has no type"))?.join(", ")))
}
