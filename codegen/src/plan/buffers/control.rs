//! The carries of a loop and the results of a switch.
//!
//! A small one is in registers, if the back end has them. Any other has one buffer, its *target*. A body leaves its
//! result there in the cheapest of three ways:
//!
//! | The body | Costs |
//! |---|---|
//! | updates the target in place | nothing |
//! | computes a temporary after its last read of the target | nothing: the temporary is merged into the target |
//! | does neither, in a loop with pointers | nothing: the temporary and the target [trade places](super::rings) |
//! | does neither | a copy at its end, or two if another result is copied over its source |

use hashbrown::{HashMap, HashSet};
use wengert_ir::Result;

use super::rings::{Move, Rings};
use super::rows::{ByRows, Row, by_rows};
use super::{Held, Location, Planner, Registers, Scope};
use crate::plan::affine::Affine;
use crate::plan::graph::{Id, Kind, Loop, Node, Region};
use crate::plan::loops::{Access, Buffer, Inst, Stmt, Ty, Val};

/// A loop or a switch being lowered.
pub(crate) struct Control<'a> {
    id: Id,
    /// The parameters of its regions.
    params: Vec<Location>,
    /// For each carry or result, a node of its type.
    likes: Vec<&'a Node>,
    /// For each of them, its buffer, unless it is in registers.
    targets: Vec<Option<Buffer>>,
}

impl<'a> Control<'a> {
    /// Plans the loop `id`. Also returns the first values of the carries that are in registers.
    pub fn of_loop(
        planner: &mut impl Planner,
        scope: &mut Scope<'a>,
        id: Id,
        repeat: &Loop,
    ) -> (Self, Vec<Val>) {
        let (region, params) = (scope.region, lend_operands(planner, scope, id));
        let carried = &region[id].operands[..repeat.body.results.len()];
        let mut uses = HashMap::<Id, usize>::new();
        region[id].operands.iter().for_each(|&operand| *uses.entry(operand).or_default() += 1);
        let (mut initial, mut targets) = (Vec::new(), Vec::new());
        for (&operand, param) in carried.iter().zip(&params) {
            targets.push(match &param.registers {
                Some(registers) => {
                    initial.extend(normalised(planner, &region[operand], registers));
                    None
                }
                // An operand that is also another carry or a capture must survive the first step.
                None => Some(planner.take(scope, operand, uses[&operand] > 1)),
            });
        }
        let likes = carried.iter().map(|&operand| &region[operand]).collect();
        (Self { id, params, likes, targets }, initial)
    }

    /// Plans the switch `id`.
    pub fn of_switch(
        planner: &mut impl Planner,
        scope: &mut Scope<'a>,
        id: Id,
        branches: &'a [Region],
    ) -> Self {
        let (operands, mut params) = (&scope.region[id].operands, lend_operands(planner, scope, id));
        let likes: Vec<&Node> = branches[0].results.iter().map(|&result| &branches[0][result]).collect();
        let mut targets = Vec::new();
        for (position, like) in likes.iter().enumerate() {
            if planner.holder(like).is_some() {
                targets.push(None);
                continue;
            }
            // A result that some branch makes by updating an operand takes that operand's buffer.
            let mut updated =
                branches.iter().filter_map(|branch| updated_param(branch, branch.results[position]));
            let is_free = |&param: &usize| !params[param].is_owned && scope.is_expendable(operands[param]);
            targets.push(Some(match updated.find(is_free) {
                Some(param) => {
                    params[param].is_owned = true;
                    scope.take_over(planner.memory(), operands[param])
                }
                None => planner.memory().temporary(like.bytes()),
            }));
        }
        Self { id, params, likes, targets }
    }

