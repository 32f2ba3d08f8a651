//! Small histories, each beside a near miss that one Postgres could have produced.

use super::Kind::{self, *};
use super::{check, witness};
use crate::history::record::Level::{ReadCommitted, RepeatableRead, Serializable};
use crate::history::record::*;

const X: RowId = 1;
const Y: RowId = 2;
/// Not there from the start.
const NEW: RowId = 3;
const MILLISECOND: Time = 1_000_000;

fn span(start: Time, end: Time) -> Span {
    Span { start: start * MILLISECOND, end: end * MILLISECOND }
}

fn read(row: RowId, list: &[Value]) -> Op {
    Op::Read(row, list.into())
}

fn lock(row: RowId, list: &[Value]) -> Op {
    Op::Lock(row, Strength::Exclusive, list.into())
}

/// Appends the last value of `list`.
fn append(row: RowId, list: &[Value]) -> Op {
    let write = if row == NEW { Write::Upsert } else { Write::Update };
    Op::Append(row, write, list[list.len() - 1], Some(list.into()))
}

fn at(start: Time, end: Time, ops: impl Into<Vec<Op>>) -> Statement {
    Statement { sql: "...".into(), span: span(start, end), ops: ops.into() }
}

fn block(level: Level, statements: impl Into<Vec<Statement>>, ending: Span) -> Transaction {
    let (statements, outcome) = (statements.into(), Outcome::Committed);
    Transaction { number: 0, level, proxy: 0, is_block: true, spans_tenants: true, statements, ending, outcome }
}

fn lone(start: Time, end: Time, ops: impl Into<Vec<Op>>) -> Transaction {
    Transaction { is_block: false, ..block(ReadCommitted, [at(start, end, ops)], span(start, end)) }
}

/// Overlaps every other transaction, so that real time says nothing.
fn slow(ops: impl Into<Vec<Op>>) -> Transaction {
    lone(0, 99, ops)
}

fn failure(code: &str, targets: &[RowId]) -> Failure {
    Failure { code: code.into(), message: String::new(), targets: targets.into() }
}

fn ended(outcome: Outcome, transaction: Transaction) -> Transaction {
    Transaction { outcome, ..transaction }
}

/// `lists` are the final lists of `X`, `Y` and `NEW`.
fn history(transactions: impl Into<Vec<Transaction>>, lists: [&[Value]; 3]) -> History {
    let mut transactions = transactions.into();
    transactions.iter_mut().zip(1..).for_each(|(transaction, number)| transaction.number = number);
    let rows = [X, Y, NEW].into_iter().zip(lists.map(Vec::from)).filter(|(_, list)| !list.is_empty());
    History { initial_rows: vec![X, Y], transactions, disturbances: vec![], final_rows: rows.collect() }
}

fn kinds_in(history: &History) -> Vec<Kind> {
    check(history).into_iter().map(|anomaly| anomaly.kind).collect()
}

fn kinds(transactions: impl Into<Vec<Transaction>>, lists: [&[Value]; 3]) -> Vec<Kind> {
    kinds_in(&history(transactions, lists))
}

#[test]
fn a_write_lasts_once_if_it_committed_and_otherwise_not_at_all() {
    let ends = |outcome, x| kinds([ended(outcome, slow([append(X, &[0, 1])]))], [x, &[0], &[]]);
    assert_eq!(ends(Outcome::Committed, &[0, 1]), []);
    assert_eq!(ends(Outcome::Committed, &[0]), [LostWrite]);
    assert_eq!(ends(Outcome::Committed, &[0, 1, 1]), [DuplicatedWrite]);
    assert_eq!(ends(Outcome::Committed, &[0, 1, 7]), [ImpossibleList]);
    assert_eq!(ends(Outcome::RolledBack, &[0]), []);
    assert_eq!(ends(Outcome::RolledBack, &[0, 1]), [AbortedWrite]);
    assert_eq!(kinds([], [&[0], &[], &[]]), [LostWrite]);
}

