//! Compares each statement in `tests/plans/*.txt` with the plan that is written below it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{env, fs};

use super::driver::{Driver, Situation};
use super::fixture::{Ask, FOLDER, Fixture};
use super::record::Recorder;
use crate::plan::Plan;
use crate::wire::{Arguments, Oid};

const RULE: &str = "\n----";

pub struct PlanCase {
    /// The comments, the directives and the statement.
    head: String,
    /// Each line comes after a line break.
    expected: String,
}

impl PlanCase {
    pub fn sql(&self) -> String {
        Vec::from_iter(self.head.lines().filter(|line| !line.starts_with(['#', '@']))).join("\n")
    }

    fn plan(&self, fixture: &Fixture, ask: Ask, watch: &mut dyn FnMut(&Plan)) -> String {
        let situation =
            self.head.lines().filter(|line| line.starts_with('@')).fold(Situation::default(), Situation::with);
        match (Driver { fixture, situation, arguments: &Arguments::default(), types: &[], ask, watch })
            .explain(&self.sql())
        {
            Ok(lines) => lines.iter().map(|line| format!("\n{line}")).collect(),
            Err(error) => format!("\nERROR {}: {}", error.field(b'C').unwrap(), error.message()),
        }
    }
}

pub fn read_files() -> Vec<(PathBuf, Vec<PlanCase>)> {
    let case = |block: &str| {
        let (head, expected) = block.split_once(RULE).unwrap_or((block, ""));
        PlanCase { head: head.into(), expected: expected.into() }
    };
    let paths = BTreeSet::from_iter(fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().path()));
    let cases = |path: &PathBuf| fs::read_to_string(path).unwrap().trim_end().split("\n\n").map(case).collect();
    paths.iter().filter(|path| path.is_file()).map(|path| (path.clone(), cases(path))).collect()
}

/// The match is exhaustive, so a new variant of [`Plan`] must be listed here, and then needs a case.
macro_rules! variants {
    ($($name:ident),*) => {
        const VARIANTS: &[&str] = &[$(stringify!($name)),*];

        fn variant(plan: &Plan) -> &'static str {
            match plan {
                $(Plan::$name { .. } => stringify!($name)),*
            }
        }
    };
}

variants! {
    Relay, PointRead, Rewrite, IndexOnlyScan, CompareRanges, IndexLookup, Tentative, FanOut, RangeScan, Upsert,
    Call, Replay, ChangeSchema
}

#[test]
fn each_statement_has_its_plan_and_each_variant_has_a_case() {
    let (fixture, mut recorder) = (Fixture::load(), Recorder::from_env());
    let mut ask = |topic, sql: &str, types: &[Oid]| match &mut recorder {
        Some(recorder) => recorder.ask(&fixture.catalog, topic, sql, types),
        None => fixture.answers.get(&(topic, sql.into(), types.into())).cloned().unwrap_or_else(|| {
            panic!(
                "Postgres's answer is not recorded for {topic:?} of: {sql}\n\
                 Record it with: PGWEAVE_TEST_RECORD=1 scripts/test --test cluster plans"
            )
        }),
    };
    let (mut uncovered, mut differences) = (BTreeSet::from_iter(VARIANTS.iter().copied()), Vec::new());
    for (path, cases) in read_files() {
        let mut blocks = Vec::new();
        for case in cases {
            let found = case.plan(&fixture, &mut ask, &mut |plan| _ = uncovered.remove(variant(plan)));
            blocks.push(format!("{}{RULE}{found}", case.head));
            if found != case.expected {
                differences.push(format!("{}\n---- expected{}\n---- found{found}", case.head, case.expected));
            }
        }
        if env::var_os("PGWEAVE_TEST_REWRITE").is_some() {
            fs::write(path, blocks.join("\n\n") + "\n").unwrap();
            differences.clear();
        }
    }
    if let Some(recorder) = recorder {
        recorder.save();
    }
    assert!(differences.is_empty(), "{}\n\nPGWEAVE_TEST_REWRITE=1 accepts these plans.", differences.join("\n\n"));
    assert!(uncovered.is_empty(), "no case in {FOLDER} has the plans {uncovered:?}");
}

#[test]
fn a_computed_setting_name_is_told_from_a_constant_one() {
    let catalog = Fixture::load().catalog;
    assert!(catalog.effects_of_text("SELECT set_config(name, 'a', false)").computes_setting);
    assert!(!catalog.effects_of_text("SELECT set_config('app.name', 'a', false)").computes_setting);
}
