//! Runs the ops that may have any number of results.

use smallvec::SmallVec;
use wengert_ir::{Builder, Op, Result, Type, shape};
use wengert_runtime::{Array, NoEffects, Purpose, foreign, placement};

use super::library::{self, Prepared, Results, fresh};

/// Runs the shape rule and the kernel of a library op or a foreign call, on the device that holds any of the operands.
pub fn eval_all(op: &Op, operands: &[&Array]) -> Result<Results> {
    let types: SmallVec<[&Type; 5]> = operands.iter().map(|x| x.ty()).collect();
    let Some(device) = placement(|| op.name(), operands)? else {
        return on_host(op, operands, &shape::infer_all(op, &types)?);
    };
    // A device's own ops have one result, so it gets a function that is just this op.
    let (mut builder, mut results) = (Builder::new(types.into_iter().cloned()), Results::new());
    let values = builder.push(op.clone(), &builder.params().collect::<Vec<_>>(), None)?;
    let function = builder.finish(op.name(), values.into_vec())?;
    device.clone().compile(&function, Purpose::Once)?.run(operands, &mut results, &mut NoEffects)?;
    Ok(results)
}

/// `types` are those that the shape rule has given for `operands`.
pub(super) fn on_host(op: &Op, operands: &[&Array], types: &[Type]) -> Result<Results> {
    if let Op::Library(op) = op
        && op.signature().gives_factors
    {
        return library::factors(*op, operands[0]);
    }
    // SAFETY: `write` fills every result, or fails.
    unsafe { fresh(types, |outs| write(op, operands, types, outs, &Prepared::default())) }
}

/// As [`eval_all`], but each result is written to its place in `outs`, row-major.
///
/// `prepared` must serve only this op, on operands of these types.
///
/// # Safety
/// The operands are on the host. `outs` has an aligned address for each result, with room for it, apart from the
/// operands and from the other results.
pub unsafe fn eval_into(op: &Op, operands: &[&Array], outs: &[*mut u8], prepared: &Prepared) -> Result<()> {
    let types = shape::infer_all(op, &operands.iter().map(|x| x.ty()).collect::<SmallVec<[_; 5]>>())?;
    // SAFETY: the caller's promise.
    unsafe { write(op, operands, &types, outs, prepared) }
}

/// # Safety
/// As for [`eval_into`]. `types` are those of the results.
unsafe fn write(
    op: &Op,
    operands: &[&Array],
    types: &[Type],
    outs: &[*mut u8],
    prepared: &Prepared,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        match op {
            Op::Library(op) => library::run(op, operands, types, outs, prepared),
            Op::Convolve(op) => crate::convolution::write(op, [operands[0], operands[1]], &types[0], outs[0]),
            Op::Foreign(op) => foreign::call(op, operands, outs),
            _ => super::eval_borrowed(op, operands).map(|result| result.write_to(outs[0])),
        }
    }
}
