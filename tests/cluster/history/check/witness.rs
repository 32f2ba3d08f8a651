//! An anomaly as text: its transactions, with only the answers that concern its rows.

use std::collections::BTreeSet;

use super::Anomaly;
use crate::history::record::{History, Op, Outcome, Transaction, Value};

/// How much of the end of a list is shown.
const SHOWN: usize = 4;

pub fn witness(history: &History, anomaly: &Anomaly) -> String {
    let mut lines = vec![format!("{:?}: {}", anomaly.kind, anomaly.reason)];
    let places = BTreeSet::from_iter(&anomaly.transactions);
    let transactions = Vec::from_iter(places.into_iter().map(|&place| &history.transactions[place]));
    for transaction in &transactions {
        lines.extend(describe(transaction, anomaly));
    }
    for (row, list) in history.final_rows.iter().filter(|(row, _)| anomaly.rows.contains(row)) {
        lines.push(format!("  row {row} ends as {list:?}"));
    }
    let latest = transactions.iter().map(|transaction| transaction.ending.end).max();
    if let Some(last) = history.disturbances.iter().rfind(|each| latest.is_none_or(|end| each.span.start < end)) {
        lines.push(format!("  the last disturbance: {}, {}", last.what, last.span));
    }
    lines.join("\n")
}

fn describe(transaction: &Transaction, anomaly: &Anomaly) -> Vec<String> {
    let Transaction { number, level, proxy, ending, .. } = transaction;
    let form = if transaction.is_block { "a block" } else { "a lone statement" };
    let mut lines = vec![format!("  T{number}, {form}, {}, through proxy {proxy}", level.name())];
    for statement in &transaction.statements {
        lines.push(format!("    {}  {}", statement.span, statement.sql));
        let shown = statement.ops.iter().filter(|op| op.row().is_none_or(|row| anomaly.rows.contains(&row)));
        lines.extend(shown.filter_map(answer).map(|answer| format!("        {answer}")));
    }
    let outcome = match &transaction.outcome {
        Outcome::Committed => "committed".into(),
        Outcome::RolledBack => "rolled back".into(),
        Outcome::Failed(failure) => format!("failed: {} {}", failure.code, failure.message),
        Outcome::Unknown(failure) => format!("outcome unknown: {} {}", failure.code, failure.message),
    };
    lines.push(format!("    {ending}  {outcome}"));
    lines
}

fn answer(op: &Op) -> Option<String> {
    Some(match op {
        Op::Read(row, list) | Op::Lock(row, _, list) | Op::Append(row, _, _, Some(list)) => {
            format!("row {row}: {}", shortened(list))
        }
        Op::ReadKey(row, value) => format!("row {row}: the key that {value} gave it"),
        Op::Miss(row) => format!("row {row}: not found"),
        Op::Conflict(row) => format!("row {row}: already there"),
        Op::Total(total, _) => format!("total: {total}"),
        Op::Append(.., None) => return None,
    })
}

fn shortened(list: &[Value]) -> String {
    match list.len() {
        0 => "not found".into(),
        1..=SHOWN => format!("{list:?}"),
        length => format!("{:?}", &list[length - SHOWN..]).replace('[', "[.., "),
    }
}
