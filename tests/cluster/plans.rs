//! One test for each file in `tests/plans`: statements, and the plans that EXPLAIN prints for them.

use std::{env, fs};

use crate::support::{Answer, Site, plain, test_each_file};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/plans");
const RULE: &str = "\n----";

test_each_file! { FOLDER, run; aggregates, joins, merges, routing, subqueries, writes }

fn run(name: &str) {
    let path = format!("{FOLDER}/{name}.txt");
    let site = Site::new();
    let mut client = site.client();
    let (mut blocks, mut differences) = (Vec::new(), Vec::new());
    for block in fs::read_to_string(&path).unwrap().trim_end().split("\n\n") {
        let Some((statement, expected)) = block.split_once(RULE) else {
            client.ok(block);
            blocks.push(block.to_owned());
            continue;
        };
        let sql: Vec<_> = statement.lines().filter(|line| !line.starts_with('#')).collect();
        let answer = client.query(&format!("EXPLAIN (COSTS OFF) {}", sql.join("\n")));
        if plain() {
            assert_eq!(answer.error, None, "{statement}");
            continue;
        }
        let found = own_lines(&answer);
        if found != expected {
            differences.push(format!("{statement}\n---- expected{expected}\n---- found{found}"));
        }
        blocks.push(format!("{statement}{RULE}{found}"));
    }
    if env::var_os("PGWEAVE_TEST_REWRITE").is_some() && !plain() {
        return fs::write(path, blocks.join("\n\n") + "\n").unwrap();
    }
    assert!(differences.is_empty(), "{}\n\nPGWEAVE_TEST_REWRITE=1 accepts these plans.", differences.join("\n\n"));
}

/// Each after a line break. The shards' plans vary with the version of Postgres.
fn own_lines(answer: &Answer) -> String {
    if let Some(error) = &answer.error {
        return format!("\nERROR {}: {}", error.code(), error.message());
    }
    let lines = answer.lines().into_iter().take_while(|line| !line.starts_with("Shard plan"));
    lines.filter(|line| !line.trim().is_empty()).map(|line| format!("\n{}", line.trim_end())).collect()
}
