//! Random schemas, placements, indexes, rows and statements, run on the proxy and on plain Postgres.
//!
//! | variable | meaning | default |
//! | --- | --- | --- |
//! | `PGWEAVE_GENERATED_SEED` | fixes every choice | 1 |
//! | `PGWEAVE_GENERATED_COUNT` | how many statements to run | 200, or 800 under `PGWEAVE_TEST_THOROUGH` |
//! | `PGWEAVE_GENERATED_FIRST` | the number of the first, to replay one | 0 |
//! | `PGWEAVE_GENERATED_PER_SCHEMA` | how many run on one random schema, whose set-up is slow; give it to a replay too | 100 |
//! | `PGWEAVE_GENERATED_WRITES` | the percentage that are writes | 14 |
//! | `PGWEAVE_GENERATED_LOOKUPS` | the percentage that read one table by an index or a range | 16 |
//! | `PGWEAVE_GENERATED_KEEP_GOING` | go on after failures, and print this many distinct ones | stop at the first |
//! | `PGWEAVE_GENERATED_REFUSALS` | print each statement that is refused | |
//!
//! `scripts/test --test cluster generated -- --nocapture` shows the totals of a run that passes.

mod case;
mod dice;
mod grammar;
mod index;
mod judge;
mod params;
mod programs;
mod ranges;
mod report;
mod schemas;
mod shrink;
mod spread;
mod tally;
mod types;
mod world;

use std::ops::{ControlFlow, Range};
use std::time::Instant;

use case::Case;
use dice::mix;
use judge::{Judge, Verdict};
use report::Reporter;
use spread::Spread;
use tally::Tally;
use world::World;

use crate::support::{Site, env_option, is_thorough};

const CASES_IN_A_WORLD: u64 = 100;
const DEFAULT_COUNT: u64 = 200;

#[test]
fn random_statements_answer_as_postgres_does() {
    let first = env_option("PGWEAVE_GENERATED_FIRST").unwrap_or(0);
    let count =
        env_option("PGWEAVE_GENERATED_COUNT").unwrap_or(if is_thorough() { 4 * DEFAULT_COUNT } else { DEFAULT_COUNT });
    let keep_going: Option<usize> = env_option("PGWEAVE_GENERATED_KEEP_GOING");
    let per_world = env_option("PGWEAVE_GENERATED_PER_SCHEMA").unwrap_or(CASES_IN_A_WORLD);
    let site = Site::new();
    let mut run = Run {
        seed: env_option("PGWEAVE_GENERATED_SEED").unwrap_or(1),
        keep_going: keep_going.is_some(),
        judge: Judge::new(&site),
        spread: Spread::new(&site),
        reporter: Reporter::new(keep_going.unwrap_or(1)),
        tally: Tally::default(),
    };

    let (started, end) = (Instant::now(), first + count);
    let _ = (first / per_world..end.div_ceil(per_world))
        .try_for_each(|world| run.world(world, first.max(world * per_world)..end.min((world + 1) * per_world)));
    let (tally, seconds) = (run.tally, started.elapsed().as_secs_f64());
    println!("seed {}, {seconds:.1} s, {:.0} statements a second\n{tally}", run.seed, tally.valid as f64 / seconds);

    assert_eq!(tally.wrong, 0, "wrong answers");
    assert_eq!(tally.errors.total(), 0, "errors that Postgres does not give");
    // The shares of a short replay, or of another mix, mean nothing.
    if count >= DEFAULT_COUNT && case::shares() == case::USUAL_SHARES {
        assert!(tally.refusals.total() * 100 <= tally.valid, "more than 1% were refused");
        // A few schemas leave more to chance.
        let least = if count < 4 * DEFAULT_COUNT { 40 } else { 50 };
        assert!(
            tally.from_several_shards * 100 >= tally.reads * least,
            "under {least}% of the reads drew on several shards"
        );
        assert!(tally.invalid.total() * 100 <= tally.valid, "Postgres rejects more than 1%");
    }
}

struct Run<'s> {
    seed: u64,
    keep_going: bool,
    judge: Judge<'s>,
    spread: Spread,
    reporter: Reporter,
    tally: Tally,
}

impl Run<'_> {
    fn world(&mut self, number: u64, cases: Range<u64>) -> ControlFlow<()> {
        let seed = mix(self.seed, number);
        let mut world = World::generate(seed);
        self.judge.enter(&mut world).iter().for_each(|verdict| self.tally.add(verdict));
        self.spread.enter(&world);
        for number in cases {
            self.case(number, Case::generate(mix(seed, number), &world), &world)?;
        }
        self.spread.leave();
        self.judge.leave(&world);
        ControlFlow::Continue(())
    }

    fn case(&mut self, number: u64, case: Case, world: &World) -> ControlFlow<()> {
        let verdict = self.judge.run(&case, world);
        self.tally.add(&verdict);
        let is_read = case.statement.writes.is_none() && !matches!(verdict, Verdict::Invalid(_));
        self.tally.reads += usize::from(is_read);
        match verdict {
            Verdict::Same(answer) if is_read => {
                self.tally.with_rows += usize::from(!answer.rows.is_empty());
                self.tally.from_several_shards += usize::from(self.spread.draws_on_several(&case, &answer));
            }
            Verdict::Same(answer) => self.tally.violations += usize::from(answer.error.is_some()),
            Verdict::Failed(failure) => {
                let seed = self.seed;
                let replay =
                    format!("PGWEAVE_GENERATED_SEED={seed} PGWEAVE_GENERATED_FIRST={number} PGWEAVE_GENERATED_COUNT=1");
                self.reporter.report(&mut self.judge, world, case, failure, &replay);
                if !self.keep_going {
                    return ControlFlow::Break(());
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
