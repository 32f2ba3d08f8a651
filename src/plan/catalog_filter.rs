//! Rewrites queries of the system catalogs to hide pgweave's own schema and triggers, and calls such as `currval` to
//! hide a pooled backend's state. Sizes and statistics become those of the cluster.
//!
//! Each filtered catalog is joined to one empty row, on a condition. Unlike a view, that keeps its system columns and
//! its primary key.

mod totals;

use self::totals::{expand_views, row_with_totals, total_estimates, without_schemas};
use crate::bind::{ColumnGraph, Reference, Source, SourceKind};
use crate::catalog::{Catalog, Totals};
use crate::sql::calls::catalog_calls;
use crate::sql::search::boolean_literal;
use crate::sql::tree::{ConstantValue, Name, Span};
use crate::sql::{SettingChange, Tokens, lex, quote_name, scan};

const ALIAS: &str = "pgweave_veil";
const SCHEMA: &str = "'pgweave'::pg_catalog.regnamespace";

/// Functions that read a backend's state, or show code that pgweave has added. Schema `pgweave` has a replacement for each.
const REPLACED_FUNCTIONS: [&str; 15] = [
    "pg_client_encoding",
    "currval",
    "lastval",
    "pg_listening_channels",
    "pg_get_functiondef",
    "pg_get_function_sqlbody",
    "pg_get_expr",
    "pg_get_viewdef",
    "pg_get_ruledef",
    "pg_get_constraintdef",
    "pg_get_triggerdef",
    "pg_get_function_arguments",
    "pg_get_function_arg_default",
    // Postgres lacks these two.
    "yb_table_properties",
    "yb_get_range_split_clause",
];

/// Views of a backend's state. Schema `pgweave` has a function with the name of each.
const SESSION_VIEWS: [&str; 2] = ["pg_prepared_statements", "pg_cursors"];

/// The columns that hold code, by catalog. Schema `pgweave` has a function with the name of each.
const SOURCE_COLUMNS: [(&str, &str); 11] = [
    ("pg_proc", "prosrc"),
    ("routines", "routine_definition"),
    ("pg_views", "definition"),
    ("pg_policies", "qual"),
    ("pg_policies", "with_check"),
    ("views", "view_definition"),
    ("columns", "column_default"),
    ("check_constraints", "check_clause"),
    ("pg_type", "typdefault"),
    ("domains", "domain_default"),
    ("parameters", "parameter_default"),
];

/// The columns that lifting changes, by catalog. Each has a function of its name, which also takes two more columns.
const STATE_COLUMNS: [(&str, &str, [&str; 2]); 3] = [
    ("pg_rewrite", "ev_enabled", ["ev_class", "rulename"]),
    ("pg_trigger", "tgenabled", ["tgconstraint", "tgname"]),
    ("pg_constraint", "convalidated", ["conrelid", "conname"]),
];

/// The columns of `information_schema.triggers`. `action_order` is recomputed, since Postgres counts pgweave's triggers
/// too.
const TRIGGERS: &str = "trigger_catalog, trigger_schema, trigger_name, event_manipulation, event_object_catalog, \
    event_object_schema, event_object_table, CAST(pg_catalog.rank() OVER (PARTITION BY event_object_schema, event_object_table, \
    event_manipulation, action_orientation, action_timing ORDER BY action_order) AS information_schema.cardinal_number) AS action_order, \
    pgweave.action_condition(action_condition) AS action_condition, action_statement, action_orientation, action_timing, \
    action_reference_old_table, action_reference_new_table, action_reference_old_row, action_reference_new_row, created";

pub struct CatalogFilter(Vec<(Span, String)>);

