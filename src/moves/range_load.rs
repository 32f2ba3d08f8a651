//! How busy each range is, from a sample of the keys that statements ask for.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::catalog::Distribution;
use crate::placement::{Bound, Key, Ranges, TimeSettings};

const MOST_SAMPLES: usize = 1000;
const LONGEST_KEY: usize = 256;
/// For how many intervals a range must stay busy before it is split, and for how many a past load keeps it from
/// merging.
const LASTING: usize = 3;
const REMEMBERED: usize = 10;
/// The share of the load that each half of a split must get. Rising keys, or one hot key, gain nothing from a split.
const LEAST_HALF: f64 = 0.2;

type Rates<'a> = Vec<(Vec<Key<'a>>, f64)>;

#[derive(Serialize, Deserialize)]
pub struct KeySample {
    group: u32,
    key: Vec<String>,
    /// The number of statements that this sample stands for. [`Sampler::take`] turns it into a rate per second.
    weight: f64,
}

/// A reservoir sample: the number of keys offered, and a uniform choice of them.
#[derive(Default)]
pub struct Sampler(Mutex<(usize, Vec<KeySample>)>);

/// The samples of all proxies for each of the last intervals, the newest first.
#[derive(Default)]
pub struct LoadHistory(VecDeque<Vec<KeySample>>);

impl Sampler {
    pub fn offer(&self, group: u32, key: Vec<String>, statements: u8) {
        if key.iter().map(String::len).sum::<usize>() > LONGEST_KEY {
            return;
        }
        let ((offered, kept), sample) = (&mut *self.0.lock(), KeySample { group, key, weight: statements.into() });
        *offered += 1;
        if kept.len() < MOST_SAMPLES {
            kept.push(sample);
        } else if let Some(slot) = kept.get_mut(rand::random_range(0..*offered)) {
            *slot = sample;
        }
    }

    pub fn take(&self, over: Duration) -> Vec<KeySample> {
        let (offered, mut kept) = std::mem::take(&mut *self.0.lock());
        let scale = offered as f64 / kept.len() as f64 / over.as_secs_f64();
        kept.iter_mut().for_each(|sample| sample.weight *= scale);
        kept
    }
}

impl LoadHistory {
    pub fn add(&mut self, samples: Vec<KeySample>) {
        self.0.push_front(samples);
        self.0.truncate(REMEMBERED);
    }

    /// The sampled keys and their rates, by interval and then by range.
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

    /// Each range's highest rate in the remembered intervals.
    pub fn peaks(&self, distribution: &Distribution) -> Vec<f64> {
        let intervals = self.by_range(distribution);
        let peak = |range: usize| intervals.iter().map(|ranges| rate(&ranges[range])).fold(0.0, f64::max);
        (0..distribution.group.owners.len()).map(peak).collect()
    }

    /// Split points, in key order, for the ranges that have stayed above `most` statements a second.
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