    /// Lets the carries of a loop trade buffers. Its body is then lowered by [`Self::body_with_pointers`].
    pub fn with_rings(&mut self, planner: &mut impl Planner) -> Rings<'a> {
        Rings::new(planner.memory(), &self.likes, &mut self.targets)
    }

    /// Writes the code that goes ahead of a loop with `rings`, once its body has been lowered.
    pub fn enter(&mut self, planner: &mut impl Planner, rings: &mut Rings<'a>, turns: Option<u64>) {
        rings.enter(planner, &mut self.targets, turns);
    }

    /// Starts a turn of a loop, and returns the values that stand for the carries in registers.
    pub fn begin_turn(&mut self, planner: &mut impl Planner) -> Vec<Val> {
        let carries = self.fresh_values(planner);
        let registers = registers_of(&carries);
        self.params.splice(..carries.len(), carries);
        registers
    }

    /// Lowers a loop's test, which may overwrite nothing: the carries are the results if it ends the loop.
    pub fn test<'r>(&self, planner: &mut impl Planner, region: &'r Region) -> Result<Scope<'r>> {
        let lent: Vec<Location> =
            self.params.iter().map(|param| Location { is_owned: false, ..param.clone() }).collect();
        let scope = planner.region(region, &lent, &[])?;
        lent.iter().filter_map(|param| param.held).for_each(|held| planner.memory().expect(held));
        Ok(scope)
    }

    /// Lowers a loop's body or a branch so that each result ends up in its target. Returns those that have none.
    pub fn body(&self, planner: &mut impl Planner, region: &Region) -> Result<Vec<Val>> {
        lower_body(planner, region, &self.params, &self.targets, None)
    }

    /// As [`Self::body`], for a loop whose code can reach its carries and its rows through pointers.
    pub fn body_with_pointers(
        &self,
        planner: &mut impl Planner,
        region: &Region,
        rings: &mut Rings<'a>,
    ) -> Result<Vec<Val>> {
        let Some(ByRows { body, read, written }) = by_rows(region, self.params.len()) else {
            return lower_body(planner, region, &self.params, &self.targets, Some(rings));
        };
        let (mut params, mut targets, mut points) = (self.params.clone(), self.targets.clone(), Vec::new());
        let (memory, b) = planner.state();
        for (k, &(id, Row { table, counter, offset, pitch })) in read.iter().chain(&written).enumerate() {
            let position = params[counter].registers.as_ref().expect("a scalar is in a register")[0];
            let first = Affine::constant(offset).plus_term(position, pitch);
            let table_buffer = params[table].buffer().expect("what has large rows is in memory");
            let pointer = memory.pointer();
            points.push((pointer, Access::new(table_buffer, region[id].dtype, first)));
            match k < read.len() {
                true => params.push(Location::lent(memory.write(pointer))),
                false => targets[table] = Some(pointer),
            }
        }
        b.expect("only an entry has pointers").push(Stmt::Point(points.into()));
        lower_body(planner, &body, &params, &targets, Some(rings))
    }

    /// Gives the results their locations, and returns the values that stand for those in registers.
    pub fn finish(self, planner: &mut impl Planner, scope: &mut Scope<'_>) -> Vec<Val> {
        // The results outlive every step inside.
        planner.memory().tick();
        self.targets.iter().flatten().for_each(|&target| planner.memory().touch(target));
        let results = self.fresh_values(planner);
        scope.define_results(self.id, &results);
        registers_of(&results)
    }

    /// A new value for each carry or result, in its target or in registers that the loop or switch will set.
    fn fresh_values(&self, planner: &mut impl Planner) -> Vec<Location> {
        let location = |(like, target): (&&Node, &Option<Buffer>)| match *target {
            Some(target) => Location::owned(planner.memory().write(target)),
            None => {
                let b = planner.holder(like).expect("what has no target is in registers");
                Location::in_registers(
                    (0..like.count()).map(|_| b.fresh(Ty::of(like.dtype), Inst::Bound)).collect(),
                )
            }
        };
        self.likes.iter().zip(&self.targets).map(location).collect()
    }
}

