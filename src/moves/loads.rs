//! How busy each range is, from a sample of the keys that statements ask for.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::catalog::Distribution;
use crate::placement::{Bound, Key, Ranges, TimeSettings};

const MOST_SAMPLES: usize = 1000;
const LONGEST_KEY: usize = 256;
/// Intervals that a load must last to split a range, and that it keeps a range from merging.
const LASTING: usize = 3;
const REMEMBERED: usize = 10;
/// The share of the load that each half must get. Rising keys, or one hot key, gain nothing from a split.
const LEAST_HALF: f64 = 0.2;

type Rates<'a> = Vec<(Vec<Key<'a>>, f64)>;

#[derive(Serialize, Deserialize)]
pub struct Sample {
    group: u32,
    key: Vec<String>,
    /// The statements that it stands for, and then their number each second.
    weight: f64,
}

/// How many keys were offered, and an even choice of them.
#[derive(Default)]
pub struct Sampler(Mutex<(usize, Vec<Sample>)>);

/// The samples of all proxies for each of the last intervals, the newest first.
#[derive(Default)]
pub struct History(VecDeque<Vec<Sample>>);

impl Sampler {
    pub fn offer(&self, group: u32, key: Vec<String>, statements: u8) {
        if key.iter().map(String::len).sum::<usize>() > LONGEST_KEY {
            return;
        }
        let ((offered, kept), sample) = (&mut *self.0.lock(), Sample { group, key, weight: statements.into() });
        *offered += 1;
        if kept.len() < MOST_SAMPLES {
            kept.push(sample);
        } else if let Some(slot) = kept.get_mut(rand::random_range(0..*offered)) {
            *slot = sample;
        }
    }

    pub fn take(&self, over: Duration) -> Vec<Sample> {
        let (offered, mut kept) = std::mem::take(&mut *self.0.lock());
        let scale = offered as f64 / kept.len() as f64 / over.as_secs_f64();
        kept.iter_mut().for_each(|sample| sample.weight *= scale);
        kept
    }
}

impl History {
    pub fn add(&mut self, samples: Vec<Sample>) {
        self.0.push_front(samples);
        self.0.truncate(REMEMBERED);
    }

    /// For each interval and range, its keys and their rates.
    fn by_range(&self, distribution: &Distribution) -> Vec<Vec<Rates<'_>>> {
        let (group, time) = (&distribution.group, TimeSettings::default());
        let (kinds, mut intervals) = (group.kinds(), Vec::new());
        for samples in &self.0 {
            let mut ranges = vec![Vec::new(); group.owners.len()];
            for sample in samples.iter().filter(|sample| sample.group == group.id) {
                let key = sample.key.iter().zip(&kinds).map(|(text, &kind)| Key::from_text(kind, text.into(), &time));
                if let Some(key) = key.collect::<Option<Vec<_>>>()
                    && let Some(range) = distribution.shard_range_of(&key)
                {
                    ranges[range].push((key, sample.weight));
                }
            }
            intervals.push(ranges);
        }
        intervals
    }

    /// Each range's highest rate of late.
    pub fn peaks(&self, distribution: &Distribution) -> Vec<f64> {
        let intervals = self.by_range(distribution);
        let peak = |range: usize| intervals.iter().map(|ranges| rate(&ranges[range])).fold(0.0, f64::max);
        (0..distribution.group.owners.len()).map(peak).collect()
    }

    /// Where to split the ranges that have lastingly been busier than `most`, in the key's order.
    pub fn hot_points(&self, distribution: &Distribution, most: f64) -> Vec<Vec<String>> {
        let (intervals, group) = (self.by_range(distribution), &distribution.group);
        let Some(([last, earlier @ ..], order)) = intervals.first_chunk::<LASTING>().zip(group.order.as_ref()) else {
            return Vec::new();
        };
        let descending = Vec::from_iter(order.columns.iter().map(|column| column.descending));
        let point = |range: usize| {
            let is_hot =
                !group.is_pinned(range) && earlier.iter().chain([last]).all(|ranges| rate(&ranges[range]) > most);
            let mut keys =
                Vec::from_iter(earlier.iter().filter(|_| is_hot).flat_map(|ranges| &ranges[range]).map(|each| &each.0));
            keys.sort_by(|a, b| {
                let orders =
                    a.iter().zip(*b).zip(&descending).map(|((a, b), &down)| if down { b.cmp(a) } else { a.cmp(b) });
                orders.chain([a.len().cmp(&b.len())]).find(|order| order.is_ne()).unwrap_or(std::cmp::Ordering::Equal)
            });
            let values = Vec::from_iter(keys.get(keys.len() / 2)?.iter().map(|key| key.clone().into_owned()));
            let texts = group.storable(values.iter().map(Key::to_text));
            let halves = Ranges { descending: descending.clone(), bounds: vec![Bound { values, after: false }] };
            let later = last[range].iter().filter(|each| halves.range_of(&each.0) == 1).map(|each| each.1).sum::<f64>();
            Some(texts).filter(|texts| {
                !texts.is_empty() && (LEAST_HALF..=1.0 - LEAST_HALF).contains(&(later / rate(&last[range])))
            })
        };
        (0..group.owners.len()).filter_map(point).collect()
    }
}

fn rate<K>(keys: &[(K, f64)]) -> f64 {
    keys.iter().map(|each| each.1).sum()
}
