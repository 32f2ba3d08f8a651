//! Checks that the proxy's `EXPLAIN` prints the plans in `tests/plans`, which the unit tests make without a server.
//! With `PGWEAVE_TEST_RECORD=1`, it first records their fixture again.

use std::process::Command;
use std::{env, fs};

use serde_json::Value;

use crate::support::{Client, SHARDS, Site, needs_pgweave};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/plans");

#[test]
fn explain_prints_the_plans_of_the_unit_tests() {
    needs_pgweave!();
    let site = Site::new();
    let mut client = site.client();
    client.ok(&fs::read_to_string(format!("{FOLDER}/fixture/schema.sql")).unwrap());
    if env::var_os("PGWEAVE_TEST_RECORD").is_some() {
        record(&site);
    }
    let mut differences = Vec::new();
    for path in fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file()) {
        for block in fs::read_to_string(path).unwrap().trim_end().split("\n\n") {
            let (head, expected) = block.split_once("\n----\n").unwrap();
            if let Some(found) = explain(&mut client, head).filter(|found| found != expected) {
                differences.push(format!("{head}\n---- expected\n{expected}\n---- found\n{found}"));
            }
        }
    }
    assert!(differences.is_empty(), "{}\n\nIs the fixture old? See tests/README.md.", differences.join("\n\n"));
}

/// Without the shards' own plans, which vary with the version of Postgres. `None` if `EXPLAIN` cannot express the case.
fn explain(client: &mut Client, head: &str) -> Option<String> {
    let (mut before, mut sql) = (String::new(), String::new());
    for line in head.lines().filter(|line| !line.starts_with('#')) {
        match line.split_once(' ').unwrap_or((line, "")) {
            ("@copy" | "@paged", _) => return None,
            ("@begin", level) => before += &format!("BEGIN ISOLATION LEVEL {level}; TABLE regions;"),
            ("@key", key) => before += &format!("SET pgweave.key = '{key}';"),
            ("@cursor", "") => sql += "DECLARE c CURSOR FOR ",
            ("@cursor", "scroll") => sql += "DECLARE c SCROLL CURSOR FOR ",
            ("@cursor", "hold") => sql += "DECLARE c CURSOR WITH HOLD FOR ",
            _ => sql += &format!("{line}\n"),
        }
    }
    client.ok(&before);
    let answer = client.query(&format!("EXPLAIN (COSTS OFF) {sql}"));
    if !before.is_empty() {
        client.ok("ROLLBACK; RESET pgweave.key");
    }
    Some(match &answer.error {
        Some(error) => format!("ERROR {}: {}", error.code(), error.message()),
        None => {
            let mut lines = Vec::from_iter(answer.lines().into_iter().take_while(|it| !it.starts_with("Shard plan")));
            // The steps after this one are those of a statement that only a shard can make.
            if lines.first().is_some_and(|line| line.starts_with("Compute in the proxy")) {
                lines.truncate(1);
            }
            lines.join("\n")
        }
    })
}

/// Saves the stored catalog, and then has the unit test put the planner's questions to these shards.
fn record(site: &Site) {
    for (name, sql) in [("map", "SELECT placements FROM pgweave.map"), ("schema", "SELECT pgweave.read_schema()")] {
        let document = &serde_json::from_str::<Value>(&site.shard(0).value(sql)).unwrap();
        fs::write(format!("{FOLDER}/fixture/{name}.json"), one_item_a_line(document)).unwrap();
    }
    let mut cargo = Command::new(env!("CARGO"));
    // Build scripts watch the variables that Cargo has set for this test, and would run again.
    for (name, _) in
        env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    cargo.env("PGWEAVE_TEST_SHARD_URLS", Vec::from_iter((0..SHARDS).map(|shard| site.url(shard))).join(" "));
    assert!(cargo.args(["test", "--lib", "plan::tests::cases"]).status().unwrap().success());
}

/// So that a diff shows which table, function or type has changed.
fn one_item_a_line(document: &Value) -> String {
    let fields = document.as_object().unwrap().iter().map(|(name, value)| match value.as_array() {
        Some(items) => format!("\"{name}\": [\n{}\n]", Vec::from_iter(items.iter().map(Value::to_string)).join(",\n")),
        None => format!("\"{name}\": {value}"),
    });
    format!("{{\n{}\n}}\n", Vec::from_iter(fields).join(",\n"))
}
