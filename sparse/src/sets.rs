//! Sets of columns. A small one is a sorted list, and a large one is only a note of what it is the union of,
//! so that a long sum costs no more than its length.

use indexmap::IndexSet;
use smallvec::SmallVec;

/// Names a set. It is the element type of the arrays that the analysis computes with.
pub(crate) type Id = i32;

pub(crate) const EMPTY: Id = 0;

const LONGEST_LIST: usize = 24;

#[derive(PartialEq, Eq, Hash)]
enum Set {
    List(SmallVec<[u32; 4]>),
    Union([Id; 2], Bounds),
}

/// What is known of a set without spelling it out.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Bounds {
    first: u32,
    last: u32,
    least_len: u32,
}

/// What a pattern makes of a factor that is known to be 0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KnownZeros {
    /// Its product depends on nothing, so a constant mask or matrix narrows the pattern.
    Narrow,
    /// It is a number like any other, so an entry in which it meets ∞ is there to hold the NaN.
    Ordinary,
}

pub(crate) struct Sets {
    pub known_zeros: KnownZeros,
    sets: IndexSet<Set, hashbrown::DefaultHashBuilder>,
    /// For each set, the number of the last search that met it.
    visits: Vec<usize>,
    searches: usize,
}

impl Sets {
    /// The set of column `k` alone has the id `k + 1`.
    pub fn new(columns: usize, known_zeros: KnownZeros) -> Self {
        let singles = (0..columns as u32).map(|column| Set::List([column].into_iter().collect()));
        let sets = [Set::List(SmallVec::new())].into_iter().chain(singles).collect();
        Self { known_zeros, sets, visits: Vec::new(), searches: 0 }
    }

    pub fn union(&mut self, a: Id, b: Id) -> Id {
        if a == b || a.min(b) == EMPTY {
            return a.max(b);
        }
        let (x, y) = (self.bounds(a), self.bounds(b));
        let are_apart = x.last < y.first || y.last < x.first;
        let least_len = if are_apart { x.least_len + y.least_len } else { x.least_len.max(y.least_len) };
        let bounds = Bounds { first: x.first.min(y.first), last: x.last.max(y.last), least_len };
        let mut union = Set::Union([a.min(b), a.max(b)], bounds);
        if let (Set::List(a), Set::List(b)) = (&self.sets[a as usize], &self.sets[b as usize]) {
            let mut columns: SmallVec<_> = a.iter().chain(b).copied().collect();
            columns.sort();
            columns.dedup();
            if columns.len() <= LONGEST_LIST {
                union = Set::List(columns);
            }
        }
        Id::try_from(self.sets.insert_full(union).0).expect("memory runs out before the ids do")
    }

    fn bounds(&self, id: Id) -> Bounds {
        match &self.sets[id as usize] {
            Set::Union(_, bounds) => *bounds,
            Set::List(list) => {
                let [first, last] = [list.first(), list.last()].map(|end| end.copied().unwrap_or(0));
                Bounds { first, last, least_len: list.len() as u32 }
            }
        }
    }

    /// A number of columns that the set has at least.
    pub fn least_len(&self, id: Id) -> usize {
        self.bounds(id).least_len as usize
    }

    /// The columns of a set, in order.
    pub fn columns(&mut self, id: Id) -> Vec<u32> {
        self.searches += 1;
        self.visits.resize(self.sets.len(), 0);
        let (mut columns, mut stack) = (Vec::new(), vec![id]);
        while let Some(id) = stack.pop() {
            if std::mem::replace(&mut self.visits[id as usize], self.searches) != self.searches {
                match &self.sets[id as usize] {
                    Set::List(list) => columns.extend(list),
                    Set::Union(parts, _) => stack.extend(parts),
                }
            }
        }
        columns.sort_unstable();
        columns.dedup();
        columns
    }
}
