//! Decides whether SQL may run as a view's owner in the client's place.
//!
//! Postgres lends the owner's rights only for the view's relations. Functions, triggers and `current_user` stay the
//! client's. A statement that runs as the owner has no such split, so its code must not care who runs it. It runs with
//! the search path `pg_catalog, pg_temp`.
//!
//! Invariant: code that passes can neither tell the two roles apart, nor use a right that the client lacks.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::graph::SourceKind;
use super::statement::BoundStatement;
use crate::catalog::{Catalog, FIRST_USER_OID, Function, RelationKind, Table, TableColumn};
use crate::sql::calls::{called_names, field_names};
use crate::sql::search::{has_implied_equality, role_keywords};
use crate::sql::tree::{Item, Name, Span};
use crate::sql::{Tokens, keep_output_names, lex, quote_literal, quote_name, scan};
use crate::wire::Oid;

/// Why the code depends on the role.
pub type Independent<T = ()> = Result<T, String>;

/// Built-in functions that check the role's privileges, or whose result depends on the role or the search path.
const PRIVILEGED_PREFIXES: [&str; 9] =
    ["pg_", "lo_", "has_", "to_reg", "txid_", "binary_upgrade_", "brin_", "gin_", "current_schema"];
#[rustfmt::skip]
const PRIVILEGED_NAMES: [&str; 17] = [
    "loread", "lowrite", "nextval", "currval", "lastval", "setval", "set_config", "row_security_active", "current_user",
    "getpgusername", "current_query", "format_type", "obj_description", "col_description", "shobj_description",
    "cursor_to_xml", "cursor_to_xmlschema",
];
const HARMLESS_NAMES: [&str; 3] = ["pg_column_size", "pg_size_pretty", "pg_size_bytes"];
/// The types whose text depends on the search path.
#[rustfmt::skip]
const NAMING_TYPES: [&str; 8] = [
    "regclass", "regtype", "regproc", "regprocedure", "regoper", "regoperator", "regcollation", "regdictionary",
];

/// Checks the code that the schema's authors have stored.
pub struct StoredCode<'a> {
    catalog: &'a Catalog,
    functions: BTreeSet<String>,
    relations: BTreeSet<(Oid, &'a str)>,
    /// The columns whose types have operators outside `pg_catalog`.
    extension_columns: BTreeSet<&'a str>,
}

