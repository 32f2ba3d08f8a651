//! Prints failures as scripts, one of each kind.

use std::collections::{BTreeSet, HashSet};

use super::case::Case;
use super::judge::{Failure, Judge};
use super::shrink::{Shrunk, shrink};
use super::tally::without_names;
use super::world::World;

/// Shrinking is slow, and one fault can fail thousands of cases.
const SHRINKS_FOR_EACH_SCRIPT: usize = 10;

pub struct Reporter {
    most_scripts: usize,
    shrinks: usize,
    kinds: HashSet<String>,
}

impl Reporter {
    pub fn new(most_scripts: usize) -> Self {
        Reporter { most_scripts, shrinks: 0, kinds: HashSet::new() }
    }

    /// `replay` says how to run this case alone.
    pub fn report(&mut self, judge: &mut Judge, world: &World, case: Case, failure: Failure, replay: &str) {
        let known = error_kind(&failure).is_some_and(|kind| self.kinds.contains(&kind));
        if known || self.kinds.len() >= self.most_scripts || self.shrinks >= self.most_scripts * SHRINKS_FOR_EACH_SCRIPT
        {
            return;
        }
        self.shrinks += 1;
        let kind = error_kind(&failure);
        let Shrunk { case, world, failure } = shrink(judge, world, case, failure);
        if self.kinds.insert(kind.unwrap_or_else(|| keywords(&case.sql()))) {
            let title = if failure.error.is_some() { "An error" } else { "A wrong answer" };
            println!("-- {title}: {replay}\n{}-- {}\n", case.script(&world), failure.detail.replace('\n', "\n-- "));
        }
    }
}

fn error_kind(failure: &Failure) -> Option<String> {
    failure.error.as_ref().map(|(code, message)| format!("{code} {}", without_names(message)))
}

/// Wrong answers are taken to be of one kind if their shrunk statements use the same keywords.
fn keywords(sql: &str) -> String {
    let is_keyword = |word: &&str| word.len() > 1 && *word != "AS" && word.chars().all(|c| c.is_ascii_uppercase());
    let keywords: BTreeSet<_> = sql.split(|c: char| !c.is_alphanumeric()).filter(is_keyword).collect();
    Vec::from_iter(keywords).join(" ")
}