/// The operands of a loop or a switch, as parameters that its regions may not overwrite.
fn lend_operands(planner: &mut impl Planner, scope: &mut Scope<'_>, id: Id) -> Vec<Location> {
    let region = scope.region;
    let lend = |&operand: &Id| {
        if planner.holder(&region[operand]).is_none() {
            return Location::lent(planner.held(scope, operand));
        }
        let registers = Some(planner.registers(scope, operand));
        Location { registers, held: scope.locations[operand].held, is_owned: false }
    };
    region[id].operands.iter().map(lend).collect()
}

/// Lowers `region` so that each result ends up in its target. Returns those that have none.
fn lower_body(
    planner: &mut impl Planner,
    region: &Region,
    params: &[Location],
    targets: &[Option<Buffer>],
    rings: Option<&mut Rings<'_>>,
) -> Result<Vec<Val>> {
    // Only one branch runs, so each finds the operands as they were before any.
    let owned = params.iter().filter(|param| param.is_owned).filter_map(|param| param.held);
    owned.for_each(|held| _ = planner.memory().put(held));

    let start = planner.memory().tick();
    let mut scope = planner.region(region, params, targets)?;
    let (mut values, mut moves) = (Vec::new(), Vec::new());
    for (&result, &target) in region.results.iter().zip(targets) {
        let like = &region[result];
        match target {
            Some(target) => moves.push(Move { like, source: planner.held(&mut scope, result), target }),
            None => {
                let registers = planner.registers(&mut scope, result);
                values.extend(normalised(planner, like, &registers));
            }
        }
    }
    let settled: Vec<Held> = moves.iter().map(|each| Held { buffer: each.target, ..each.source }).collect();
    let memory = planner.memory();
    // A target that is itself a source has just been touched, so nothing merges into it.
    moves.retain(|&Move { source, target, .. }| {
        let is_there = memory.resolve(source.buffer) == memory.resolve(target);
        !is_there && !memory.try_merge(source.buffer, target, start)
    });
    match rings {
        Some(rings) => {
            let arrivals = rings.take(memory, &mut moves, start);
            copy_all(planner, moves);
            rings.rotate(planner);
            arrivals.into_iter().for_each(|held| _ = planner.memory().put(held));
        }
        None => copy_all(planner, moves),
    }
    settled.into_iter().for_each(|held| planner.memory().expect(held));
    Ok(values)
}

/// Does all the `moves` as if at once.
fn copy_all(planner: &mut impl Planner, mut moves: Vec<Move<'_>>) {
    let memory = planner.memory();
    // Where carries trade places, each source is saved before any target is written.
    let overwritten: HashSet<Buffer> = moves.iter().map(|each| memory.resolve(each.target)).collect();
    for Move { like, source, .. } in &mut moves {
        if overwritten.contains(&planner.memory().resolve(source.buffer)) {
            let saved = planner.memory().temporary(like.bytes());
            *source = planner.copy(like, *source, saved);
        }
    }
    for Move { like, source, target } in moves {
        planner.copy(like, source, target);
    }
}

/// The registers of `node` in the one type that a carry has: a `bool` may have been either mask.
fn normalised(planner: &mut impl Planner, node: &Node, registers: &Registers) -> Registers {
    let b = planner.state().1.expect("the back end has registers");
    registers.iter().map(|&value| b.convert(value, Ty::of(node.dtype))).collect()
}

fn registers_of(locations: &[Location]) -> Vec<Val> {
    locations.iter().filter_map(|location| location.registers.as_ref()).flatten().copied().collect()
}

/// The parameter that `id` is an updated version of, if any.
fn updated_param(region: &Region, mut id: Id) -> Option<usize> {
    loop {
        let node = &region[id];
        id = match (&node.kind, node.operands.first().map(|&first| &region[first])) {
            (Kind::Param(position), _) => return Some(*position),
            (Kind::Update(_), _) => node.operands[0],
            (Kind::Result(position), Some(Node { kind: Kind::Loop(_), operands, .. })) => operands[*position],
            (Kind::Result(position), Some(Node { kind: Kind::Switch(branches), operands, .. })) => {
                operands
                    [branches.iter().find_map(|branch| updated_param(branch, branch.results[*position]))?]
            }
            _ => return None,
        };
    }
}