impl<'a> StoredCode<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        let (functions, relations, extension_columns) = Default::default();
        Self { catalog, functions, relations, extension_columns }
    }

    /// Checks SQL whose names are qualified, and whose relations are read with the rights of `reader`.
    pub fn query(&mut self, text: &str, reader: &'a str) -> Independent {
        let mut list = Vec::new();
        lex(text, &mut list);
        let tokens = Tokens { text, list: &list };
        for name in scan(tokens).reads {
            match self.catalog.resolve(&name, &[]) {
                Some(relation) => self.relation(relation, reader)?,
                None if name.schema.is_some() || name.name.starts_with("pg_") => {
                    return Err(format!("it reads {}", name.name));
                }
                None => {}
            }
        }
        if names_type(self.catalog, tokens, 'd') {
            return Err("it uses a domain, whose check would have the owner's rights".into());
        }
        if has_implied_equality(tokens) && self.may_need_own_operator(tokens) {
            return Err("it compares a type whose operator is not in pg_catalog".into());
        }
        self.calls(tokens)
    }

    fn may_need_own_operator(&self, tokens: Tokens) -> bool {
        let catalog = self.catalog;
        let has_own_types =
            || catalog.snapshot.schema.types.iter().any(|kind| !kind.is_array && has_own_operators(catalog, kind.oid));
        let is_users = |name: &str| catalog.functions_named(name).iter().any(|each| each.schema != "pg_catalog");
        (0..tokens.list.len()).filter_map(|at| tokens.name(at)).any(|it| self.extension_columns.contains(it.as_str()))
            || names_type(catalog, tokens, 'b')
            || !catalog.implicit_calls(tokens).is_empty()
            || called_names(tokens).any(|(_, name)| is_users(&name)) && has_own_types()
    }

    fn relation(&mut self, relation: &'a Arc<Table>, reader: &'a str) -> Independent {
        if !self.relations.insert((relation.oid, reader)) {
            return Ok(());
        }
        let own = relation.columns.iter().filter(|column| has_own_operators(self.catalog, column.base_type));
        self.extension_columns.extend(own.map(|column| column.name.as_str()));
        match (relation.kind, relation.definition.as_deref()) {
            (RelationKind::Foreign, _) => Err(format!("it reads foreign table \"{}\"", relation.name)),
            (RelationKind::View, Some(_))
                if relation.security_invoker && reaches_row_security(self.catalog, relation) =>
            {
                Err(format!("view \"{}\" applies the client's row security", relation.name))
            }
            (RelationKind::View, Some(definition)) => self.query(definition, &relation.owner),
            _ if relation.row_security && (relation.forces_security || relation.owner != reader) => {
                let mut all = relation.policies.iter().flat_map(|policy| policy.using.iter().chain(&policy.with_check));
                all.try_for_each(|text| self.query(&format!("SELECT {text}"), reader))
            }
            _ => Ok(()),
        }
    }

    /// Checks all that a write of the table may run, apart from its defaults.
    pub fn write(&mut self, table: &'a Arc<Table>, owner: &'a str) -> Independent {
        let catalog = self.catalog;
        self.relation(table, owner)?;
        let cascaded = catalog.cascades_from(table).into_iter().chain(table.referrers.iter().copied());
        let cascaded = cascaded.filter_map(|oid| catalog.table(oid));
        for each in cascaded.chain([table]).flat_map(|each| catalog.descendants(each)) {
            if each.has_rules || each.kind == RelationKind::View {
                return Err(format!("\"{}\" has a rule or an INSTEAD OF trigger", each.name));
            }
            if let Some(column) = each.columns.iter().find(|column| column.is_domain) {
                return Err(format!("a check of domain {} would have the owner's rights", column.sql_type));
            }
            let triggers = || each.triggers.iter().filter(|trigger| trigger.enabled);
            let conditions = triggers().flat_map(|trigger| &trigger.condition);
            let mut expressions = conditions.chain(each.checks.iter().map(|check| &check.expression));
            expressions.try_for_each(|text| self.query(&format!("SELECT {text}"), owner))?;
            let mut functions = triggers().map(|trigger| &trigger.function).chain(&each.check_functions);
            functions.try_for_each(|name| self.functions(name))?;
        }
        Ok(())
    }

    /// Returns the sequence that the default draws from, on which the client needs a privilege.
    pub fn default(&mut self, text: &str, owner: &'a str) -> Independent<Option<String>> {
        let mut list = Vec::new();
        lex(text, &mut list);
        let tokens = Tokens { text, list: &list };
        match tokens.string(2).filter(|_| tokens.token(0) == "nextval" && list.len() == 6) {
            Some(sequence) => Ok(Some(sequence.into())),
            None => self.query(&format!("SELECT {text}"), owner).map(|()| None),
        }
    }

    fn calls(&mut self, tokens: Tokens) -> Independent {
        if let Some(at) = role_keywords(tokens).next() {
            return Err(format!("it uses {}", tokens.token(at).to_lowercase()));
        }
        check_built_ins(self.catalog, tokens)?;
        let unnamed = self.catalog.row_calls(tokens).into_iter().chain(self.catalog.implicit_calls(tokens));
        let mut names = called_names(tokens).map(|(_, name)| name).chain(unnamed.map(|(_, name)| name.name));
        names.try_for_each(|name| self.functions(&name))
    }

    fn functions(&mut self, name: &str) -> Independent {
        if !self.functions.insert(name.into()) {
            return Ok(());
        }
        // A definer without a search path of its own would get the one of the owner's statement.
        let is_sealed = |function: &Function| function.is_definer && function.search_path.is_some();
        let all = self.catalog.functions_named(name).iter();
        for function in all.filter(|each| each.schema != "pg_catalog" && !is_sealed(each)) {
            let mut list = Vec::new();
            lex(&function.source, &mut list);
            let tokens = Tokens { text: &function.source, list: &list };
            if !self.needs_no_rights(function, tokens) {
                return Err(format!("function {name} would have the owner's rights"));
            }
            self.calls(tokens)?;
        }
        Ok(())
    }

    fn needs_no_rights(&self, function: &Function, source: Tokens) -> bool {
        if !["sql", "plpgsql"].contains(&function.language.as_str()) {
            let effects = self.catalog.effects_of_opaque(function);
            let is_compiled = ["c", "internal"].contains(&function.language.as_str());
            let is_known = function.immutable || function.extension.is_some() && function.name != "insert_username";
            return is_compiled && is_known && !effects.dynamic && !effects.home;
        }
        let (catalog, found) = (self.catalog, scan(source));
        let (effects, names) =
            (catalog.own_effects(source), || (0..source.list.len()).filter_map(|at| source.name(at)));
        // A domain's check could call anything, and only Postgres checks the client's right to a call in a body.
        let needs_right =
            |each: &Function| each.schema != "pg_catalog" && !(each.immutable && each.extension.is_some());
        let calls_more = names_type(catalog, source, 'd')
            || !function.aggregate
                && called_names(source)
                    .any(|(_, name)| catalog.functions_named(&name).iter().any(|it| needs_right(it)));
        let needs_path = names().any(|name| self.extension_columns.contains(name.as_str()))
            || function.parameters.iter().any(|each| has_own_operators(catalog, each.base_type));
        found.reads.is_empty()
            && found.writes.is_empty()
            && found.settings.is_empty()
            && !(found.dynamic || effects.ddl || effects.dynamic || calls_more)
            && !(needs_path && function.search_path.is_none() && !function.aggregate)
    }
}

