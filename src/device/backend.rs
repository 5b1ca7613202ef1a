//! What a user implements to make a device.

use wengert_tape::{Result, Tensor};

use super::Work;

/// A device of your own: where it keeps tensors, and how it runs ops and functions on them.
///
/// [`Custom::new`](super::Custom::new) makes a [`Device`](crate::Device) of it. Derivatives, variables and `jit` then work there.
///
/// ```
/// use wengert::device::{Backend, Custom, Work};
/// use wengert::{Result, prelude::*};
///
/// /// Rounds whatever it holds to whole numbers.
/// struct Coarse;
///
/// impl Backend for Coarse {
///     type Buffer = Tensor;
///
///     fn upload(&self, x: &Tensor) -> Result<Tensor> {
///         Ok(if x.dtype()?.is_float() { x.round() } else { x.clone() })
///     }
///
///     fn download(&self, x: &Tensor) -> Result<Tensor> {
///         Ok(x.clone())
///     }
///
///     fn run(&self, work: &Work, operands: &[&Tensor]) -> Result<Vec<Tensor>> {
///         work.call(operands)?.iter().map(|result| self.upload(result)).collect()
///     }
/// }
///
/// let coarse = Custom::new("coarse:0", Coarse)?.device();
/// assert_eq!(tensor(7.2).to(&coarse).sqrt().item::<f64>()?, 3.0);
/// # Ok::<(), wengert::Error>(())
/// ```
pub trait Backend: Send + Sync + 'static {
    /// What it keeps for one tensor.
    type Buffer: Send + Sync + 'static;

    /// Copies in a tensor of the host's: one that is moved here, or an operand of work that runs here.
    fn upload(&self, x: &Tensor) -> Result<Self::Buffer>;

    /// Copies a tensor out, with the dtype and shape that it should have. An error refuses.
    fn download(&self, buffer: &Self::Buffer) -> Result<Tensor>;

    /// Runs an op or a function, and returns a buffer for each result.
    fn run(&self, work: &Work<'_>, operands: &[&Self::Buffer]) -> Result<Vec<Self::Buffer>>;

    /// Where work with an operand on this device should run. An error fails the work.
    fn place(&self, _work: &Work<'_>) -> Result<Placement> {
        Ok(Placement::NoOpinion)
    }

    /// Waits for the work that it has been given.
    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}

/// The answer of [`Backend::place`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// The usual rule holds: work follows its operands.
    #[default]
    NoOpinion,
    /// On this device.
    Here,
    /// On the host. The operands are copied out first, and the results stay on the host.
    Host,
}
