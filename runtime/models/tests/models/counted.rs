//! The owners and the watcher of a node.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use loom::thread::spawn;
use wengert_models::blocks::check;
use wengert_models::counted::Counted;

use crate::Plain;

/// Dropping it is a write. The tally is no atomic of loom's, so it orders nothing.
struct Value(Plain, Arc<AtomicUsize>);

impl Drop for Value {
    fn drop(&mut self) {
        self.0.add_one();
        self.1.fetch_add(1, Relaxed);
    }
}

/// Runs `uses` on a fresh value, which must be dropped once.
fn with_owner(uses: impl FnOnce(Counted<Value>)) {
    let drops = Arc::new(AtomicUsize::new(0));
    uses(Counted::new(|| Value(Plain::default(), drops.clone())));
    assert_eq!(drops.load(Relaxed), 1);
}

fn read(owner: Counted<Value>) {
    let Value(number, _) = &*owner;
    number.get();
}

fn write_if_alone(mut owner: Counted<Value>) {
    if let Some(Value(number, _)) = Counted::get_mut(&mut owner) {
        number.add_one();
    }
}

#[test]
fn the_last_of_three_owners_finishes_the_value_after_every_read() {
    check(|| {
        with_owner(|owner| {
            let others = [owner.clone(), owner.clone()].map(|other| spawn(|| read(other)));
            Counted::release(owner, |value| value.0.add_one());
            others.into_iter().for_each(|other| other.join().unwrap());
        });
    });
}

#[test]
fn an_owner_writes_only_after_the_others_and_their_clones_have_read() {
    check(|| {
        with_owner(|owner| {
            let other = owner.clone();
            let other = spawn(|| [other.clone(), other].map(read));
            write_if_alone(owner);
            other.join().unwrap();
        });
    });
}

#[test]
fn a_watcher_becomes_an_owner_or_finds_the_value_gone() {
    check(|| {
        with_owner(|owner| {
            let (watcher, other) = (Counted::watch(&owner), owner.clone());
            let watching = spawn(move || {
                let was_alive = watcher.is_alive();
                _ = watcher.upgrade().inspect(|_| assert!(was_alive)).map(read);
            });
            let other = spawn(|| read(other));
            write_if_alone(owner);
            [watching, other].into_iter().for_each(|thread| thread.join().unwrap());
        });
    });
}

#[test]
fn an_owner_that_outlives_its_watcher_writes_alone() {
    check(|| {
        with_owner(|owner| {
            let watcher = Counted::watch(&owner);
            let watching = spawn(move || {
                let upgraded = watcher.upgrade();
                drop(watcher);
                _ = upgraded.map(write_if_alone);
            });
            write_if_alone(owner);
            watching.join().unwrap();
        });
    });
}

#[test]
fn a_watcher_that_is_made_on_another_thread_keeps_the_block() {
    check(|| {
        with_owner(|owner| {
            let other = owner.clone();
            let watching = spawn(move || {
                let watcher = Counted::watch(&other);
                drop(other);
                _ = watcher.upgrade().map(read);
            });
            write_if_alone(owner);
            watching.join().unwrap();
        });
    });
}