#[test]
fn an_unknown_outcome_is_all_or_nothing_at_any_later_time() {
    let ends = |x, y| {
        let writer = lone(1, 2, [X, Y].map(|row| Op::Append(row, Write::Update, 1, None)));
        let mut history =
            history([ended(Outcome::Unknown(failure("08007", &[])), writer), lone(8, 9, [read(X, &[0])])], [x, y, &[]]);
        history.disturbances.push(Disturbance { what: String::new(), span: span(0, 3), is_move: false });
        kinds_in(&history)
    };
    assert_eq!(ends(&[0], &[0]), []);
    assert_eq!(ends(&[0, 1], &[0, 1]), []);
    assert_eq!(ends(&[0, 1], &[0]), [LostWrite]);
}

#[test]
fn a_read_shows_a_committed_version() {
    let reads = |op| {
        let twice =
            block(ReadCommitted, [at(1, 2, [append(X, &[0, 1])]), at(3, 4, [append(X, &[0, 1, 2])])], span(5, 6));
        let aborted = ended(Outcome::RolledBack, slow([append(X, &[0, 3])]));
        kinds([twice, aborted, slow([op])], [&[0, 1, 2], &[0], &[]])
    };
    assert_eq!(reads(read(X, &[0])), []);
    assert_eq!(reads(read(X, &[0, 1, 2])), []);
    assert_eq!(reads(read(X, &[0, 1])), [IntermediateRead]);
    assert_eq!(reads(read(X, &[0, 3])), [AbortedRead]);
    assert_eq!(reads(read(X, &[0, 2])), [ImpossibleList]);
    assert_eq!(reads(Op::Conflict(NEW)), [AbortedRead]);
}

#[test]
fn a_statement_meets_each_row_once() {
    let answers = |ops: Vec<Op>| kinds([slow(ops)], [&[0], &[0], &[]]);
    assert_eq!(answers(vec![read(X, &[0]), read(NEW, &[]), Op::Total(5, 5)]), []);
    assert_eq!(answers(vec![Op::Miss(NEW)]), []);
    assert_eq!(answers(vec![read(X, &[0]), read(X, &[0])]), [RowSeenTwice]);
    assert_eq!(answers(vec![read(X, &[])]), [RowNotSeen]);
    assert_eq!(answers(vec![Op::Miss(X)]), [WriteMissedRow]);
    assert_eq!(answers(vec![Op::Total(4, 5)]), [WrongTotal]);
}

#[test]
fn a_transaction_sees_its_own_writes() {
    let reads = |list| {
        let statements = [at(1, 2, [append(X, &[0, 1])]), at(3, 4, [read(X, list)])];
        kinds([block(RepeatableRead, statements, span(5, 6))], [&[0, 1], &[0], &[]])
    };
    assert_eq!(reads(&[0, 1]), []);
    assert_eq!(reads(&[0]), [OwnWriteNotSeen]);
}

#[test]
fn writes_and_reads_form_no_cycle() {
    let crossed =
        [slow([append(X, &[0, 1]), append(Y, &[0, 2, 1])]), slow([append(X, &[0, 1, 2]), append(Y, &[0, 2])])];
    assert_eq!(kinds(crossed, [&[0, 1, 2], &[0, 2, 1], &[]]), [G0]);
    let reads = |x| {
        let both = [slow([append(X, &[0, 1]), read(Y, &[0, 2])]), slow([append(Y, &[0, 2]), read(X, x)])];
        kinds(both, [&[0, 1], &[0, 2], &[]])
    };
    assert_eq!(reads(&[0]), []);
    assert_eq!(reads(&[0, 1]), [G1c]);
}

#[test]
fn a_snapshot_has_all_of_a_transaction_or_none() {
    let beside = |reader| kinds([slow([append(X, &[0, 1]), append(Y, &[0, 1])]), reader], [&[0, 1], &[0, 1], &[]]);
    let in_turn = |level| block(level, [at(1, 2, [read(X, &[0])]), at(3, 4, [read(Y, &[0, 1])])], span(5, 6));
    assert_eq!(beside(slow([read(X, &[0]), read(Y, &[0, 1])])), [FracturedRead]);
    assert_eq!(beside(in_turn(ReadCommitted)), []);
    assert_eq!(beside(in_turn(RepeatableRead)), [GSingle]);
    assert_eq!(beside(ended(Outcome::RolledBack, in_turn(Serializable))), [GSingle]);
}

