//! Checks the body of a function, for a call or for a trigger's events.

use std::sync::Arc;

use super::keys::is_on_shard;
use super::program::check_program;
use super::proof::{Claim, Proven, Prover, Site, ensure};
use super::scope::VariableScope;
use super::statement::{check_condition, check_statement};
use super::value::{Declared, RowImage, Traced};
use crate::bind::defaults::key_sources;
use crate::catalog::{Catalog, Function, FunctionParameter, OpaqueUse, RelationKind, Table, Trigger};
use crate::placement::KeyType;
use crate::sql::plpgsql::{NameConflict, parse_program, sql_statements};
use crate::sql::search::uses_oid_of;
use crate::sql::tree::{Name, Span};
use crate::sql::{Tokens, lex};

const EVENTS: [(u16, &str); 4] = [
    (Trigger::INSERT, "INSERT"),
    (Trigger::UPDATE, "UPDATE"),
    (Trigger::DELETE, "DELETE"),
    (Trigger::TRUNCATE, "TRUNCATE"),
];

/// `values` has one for each parameter, or is empty.
pub(super) fn check_call<'a>(proof: &mut Prover<'a>, function: &'a Function, values: &[Traced]) -> Proven {
    if !function.is_readable() {
        return check_opaque(proof, function, |proof, table| has_key_argument(proof, function, values, table));
    }
    let mut scope = VariableScope::new(NameConflict::UseColumn, Some(&function.name));
    let mut number = 0;
    for (at, parameter) in function.parameters.iter().enumerate() {
        let is_input = matches!(parameter.mode, 'i' | 'b' | 'v');
        // A function in SQL numbers only its inputs.
        if is_input || function.language != "sql" {
            number += 1;
            let value = if is_input { values.get(at).cloned().unwrap_or(Traced::Unknown) } else { Traced::Null };
            let variable = scope.declare(&format!("${number}"), declared(proof.catalog, parameter), value);
            scope.alias(&parameter.name, variable);
        }
    }
    check_body(proof, function, scope).map(drop)
}

/// Checks a function that cannot be read. `keeps_to_shard` says whether it uses only this shard's rows of a table that
/// is declared.
fn check_opaque<'a>(
    proof: &mut Prover<'a>,
    function: &Function,
    keeps_to_shard: impl Fn(&mut Prover<'a>, &'a Arc<Table>) -> bool,
) -> Proven {
    let catalog = proof.catalog;
    proof.allow(&catalog.effects_of_opaque(function))?;
    let OpaqueUse::Declared(reads, writes) = function.opaque_use(catalog) else { return Ok(()) };
    let stores = Trigger::INSERT | Trigger::UPDATE | Trigger::DELETE;
    for (table, events) in reads.into_iter().map(|it| (it, 0)).chain(writes.into_iter().map(|it| (it, stores))) {
        if table.distribution().is_some() {
            ensure(proof.site != Site::Home && keeps_to_shard(proof, table))?;
            proof.use_rows(table, events);
        } else {
            proof.use_whole(table, events)?;
        }
        (0..table.columns.len())
            .filter(|_| events != 0)
            .for_each(|index| proof.claim(Claim::Default(table.oid, index)));
    }
    Ok(())
}

/// Whether the argument that `create_distributed_function` has named is a key of the table, and is on the shard.
fn has_key_argument(proof: &mut Prover, function: &Function, values: &[Traced], table: &Arc<Table>) -> bool {
    let catalog = proof.catalog;
    let entry = catalog.map.functions.iter().find(|it| (&it.schema, &it.name) == (&function.schema, &function.name));
    let Some((entry, root)) = entry.zip(catalog.lineage(table).last()) else { return false };
    let Some((value, parameter)) = values.get(entry.argument).zip(function.parameters.get(entry.argument)) else {
        return false;
    };
    let value = value.clone().converted(declared(catalog, parameter));
    let lists = |index: usize| Vec::from_iter(root.is_key(&root.columns[index].name).then(|| vec![value.clone()]));
    root.distribution().is_some_and(|it| it.group.id == entry.group && it.key.len() == 1)
        && is_on_shard(proof, root, &lists, false)
}

fn declared<'a>(catalog: &'a Catalog, parameter: &FunctionParameter) -> Declared<'a> {
    if let Some(kind) = KeyType::from_oid(parameter.base_type) {
        return Declared::Key(kind, -1);
    }
    let Some(found) = catalog.type_of(parameter.base_type) else { return Declared::Other };
    let (text, mut list) = (&found.name, Vec::new());
    lex(text, &mut list);
    match (Tokens { text, list: &list }).qualified_name(0).filter(|_| found.kind == 'c') {
        Some((name, _)) => catalog.resolve(&name, &[]).map_or(Declared::Other, |table| Declared::Row(table)),
        None if found.name == "record" => Declared::Any,
        None => Declared::Other,
    }
}

