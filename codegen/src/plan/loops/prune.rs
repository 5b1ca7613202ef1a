//! Removes values that nothing uses, and stores that nothing will load.
//!
//! ```text
//! v1 = exp v0                     v1 = exp v0
//! b2[0] = v1    (private)    =>   b3[i] = v1
//! b3[i] = v1
//! ```

use hashbrown::HashSet;

use super::{Buffer, Code, Definition, Stmt, walk};

/// Prunes `code`. No other code reads the buffers that are `private`.
pub(crate) fn prune(code: &mut Code, private: &[Buffer]) {
    let mut unread: HashSet<Buffer> = private.iter().copied().collect();
    walk(&code.body, &mut |stmt| {
        if let (Stmt::Let(_), Some(load)) = (stmt, stmt.access(&code.values)) {
            unread.remove(&load.buffer);
        }
    });
    sweep(&mut code.body, &code.values, &unread, &mut vec![false; code.values.len()]);
}

fn sweep(body: &mut Vec<Stmt>, values: &[Definition], unread: &HashSet<Buffer>, used: &mut [bool]) {
    // Going backwards meets each use before its definition.
    body.reverse();
    body.retain_mut(|stmt| {
        match stmt {
            Stmt::Let(value) if !used[value.index()] => return false,
            Stmt::Store(access, _) if unread.contains(&access.buffer) => return false,
            _ => stmt.operands(values).iter().for_each(|operand| used[operand.index()] = true),
        }
        stmt.bodies_mut().into_iter().rev().for_each(|inner| sweep(inner, values, unread, used));
        !matches!(stmt, Stmt::For(repeat) if repeat.body.is_empty() && repeat.carries.is_empty())
    });
    body.reverse();
}