#[test]
fn read_committed_writes_the_latest_version_of_the_rows_in_its_snapshot() {
    let first = || slow([append(X, &[0, 1]), append(Y, &[0, 1]), append(NEW, &[1])]);
    let second = |level| Transaction { level, ..slow([read(X, &[0]), append(Y, &[0, 1, 2])]) };
    assert_eq!(kinds([first(), second(ReadCommitted)], [&[0, 1], &[0, 1, 2], &[1]]), []);
    assert_eq!(kinds([first(), second(RepeatableRead)], [&[0, 1], &[0, 1, 2], &[1]]), [FracturedRead]);
    let finds = |write| {
        let second = slow([read(X, &[0]), Op::Append(NEW, write, 2, Some(vec![1, 2]))]);
        kinds([first(), second], [&[0, 1], &[0, 1], &[1, 2]])
    };
    assert_eq!(finds(Write::Upsert), []);
    assert_eq!(finds(Write::Update), [FracturedRead]);
}

#[test]
fn snapshots_agree_on_the_order_of_commits() {
    let fork = |x| {
        let readers = [slow([read(X, &[0, 1]), read(Y, &[0])]), slow([read(X, x), read(Y, &[0, 2])])];
        let all = [slow([append(X, &[0, 1])]), slow([append(Y, &[0, 2])])].into_iter().chain(readers);
        kinds(Vec::from_iter(all), [&[0, 1], &[0, 2], &[]])
    };
    assert_eq!(fork(&[0, 1]), []);
    assert_eq!(fork(&[0]), [LongFork]);
    let longer = [
        slow([append(X, &[0, 1])]),
        slow([append(X, &[0, 1, 3])]),
        slow([append(Y, &[0, 2])]),
        slow([read(X, &[0, 1, 3]), read(Y, &[0])]),
        slow([read(X, &[0]), read(Y, &[0, 2])]),
    ];
    assert_eq!(kinds(longer, [&[0, 1, 3], &[0, 2], &[]]), [GNonadjacent]);
}

#[test]
fn reads_follow_real_time() {
    let around = |start, list| {
        kinds([lone(3, 6, [append(X, &[0, 1])]), lone(start, start + 1, [read(X, list)])], [&[0, 1], &[0], &[]])
    };
    assert_eq!([around(4, &[0]), around(4, &[0, 1])], [[], []]);
    assert_eq!(around(7, &[0]), [StaleRead]);
    assert_eq!(around(1, &[0, 1]), [AgainstRealTime]);

    let second_reader = |start| {
        let writer = slow([append(X, &[0, 1]), append(Y, &[0, 1])]);
        kinds([writer, lone(1, 3, [read(X, &[0, 1])]), lone(start, 5, [read(Y, &[0])])], [&[0, 1], &[0, 1], &[]])
    };
    assert_eq!(second_reader(2), []);
    assert_eq!(second_reader(4), [SeenThenNotSeen]);

    let second_writer = |start| {
        let reader = slow([read(X, &[0]), read(Y, &[0, 2])]);
        kinds([lone(1, 3, [append(X, &[0, 1])]), lone(start, 5, [append(Y, &[0, 2])]), reader], [&[0, 1], &[0, 2], &[]])
    };
    assert_eq!(second_writer(2), []);
    assert_eq!(second_writer(4), [CommitsOutOfOrder]);
}

#[test]
fn a_key_is_that_of_the_last_change() {
    let reads = |value| {
        let change = lone(1, 2, [Op::Append(X, Write::ChangeKey, 1, Some(vec![0, 1]))]);
        kinds(
            [change, lone(3, 4, [append(X, &[0, 1, 2])]), lone(5, 6, [Op::ReadKey(X, value)])],
            [&[0, 1, 2], &[0], &[]],
        )
    };
    assert_eq!(reads(1), []);
    assert_eq!(reads(0), [StaleRead]);
}

