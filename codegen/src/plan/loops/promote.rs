//! Tidies each loop that vectorising has left with no loop inside it, such as one over short rows.
//!
//! What does not vary moves out of it, and memory that every turn updates in the same place, such as
//! the sums of columns, stays in registers until it ends.
//!
//! ```text
//! for i in 0..100                            v0 = b1[0; 4]
//!   b1[0; 4] = add b1[0; 4], b0[4*i; 4]  =>  for i in 0..100, v1 = v0 then v2 into v3
//!                                              v2 = add v1, b0[4*i; 4]
//!                                            b1[0; 4] = v3
//! ```

use hashbrown::{HashMap, HashSet};
use wengert_ir::Reduction;

use super::{Access, Buffer, Carry, Definition, For, Inst, Stmt, Un, Val};

pub(super) fn promote(body: &mut Vec<Stmt>, values: &mut Vec<Definition>) {
    for mut stmt in std::mem::take(body) {
        let mut after = Vec::new();
        match &mut stmt {
            Stmt::For(repeat) if repeat.is_innermost() => {
                let varying = hoist(repeat, values, body);
                keep_in_registers(repeat, &varying, values, body, &mut after);
            }
            Stmt::For(repeat) => promote(&mut repeat.body, values),
            _ => {}
        }
        body.push(stmt);
        body.append(&mut after);
    }
}

/// Moves invariant statements to `before`, and returns the values that are left.
fn hoist(repeat: &mut For, values: &[Definition], before: &mut Vec<Stmt>) -> HashSet<Val> {
    let stored = |stmt: &Stmt| if let Stmt::Store(access, _) = stmt { Some(access.buffer) } else { None };
    let written: HashSet<Buffer> = repeat.body.iter().filter_map(stored).collect();
    let mut varying: HashSet<Val> = repeat.carries.iter().map(|(_, carry)| carry.current).collect();
    varying.insert(repeat.counter);
    before.extend(repeat.body.extract_if(.., |stmt| {
        let stays = stmt.access(values).is_some_and(|access| written.contains(&access.buffer))
            || stmt.operands(values).iter().any(|operand| varying.contains(operand));
        if stays {
            varying.extend(stmt.results());
        }
        !stays
    }));
    varying
}

/// The first element and the number of elements of an access that stays in one place.
fn cell(access: &Access) -> (i64, usize) {
    (access.index.offset, access.distinct_lanes())
}

/// The buffers that a loop touches only in fixed cells, of which no two overlap.
fn fixed_buffers(repeat: &For, varying: &HashSet<Val>, values: &[Definition]) -> HashSet<Buffer> {
    let mut accesses = HashMap::<Buffer, Vec<&Access>>::new();
    for access in repeat.body.iter().filter_map(|stmt| stmt.access(values)) {
        accesses.entry(access.buffer).or_default().push(access);
    }
    accesses.retain(|_, accesses| {
        accesses.sort_unstable_by_key(|access| cell(access));
        let is_fixed = |access: &&Access| {
            let is_run = access.stride == 0 || access.stride == 1;
            is_run && !access.gathers && access.index.terms == accesses[0].index.terms
        };
        let is_clear = |pair: &[&Access]| {
            let (first, second) = (cell(pair[0]), cell(pair[1]));
            (first == second && pair[0].stride == pair[1].stride) || first.0 + first.1 as i64 <= second.0
        };
        !accesses[0].operands().any(|term| varying.contains(&term))
            && accesses.iter().all(is_fixed)
            && accesses.windows(2).all(is_clear)
    });
    accesses.into_keys().collect()
}

fn keep_in_registers(
    repeat: &mut For,
    varying: &HashSet<Val>,
    values: &mut Vec<Definition>,
    before: &mut Vec<Stmt>,
    after: &mut Vec<Stmt>,
) {
    let fixed = fixed_buffers(repeat, varying, values);
    // What each cell holds so far, and the cells that a turn reads before it writes them.
    let (mut contents, mut carried) = (HashMap::new(), Vec::<(Access, Val)>::new());
    repeat.body.retain(|stmt| {
        let Some(access) = stmt.access(values).filter(|access| fixed.contains(&access.buffer)).cloned()
        else {
            return true;
        };
        let key = (access.buffer, cell(&access));
        match (stmt, contents.get(&key)) {
            (&Stmt::Let(x), Some(&(held, _))) => values[x.index()].inst = Inst::Un(Un::Bitcast, held),
            (&Stmt::Let(x), None) => {
                contents.insert(key, (x, true));
                carried.push((access, x));
                return false;
            }
            (&Stmt::Store(_, x), known) => {
                let is_carried = known.is_some_and(|known| known.1);
                contents.insert(key, (x, is_carried));
                return !is_carried;
            }
            _ => unreachable!("only loads and stores touch memory"),
        }
        true
    });
    for (access, current) in carried {
        let [initial, result] = [0, 1].map(|k| Val(values.len() as u32 + k));
        let bound = Definition { ty: values[current.index()].ty, inst: Inst::Bound };
        let load = std::mem::replace(&mut values[current.index()], bound.clone());
        values.extend([load, bound]);
        let next = contents[&(access.buffer, cell(&access))].0;
        // The kind matters only to vectorising, which is over.
        repeat.carries.push((Reduction::Sum, Carry { initial, current, next, result }));
        before.push(Stmt::Let(initial));
        after.extend((next != current).then(|| Stmt::Store(Box::new(access), result)));
    }
}
