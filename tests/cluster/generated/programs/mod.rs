//! Random functions, procedures, `DO` blocks and triggers, run on the proxy and on plain Postgres. Answers, notices and
//! all data afterwards must be the same.
//!
//! Programs come in rounds. A round starts from the same rows, and its triggers fire for all of its programs.
//!
//! | variable | meaning | default |
//! | --- | --- | --- |
//! | `PGWEAVE_PROGRAMS_SEED` | fixes every choice | 1 |
//! | `PGWEAVE_PROGRAMS_COUNT` | how many programs to run | 60 |
//! | `PGWEAVE_PROGRAMS_FIRST` | the number of the first, to replay its round | 0 |
//! | `PGWEAVE_PROGRAMS_TRIGGERS` | the most triggers in a round | 6 |
//! | `PGWEAVE_PROGRAMS_CLUSTERS` | how many clusters share the rounds | 1 |
//! | `PGWEAVE_PROGRAMS_REFUSALS` | print each program that is refused | |

mod body;
mod program;
mod round;
mod schema;
mod sql;

use std::collections::BTreeMap;
use std::time::Instant;

use round::{Outcome, PROGRAMS_IN_A_ROUND, Stage};

use crate::support::env_option;

/// In percent.
const MOST_REFUSED: usize = 2;
const MOST_FAILED: usize = 40;

#[test]
fn random_programs_do_what_they_do_in_postgres() {
    let (seed, first) =
        (env_option("PGWEAVE_PROGRAMS_SEED").unwrap_or(1), env_option("PGWEAVE_PROGRAMS_FIRST").unwrap_or(0));
    let (count, clusters) =
        (env_option("PGWEAVE_PROGRAMS_COUNT").unwrap_or(60), env_option("PGWEAVE_PROGRAMS_CLUSTERS").unwrap_or(1));
    let (rounds, started) =
        (first / PROGRAMS_IN_A_ROUND..(first + count).div_ceil(PROGRAMS_IN_A_ROUND), Instant::now());
    let run_share = |cluster: usize| {
        let mut stage = Stage::new();
        Vec::from_iter(rounds.clone().skip(cluster).step_by(clusters).flat_map(|round| stage.run_round(seed, round)))
    };
    let outcomes = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..clusters).map(|cluster| scope.spawn(move || run_share(cluster))));
        Vec::from_iter(threads.into_iter().flat_map(|thread| thread.join().unwrap()))
    });

    let mut counts = BTreeMap::<String, usize>::new();
    for (kind, outcome) in &outcomes {
        let label = match outcome {
            Outcome::Same { .. } => format!("same: {kind}"),
            Outcome::Refused(reason) => format!("refused: {reason}"),
            Outcome::Different => "different".into(),
        };
        *counts.entry(label).or_default() += 1;
    }
    let share = |is_counted: fn(&Outcome) -> bool| outcomes.iter().filter(|(_, each)| is_counted(each)).count();
    let failed = share(|each| matches!(each, Outcome::Same { has_failed: true }));
    println!(
        "seed {seed}, {} programs, {failed} of which fail, {:.1?}: {counts:#?}",
        outcomes.len(),
        started.elapsed()
    );
    assert_eq!(share(|each| matches!(each, Outcome::Different)), 0, "programs that did something else");
    let refused = share(|each| matches!(each, Outcome::Refused(_)));
    assert!(refused <= (outcomes.len() * MOST_REFUSED).div_ceil(100), "more than {MOST_REFUSED}% were refused");
    assert!(
        failed * 100 <= outcomes.len() * MOST_FAILED || outcomes.len() < 100,
        "too many end in an error to show much"
    );
}
