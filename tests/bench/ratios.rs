//! A table of times beside their baselines, with a target for each ratio.

use crate::timing::median;

pub struct Ratios {
    all_met: bool,
}

impl Ratios {
    /// Prints the heading. `columns` names the baseline and what is measured.
    pub fn start(title: &str, [baseline, measured]: [&str; 2]) -> Ratios {
        println!("{title}");
        if cfg!(debug_assertions) {
            println!("This is a debug build, so pgweave's times mean little.");
        }
        println!("{:<36}{baseline:>14}{measured:>14}{:>8}{:>8}", "", "ratio", "target");
        Ratios { all_met: true }
    }

    /// Prints the medians of `runs` pairs of times, after a pair to warm up. `pair` gets the run's number.
    pub fn measure(&mut self, label: &str, target: Option<f64>, runs: u32, pair: impl FnMut(u32) -> (f64, f64)) {
        let (mut baselines, mut times): (Vec<_>, Vec<_>) = (0..=runs).map(pair).unzip();
        let (baseline, time) = (median(baselines.split_off(1)), median(times.split_off(1)));
        let ratio = time / baseline;
        let missed = target.is_some_and(|target| ratio > target);
        let target = target.map_or("none".to_owned(), |target| format!("{target:.3}"));
        let note = if missed { "  MISSED" } else { "" };
        println!("{label:<36}{baseline:>14.3}{time:>14.3}{ratio:>8.3}{target:>8}{note}");
        self.all_met &= !missed;
    }

    pub fn all_met(&self) -> bool {
        self.all_met
    }
}
