//! The name context: the catalog, the search path and the session's temporary relations.

use std::sync::Arc;

use serde::Deserialize;

use crate::catalog::{Catalog, CodeEffects, Placement, Table, Type};
use crate::sql::temporary::query_behind_guard;
use crate::sql::tree::{Call, Name};
use crate::sql::{Bounds, Tokens, lex};

/// All that a statement's names are resolved against.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub catalog: &'a Catalog,
    pub search_path: &'a [String],
    pub temporary: &'a [Temporary],
    /// The overloads of the names of distributed functions.
    pub overloads: &'a [Overload],
    pub role: &'a str,
    /// The global indexes whose index tables the role can read.
    pub readable: &'a [u32],
    /// The database's collation orders text by its bytes.
    pub bytewise: bool,
    pub bounds: Bounds,
}

/// A temporary relation of the session.
#[derive(Deserialize)]
#[serde(from = "TemporaryRow")]
pub struct Temporary {
    pub name: String,
    /// The unqualified name means this relation. `pg_temp` late in the search path can prevent that.
    pub is_visible: bool,
    /// A permanent relation or type in the search path has the same name.
    pub has_namesake: bool,
    pub columns: Vec<String>,
    /// For a view that the role owns and that reads other shards, the query that the client gave.
    pub guarded_query: Option<String>,
}

type TemporaryRow = (String, bool, bool, Vec<String>, Option<String>);

impl From<TemporaryRow> for Temporary {
    fn from((name, is_visible, has_namesake, columns, definition): TemporaryRow) -> Self {
        let (text, mut list) = (definition.as_deref().unwrap_or_default(), Vec::new());
        lex(text, &mut list);
        let guarded_query = query_behind_guard(Tokens { text, list: &list }).map(String::from);
        Self { name, is_visible, has_namesake, columns, guarded_query }
    }
}

impl<'a> Names<'a> {
    pub fn temporary(&self, name: &Name) -> Option<&'a Temporary> {
        let found = self.temporary.iter().find(|each| each.name == name.name)?;
        name.schema.as_ref().map_or(found.is_visible, |schema| schema.starts_with("pg_temp")).then_some(found)
    }

    /// `None` for names that only the home shard can resolve: system relations, temporary relations, and mistakes.
    pub fn table(&self, name: &Name) -> Option<&'a Arc<Table>> {
        self.catalog.resolve(name, self.search_path).filter(|_| self.temporary(name).is_none())
    }

    /// The user's type that Postgres would find.
    pub fn type_named(&self, name: &Name) -> Option<&'a Type> {
        let schemas = name.schema.as_ref().map_or(self.search_path, std::slice::from_ref);
        let is_in = |kind: &Type, schema: &String| {
            let mut list = Vec::new();
            lex(&kind.name, &mut list);
            let found = Tokens { text: &kind.name, list: &list }.qualified_name(0);
            found.is_some_and(|(own, _)| own.name == name.name && own.schema.as_ref() == Some(schema))
        };
        let types = self.catalog.snapshot.schema.types.iter().filter(|kind| !kind.is_array);
        schemas.iter().find_map(|schema| types.clone().find(|kind| is_in(kind, schema))).map(|kind| &**kind)
    }

    pub fn reads_local(&self, effects: &CodeEffects) -> bool {
        effects.tables().filter_map(|oid| self.catalog.table(oid)).any(|table| table.placement == Placement::Local)
    }

    /// Whether code with these effects must run on the home shard.
    pub fn needs_home(&self, effects: &CodeEffects) -> bool {
        effects.home || effects.notifies || effects.dynamic || !effects.writes.is_empty() || self.reads_local(effects)
    }

    pub fn is_aggregate(&self, call: &Call) -> bool {
        // These two aggregates are part of the grammar, so `pg_proc` does not list them.
        let is_json = ["json_arrayagg", "json_objectagg"].contains(&call.name.name.as_str());
        let plain = is_json || call.distinct || call.ordered || call.filter.is_some();
        call.over.is_none() && (plain || self.catalog.functions(&call.name).any(|function| function.aggregate))
    }
}

/// The signature of one function.
#[derive(Deserialize)]
pub struct Overload {
    pub(super) schema: String,
    pub(super) name: String,
    /// The least and the most arguments that a call can have.
    pub(super) least: usize,
    pub(super) most: usize,
    pub(super) arguments: Vec<String>,
}
