//! Maps a shard's recent COPY line numbers to the client's, since a shard's error counts only the lines that it was
//! sent.

use std::collections::VecDeque;

/// A step of this size is no line: it only adds to the next step, for gaps that do not fit in a byte.
const STRIDE: u8 = u8::MAX;

/// Stores the gaps between the client's line numbers, in about one byte for each line.
#[derive(Default)]
pub struct LineMap {
    steps: VecDeque<u8>,
    /// The client's line before the first step, and after the last.
    start: u64,
    end: u64,
    /// How many of the shard's lines came before the first step.
    forgotten: u64,
}

impl LineMap {
    /// Records that the shard's next line is the client's `line`. Keeps only the last `most` steps.
    pub fn push(&mut self, line: u64, most: usize) {
        loop {
            if self.steps.len() >= most
                && let Some(oldest) = self.steps.pop_front()
            {
                self.start += u64::from(oldest);
                self.forgotten += u64::from(oldest != STRIDE);
            }
            let step = u8::try_from(line.saturating_sub(self.end)).unwrap_or(STRIDE);
            self.steps.push_back(step);
            self.end += u64::from(step);
            if step != STRIDE {
                return;
            }
        }
    }

    /// The client's line number for the shard's line `own`, which counts from 1.
    pub fn find(&self, own: u64) -> Option<u64> {
        let mut line = self.start;
        let mut lines = self.steps.iter().filter_map(|&step| {
            line += u64::from(step);
            (step != STRIDE).then_some(line)
        });
        lines.nth(own.checked_sub(self.forgotten + 1)? as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::LineMap;

    #[test]
    fn it_finds_the_last_lines_across_any_gap() {
        let (lines, mut map) = ([2, 700, 701, 956, 1210, 2000, 2001], LineMap::default());
        lines.iter().for_each(|&line| map.push(line, 9));
        let found = Vec::from_iter((0..=8).map(|own| map.find(own)));
        assert_eq!(found, [None, None, None, Some(701), Some(956), Some(1210), Some(2000), Some(2001), None]);
    }
}
