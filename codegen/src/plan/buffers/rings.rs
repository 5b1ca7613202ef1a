//! Lets the carries of a loop trade buffers, where a turn would otherwise end with copies.
//!
//! A stencil reads its carry while it writes the next one, so it needs two buffers. It reaches them through
//! *pointers*, which change places after each turn:
//!
//! ```text
//! loop                            point b2 at b0, b3 at b4
//!   b3 = stencil(b0)      =>      loop
//!   b0 = copy(b3)                   b3 = stencil(b2)
//!                                   point b2 at b3, b3 at b2
//! ```
//!
//! If the old value becomes another carry, as in a wave equation, the *ring* has three buffers or more.

use hashbrown::HashMap;

use super::{Held, Memory, Planner};
use crate::plan::affine::Affine;
use crate::plan::graph::Node;
use crate::plan::loops::{Access, Buffer, Stmt};

/// A copy that is due at the end of a body.
pub(super) struct Move<'a> {
    pub like: &'a Node,
    pub source: Held,
    pub target: Buffer,
}

/// One of the buffers in a ring.
#[derive(Clone, Copy)]
struct Seat {
    /// The name that the loop's code uses.
    pointer: Buffer,
    /// Where that points before the first turn.
    home: Buffer,
}

/// After a turn, each seat has the memory of the one before it. The first, a temporary, has that of the last.
struct Ring<'a> {
    like: &'a Node,
    seats: Vec<Seat>,
}

/// The rings of one loop.
pub(crate) struct Rings<'a> {
    /// The step at which the loop began.
    start: usize,
    /// For the name that a carry has inside the loop: a node of its type, and its buffer outside.
    carries: HashMap<Buffer, (&'a Node, Buffer)>,
    rings: Vec<Ring<'a>>,
    /// The copies that are due after the loop: of what, from where and to where.
    copies: Vec<(&'a Node, Buffer, Buffer)>,
}

impl<'a> Rings<'a> {
    /// Replaces each of `targets` by another name for it, which can still become a pointer once code has used it.
    pub(super) fn new(memory: &mut Memory, likes: &[&'a Node], targets: &mut [Option<Buffer>]) -> Self {
        let mut carries = HashMap::new();
        for (&like, target) in likes.iter().zip(targets) {
            let Some(target) = target.as_mut().filter(|_| !like.is_stack()) else { continue };
            let home = std::mem::replace(target, memory.alias(*target));
            carries.insert(*target, (like, home));
        }
        Self { start: memory.now(), carries, rings: Vec::new(), copies: Vec::new() }
    }

    /// Takes out of `moves` those that rings can do. `since` is the step at which their body began.
    pub(super) fn take(&mut self, memory: &mut Memory, moves: &mut Vec<Move<'_>>, since: usize) -> Vec<Held> {
        // For each source, the first move from it to a carry.
        let mut onwards = HashMap::<Buffer, usize>::new();
        for (position, each) in moves.iter().enumerate().filter(|(_, x)| self.carries.contains_key(&x.target))
        {
            onwards.entry(memory.resolve(each.source.buffer)).or_insert(position);
        }
        let (mut is_taken, mut arrivals) = (vec![false; moves.len()], Vec::new());
        for (first, head) in moves.iter().enumerate() {
            let temporary = memory.resolve(head.source.buffer);
            if onwards.get(&temporary) != Some(&first) || !memory.is_temporary_since(temporary, since) {
                continue;
            }
            let like = self.carries[&head.target].0;
            let home = memory.temporary_since(like.bytes(), self.start);
            let (mut seats, mut next) = (vec![Seat { pointer: temporary, home }], Some(first));
            while let Some(position) = next {
                let Move { source, target, .. } = moves[position];
                memory.expect(source);
                arrivals.push(Held { buffer: target, ..source });
                seats.push(Seat { pointer: target, home: self.carries[&target].1 });
                (is_taken[position], next) = (true, onwards.get(&memory.resolve(target)).copied());
            }
            seats.iter().for_each(|seat| memory.make_pointer(seat.pointer));
            self.rings.push(Ring { like, seats });
        }
        let mut is_taken = is_taken.into_iter();
        moves.retain(|_| is_taken.next() == Some(false));
        arrivals
    }

    /// Ends a turn.
    pub(super) fn rotate(&self, planner: &mut impl Planner) {
        self.point(planner, |seats, k| seats[(k + seats.len() - 1) % seats.len()].pointer);
    }

    /// Sets the pointers ahead of the loop, and replaces each of `targets` by the buffer of its last value.
    ///
    /// That depends on the number of `turns`. If it is not known, the values are copied out by [`Self::leave`].
    pub(super) fn enter(
        &mut self,
        planner: &mut impl Planner,
        targets: &mut [Option<Buffer>],
        turns: Option<u64>,
    ) {
        self.point(planner, |seats, k| seats[k].home);
        let mut ends: HashMap<Buffer, Buffer> =
            self.carries.iter().map(|(&inner, &(_, home))| (inner, home)).collect();
        for Ring { like, seats } in &self.rings {
            for (k, seat) in seats.iter().enumerate().skip(1) {
                let end = match turns.map(|turns| (turns % seats.len() as u64) as usize) {
                    Some(shift) => seats[(k + seats.len() - shift) % seats.len()].home,
                    None => {
                        let copy = planner.memory().temporary(like.bytes());
                        self.copies.push((like, seat.pointer, copy));
                        copy
                    }
                };
                ends.insert(seat.pointer, end);
            }
        }
        targets
            .iter_mut()
            .flatten()
            .for_each(|target| *target = ends.get(target).copied().unwrap_or(*target));
    }

    /// Writes the code that follows the loop.
    pub fn leave(self, planner: &mut impl Planner) {
        self.rings.iter().flat_map(|ring| &ring.seats).for_each(|seat| planner.memory().touch(seat.home));
        self.copies.into_iter().for_each(|(like, from, to)| planner.emit_copy(like, from, to));
    }

    /// Points each seat at the buffer that `choose` gives for it, all at once.
    fn point(&self, planner: &mut impl Planner, choose: impl Fn(&[Seat], usize) -> Buffer) {
        let mut points = Vec::new();
        for Ring { like, seats } in &self.rings {
            let start = |k| Access::new(choose(seats, k), like.dtype, Affine::constant(0));
            points.extend(seats.iter().enumerate().map(|(k, seat)| (seat.pointer, start(k))));
        }
        if !points.is_empty() {
            planner.state().1.expect("only an entry has pointers").push(Stmt::Point(points.into()));
        }
    }
}
