//! The two searches for a cycle.
//!
//! At every level, the [`Events`] must fit in one order that agrees with real time. For `REPEATABLE READ` that is
//! snapshot isolation: a snapshot comes before its own commit, so only a cycle with two anti-dependencies in a row is
//! allowed. The `SERIALIZABLE` transactions that committed must also fit in an order as wholes.

use super::events::{Edge, Events, What, Why};
use super::graph::{Link, cycles};
use super::{Anomaly, Kind, Versions};
use crate::history::record::{History, Level};

pub fn check(history: &History, versions: &Versions, found: &mut Vec<Anomaly>) {
    let events = Events::new(history, versions, found);
    for cycle in cycles_of_events(&events) {
        found.push(describe(history, &events, name(&events, &cycle), &cycle));
    }
    for cycle in cycles_of_transactions(history, versions, &events) {
        let kind = if cycle.iter().any(|edge| edge.why == Why::NotFound) { Kind::Phantom } else { Kind::G2Item };
        found.push(describe(history, &events, kind, &cycle));
    }
}

/// Real time is a chain of further nodes, one for the end of each event, which takes three links for each event.
fn cycles_of_events(Events { events, edges, .. }: &Events) -> Vec<Vec<Edge>> {
    let cost = |edge: &Edge| if edge.why == Why::SameTransaction { 1 } else { 2 };
    let mut links = Vec::from_iter(edges.iter().map(|edge| Link { from: edge.from, to: edge.to, cost: cost(edge) }));
    let mut ends = Vec::from_iter(events.iter().enumerate().map(|(place, event)| (event.span.end, place)));
    ends.sort_unstable();
    let clock = events.len();
    for (tick, &(_, event)) in ends.iter().enumerate() {
        links.push(Link { from: event, to: clock + tick, cost: 3 });
        links.push(Link { from: clock + tick, to: clock + tick + 1, cost: 0 });
        let start = events[event].span.start;
        if let Some(before) = ends[..tick].partition_point(|&(end, _)| end < start).checked_sub(1) {
            links.push(Link { from: clock + before, to: event, cost: 0 });
        }
    }
    let without_ticks = |cycle: Vec<usize>| {
        let steps = Vec::from_iter(cycle.into_iter().filter(|&link| links[link].from < clock));
        let edge = |(step, &link): (usize, &usize)| {
            let (from, to) = (links[link].from, links[steps[(step + 1) % steps.len()]].from);
            edges.get(link).copied().unwrap_or(Edge { from, to, why: Why::RealTime, row: None, statement: None })
        };
        steps.iter().enumerate().map(edge).collect()
    };
    cycles(2 * clock + 1, clock, &links).into_iter().map(without_ticks).collect()
}

fn cycles_of_transactions(history: &History, versions: &Versions, events: &Events) -> Vec<Vec<Edge>> {
    let count = history.transactions.len();
    let is_serializable = |transaction: usize| history.transactions[transaction].level == Level::Serializable;
    let takes_part = |transaction| is_serializable(transaction) && versions.has_committed(transaction);
    // Postgres loses track of a read once a transaction of a lower level has replaced the version.
    let is_unmixed = (0..count).all(is_serializable);
    let link = |edge: &Edge| {
        let (from, to) = (events.events[edge.from].transaction, events.events[edge.to].transaction);
        let is_dependency = edge.why != Why::Released && (edge.why != Why::KeyNotSeen || is_unmixed);
        (is_dependency && from != to && takes_part(from) && takes_part(to))
            .then_some((*edge, Link { from, to, cost: 1 }))
    };
    let (edges, links): (Vec<_>, Vec<_>) = events.edges.iter().filter_map(link).unzip();
    cycles(count, count, &links).into_iter().map(|cycle| cycle.into_iter().map(|link| edges[link]).collect()).collect()
}

fn name(events: &Events, cycle: &[Edge]) -> Kind {
    let count = |reasons: &[Why]| cycle.iter().filter(|edge| reasons.contains(&edge.why)).count();
    let (seen, not_seen) = (count(&[Why::Seen]), count(&[Why::NotSeen, Why::NotFound, Why::KeyNotSeen]));
    if count(&[Why::Released]) > 0 {
        return Kind::LockNotHeld;
    }
    if let Some(edge) = cycle.iter().find(|edge| edge.why == Why::RealTime) {
        return match (events.events[edge.from].what, events.events[edge.to].what) {
            _ if not_seen == 0 => Kind::AgainstRealTime,
            (What::Commit, What::Snapshot) => Kind::StaleRead,
            (What::Commit, _) => Kind::CommitsOutOfOrder,
            (_, What::Snapshot) => Kind::SeenThenNotSeen,
            _ => Kind::AgainstRealTime,
        };
    }
    match (not_seen, seen, cycle) {
        (0, 0, _) => Kind::G0,
        (0, ..) => Kind::G1c,
        (1, _, [one, other]) if one.statement == other.statement => Kind::FracturedRead,
        (1, ..) => Kind::GSingle,
        (2, 2, [_, _, _, _]) => Kind::LongFork,
        _ => Kind::GNonadjacent,
    }
}

fn describe(history: &History, events: &Events, kind: Kind, cycle: &[Edge]) -> Anomaly {
    let event = |place: usize| {
        let event = events.events[place];
        let what = match event.what {
            What::Snapshot => "snapshot",
            What::Locks => "locking",
            What::Commit => "commit",
        };
        format!("T{}'s {what}", history.transactions[event.transaction].number)
    };
    let line = |edge: &Edge| {
        let row = edge.row.unwrap_or_default();
        let why = match edge.why {
            Why::Overwritten => format!("which wrote row {row} after it"),
            Why::Seen => format!("which saw its write of row {row}"),
            Why::NotSeen => format!("whose write of row {row} it did not see"),
            Why::NotFound => format!("whose insert of row {row} it did not see"),
            Why::KeyNotSeen => format!("whose change of the key of row {row} it did not see"),
            Why::Released => format!("which needed its lock on row {row}"),
            Why::SameTransaction => "in the same transaction".into(),
            Why::RealTime => "which began after it had returned".into(),
        };
        format!("\n    {} is before {}, {why}", event(edge.from), event(edge.to))
    };
    let transactions = Vec::from_iter(cycle.iter().map(|edge| events.events[edge.from].transaction));
    let rows = Vec::from_iter(cycle.iter().filter_map(|edge| edge.row));
    Anomaly::new(kind, format!("a cycle{}", String::from_iter(cycle.iter().map(line))), &transactions, &rows)
}
