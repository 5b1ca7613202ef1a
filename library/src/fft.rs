//! Discrete Fourier transforms of any length, as in `numpy.fft`.
//!
//! The forward kernel is exp(−2πi jk/n), and the inverse divides by n. [`fft`] and [`ifft`] take `c64` or `c128`, and
//! [`rfft`] takes `f32` or `f64`: nothing is promoted. [`Fourier`] picks other axes, lengths or scaling.
//!
//! ```
//! use wengert::{fft, prelude::*};
//!
//! // The spectral derivative of a periodic function.
//! let x = arange(16, DType::F64) * (std::f64::consts::TAU / 16.0);
//! let waves = fft::rfftfreq(16, 1.0 / 16.0, DType::F64).cast(DType::C128);
//! let slope = fft::irfft(&(fft::rfft(&x.sin()) * waves * wengert::Complex::<f64>::I), 16);
//! assert!((slope - x.cos()).abs().max().item::<f64>()? < 1e-14);
//! # Ok::<(), wengert::Error>(())
//! ```
//!
//! Running a transform needs the feature `fft`, which is on by default.

mod decomposition;
mod fit;
mod fourier;
mod frequencies;
#[cfg(feature = "fft")]
mod kernel;
mod meaning;
mod ops;
#[cfg(feature = "fft")]
mod plans;

use wengert_tape::Tensor;

pub use self::fourier::{Fourier, Norm};
pub use self::frequencies::{fftfreq, fftshift, ifftshift, rfftfreq};
pub(crate) use self::ops::OPS;

/// The transform of complex numbers along the last axis.
///
/// ```
/// # use wengert::{Complex, fft, prelude::*};
/// let spectrum = fft::fft(&tensor([1.0, 2.0]).cast(DType::C128));
/// assert_eq!(spectrum.real().to_vec::<f64>()?, [3.0, -1.0]);
/// # Ok::<(), wengert::Error>(())
/// ```
#[track_caller]
pub fn fft(x: &Tensor) -> Tensor {
    Fourier::along(-1).fft(x)
}

/// The inverse of [`fft`].
#[track_caller]
pub fn ifft(x: &Tensor) -> Tensor {
    Fourier::along(-1).ifft(x)
}

/// The terms 0 to ⌊n/2⌋ of the transform of n reals along the last axis. The others are their conjugates.
#[track_caller]
pub fn rfft(x: &Tensor) -> Tensor {
    Fourier::along(-1).rfft(x)
}

/// The inverse of [`rfft`], which gives `len` reals. An even length and the next odd one have as many terms.
///
/// The imaginary parts of the term 0 and, for an even length, of the last term are not read.
///
/// ```
/// # use wengert::{fft, prelude::*};
/// let x = tensor([1.0, 2.0, 4.0]);
/// assert!((fft::irfft(&fft::rfft(&x), 3) - &x).norm().item::<f64>()? < 1e-14);
/// # Ok::<(), wengert::Error>(())
/// ```
#[track_caller]
pub fn irfft(x: &Tensor, len: usize) -> Tensor {
    Fourier::along(-1).last_length(len).irfft(x)
}

/// [`fft`] along the last two axes.
#[track_caller]
pub fn fft2(x: &Tensor) -> Tensor {
    Fourier::along([-2, -1]).fft(x)
}

/// The inverse of [`fft2`].
#[track_caller]
pub fn ifft2(x: &Tensor) -> Tensor {
    Fourier::along([-2, -1]).ifft(x)
}

/// [`rfft`] along the last axis, and [`fft`] along the one before it.
#[track_caller]
pub fn rfft2(x: &Tensor) -> Tensor {
    Fourier::along([-2, -1]).rfft(x)
}

/// The inverse of [`rfft2`], with `len` reals along the last axis.
#[track_caller]
pub fn irfft2(x: &Tensor, len: usize) -> Tensor {
    Fourier::along([-2, -1]).last_length(len).irfft(x)
}

/// [`fft`] along every axis.
#[track_caller]
pub fn fftn(x: &Tensor) -> Tensor {
    Fourier::along(..).fft(x)
}

/// The inverse of [`fftn`].
#[track_caller]
pub fn ifftn(x: &Tensor) -> Tensor {
    Fourier::along(..).ifft(x)
}

/// [`rfft`] along the last axis, and [`fft`] along the others.
#[track_caller]
pub fn rfftn(x: &Tensor) -> Tensor {
    Fourier::along(..).rfft(x)
}

/// The inverse of [`rfftn`], with `len` reals along the last axis.
#[track_caller]
pub fn irfftn(x: &Tensor, len: usize) -> Tensor {
    Fourier::along(..).last_length(len).irfft(x)
}
