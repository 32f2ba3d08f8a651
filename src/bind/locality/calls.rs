//! Finds the keys that the code which a client's statement calls keeps to.

use super::proof::{Proven, Prover, Site, arguments_of};
use super::statement::check_calls;
use super::tracer::Tracer;
use super::verdicts::finish;
use crate::bind::graph::ColumnGraph;
use crate::bind::key_filter::KeyFilter;
use crate::bind::names::Names;
use crate::bind::statement::BoundStatement;
use crate::sql::Tokens;
use crate::sql::tree::{Name, Span};

/// The code can run as it is on a shard that has all of these keys.
pub struct ProvenKeys {
    pub keys: Vec<KeyFilter>,
    /// A procedure commits or rolls back.
    pub commits: bool,
    /// The statement relies on a column's default that calls `now()` or the like, which gives the shard's own time.
    pub reads_own_clock: bool,
}

pub fn keys_of_calls(names: Names, tokens: Tokens, bound: &BoundStatement) -> Option<ProvenKeys> {
    prove(names, tokens, |proof| {
        for source in &bound.graph.sources {
            let events = if source.target { u16::MAX } else { 0 };
            source.table().into_iter().for_each(|table| proof.use_rows(table, events));
        }
        check_calls(proof, Tracer { tokens, graph: &bound.graph, parameters: None, row: None }, bound)
    })
}

/// For `CALL`.
pub fn keys_of_procedure(names: Names, tokens: Tokens, name: &Name, arguments: &[Span]) -> Option<ProvenKeys> {
    prove(names, tokens, |proof| {
        let tracer = Tracer { tokens, graph: &ColumnGraph::default(), parameters: None, row: None };
        arguments.iter().try_for_each(|&argument| proof.by_names(tokens.slice(argument)))?;
        proof.call(name, Some(&arguments_of(tokens, arguments, |span| tracer.value_at(span))))
    })
}

fn prove<'a>(names: Names<'a>, tokens: Tokens, start: impl FnOnce(&mut Prover<'a>) -> Proven) -> Option<ProvenKeys> {
    // Only the home shard has the temporary table that a name in the code may mean.
    let is_permanent_too =
        |name: &String| names.catalog.candidates(&Name { schema: None, name: name.clone() }).next().is_some();
    if names.temporary.iter().any(|each| is_permanent_too(&each.name)) {
        return None;
    }
    let mut proof = Prover::new(names.catalog, Site::Keys);
    proof.search_path = Some(names.search_path.to_vec());
    proof.implicit_calls(tokens).and_then(|()| start(&mut proof)).and_then(|()| finish(&mut proof)).ok()?;
    Some(ProvenKeys { keys: proof.keys, commits: proof.commits, reads_own_clock: false })
}
