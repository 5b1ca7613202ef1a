//! The times at which the solution of a differential equation is wanted.

use wengert_ir::error::report;
use wengert_ir::{ErrorKind, dim};
use wengert_tape::seam::{self, compose::assert};
use wengert_tape::{Result, Tensor};

use crate::layout::Layout;

/// Refuses `times` unless they are a vector with the dtype of the state. `what` names them.
pub(crate) fn need_vector(layout: &Layout, what: &str, times: &Tensor) -> Result<()> {
    let (ty, scalar) = (seam::type_of(times)?, layout.precision.scalar_type());
    if ty.rank() == 1 && ty.dtype == scalar.dtype {
        return Ok(());
    }
    let kind = if ty.rank() == 1 { ErrorKind::DType } else { ErrorKind::Shape };
    Err(report(kind, format!("`{}` needs its {what} as a vector of {scalar}, but got {ty}", layout.name))
        .into())
}

/// 1 if the times rise, and −1 if they fall. Any others are refused.
pub(crate) fn direction(layout: &Layout, times: &Tensor) -> Result<Tensor> {
    let name = layout.name;
    need_vector(layout, "times", times)?;
    if dim::number(&times.dim(0)) == Some(0) {
        let fault = report(ErrorKind::Shape, format!("`{name}` needs a time to start at, but got none"));
        return Err(fault.help("the first of the times is that of the first state").into());
    }
    let times = times.stop_gradient();
    let direction = times.slice(-1).less(times.slice(0)).select(layout.precision.scalar(-1.0), 1.0);
    let in_order = ((times.slice(1..) - times.slice(..-1)) * &direction).greater_equal(0.0);
    assert(in_order.all() & times.is_finite().all(), None, ErrorKind::Solver, || {
        format!(
            "`{name}` needs times that are finite and in order\nhelp: they may rise or fall, and start with that of the first state"
        )
    })?;
    Ok(direction)
}
