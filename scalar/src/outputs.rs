//! What a scalar closure can return.

use wengert_ir::Result;

use crate::Real;

/// What a scalar closure returns: a [`Real`], an array or `Vec` of them, or a `Result` of one of those.
///
/// With their features on, the vectors of nalgebra and ndarray serve too.
pub trait Outputs {
    /// Whether it is one number and not a list.
    #[doc(hidden)]
    const IS_SCALAR: bool = false;

    /// Appends its numbers.
    #[doc(hidden)]
    fn append_to(self, outputs: &mut Vec<Real>) -> Result<()>;
}

/// `f`, in the form that a run takes, so that the run itself is not generic.
#[inline]
pub(crate) fn once<O: Outputs>(
    f: impl FnOnce(&[Real]) -> O,
) -> impl FnMut(&[Real], &mut Vec<Real>) -> Result<()> {
    let mut f = Some(f);
    move |x, outputs| f.take().expect("a run calls its closure once")(x).append_to(outputs)
}

impl Outputs for Real {
    const IS_SCALAR: bool = true;

    #[inline]
    fn append_to(self, outputs: &mut Vec<Real>) -> Result<()> {
        [self].append_to(outputs)
    }
}

impl<O: Outputs> Outputs for Result<O> {
    const IS_SCALAR: bool = O::IS_SCALAR;

    #[inline]
    fn append_to(self, outputs: &mut Vec<Real>) -> Result<()> {
        self?.append_to(outputs)
    }
}

macro_rules! lists {
    ($($(#[$condition:meta])* [$($generics:tt)*] $list:ty;)*) => {$(
        $(#[$condition])*
        impl<$($generics)*> Outputs for $list {
            #[inline]
            fn append_to(self, outputs: &mut Vec<Real>) -> Result<()> {
                outputs.extend(self.iter());
                Ok(())
            }
        }
    )*};
}

lists! {
    [] Vec<Real>;
    [const N: usize] [Real; N];
    #[cfg(feature = "nalgebra-0_34")]
    [R: nalgebra_0_34::Dim, S: nalgebra_0_34::RawStorage<Real, R>] nalgebra_0_34::Vector<Real, R, S>;
    #[cfg(feature = "nalgebra-0_35")]
    [R: nalgebra_0_35::Dim, S: nalgebra_0_35::RawStorage<Real, R>] nalgebra_0_35::Vector<Real, R, S>;
    #[cfg(feature = "ndarray-0_17")]
    [] ndarray::Array1<Real>;
}

#[cfg(feature = "ndarray-0_17")]
impl ndarray::ScalarOperand for Real {}
