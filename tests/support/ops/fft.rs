//! The Fourier transforms of `tests/oracle2`.

use serde_json::Value;
use wengert::Tensor;
use wengert::fft::{Fourier, Norm, fftshift, ifftshift};

use super::{Run, axes, size};
use crate::support::case::list;

/// The transform of an op on one axis or on several.
fn fourier(x: &Tensor, attrs: &Value) -> Fourier {
    let norm = match attrs["norm"].as_str().unwrap() {
        "backward" => Norm::Backward,
        "forward" => Norm::Forward,
        "ortho" => Norm::Ortho,
        other => panic!("there is no norm {other}"),
    };
    let fourier = Fourier::along(axes(x, attrs.get("axis").unwrap_or(&attrs["axes"]))).norm(norm);
    match attrs.get("n").unwrap_or(&attrs["s"]) {
        Value::Null => fourier,
        lengths @ Value::Array(_) => fourier.lengths(list(lengths, size)),
        len => fourier.lengths([size(len)]),
    }
}

pub fn lookup(op: &str) -> Option<Run> {
    Some(match op {
        "fft" | "fftn" => |x, a| fourier(x[0], a).fft(x[0]),
        "ifft" | "ifftn" => |x, a| fourier(x[0], a).ifft(x[0]),
        "rfft" | "rfftn" => |x, a| fourier(x[0], a).rfft(x[0]),
        "irfft" | "irfftn" => |x, a| fourier(x[0], a).irfft(x[0]),
        "fftshift" => |x, a| fftshift(x[0], axes(x[0], &a["axes"])),
        "ifftshift" => |x, a| ifftshift(x[0], axes(x[0], &a["axes"])),
        _ => return None,
    })
}
