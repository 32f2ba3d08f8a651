//! Lets a running statement list the session's prepared statements and cursors, which the folders above own.

use std::sync::{Arc, Weak};

use serde_json::Value;

pub trait Listed: Send + Sync {
    fn row(&self) -> Value;
}

#[derive(Default)]
pub struct Listings {
    pub statements: Listing,
    /// Cursors and named portals.
    pub cursors: Listing,
    /// The client's statement came through the unnamed portal of the extended protocol.
    pub has_unnamed_portal: bool,
}

#[derive(Default)]
pub struct Listing(Vec<Weak<dyn Listed>>);

impl Listing {
    /// The entry is listed until its owner drops it.
    pub fn add<T: Listed + 'static>(&mut self, entry: T) -> Arc<T> {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|known| known.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        let entry = Arc::new(entry);
        self.0.push(Arc::<T>::downgrade(&entry));
        entry
    }

    pub fn rows(&self) -> Vec<Value> {
        self.0.iter().filter_map(|entry| Some(entry.upgrade()?.row())).collect()
    }
}
