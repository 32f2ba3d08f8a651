//! Reading a date range in order, from a table placed by date and from one with a bucket before the date.
//!
//! Plain Postgres has no use for buckets, so its one table, keyed by date, is the baseline for both.

use std::fmt::Write;
use std::ops::Range;

use clap::value_parser;
use jiff::{SignedDuration, Timestamp};

use crate::load::copy;
use crate::ratios::Ratios;
use crate::support::{Client, Site, compare};
use crate::timing::timed;

const COLUMNS: &str = "payment_id, created, account_id, amount";
const DEFINITIONS: &str = "payment_id bigint, created timestamptz, account_id bigint NOT NULL, amount numeric(10, 2)";
const ROWS_IN_A_COPY: u64 = 250_000;

/// The payments are evenly spaced over the five years from 2020.
const START: Timestamp = Timestamp::constant(1_577_836_800, 0);
const SPAN: SignedDuration = SignedDuration::from_hours(1827 * 24);

#[derive(clap::Args)]
pub struct Options {
    /// Rows in each table
    #[arg(long, default_value_t = 10_000_000, value_parser = value_parser!(u64).range(1..))]
    payments: u64,
    /// Rows in each read
    #[arg(long, default_value_t = 80_000, value_parser = value_parser!(u64).range(1..))]
    rows: u64,
    /// Timed reads, each of another range, after one to warm up
    #[arg(long, default_value_t = 21, value_parser = value_parser!(u32).range(1..))]
    runs: u32,
}

/// Whether both targets were met.
pub fn run(options: &Options) -> bool {
    let (payments, rows, runs) = (options.payments, options.rows.min(options.payments), options.runs);
    let site = Site::new();
    let (mut postgres, mut pgweave) = (site.oracle(), site.client());
    postgres.ok(&format!("CREATE TABLE payments ({DEFINITIONS}, PRIMARY KEY (created, payment_id))"));
    pgweave.ok(&format!(
        "CREATE TABLE ranged ({DEFINITIONS}, PRIMARY KEY (created ASC, payment_id))
         SPLIT AT VALUES (('2021-01-01'), ('2022-01-01'), ('2023-01-01'), ('2024-01-01'))"
    ));
    pgweave.ok(&format!(
        r#"CREATE TABLE bucketed ({DEFINITIONS}, "bucket#" int DEFAULT floor(random() * 8),
           PRIMARY KEY ("bucket#" ASC, created ASC, payment_id)) SPLIT AT VALUES ((1), (2), (3), (4), (5), (6), (7))"#
    ));
    load(&mut postgres, "payments", payments);
    load(&mut pgweave, "ranged", payments);
    load(&mut pgweave, "bucketed", payments);

    let title = format!("Reading {rows} of {payments} payments: the median of {runs} runs after a warm-up");
    let mut ratios = Ratios::start(&title, ["Postgres ms", "pgweave ms"]);
    for (label, table, target) in [("ranges of dates", "ranged", 1.3), ("8 buckets", "bucketed", 1.5)] {
        ratios.measure(label, Some(target), runs, |run| {
            let first = (payments - rows) * u64::from(run) / u64::from(runs);
            let [from, to] = [first, first + rows].map(|id| created(id, payments));
            let read = |client: &mut Client, table| {
                let sql = format!(
                    "SELECT {COLUMNS} FROM {table} WHERE created >= '{from}' AND created < '{to}' ORDER BY created"
                );
                // Once untimed, so that neither side waits for the disk.
                client.ok(&sql);
                timed(|| client.ok(&sql))
            };
            let ((want, baseline), (got, time)) = (read(&mut postgres, "payments"), read(&mut pgweave, table));
            assert_eq!(want.rows.len() as u64, rows);
            assert_eq!(compare(&want, &got, true), Ok(()), "{label}");
            (baseline, time)
        });
    }
    ratios.all_met()
}

fn load(client: &mut Client, table: &str, payments: u64) {
    let sql = format!("COPY {table} ({COLUMNS}) FROM STDIN");
    let batches = (0..payments).step_by(ROWS_IN_A_COPY as usize).map(|first| {
        let text = copy_text(first..payments.min(first + ROWS_IN_A_COPY), payments);
        timed(|| copy(client, &sql, &text)).1
    });
    eprintln!("Copied {payments} rows into {table}: {:.0} ms", batches.sum::<f64>());
    client.ok(&format!("VACUUM ANALYZE {table}"));
}

fn copy_text(ids: Range<u64>, payments: u64) -> String {
    let mut text = String::new();
    for id in ids {
        let (created, account, cents) = (created(id, payments), id * 7919 % 100_000, id * 104_729 % 100_000);
        writeln!(text, "{id}\t{created}\t{account}\t{}.{:02}", cents / 100, cents % 100)
            .expect("a string takes any write");
    }
    text
}

fn created(id: u64, payments: u64) -> Timestamp {
    START + SignedDuration::from_micros((SPAN.as_micros() as u64 / payments * id) as i64)
}