#[test]
fn only_serializable_forbids_write_skew_and_phantoms() {
    let skew = |levels: [Level; 2], row, before: &[Value]| {
        let after = [before, &[2]].concat();
        let one = Transaction { level: levels[0], ..slow([read(row, before), append(X, &[0, 1])]) };
        let other = Transaction { level: levels[1], ..slow([read(X, &[0]), append(row, &after)]) };
        kinds([one, other], if row == Y { [&[0, 1], &after, &[]] } else { [&[0, 1], &[0], &after] })
    };
    assert_eq!(skew([RepeatableRead; 2], Y, &[0]), []);
    assert_eq!(skew([Serializable, RepeatableRead], Y, &[0]), []);
    assert_eq!(skew([Serializable; 2], Y, &[0]), [G2Item]);
    assert_eq!(skew([RepeatableRead; 2], NEW, &[]), []);
    assert_eq!(skew([Serializable; 2], NEW, &[]), [Phantom]);
}

#[test]
fn a_lock_keeps_others_out_until_the_commit() {
    let holder = |op| block(ReadCommitted, [at(1, 2, [op])], span(6, 7));
    let writer = |end| kinds([holder(lock(X, &[0])), lone(3, end, [append(X, &[0, 1])])], [&[0, 1], &[0], &[]]);
    assert_eq!(writer(8), []);
    assert_eq!(writer(4), [LockNotHeld]);
    let both = |strength| kinds([0, 1].map(|_| holder(Op::Lock(X, strength, vec![0]))), [&[0], &[0], &[]]);
    assert_eq!(both(Strength::Shared), []);
    assert_eq!(both(Strength::Exclusive), [LockNotHeld]);
}

#[test]
fn an_error_needs_a_cause() {
    let is_allowed = |level, code, row, is_move: Option<bool>| {
        let failed = Transaction { level, ..ended(Outcome::Failed(failure(code, &[row])), lone(1, 4, [])) };
        let mut history = history([lone(2, 3, [append(X, &[0, 1])]), failed], [&[0, 1], &[0], &[]]);
        history.disturbances.extend(is_move.map(|is_move| Disturbance {
            what: String::new(),
            span: span(0, 2),
            is_move,
        }));
        kinds_in(&history).is_empty()
    };
    assert!(!is_allowed(ReadCommitted, "40001", X, None) && is_allowed(ReadCommitted, "40001", X, Some(true)));
    assert!(!is_allowed(RepeatableRead, "40001", Y, None) && is_allowed(RepeatableRead, "40001", X, None));
    assert!(!is_allowed(Serializable, "40P01", Y, None) && is_allowed(Serializable, "40001", Y, None));
    assert!(!is_allowed(ReadCommitted, "08006", X, Some(true)) && is_allowed(ReadCommitted, "08006", X, Some(false)));
    assert!(!is_allowed(Serializable, "0A000", X, Some(false)));
}

#[test]
fn a_witness_has_only_the_transactions_and_rows_of_the_cycle() {
    let mut transactions = vec![lone(1, 2, [append(X, &[0, 1])]), lone(5000, 5001, [read(X, &[0]), read(Y, &[0])])];
    transactions.extend((2..1000).map(|turn| lone(2 * turn, 2 * turn + 1, [read(Y, &[0])])));
    let history = history(transactions, [&[0, 1], &[0], &[]]);
    let witnesses = Vec::from_iter(check(&history).iter().map(|anomaly| witness(&history, anomaly)));
    let expected = "\
StaleRead: a cycle
    T1's commit is before T2's snapshot, which began after it had returned
    T2's snapshot is before T1's commit, whose write of row 1 it did not see
  T1, a lone statement, read committed, through proxy 0
    1.000-2.000 ms  ...
        row 1: [0, 1]
    1.000-2.000 ms  committed
  T2, a lone statement, read committed, through proxy 0
    5000.000-5001.000 ms  ...
        row 1: [0]
    5000.000-5001.000 ms  committed
  row 1 ends as [0, 1]";
    assert_eq!(witnesses, [expected]);
}