/// Whether a name in the text is that of a user's type with this `typtype`.
fn names_type(catalog: &Catalog, tokens: Tokens, typtype: char) -> bool {
    let names = BTreeSet::from_iter((0..tokens.list.len()).filter_map(|at| tokens.name(at)).map(|it| format!(".{it}")));
    let own = catalog.snapshot.schema.types.iter().filter(|kind| kind.oid >= FIRST_USER_OID && kind.kind == typtype);
    own.map(|kind| kind.name.replace('"', "")).any(|kind| names.iter().any(|name| kind.ends_with(name)))
}

fn has_own_operators(catalog: &Catalog, oid: Oid) -> bool {
    oid >= FIRST_USER_OID && catalog.type_of(oid).is_none_or(|kind| kind.kind == 'b')
}

fn reaches_row_security(catalog: &Catalog, view: &Table) -> bool {
    let effects = catalog.effects_of_text(view.definition.as_deref().unwrap_or_default());
    effects.tables().filter_map(|oid| catalog.table(oid)).any(|table| table.row_security)
}

fn check_built_ins(catalog: &Catalog, tokens: Tokens) -> Independent {
    // `value.name` can be a call too.
    for (at, name) in called_names(tokens).chain(field_names(tokens)) {
        let is_custom = |setting: &str| setting.contains('.') && !setting.to_lowercase().starts_with("pgweave.");
        let is_privileged = match name.as_str() {
            "current_setting" => {
                let ends = [",", ")", "::"].contains(&tokens.token(at + 3));
                !(ends && tokens.string(at + 2).is_some_and(|setting| is_custom(&setting)))
            }
            name if HARMLESS_NAMES.contains(&name) => false,
            // Such as the column `has_paid`. Every built-in function that starts so also ends so.
            name if name.starts_with("has_") => name.ends_with("_privilege"),
            name => PRIVILEGED_NAMES.contains(&name) || PRIVILEGED_PREFIXES.iter().any(|start| name.starts_with(start)),
        };
        if is_privileged || catalog.effects_of_name(&Name { schema: None, name: name.clone() }).dynamic {
            return Err(format!("it calls {name}"));
        }
    }
    let mut names = (0..tokens.list.len()).filter_map(|at| tokens.name(at));
    names.find(|name| NAMING_TYPES.contains(&name.as_str())).map_or(Ok(()), |name| Err(format!("it uses {name}")))
}

/// Edits that keep `current_user` the client's.
fn role_edits(tokens: Tokens, role: &str) -> Vec<(Span, String)> {
    let own = role_keywords(tokens).filter(|&at| !tokens.token(at).eq_ignore_ascii_case("current_schema"));
    own.map(|at| (Span::new(at, at + 1), format!("CAST({} AS name)", quote_literal(role)))).collect()
}

/// Stored SQL with the client's name in the place of `current_user`.
pub fn with_role_written_out(text: &str, role: &str) -> String {
    let mut list = Vec::new();
    lex(text, &mut list);
    let tokens = Tokens { text, list: &list };
    tokens.edited(&role_edits(tokens, role))
}

