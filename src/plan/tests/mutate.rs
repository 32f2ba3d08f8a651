//! A short, seeded run of the planner's fuzz target, on the cases' statements with a few tokens changed.

use std::{env, panic};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::cases::read_files;
use super::fuzz::check_statement;
use crate::sql::{Tokens, lex};

/// Text that the cases have little of.
const EXTRAS: [&str; 12] =
    ["$1", "$2", "NULL", "-1", "99999999999999999999", "''", "'é'", "DISTINCT", "LATERAL", "now()", "random()", "()"];

#[test]
fn mutated_statements_are_planned_or_refused() {
    let number = |name, default| env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let (mut rng, count) =
        (StdRng::seed_from_u64(number("PGWEAVE_TEST_SEED", 1)), number("PGWEAVE_TEST_MUTATIONS", 5000));
    let texts = Vec::from_iter(read_files().iter().flat_map(|(_, cases)| cases).map(|case| case.sql()));
    let statements = Vec::from_iter(texts.iter().map(|text| split(text)));
    let (mut distributed, mut failures) = (0, Vec::new());
    for _ in 0..count {
        let mut words = statements.choose(&mut rng).unwrap().clone();
        for _ in 0..rng.random_range(1..=2) {
            mutate(&mut words, statements.choose(&mut rng).unwrap(), &mut rng);
        }
        let (choices, text) = (rng.random::<u8>(), words.join(" "));
        match panic::catch_unwind(|| check_statement(choices, &text)) {
            Ok(is_distributed) => distributed += u64::from(is_distributed),
            Err(_) => failures.push(format!("with choices {choices}: {text}")),
        }
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
    assert!(distributed > count / 20, "only {distributed} of {count} statements got a distributed plan");
}

fn split(text: &str) -> Vec<&str> {
    let mut list = Vec::new();
    lex(text, &mut list);
    let tokens = Tokens { text, list: &list };
    (0..list.len()).map(|at| &text[tokens.list[at].start as usize..tokens.list[at].end as usize]).collect()
}

fn mutate<'a>(words: &mut Vec<&'a str>, other: &[&'a str], rng: &mut StdRng) {
    let (at, from) = (rng.random_range(1..=words.len()), rng.random_range(0..other.len()));
    let (one, few) = (at..words.len().min(at + 1), at..words.len().min(at + rng.random_range(1..5)));
    // The cases write keywords in capitals, so this tells keywords, names, numbers, strings and operators apart.
    let class =
        |word: &str| word.chars().next().map(|c| (c.is_uppercase(), c.is_lowercase(), c.is_numeric(), c == '\''));
    let alike = Vec::from_iter(other.iter().filter(|word| words.get(at).is_some_and(|old| class(old) == class(word))));
    let same = other.iter().position(|word| words.get(at) == Some(word));
    let (replaced, new) = match rng.random_range(0..10) {
        0 => (few, Vec::new()),
        1 => (at..at, other[from..other.len().min(from + 4)].to_vec()),
        2 => (one, vec![*EXTRAS.choose(rng).unwrap()]),
        3 => (one, [&["("], other, &[")"]].concat()),
        // Joins the start of one statement to the end of the other, at a token that both have.
        4..=6 if same.is_some() => (at..words.len(), other[same.unwrap_or(0)..].to_vec()),
        _ => (one, alike.choose(rng).map(|word| **word).into_iter().collect()),
    };
    words.splice(replaced, new);
}
