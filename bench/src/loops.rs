//! Losses whose cost is that of a traced loop.

use wengert::prelude::*;

/// Makes a step for each element of `x`, which changes that element by the one before it.
pub fn one_element_a_step(x: &Tensor) -> Tensor {
    let step = |i: &Tensor, x: &Tensor| {
        let pair = x.dynamic_slice(i, 2, 0);
        x.dynamic_update(i + 1, &(pair.slice(1..) + 0.5 * pair.slice(..1).sin()), 0)
    };
    for_loop(x.dim(0) - 1, x, step).sum()
}

/// Changes every element of `x` in each step of `scan`, in a way whose slope depends on that element.
pub fn whole_state(x: &Tensor, scan: &Scan) -> Tensor {
    scan.run(x, (), |x: &Tensor, ()| (x - 1e-4 * x.powi(3), ())).0.sum()
}