/// The statement as it must be written to mean the same under the owner's role and search path.
pub fn for_owner(tokens: Tokens, bound: &BoundStatement, role: &str) -> String {
    let mut edits = role_edits(tokens, role);
    edits.extend(keep_output_names(tokens, &bound.query, &Vec::from_iter(edits.iter().map(|edit| edit.0))));
    for source in &bound.graph.sources {
        let Some((relation, mention)) = source.relation().zip(source.mention) else { continue };
        let name = mention.span.start + usize::from(mention.whole_query) + usize::from(mention.only);
        edits.extend((tokens.token(name + 1) != ".").then(|| (Span::at(name), quote_name(&relation.schema) + ".")));
    }
    edits.sort_by_key(|(at, _)| *at);
    tokens.edited(&edits)
}

/// The names in a client's statement that only Postgres can judge.
pub struct ClientNames {
    pub calls: Vec<String>,
    /// Any of these could name a temporary type.
    pub all: Vec<String>,
}

/// Checks the text that the client has written. It may reach nothing outside `pg_catalog` but plain tables, whose
/// privileges the caller must check.
pub fn check_client_text(
    catalog: &Catalog,
    tokens: Tokens,
    bound: &BoundStatement,
    (view, parameters): (&Table, &[Oid]),
) -> Independent<ClientNames> {
    let (graph, mut known) = (&bound.graph, Vec::new());
    for source in graph.sources.iter().filter(|source| graph.blocks[source.block].view.is_none()) {
        match &source.kind {
            SourceKind::View(own, _) if source.target && own.oid == view.oid => {}
            SourceKind::Table(table)
                if !source.target && !table.row_security && table.kind != RelationKind::Foreign => {}
            SourceKind::Subquery | SourceKind::Cte(_) | SourceKind::Function { .. } => {}
            _ => return Err(format!("it also uses \"{}\" with the client's rights", source.name)),
        }
        known.extend(source.mention.filter(|mention| !mention.is_altered).map(|mention| mention.span));
    }
    let returned = bound.query.body.returning().map_or(&[][..], |(_, returning)| &returning.items);
    for reference in &graph.references {
        let Some(var) = reference.var else { continue };
        let source = &graph.sources[graph.vars[var].source];
        let column = source.relation().and_then(|relation| relation.columns.get(var - source.vars[0]));
        let is_item = returned.iter().filter_map(Item::expr).any(|item| item.span == reference.span);
        if let Some(column) = column.filter(|column| !is_item && has_own_operators(catalog, column.base_type)) {
            return Err(format!("it may need an operator of type {}", column.sql_type));
        }
        known.push(reference.span);
    }
    let known = BTreeSet::from_iter(known.into_iter().flat_map(|span| span.start..span.end));
    let is_known = |at: usize| known.contains(&at);
    let is_built_in =
        |at: usize| tokens.name(at - 2).is_some_and(|schema| schema == "pg_catalog") && tokens.token(at + 1) == "(";
    let is_foreign = |&at: &usize| tokens.token(at - 1) == "." && tokens.token(at) != "*" && !is_known(at);
    let is_operator = |&at: &usize| tokens.token(at - 1) == "." && tokens.token(at + 1) == ")" && !is_known(at);
    let mut dotted = (2..tokens.list.len()).filter(|at| is_foreign(at) && !is_built_in(*at) || is_operator(at));
    if let Some(at) = dotted.next() {
        return Err(format!("it uses {}", tokens.source(Span::new(at - 2, at + 1))));
    }
    let is_of_view = |name: &str| {
        let bare = |column: &TableColumn| column.sql_type.split('(').next() == Some(name);
        view.columns.iter().any(bare)
    };
    let is_safe = |oid: &Oid| *oid < FIRST_USER_OID || catalog.type_of(*oid).is_some_and(|kind| is_of_view(&kind.name));
    if !parameters.iter().all(is_safe) {
        return Err("a parameter has a type that the view does not".into());
    }
    check_built_ins(catalog, tokens)?;
    let calls = called_names(tokens).filter(|(at, _)| !is_known(*at)).map(|(_, name)| name).collect();
    let all = (0..tokens.list.len()).filter(|&at| !is_known(at)).filter_map(|at| tokens.name(at));
    Ok(ClientNames { calls, all: BTreeSet::from_iter(all).into_iter().collect() })
}
