//! How the costs grow with shards, tables, clients and rows, and what more shards give.

mod cluster;
mod cpu;
mod disk;
mod scale;
mod schema;
mod sizes;
mod stalls;

use clap::ValueEnum;

#[derive(clap::Args)]
pub struct Options {
    /// The parts to run; all by default
    parts: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Cpu,
    Sizes,
    Schema,
    Scale,
    Disk,
    Stalls,
}

/// Whether every target was met.
pub fn run(options: &Options) -> bool {
    let parts = if options.parts.is_empty() { Part::value_variants() } else { &options.parts };
    let run = |part: &Part| match part {
        Part::Cpu => cpu::run(),
        Part::Sizes => sizes::run(),
        Part::Schema => schema::run(),
        Part::Scale => scale::run(),
        Part::Disk => disk::run(),
        Part::Stalls => stalls::run(),
    };
    Vec::from_iter(parts.iter().map(run)).into_iter().all(|met| met)
}
