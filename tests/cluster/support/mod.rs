//! Throwaway clusters, and a client that shows exactly what was sent to it.
//!
//! Invariant: no process or file outlives the run, however it ends.

mod answer;
mod client;
mod compare;
mod message;
mod postgres;
mod process;
mod proxy;
mod relay;
mod site;

use std::{
    env,
    fmt::Debug,
    str::FromStr,
    thread::sleep,
    time::{Duration, Instant},
};

pub use self::{answer::*, client::*, compare::*, message::*, postgres::*, process::*, proxy::*, relay::*, site::*};

/// How long anything may take before a test calls it stuck.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Whether one plain Postgres stands in for the proxy, which checks the tests themselves.
pub fn plain() -> bool {
    env::var_os("PGWEAVE_TEST_PLAIN").is_some()
}

/// Whether to run the repetitions that would not fit in CI's time.
pub fn is_thorough() -> bool {
    env::var_os("PGWEAVE_TEST_THOROUGH").is_some()
}

/// An environment variable's value, if it is set.
pub fn env_option<T: FromStr<Err: Debug>>(name: &str) -> Option<T> {
    env::var(name).ok().map(|text| text.parse().unwrap_or_else(|error| panic!("{name}: {error:?}")))
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        sleep((start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200)));
    }
}

/// Ends a test that makes no sense against plain Postgres.
macro_rules! needs_pgweave {
    () => {
        if $crate::support::plain() {
            return;
        }
    };
}
pub(crate) use needs_pgweave;

/// A test for each named file of a folder, and one that fails if a file is not named.
macro_rules! test_each_file {
    ($folder:expr, $run:expr; $($name:ident),*) => {
        $(#[test]
        fn $name() {
            $run(stringify!($name));
        })*

        #[test]
        fn no_file_is_left_out() {
            for path in std::fs::read_dir($folder).unwrap().map(|entry| entry.unwrap().path()) {
                let name = path.file_stem().unwrap().to_str().unwrap();
                assert!(path.is_dir() || [$(stringify!($name)),*].contains(&name), "add {name} to {}", file!());
            }
        }
    };
}
pub(crate) use test_each_file;