impl CatalogFilter {
    pub(super) fn find(catalog: &Catalog, tokens: Tokens, graph: &ColumnGraph) -> Option<Self> {
        let has_totals = catalog.has_placed_tables();
        let mut edits = if has_totals { expand_views(graph) } else { Vec::new() };
        if !edits.is_empty() {
            // The new statement is filtered in its turn.
            edits.sort_by_key(|(at, _)| *at);
            return Some(Self(edits));
        }
        edits.extend(replace_calls(catalog, tokens));
        let mut estimates = if has_totals { total_estimates(tokens, graph) } else { Vec::new() };
        edits.extend(restore_sources(tokens, graph));
        edits.extend(restore_states(tokens, graph));
        for (id, source) in graph.sources.iter().enumerate() {
            let (SourceKind::Unknown(name), Some(mention)) = (&source.kind, source.mention) else { continue };
            let (start, end) = (mention.span.start + usize::from(mention.whole_query), mention.span.end);
            let (row, is_plain) = (quote_name(&source.name), !source.target && !mention.only && !mention.is_altered);
            let whole_query = mention.whole_query.then(|| (Span::new(start - 1, start), "SELECT * FROM".into()));
            let is_built_in = name.schema.as_deref().is_none_or(|schema| schema == "pg_catalog");
            if is_built_in && SESSION_VIEWS.contains(&name.name.as_str()) && !source.target && !mention.only {
                let name_span = Span::new(start, start + if name.schema.is_some() { 3 } else { 1 });
                edits.extend(whole_query.into_iter().chain(without_schemas(graph, id)));
                edits.push((name_span, format!("pgweave.{}()", name.name)));
                continue;
            }
            let Some(condition) = condition(name, &row).filter(|_| is_plain) else { continue };
            if graph.sources.get(id + 1).is_some_and(|next| next.name.starts_with(ALIAS)) {
                // The statement is itself the result of this rewrite.
                return None;
            }
            let (mut before, mut after) = ("(".to_owned(), format!("JOIN (SELECT) {ALIAS}_{id} ON {condition})"));
            if name.name == "triggers" {
                (before, after) = (format!("(SELECT {TRIGGERS} FROM {before}"), format!("{after}) {row}"));
            }
            let is_read_whole = graph.blocks[source.block].has_unknown_columns
                || source.whole_row
                    && graph
                        .references
                        .iter()
                        .any(|each| each.source == Some(id) && (each.star || each.span.len() == 1));
            let with_sources = restored_fields(&name.name, &row).filter(|_| is_read_whole).map(|fields| {
                format!("pg_catalog.json_populate_record({row}.*, pg_catalog.json_build_object({fields}))")
            });
            let with_totals = || row_with_totals(tokens, graph, id, &row).filter(|_| has_totals);
            if let Some(restored) = with_sources.or_else(with_totals) {
                before = format!("(SELECT restored.* FROM {before}");
                after = format!("{after}, {restored} restored) {row}");
                let unqualified = Vec::from_iter(without_schemas(graph, id));
                estimates.retain(|(column, _)| unqualified.iter().all(|(schema, _)| schema.start != column.start));
                edits.extend(unqualified);
            }
            edits.extend(whole_query);
            edits.extend([(Span::at(start), before), (Span::at(end), after)]);
            // A join hides the system columns of its sides, unless they are qualified.
            let is_bare = |each: &&Reference| {
                each.span.len() == 1 && matches!(each.system_column, Some("tableoid" | "xmin" | "xmax" | "ctid"))
            };
            let own = graph
                .references
                .iter()
                .filter(|each| each.block == source.block && graph.blocks[each.block].sources.len() == 1);
            edits.extend(own.filter(is_bare).map(|each| (Span::at(each.span.start), format!("{row}."))));
        }
        edits.extend(estimates);
        edits.sort_by_key(|(at, _)| *at);
        (!edits.is_empty()).then_some(Self(edits))
    }

    pub fn rewrite(&self, tokens: Tokens) -> String {
        tokens.edited(&self.0)
    }
}

/// Whether a block of code has a query whose answer [`CatalogFilter`] would change.
pub(super) fn reads_filtered_catalog(code: &str) -> bool {
    let mut list = Vec::new();
    lex(code, &mut list);
    let tokens = Tokens { text: code, list: &list };
    let found = scan(tokens);
    let shows_code = |name: &Name| name.name.starts_with("pg_get_") && REPLACED_FUNCTIONS.contains(&name.name.as_str());
    found.reads.iter().any(|name| condition(name, "").is_some())
        || found.calls.iter().any(shows_code)
        || Totals::are_named_in(tokens)
}

