//! Random tables, placements, foreign keys and triggers, with random writes from two sessions, on the proxy and on plain
//! Postgres. The answers and the rows afterwards must be the same, and no row may lack its parent.
//!
//! | variable | meaning | default |
//! | --- | --- | --- |
//! | `PGWEAVE_SCHEMAS_SEED` | fixes every choice | 1 |
//! | `PGWEAVE_SCHEMAS_COUNT` | how many schemas to try | 4 |
//! | `PGWEAVE_SCHEMAS_FIRST` | the number of the first, to replay one | 0 |
//! | `PGWEAVE_SCHEMAS_REFUSALS` | print the story of each refusal | |

mod schema;
mod trial;

use std::collections::BTreeMap;

use trial::Trial;

use super::dice::mix;
use crate::support::{Site, env_option, needs_pgweave};

/// In percent, of the statements.
const MOST_STOPPED: usize = 5;
/// The servers do not vacuum, so a database's catalogs get slower with each schema.
const SCHEMAS_IN_A_DATABASE: usize = 25;

#[test]
fn random_schemas_keep_their_foreign_keys() {
    needs_pgweave!();
    let (seed, first) =
        (env_option("PGWEAVE_SCHEMAS_SEED").unwrap_or(1), env_option("PGWEAVE_SCHEMAS_FIRST").unwrap_or(0));
    let numbers = Vec::from_iter(first..first + env_option("PGWEAVE_SCHEMAS_COUNT").unwrap_or(4));
    let (count, mut tally, mut different) = (numbers.len(), BTreeMap::new(), 0);
    for batch in numbers.chunks(SCHEMAS_IN_A_DATABASE) {
        let site = Site::new();
        let mut trial = Trial::new(&site);
        for &number in batch {
            if let Err(difference) = trial.run(mix(seed, number), &mut tally) {
                let story = &trial.story;
                println!("==== PGWEAVE_SCHEMAS_SEED={seed} PGWEAVE_SCHEMAS_FIRST={number}\n{story}---- {difference}\n");
                different += 1;
            }
        }
    }
    println!("seed {seed}, {count} schemas: {tally:#?}");
    assert_eq!(different, 0, "schemas that did something else");
    let stopped: usize = tally.iter().filter(|(label, _)| !label.starts_with("same")).map(|(_, count)| count).sum();
    assert!(stopped * 100 <= tally.values().sum::<usize>() * MOST_STOPPED, "too many were refused, or waited");
}
