//! Bob Jenkins's lookup3, seeded and finished as Postgres does it.

pub const PARTITION_SEED: u64 = 0x7A5B_2236_7996_DCFD;

/// Folds to 32 bits as `hashint8` does, so that `int2`, `int4` and `int8` hash equal values alike.
pub(super) fn hash_integer(value: i64) -> u64 {
    let folded = value ^ (value >> 32) ^ (value >> 63);
    lookup3(&(folded as u32).to_le_bytes())
}

pub(super) fn lookup3(bytes: &[u8]) -> u64 {
    let mut state = HashState([0x9E37_79B9u32.wrapping_add(bytes.len() as u32).wrapping_add(3_923_095); 3]);
    state.add([(PARTITION_SEED >> 32) as u32, PARTITION_SEED as u32, 0]);
    state.mix();

    let (blocks, tail) = bytes.as_chunks::<12>();
    for block in blocks {
        state.add(words(block));
        state.mix();
    }
    let mut last = [0; 12];
    last[..tail.len()].copy_from_slice(tail);
    // Unlike the published lookup3, Postgres leaves the third word's low byte unused.
    let [a, b, c] = words(&last);
    state.add([a, b, c << 8]);
    state.finish()
}

fn words(block: &[u8; 12]) -> [u32; 3] {
    let (words, _) = block.as_chunks();
    std::array::from_fn(|index| u32::from_le_bytes(words[index]))
}

/// The three words of lookup3. Each round changes one word from its neighbours, then moves on to the next word.
struct HashState([u32; 3]);

impl HashState {
    fn add(&mut self, words: [u32; 3]) {
        self.0 = std::array::from_fn(|index| self.0[index].wrapping_add(words[index]));
    }

    fn mix(&mut self) {
        for rotation in [4, 6, 8, 16, 19, 4] {
            let [word, next, previous] = self.0;
            self.0 = [next, previous.wrapping_add(next), word.wrapping_sub(previous) ^ previous.rotate_left(rotation)];
        }
    }

    fn finish(self) -> u64 {
        let [mut next, mut previous, mut word] = self.0;
        for rotation in [14, 11, 25, 16, 4, 14, 24] {
            let changed = (word ^ previous).wrapping_sub(previous.rotate_left(rotation));
            (word, next, previous) = (next, previous, changed);
        }
        u64::from(next) << 32 | u64::from(previous)
    }
}
