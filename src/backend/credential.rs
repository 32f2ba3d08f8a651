//! A secret random value that a shard can check, and that Postgres cannot print.
//!
//! Statement logs, `auto_explain` and error contexts all show a parameter through its type's output function. So a
//! credential is a `point`, sent in binary, whose coordinates are NaNs with 51 random bits each. Postgres keeps those
//! bits, and prints every such point as `(NaN,NaN)`.

use bytes::Bytes;
use sha2::{Digest, Sha256};

use crate::wire::{Arguments, Formats};

/// The exponent of a NaN, and the quiet bit, which keeps a processor from altering the value.
const QUIET_NAN: u64 = 0x7ff8 << 48;

#[derive(Clone)]
pub struct Credential(Bytes);

impl Credential {
    pub fn random() -> Self {
        Self(rand::random::<[u64; 2]>().iter().flat_map(|bits| (QUIET_NAN | bits >> 13).to_be_bytes()).collect())
    }

    /// The credential as a `point` parameter in binary format.
    pub fn bytes(&self) -> Bytes {
        self.0.clone()
    }

    /// Equals `encode(sha256(point_send(credential)), 'hex')` on a shard. Safe to store and to log.
    pub fn digest(&self) -> String {
        Sha256::digest(&self.0).iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// The credential as `$1`, followed by values in text.
    pub fn arguments(&self, rest: &[&str]) -> Arguments {
        let first = Arguments { formats: Formats::Binary, values: vec![Some(self.bytes())] };
        first.with_texts(rest.iter().map(|&text| text.into()))
    }
}
