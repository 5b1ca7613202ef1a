//! The handles of an array, whose last frees the elements and whose only one may overwrite them.

use std::sync::Arc;

use loom::thread::spawn;
use wengert_models::handles::Handles;

use crate::Plain;

struct Header {
    handles: Handles,
    elements: Plain,
    releases: Plain,
}

/// It uses the count as `Array` does. The `Arc` is not loom's, so it orders nothing.
struct Array(Arc<Header>);

impl Array {
    fn read(self) {
        self.0.elements.get();
    }

    fn overwrite_if_exclusive(self) {
        if self.0.handles.is_alone() {
            self.0.elements.add_one();
        }
    }
}

impl Clone for Array {
    fn clone(&self) -> Self {
        self.0.handles.add();
        Self(self.0.clone())
    }
}

impl Drop for Array {
    fn drop(&mut self) {
        if self.0.handles.remove() {
            self.0.elements.add_one();
            self.0.releases.add_one();
        }
    }
}

fn check(uses: fn(Array)) {
    loom::model(move || {
        let (elements, releases) = Default::default();
        let header = Arc::new(Header { handles: Handles::one(), elements, releases });
        uses(Array(header.clone()));
        assert_eq!(header.releases.get(), 1);
    });
}

#[test]
fn the_last_of_three_handles_frees_after_every_read() {
    check(|array| {
        let others = [array.clone(), array.clone()].map(|other| spawn(|| other.read()));
        array.read();
        others.into_iter().for_each(|other| other.join().unwrap());
    });
}

#[test]
fn an_array_is_overwritten_only_after_the_others_and_their_clones_have_read() {
    check(|array| {
        let other = array.clone();
        let other = spawn(|| [other.clone(), other].map(Array::read));
        array.overwrite_if_exclusive();
        other.join().unwrap();
    });
}
