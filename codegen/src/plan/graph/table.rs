//! A table with an entry for each node of a region.

use std::borrow::Borrow;
use std::ops::{Index, IndexMut};

use super::{Id, Region};

/// Only an [`Id`] indexes it, so it cannot be confused with a list of steps, members or operands.
#[derive(Clone)]
pub(crate) struct PerNode<T>(Vec<T>);

impl<T> PerNode<T> {
    pub fn filled(region: &Region, value: T) -> Self
    where
        T: Clone,
    {
        Self(vec![value; region.nodes.len()])
    }

    pub fn from_fn(region: &Region, entry: impl FnMut(Id) -> T) -> Self {
        Self(region.ids().map(entry).collect())
    }
}

impl<T, I: Borrow<Id>> Index<I> for PerNode<T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        &self.0[id.borrow().index()]
    }
}

impl<T, I: Borrow<Id>> IndexMut<I> for PerNode<T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.0[id.borrow().index()]
    }
}
