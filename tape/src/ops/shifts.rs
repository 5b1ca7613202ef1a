//! `<<` and `>>` on integers. The primitives take a count modulo the width, where these shift every bit out.

use std::ops::{Shl, Shr};

use wengert_ir::{Binary, DType, Result};

use super::args::Use;
use super::elementwise::binary;
use crate::dispatch::composed;
use crate::{Operand, Tensor};

/// `x` with zeros shifted in. A count that is negative, or is the width or more, leaves only zeros.
fn shifted(op: Binary, x: Tensor, count: &Tensor) -> Tensor {
    let width = 8 * x.element_type().size();
    (count.greater_equal(0) & count.less(width)).select(binary(op, x, count.clone()), 0)
}

fn left(x: &Tensor, count: &Tensor) -> Result<Tensor> {
    Use("<<", &[x, count]).dtypes(DType::is_integer, "integers")?;
    Ok(shifted(Binary::Shl, x.clone(), count))
}

fn right(x: &Tensor, count: &Tensor) -> Result<Tensor> {
    Use(">>", &[x, count]).dtypes(DType::is_integer, "integers")?;
    // Flipping a negative number before and after turns the zeros that come in into ones.
    let signs = x.less(0).select(!x.literal(0.0), 0);
    Ok(shifted(Binary::Shr, x ^ &signs, count) ^ signs)
}

macro_rules! shifts {
    ($($(#[$doc:meta])* $operator:ident $method:ident $body:ident for $tensor:ty;)*) => {$(
        $(#[$doc])*
        impl<R: Operand> $operator<R> for $tensor {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, count: R) -> Tensor {
                let count = count.into_tensor(self.element_type());
                composed(|| $body(&self, &count))
            }
        }
    )*};
}

shifts! {
    /// Shifts integers left. A count that is negative, or is the width or more, gives 0.
    Shl shl left for Tensor;
    Shl shl left for &Tensor;
    /// Shifts integers right, keeping their signs. A count that is negative, or is the width or more, gives 0 or −1.
    Shr shr right for Tensor;
    Shr shr right for &Tensor;
}
