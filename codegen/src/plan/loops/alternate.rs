//! Turns vector accesses to every other element, such as the parts of complex numbers, into whole vectors and shuffles.
//!
//! ```text
//! v1 = b0[0; 4 by 2]               v1 = evens b0[0; 4], b0[3; 4]
//! b1[0; 4 by 2] = v2         =>    b1[0; 4] = zip_low v2, v3
//! b1[1; 4 by 2] = v3               b1[4; 4] = zip_high v2, v3
//! ```
//!
//! Invariant: the two loads overlap, so that neither passes the last element that was asked for.

use super::{Access, Bin, Definition, Inst, Shuffle, Stmt, Val};

/// `vector` is the bytes in a register.
pub(super) fn shuffle_alternate_lanes(body: &mut Vec<Stmt>, values: &mut Vec<Definition>, vector: usize) {
    let mut old: Vec<Option<Stmt>> = std::mem::take(body).into_iter().map(Some).collect();
    // For the later of two stores, the earlier one, which has waited for it.
    let mut waiting: Vec<Option<(Access, Val)>> = vec![None; old.len()];
    for position in 0..old.len() {
        if let Some(Stmt::Store(access, value)) = &old[position]
            && alternates(access, vector)
            && waiting[position].is_none()
            && let Some(distance) = partner(access, &old[position + 1..], values)
            && waiting[position + 1 + distance].is_none()
        {
            waiting[position + 1 + distance] = Some(((**access).clone(), *value));
        } else {
            continue;
        }
        old[position] = None;
    }
    for (stmt, earlier) in old.into_iter().zip(waiting) {
        match (stmt, earlier) {
            (None, _) => {}
            (Some(Stmt::Store(access, value)), Some(earlier)) => {
                let mut both = [earlier, (*access, value)];
                both.sort_by_key(|(access, _)| access.index.offset);
                let [(access, even), (_, odd)] = both;
                for (shuffle, start) in [(Shuffle::ZipLow, 0), (Shuffle::ZipHigh, access.lanes)] {
                    let zipped = define(body, values, even, Inst::Bin(Bin::Shuffle(shuffle), even, odd));
                    body.push(Stmt::Store(run_from(&access, start), zipped));
                }
            }
            (Some(mut stmt), _) => {
                match &mut stmt {
                    Stmt::For(repeat) => shuffle_alternate_lanes(&mut repeat.body, values, vector),
                    &mut Stmt::Let(x)
                        if let Inst::Load(access) = values[x.index()].inst.clone()
                            && alternates(&access, vector) =>
                    {
                        let [low, high] = [0, access.lanes - 1]
                            .map(|start| define(body, values, x, Inst::Load(run_from(&access, start))));
                        values[x.index()].inst = Inst::Bin(Bin::Shuffle(Shuffle::Evens), low, high);
                    }
                    _ => {}
                }
                body.push(stmt);
            }
        }
    }
}

/// Whether it fills a register with every other element.
fn alternates(access: &Access, vector: usize) -> bool {
    access.stride == 2
        && !access.gathers
        && !access.is_extended()
        && access.lanes * access.dtype.size() == vector
}

/// The position, among the `later` statements, of the store to the elements between those of `store`, unless something
/// before it may touch those of `store`.
fn partner(store: &Access, later: &[Option<Stmt>], values: &[Definition]) -> Option<usize> {
    for (position, stmt) in later.iter().enumerate() {
        let Some(stmt @ (Stmt::Let(_) | Stmt::Store(..))) = stmt else { return None };
        let Some(other) = stmt.access(values).filter(|other| other.buffer == store.buffer) else { continue };
        let distance = other.index.offset.abs_diff(store.index.offset);
        let is_alike = other.index.terms == store.index.terms && other.stride == 2 && !other.gathers;
        if is_alike && distance == 1 && other.lanes == store.lanes && matches!(stmt, Stmt::Store(..)) {
            return Some(position);
        }
        if !is_alike || distance % 2 == 0 && distance < 2 * store.lanes as u64 {
            return None;
        }
    }
    None
}

/// As many adjacent elements as `access` has lanes, from `start` elements after its first.
fn run_from(access: &Access, start: usize) -> Box<Access> {
    Box::new(Access { index: access.index.clone().shifted(start as i64), stride: 1, ..access.clone() })
}

/// Appends a value of the type of `like`.
fn define(body: &mut Vec<Stmt>, values: &mut Vec<Definition>, like: Val, inst: Inst) -> Val {
    let value = Val(values.len() as u32);
    values.push(Definition { ty: values[like.index()].ty, inst });
    body.push(Stmt::Let(value));
    value
}