/// Shows stored code without what pgweave has added to it.
fn restore_sources(tokens: Tokens, graph: &ColumnGraph) -> Vec<(Span, String)> {
    let is_catalog = |source: &Source, catalog: &str| matches!(&source.kind, SourceKind::Unknown(name) if name.name == catalog && condition(name, "").is_some());
    let is_read = |catalog: &str| graph.sources.iter().any(|source| is_catalog(source, catalog));
    let restore = |each: &Reference| {
        let name = tokens.name(each.span.end - 1).filter(|_| !each.star && each.var.is_none())?;
        let is_meant = |catalog: &str| {
            each.source.map_or_else(|| is_read(catalog), |source| is_catalog(&graph.sources[source], catalog))
        };
        let is_source = SOURCE_COLUMNS.iter().any(|&(catalog, column)| column == name && is_meant(catalog));
        let is_restored = each.span.start > 1
            && tokens.name(each.span.start - 2).as_ref() == Some(&name)
            && tokens.token(each.span.start - 1) == "(";
        (is_source && !is_restored).then(|| (each.span, format!("pgweave.{name}({})", tokens.source(each.span))))
    };
    graph.references.iter().filter_map(restore).collect()
}

/// For a view's row that is read whole, as by `*`: the names and values of the columns that hold code.
fn restored_fields(catalog: &str, row: &str) -> Option<String> {
    let columns = SOURCE_COLUMNS.iter().filter(|&&(own, _)| own == catalog && !["pg_proc", "pg_type"].contains(&own));
    let fields = Vec::from_iter(columns.map(|(_, column)| format!("'{column}', pgweave.{column}({row}.{column})")));
    (!fields.is_empty()).then(|| fields.join(", "))
}

/// Shows lifted rules and foreign keys in the state that the user has given them.
fn restore_states(tokens: Tokens, graph: &ColumnGraph) -> Vec<(Span, String)> {
    let restore = |each: &Reference| {
        let (start, last) = (each.span.start, each.span.end - 1);
        let name = tokens.name(last)?;
        let (catalog, _, [a, b]) = STATE_COLUMNS.iter().find(|(_, column, _)| *column == name)?;
        let mut sources = graph.blocks[each.block].sources.iter().map(|&source| &graph.sources[source].kind);
        let is_read = sources.any(|kind| matches!(kind, SourceKind::Unknown(name) if name.name == *catalog));
        let is_restored = start > 1 && tokens.name(start - 2).as_ref() == Some(&name) && tokens.token(start - 1) == "(";
        let row = tokens.source(Span::new(start, last));
        (is_read && !is_restored).then(|| (each.span, format!("pgweave.{name}({row}{name}, {row}{a}, {row}{b})")))
    };
    graph.references.iter().filter_map(restore).collect()
}

fn replace_calls(catalog: &Catalog, tokens: Tokens) -> Vec<(Span, String)> {
    let is_computed = |change: &SettingChange| match *change {
        SettingChange::Call { name, local } => !is_plain_set_config(tokens, name, local),
        SettingChange::Statement { .. } => false,
    };
    let sets = catalog_calls(tokens, "set_config").next().is_some() && scan(tokens).settings.iter().any(is_computed);
    let mut edits = Vec::new();
    let totals = Totals::FUNCTIONS.into_iter().map(|(name, _)| name).filter(|_| catalog.has_placed_tables());
    for name in REPLACED_FUNCTIONS.into_iter().chain(totals).chain(sets.then_some("set_config")) {
        let has_namesake = || {
            catalog.functions(&Name { schema: None, name: name.into() }).any(|function| function.schema != "pg_catalog")
        };
        let built_in = catalog_calls(tokens, name).filter(|span| span.len() > 1 || !has_namesake());
        edits.extend(built_in.map(|span| (span, format!("pgweave.{name}"))));
    }
    edits
}

