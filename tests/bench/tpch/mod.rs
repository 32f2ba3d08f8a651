//! TPC-H's 22 queries, one at a time. The data and the query text come from the `tpchgen` crate.
//!
//! Both sides have primary keys, indexes on the foreign key columns and fresh statistics, with parallel query off.

mod expected;
mod queries;
mod tables;

use clap::builder::RangedU64ValueParser;
use expected::Expected;
use queries::Query;
use tables::TABLES;

use crate::load::copy;
use crate::support::Site;
use crate::timing::{geometric_mean, median, timed};

/// The most that the geometric mean of the times may be, as a multiple of plain Postgres's.
const TARGET: f64 = 2.0;

#[derive(clap::Args)]
pub struct Options {
    /// The numbers of the queries to run [default: all]
    #[arg(value_delimiter = ',', value_parser = RangedU64ValueParser::<usize>::new().range(1..=22))]
    queries: Vec<usize>,
    /// The scale factor
    #[arg(long, default_value_t = 0.1)]
    scale: f64,
    /// Timed runs of each query, after one to warm up
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Print pgweave's plan for each query
    #[arg(long)]
    explain: bool,
}

/// Medians, in milliseconds.
struct Times {
    postgres: f64,
    pgweave: f64,
}

/// Whether every answer was equal and, if all the queries ran, the target was met.
pub fn run(options: &Options) -> bool {
    let site = Site::new();
    load(&site, options.scale);
    let all = options.queries.is_empty();
    let numbers = if all { queries::NUMBERS.collect() } else { options.queries.clone() };

    println!("TPC-H at scale factor {}: the median of {} runs after a warm-up", options.scale, options.runs);
    if cfg!(debug_assertions) {
        println!("This is a debug build, so pgweave's times mean little.");
    }
    println!("{:<6}{:>13}{:>13}{:>8}  answer", "query", "Postgres ms", "pgweave ms", "ratio");
    let mut equal = Vec::new();
    for &number in &numbers {
        let query = Query::new(number, options.scale);
        let (times, verdict) = measure(&site, &query, options.runs);
        print_row(&number.to_string(), &times, verdict.as_ref().map_or("DIFFERS", |()| "equal"));
        match verdict {
            Ok(()) => equal.push(times),
            Err(difference) => println!("    {}", difference.replace('\n', "\n    ")),
        }
        if options.explain {
            explain(&site, &query);
        }
    }
    if equal.is_empty() {
        return false;
    }
    let mean = Times {
        postgres: geometric_mean(equal.iter().map(|times| times.postgres)),
        pgweave: geometric_mean(equal.iter().map(|times| times.pgweave)),
    };
    print_row("mean", &mean, &format!("geometric, of the {} of {} that are equal", equal.len(), numbers.len()));
    let too_slow = all && mean.pgweave > TARGET * mean.postgres;
    if too_slow {
        println!("The ratio is above the target of {TARGET}.");
    }
    equal.len() == numbers.len() && !too_slow
}

fn load(site: &Site, scale: f64) {
    let mut clients = [site.oracle(), site.client()];
    for client in &mut clients {
        assert_eq!(client.value("SHOW max_parallel_workers_per_gather"), "0");
        for table in &TABLES {
            client.ok(&table.create());
            client.ok(&table.place());
        }
    }
    for table in &TABLES {
        let rows = (table.rows)(scale);
        let [postgres, pgweave] = clients.each_mut().map(|client| {
            let ((), milliseconds) = timed(|| copy(client, &table.copy(), &rows));
            table.after_load().iter().for_each(|sql| drop(client.ok(sql)));
            milliseconds
        });
        let (name, count) = (table.name, rows.lines().count());
        eprintln!("Copied {count} rows into {name}: Postgres {postgres:.0} ms, pgweave {pgweave:.0} ms");
    }
}

/// Checks the answer of every run, and stops at one that differs.
fn measure(site: &Site, query: &Query, runs: u32) -> (Times, Result<(), String>) {
    let (mut postgres, mut pgweave, sql) = (site.oracle(), site.client(), query.sql());
    query.set_up(&mut postgres);
    query.set_up(&mut pgweave);
    // This is Postgres's warm-up.
    let expected = Expected::new(query, &mut postgres);
    let mut verdict = expected.check(&pgweave.query(&sql));
    let (mut postgres_times, mut pgweave_times) = (Vec::new(), Vec::new());
    // In turns, so that a busy moment on the machine costs both sides.
    for _ in 0..runs {
        postgres_times.push(timed(|| postgres.ok(&sql)).1);
        if verdict.is_ok() {
            let (answer, milliseconds) = timed(|| pgweave.query(&sql));
            verdict = expected.check(&answer);
            pgweave_times.push(milliseconds);
        }
    }
    query.clean_up(&mut postgres);
    query.clean_up(&mut pgweave);
    let pgweave = if verdict.is_ok() { median(pgweave_times) } else { f64::NAN };
    (Times { postgres: median(postgres_times), pgweave }, verdict)
}

fn explain(site: &Site, query: &Query) {
    let mut client = site.client();
    query.set_up(&mut client);
    let plan = client.query(&format!("EXPLAIN {}", query.sql()));
    query.clean_up(&mut client);
    let error = plan.error.as_ref().map(|error| error.message().to_owned());
    plan.lines().into_iter().chain(error).for_each(|line| println!("    {line}"));
}

fn print_row(label: &str, Times { postgres, pgweave }: &Times, note: &str) {
    println!("{label:<6}{postgres:>13.1}{pgweave:>13.1}{:>8.2}  {note}", pgweave / postgres);
}
