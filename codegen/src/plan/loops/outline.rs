//! Cuts long runs of the entry's statements out into functions of their own, because Cranelift's time
//! grows faster than the length of a function. A value that crosses a cut passes through the frame.
//!
//! ```text
//! v1 = …  v3000 = …    =>    part 0;  part 1;  part 2
//! ```

use hashbrown::HashMap;

use super::{Code, Inst, Stmt, Val, walk};

/// The statements in a part.
const PART: usize = 1000;

#[derive(Default)]
pub(crate) struct Outline {
    /// What each [`Stmt::Part`] runs.
    pub parts: Vec<Vec<Stmt>>,
    /// The number of the word in which each crossing value is kept.
    pub spills: HashMap<Val, usize>,
}

pub(crate) fn outline(code: &mut Code) -> Outline {
    let mut outline = Outline::default();
    cut(&mut code.body, &mut outline.parts);
    if outline.parts.is_empty() {
        return outline;
    }
    let functions = || outline.parts.iter().chain([&code.body]).enumerate();
    let mut owners = vec![0; code.values.len()];
    for (function, body) in functions() {
        walk(body, &mut |stmt| stmt.results().into_iter().for_each(|value| owners[value.index()] = function));
    }
    for (function, body) in functions() {
        walk(body, &mut |stmt| {
            for value in stmt.operands(&code.values) {
                if owners[value.index()] != function && !matches!(code[value].inst, Inst::Const(_)) {
                    let next = outline.spills.len();
                    outline.spills.entry(value).or_insert(next);
                }
            }
        });
    }
    outline
}

/// Shortens `body`, and returns how many statements are left in it, at any depth.
fn cut(body: &mut Vec<Stmt>, parts: &mut Vec<Vec<Stmt>>) -> usize {
    let size =
        |stmt: &mut Stmt| 1 + stmt.bodies_mut().into_iter().map(|inner| cut(inner, parts)).sum::<usize>();
    let sizes: Vec<usize> = body.iter_mut().map(size).collect();
    let total = sizes.iter().sum();
    if total <= 2 * PART {
        return total;
    }
    let mut filled = PART;
    for (stmt, size) in std::mem::take(body).into_iter().zip(sizes) {
        if filled >= PART {
            body.push(Stmt::Part(parts.len()));
            parts.push(Vec::new());
            filled = 0;
        }
        parts.last_mut().expect("a part was just begun").push(stmt);
        filled += size;
    }
    body.len()
}