/// Whether a `set_config` call's name and scope are known without running it.
fn is_plain_set_config(tokens: Tokens, name: Span, local: Span) -> bool {
    let is_given = |span| {
        tokens
            .constant(span)
            .is_some_and(|found| matches!(found.value, ConstantValue::String { .. } | ConstantValue::Parameter(_)))
    };
    is_given(name) && (is_given(local) || boolean_literal(tokens, local).is_some())
}

/// A condition on the catalog `name`, aliased as `row`, that is true of the rows that are not about pgweave's objects.
fn condition(name: &Name, row: &str) -> Option<String> {
    let by_name = |column: &str| format!("{row}.{column} OPERATOR(pg_catalog.<>) 'pgweave'");
    let by_oid = |column: &str| format!("{row}.{column} OPERATOR(pg_catalog.<>) {SCHEMA}");
    let by_table = |column: &str| {
        format!("{row}.{column} NOT IN (SELECT oid FROM pg_catalog.pg_class WHERE relnamespace = {SCHEMA})")
    };
    let by_trigger = |column: &str| format!("{row}.{column} OPERATOR(pg_catalog.!~) '^( pgweave_|pgweave_admit$)'");
    Some(match (name.schema.as_deref().unwrap_or("pg_catalog"), name.name.as_str()) {
        ("pg_catalog", "pg_namespace") => by_name("nspname"),
        ("pg_catalog", "pg_class") => by_oid("relnamespace"),
        ("pg_catalog", "pg_proc") => by_oid("pronamespace"),
        ("pg_catalog", "pg_type") => by_oid("typnamespace"),
        ("pg_catalog", "pg_constraint") => by_oid("connamespace"),
        ("pg_catalog", "pg_index") => by_table("indrelid"),
        ("pg_catalog", "pg_rewrite") => by_table("ev_class"),
        ("pg_catalog", "pg_policy") => by_table("polrelid"),
        ("pg_catalog", "pg_trigger") => format!("{} AND {}", by_trigger("tgname"), by_table("tgrelid")),
        ("pg_catalog", "pg_tables" | "pg_views" | "pg_indexes" | "pg_policies" | "pg_sequences" | "pg_stats") => {
            by_name("schemaname")
        }
        ("pg_catalog", name)
            if [
                "pg_stat_user_",
                "pg_stat_all_",
                "pg_statio_user_",
                "pg_statio_all_",
                "pg_stat_sys_",
                "pg_statio_sys_",
            ]
            .iter()
            .any(|start| name.starts_with(start)) =>
        {
            by_name("schemaname")
        }
        ("information_schema", name) => match name {
            "schemata" => by_name("schema_name"),
            "sequences" => by_name("sequence_schema"),
            "domains" => by_name("domain_schema"),
            "routines" | "parameters" | "routine_privileges" | "role_routine_grants" => by_name("specific_schema"),
            "routine_column_usage" | "routine_routine_usage" | "routine_sequence_usage" | "routine_table_usage" => {
                by_name("specific_schema")
            }
            "attributes" | "role_udt_grants" | "udt_privileges" => by_name("udt_schema"),
            "data_type_privileges" | "element_types" | "role_usage_grants" | "usage_privileges" => {
                by_name("object_schema")
            }
            "user_defined_types" => by_name("user_defined_type_schema"),
            "view_column_usage" | "view_table_usage" => by_name("view_schema"),
            "column_domain_usage" | "column_udt_usage" | "view_routine_usage" => by_name("table_schema"),
            "constraint_table_usage" | "referential_constraints" => by_name("constraint_schema"),
            "check_constraints" | "table_constraints" | "key_column_usage" | "constraint_column_usage" => {
                by_name("constraint_schema")
            }
            "tables" | "columns" | "views" | "table_privileges" | "column_privileges" | "role_table_grants"
            | "role_column_grants" => by_name("table_schema"),
            "triggers" | "triggered_update_columns" => {
                format!("{} AND {}", by_trigger("trigger_name"), by_name("trigger_schema"))
            }
            _ => return None,
        },
        _ => return None,
    })
}
