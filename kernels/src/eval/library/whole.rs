//! The driver of a kernel that is written in other ops, and so computes all items at once.

use wengert_ir::{Result, Type};
use wengert_runtime::Array;

use super::Job;

/// From the operands and the types of the results, to the results.
type Whole<'a> = dyn Fn(&[&Array], &[Type]) -> Result<Vec<Array>> + 'a;

impl Job<'_> {
    /// Takes the results from `run`, which is given the operands and the types of the results.
    ///
    /// # Panics
    /// If it gives arrays of other types, or on a device.
    pub fn at_once(&mut self, run: &Whole<'_>) -> Result<()> {
        let arrays = run(self.operands, self.results)?;
        let name = self.op.declaration.name;
        assert!(arrays.iter().map(Array::ty).eq(self.results), "the kernel of `{name}` gives other types");
        for (array, out) in arrays.iter().zip(&self.outs) {
            assert!(array.device().is_none(), "the kernel of `{name}` leaves the host");
            // SAFETY: the array is on the host and has the result's type. No array can be at the result's address.
            unsafe { array.write_to(out.offset(0)) };
        }
        self.is_written = true;
        Ok(())
    }
}
