//! The executables that a client keeps: those that were last asked for, in two generations.

use std::collections::HashMap;
use std::hash::Hash;

/// The most entries in a generation.
const MOST_ENTRIES: usize = 512;
/// A generation also ends once the text of its modules has this many bytes. XLA's CPU plug-in maps three ranges of
/// memory for each kernel, and Linux gives a process about 65,000.
const MOST_TEXT: usize = 2 << 20;

/// Each value has the bytes of its module's text, which stand for its size.
pub(crate) struct Cache<K, V> {
    recent: HashMap<K, (V, usize)>,
    recent_text: usize,
    older: HashMap<K, (V, usize)>,
}

impl<K: Eq + Hash, V: Clone> Cache<K, V> {
    pub fn new() -> Self {
        Self { recent: HashMap::new(), recent_text: 0, older: HashMap::new() }
    }

    pub fn get(&mut self, key: &K) -> Option<V> {
        if let Some((key, (value, text))) = self.older.remove_entry(key) {
            self.insert(key, value, text);
        }
        self.recent.get(key).map(|(value, _)| value.clone())
    }

    pub fn insert(&mut self, key: K, value: V, text: usize) {
        if self.recent.len() == MOST_ENTRIES || self.recent_text >= MOST_TEXT {
            (self.older, self.recent_text) = (std::mem::take(&mut self.recent), 0);
        }
        self.recent_text += text;
        self.recent.insert(key, (value, text));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fewer_large_executables_are_kept_but_one_in_use_stays() {
        for (text, most) in [(1, 2 * MOST_ENTRIES), (MOST_TEXT / 10, 22)] {
            let mut cache = Cache::new();
            for key in 0..5000 {
                cache.insert(key, key, text);
                assert_eq!(cache.get(&0), Some(0));
                assert!(cache.recent.len() + cache.older.len() <= most);
            }
            assert_eq!((cache.get(&4995), cache.get(&1)), (Some(4995), None));
        }
    }
}