pub(super) fn check_trigger<'a>(proof: &mut Prover<'a>, table: &'a Table, trigger: &Trigger) -> Proven {
    let catalog = proof.catalog;
    // A statement trigger must fire once, and transition tables must hold the rows of all shards.
    let is_for_one_row = trigger.for_each_row && trigger.old_table.is_none() && trigger.new_table.is_none();
    ensure(is_for_one_row || proof.site == Site::Home)?;
    let name = Name { schema: trigger.function_schema.clone(), name: trigger.function.clone() };
    proof.allow(&catalog.effects_of_name(&name))?;
    let keys = key_sources(table);
    for (event, operation) in EVENTS.into_iter().filter(|(event, _)| trigger.events & event != 0) {
        let scope = || trigger_scope(table, trigger, event, operation);
        proof.search_path = Some(Vec::new());
        trigger.condition.iter().try_for_each(|text| check_condition(proof, &scope(), text, None))?;
        for function in catalog.functions(&name).filter(|function| function.parameters.is_empty()) {
            let group = |table: &Table| table.distribution().map(|it| it.group.id);
            let rows = match function.is_readable() {
                true => check_body(proof, function, scope())?,
                false => check_opaque(proof, function, |_, other| group(other) == group(table)).map(|()| None)?,
            };
            let is_kept = |row: &Traced, image| {
                let kept = Traced::row_of(table, image);
                keys.iter().all(|key| row.field(&key.name) == kept.field(&key.name))
            };
            let is_placed = |row: &Traced| {
                let is_either = keys.len() == 1 && is_kept(row, RowImage::Mixed);
                *row == Traced::Null || is_kept(row, RowImage::Proposed) || is_kept(row, RowImage::Old) || is_either
            };
            // Code that cannot be read is left to the table's guard, which rejects a row of another shard.
            let is_named = || keys.iter().any(|key| trigger.arguments.contains(&key.name));
            let keeps_key = rows.map_or(!is_named(), |rows| rows.iter().all(is_placed));
            ensure(keeps_key || !trigger.before || event == Trigger::DELETE)?;
        }
    }
    Ok(())
}

fn trigger_scope<'a>(table: &'a Table, trigger: &Trigger, event: u16, operation: &str) -> VariableScope<'a> {
    let mut scope = VariableScope::new(NameConflict::Error, Some(&trigger.function));
    let new = if trigger.before { RowImage::Proposed } else { RowImage::New };
    for (name, image, lacks_row) in [("new", new, Trigger::DELETE), ("old", RowImage::Old, Trigger::INSERT)] {
        let row = if event == lacks_row { Traced::Null } else { Traced::row_of(table, image) };
        scope.declare(name, Declared::Row(table), row);
    }
    // A partitioned table's trigger fires on its partitions.
    let name = (table.kind != RelationKind::Partitioned).then_some(table.name.as_str());
    for (variable, word) in [("tg_op", Some(operation)), ("tg_table_name", name), ("tg_relname", name)] {
        scope.declare(
            variable,
            Declared::Key(KeyType::Text, -1),
            word.map_or(Traced::Unknown, |it| Traced::Word(it.into())),
        );
    }
    scope
}

/// Returns the value of each `RETURN`, if the body is PL/pgSQL that can be read.
fn check_body<'a>(
    proof: &mut Prover<'a>,
    function: &'a Function,
    mut scope: VariableScope<'a>,
) -> Proven<Option<Vec<Traced>>> {
    proof.search_path = function.schemas();
    proof.trusts_search_path |= proof.search_path.is_some();
    let (text, mut list) = (&function.source, Vec::new());
    lex(text, &mut list);
    let tokens = Tokens { text, list: &list };
    if function.aggregate {
        return proof.by_names(tokens).map(|()| None);
    }
    ensure(proof.site == Site::Home || !uses_oid_of(tokens, "tg_relid"))?;
    // Declarations and assignments run casts and domains' checks too.
    proof.implicit_calls(tokens)?;
    let mut body = text.as_str();
    if let Some(&defaults) = tokens.statements().first().filter(|_| function.defaults > 0) {
        proof.by_names(tokens.slice(defaults))?;
        body = &text[tokens.bytes(Span::new(0, defaults.end + 1)).end..];
    }
    if function.language == "sql" {
        return sql_statements(body)
            .iter()
            .try_for_each(|sql| check_statement(proof, &scope, sql, None).map(drop))
            .map(|()| None);
    }
    let Ok(program) = parse_program(body) else {
        proof.commits |= function.is_procedure;
        return proof.by_names(tokens).map(|()| None);
    };
    scope.conflict = program.conflict;
    scope.declare("found", Declared::Other, Traced::Unknown);
    check_program(proof, scope, &program.block).map(Some)
}
