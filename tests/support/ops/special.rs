//! The special functions.

use wengert::special::{betainc, gammainc, gammaincc};

use super::{Run, size};

pub fn lookup(op: &str) -> Option<Run> {
    Some(match op {
        "trunc" => |x, _| x[0].trunc(),
        "cbrt" => |x, _| x[0].cbrt(),
        "exp2" => |x, _| x[0].exp2(),
        "log2" => |x, _| x[0].log2(),
        "log10" => |x, _| x[0].log10(),
        "asinh" => |x, _| x[0].asinh(),
        "acosh" => |x, _| x[0].acosh(),
        "atanh" => |x, _| x[0].atanh(),
        "logit" => |x, _| x[0].logit(),
        "log_sigmoid" => |x, _| x[0].log_sigmoid(),
        "log1mexp" => |x, _| x[0].log1mexp(),
        "sinc" => |x, _| x[0].sinc(),
        "digamma" => |x, _| x[0].digamma(),
        "erfcx" => |x, _| x[0].erfcx(),
        "erfinv" => |x, _| x[0].erfinv(),
        "ndtr" => |x, _| x[0].ndtr(),
        "log_ndtr" => |x, _| x[0].log_ndtr(),
        "ndtri" => |x, _| x[0].ndtri(),
        "i0e" => |x, _| x[0].i0e(),
        "i1e" => |x, _| x[0].i1e(),
        "j0" => |x, _| x[0].j0(),
        "j1" => |x, _| x[0].j1(),
        "copysign" => |x, _| x[0].copysign(x[1]),
        "xlogy" => |x, _| x[0].xlogy(x[1]),
        "xlog1py" => |x, _| x[0].xlog1py(x[1]),
        "betaln" => |x, _| x[0].betaln(x[1]),
        "polygamma" => |x, attrs| x[0].polygamma(size(&attrs["n"]).try_into().unwrap()),
        "gammainc" => |x, _| gammainc(x[0], x[1]),
        "gammaincc" => |x, _| gammaincc(x[0], x[1]),
        "betainc" => |x, _| betainc(x[0], x[1], x[2]),
        _ => return None,
    })
}
