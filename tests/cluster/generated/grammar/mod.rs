//! Writes typed statements over a [`World`].
//!
//! Invariant: a statement has one right answer, whatever the plan. Nothing depends on the order of tied rows, and no
//! expression can fail on some rows only (by overflow or division by zero), since a plan may skip those rows.

mod aggregate;
mod expr;
mod from;
mod lookup;
mod predicate;
mod query;
mod scope;
mod select;
mod window;
mod write;

use query::Want;
pub use scope::Source;

use super::dice::Dice;
use super::params;
use super::world::{View, World};

#[derive(Clone)]
pub struct Statement {
    /// The text, with a [`params`] mark in place of each parameter.
    pub sql: String,
    /// Whether the order of its rows is determined too.
    pub ordered: bool,
    /// The name of the table that it changes.
    pub writes: Option<String>,
    /// Whether the plan decides in which order it updates rows.
    pub updates_in_any_order: bool,
}

impl Statement {
    fn read(sql: String, ordered: bool) -> Statement {
        Statement { sql, ordered, writes: None, updates_in_any_order: false }
    }
}

struct Grammar<'w> {
    world: &'w World,
    /// The CTEs in scope.
    ctes: Vec<Source>,
    names_used: usize,
    /// The query is a view's, which must use no temporary table.
    is_stored: bool,
}

pub fn read(d: Dice, world: &World) -> Statement {
    let query = Grammar::new(world).query(d, &[], Want::Answer);
    Statement::read(query.sql, query.ordered)
}

pub fn lookup(d: Dice, world: &World) -> Statement {
    Grammar::new(world).lookup(d)
}

pub fn write(d: Dice, world: &World) -> Statement {
    Grammar::new(world).write(d)
}

pub fn view(d: Dice, world: &World, name: String) -> View {
    let query = Grammar { is_stored: true, ..Grammar::new(world) }.query(d, &[], Want::Relation);
    View { create: format!("CREATE VIEW {name} AS {}", params::inline(&query.sql)), source: query.source(name) }
}

impl<'w> Grammar<'w> {
    fn new(world: &'w World) -> Self {
        Self { world, ctes: Vec::new(), names_used: 0, is_stored: false }
    }

    fn fresh_name(&mut self, prefix: &str) -> String {
        self.names_used += 1;
        format!("{prefix}{}", self.names_used)
    }
}

/// ` KEYWORD a, b`, or nothing if there are no parts.
fn clause(keyword: &str, parts: &[String], separator: &str) -> String {
    if parts.is_empty() { String::new() } else { format!(" {keyword} {}", parts.join(separator)) }
}

fn direction(d: &mut Dice) -> &'static str {
    d.pick(&["", "", "", " ASC", " DESC", " DESC", " NULLS FIRST", " DESC NULLS LAST"])
}
