//! The ops that make complex numbers and take them apart.

use wengert::complex;

use super::Run;

pub fn lookup(op: &str) -> Option<Run> {
    Some(match op {
        "complex" => |x, _| complex(x[0], x[1]),
        "real" => |x, _| x[0].real(),
        "imag" => |x, _| x[0].imag(),
        "conj" => |x, _| x[0].conj(),
        "angle" => |x, _| x[0].angle(),
        _ => return None,
    })
}
