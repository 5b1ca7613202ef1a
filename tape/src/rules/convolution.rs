//! Rules for convolutions. Each is a convolution again, with a delta as one of its three parts.

use wengert_ir::{Convolution, Marks, Op, Part, Result, shape_of};

use crate::diff::delta::Delta;
use crate::diff::record::Step;
use crate::dispatch::primitive;

/// The op is linear in each operand.
pub(super) fn forward(op: &Convolution, step: &Step, k: usize, d: Delta) -> Delta {
    let (d, other) = (as_part(op.gives.others()[k], d), other_operand(op, step, k));
    convolve(op.clone(), if k == 0 { [d, other] } else { [other, d] }, true)
}

/// The cotangent takes the result's place in the sum, and the operand's part is what is left to give.
pub(super) fn reverse(op: &Convolution, step: &Step, k: usize, d: Delta) -> Result<Delta> {
    let [gives, other_part] = [k, 1 - k].map(|k| op.gives.others()[k]);
    let lengths = shape_of(&step.operand_type(k, &d.tensor)?.shape[3..]);
    let (d, other) = (as_part(op.gives, d), other_operand(op, step, k));
    let operands = if gives.others()[0] == other_part { [other, d] } else { [d, other] };
    Ok(convolve(Convolution { gives, lengths, ..op.clone() }, operands, step.needs_marks(k)))
}

fn other_operand(op: &Convolution, step: &Step, k: usize) -> Delta {
    Delta::new(step.operand(1 - k).clone(), op.marks.operands[1 - k])
}

/// No path reaches the padding around images, and it is absent only if they are marked.
fn as_part(part: Part, d: Delta) -> Delta {
    if part == Part::Images { Delta::new(d.into_marked(), true) } else { d }
}

fn convolve(op: Convolution, [a, b]: [Delta; 2], needs_marks: bool) -> Delta {
    // An element of the images that no window covers is absent, whatever the operands are.
    let result = needs_marks && (a.is_marked || b.is_marked || op.gives == Part::Images);
    let marks = Marks { operands: [a.is_marked, b.is_marked], result };
    Delta::new(primitive(Op::Convolve(Convolution { marks, ..op }.into()), [a.tensor, b.tensor]), result)
}
