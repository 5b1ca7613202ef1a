//! The ops of `tests/oracle`.

use serde_json::Value;
use wengert::{Conv, Span, Step as _, Tensor, concat, einsum, keep, span, stack};

use super::{Run, axes, pair, signed, size};
use crate::support::case::{complex, dtype, float, integer, list, tensor};

fn slice(json: &Value) -> Span {
    let step = signed(&json[2]);
    match (json[0].as_i64(), json[1].as_i64()) {
        (Some(start), Some(stop)) => span(start, stop).step(step),
        (Some(start), None) => (start..).step(step),
        (None, Some(stop)) => (..stop).step(step),
        (None, None) => (..).step(step),
    }
}

pub fn pad(x: &Tensor, attrs: &Value) -> Tensor {
    let (widths, value) = (list(&attrs["widths"], pair), &attrs["value"]);
    match (value.as_bool(), value.as_i64()) {
        _ if value.is_array() => x.pad(widths, complex(value)),
        (Some(value), _) => x.pad(widths, value),
        (_, Some(value)) => x.pad(widths, value),
        _ => x.pad(widths, float(value)),
    }
}

macro_rules! reduction {
    ($method:ident, $key:literal $(, $more:literal)?) => {
        |x, a| match (axes(x[0], &a[$key]), a["keepdims"] == true) {
            (axes, true) => x[0].$method(keep(axes) $(, size(&a[$more]))?),
            (axes, false) => x[0].$method(axes $(, size(&a[$more]))?),
        }
    };
}

pub fn lookup(op: &str) -> Option<Run> {
    Some(match op {
        "constant" => |_, a| tensor(a),
        "add" => |x, _| x[0] + x[1],
        "subtract" => |x, _| x[0] - x[1],
        "multiply" => |x, _| x[0] * x[1],
        "divide" => |x, _| x[0] / x[1],
        "negative" => |x, _| -x[0],
        "square" => |x, _| x[0].square(),
        "reciprocal" => |x, _| x[0].recip(),
        "sqrt" => |x, _| x[0].sqrt(),
        "rsqrt" => |x, _| x[0].rsqrt(),
        "pow" => |x, _| x[0].powf(x[1]),
        "powi" => |x, a| x[0].powi(integer(&a["n"]) as i32),
        "floor_divide" => |x, _| x[0].floor_div(x[1]),
        "remainder" => |x, _| x[0].remainder(x[1]),
        "abs" => |x, _| x[0].abs(),
        "sign" => |x, _| x[0].sign(),
        "floor" => |x, _| x[0].floor(),
        "ceil" => |x, _| x[0].ceil(),
        "round" => |x, _| x[0].round(),
        "exp" => |x, _| x[0].exp(),
        "expm1" => |x, _| x[0].exp_m1(),
        "log" => |x, _| x[0].ln(),
        "log1p" => |x, _| x[0].ln_1p(),
        "sin" => |x, _| x[0].sin(),
        "cos" => |x, _| x[0].cos(),
        "tan" => |x, _| x[0].tan(),
        "asin" => |x, _| x[0].asin(),
        "acos" => |x, _| x[0].acos(),
        "atan" => |x, _| x[0].atan(),
        "sinh" => |x, _| x[0].sinh(),
        "cosh" => |x, _| x[0].cosh(),
        "tanh" => |x, _| x[0].tanh(),
        "erf" => |x, _| x[0].erf(),
        "atan2" => |x, _| x[0].atan2(x[1]),
        "hypot" => |x, _| x[0].hypot(x[1]),
        "logaddexp" => |x, _| x[0].logaddexp(x[1]),
        "lgamma" => |x, _| x[0].ln_gamma(),
        "sigmoid" => |x, _| x[0].sigmoid(),
        "softplus" => |x, _| x[0].softplus(),
        "relu" => |x, _| x[0].relu(),
        "gelu" => |x, _| x[0].gelu(),
        "maximum" => |x, _| x[0].maximum(x[1]),
        "minimum" => |x, _| x[0].minimum(x[1]),
        "clip" => |x, _| x[0].clamp(x[1], x[2]),
        "equal" => |x, _| x[0].equal(x[1]),
        "not_equal" => |x, _| x[0].not_equal(x[1]),
        "less" => |x, _| x[0].less(x[1]),
        "less_equal" => |x, _| x[0].less_equal(x[1]),
        "greater" => |x, _| x[0].greater(x[1]),
        "greater_equal" => |x, _| x[0].greater_equal(x[1]),
        "logical_and" => |x, _| x[0] & x[1],
        "logical_or" => |x, _| x[0] | x[1],
        "logical_not" => |x, _| !x[0],
        "isnan" => |x, _| x[0].is_nan(),
        "isfinite" => |x, _| x[0].is_finite(),
        "where" => |x, _| x[0].select(x[1], x[2]),
        "astype" => |x, a| x[0].cast(dtype(&a["dtype"])),
        "stop_gradient" => |x, _| x[0].stop_gradient(),

        "sum" => reduction!(sum_over, "axes"),
        "prod" => reduction!(prod_over, "axes"),
        "mean" => reduction!(mean_over, "axes"),
        "var" => reduction!(var_over, "axes", "ddof"),
        "max" => reduction!(max_over, "axes"),
        "min" => reduction!(min_over, "axes"),
        "argmax" => reduction!(argmax_over, "axis"),
        "argmin" => reduction!(argmin_over, "axis"),
        "any" => reduction!(any_over, "axes"),
        "all" => reduction!(all_over, "axes"),
        "norm" => reduction!(norm_over, "axes"),
        "logsumexp" => reduction!(logsumexp_over, "axes"),
        "softmax" => |x, a| x[0].softmax(signed(&a["axis"])),
        "log_softmax" => |x, a| x[0].log_softmax(signed(&a["axis"])),
        "cumsum" => |x, a| x[0].cumsum(signed(&a["axis"])),
        "cumprod" => |x, a| x[0].cumprod(signed(&a["axis"])),
        "sort" => |x, a| x[0].sort(signed(&a["axis"])),
        "argsort" => |x, a| x[0].argsort(signed(&a["axis"])),

        "reshape" => |x, a| x[0].reshape(list(&a["shape"], integer)),
        "transpose" => |x, a| x[0].transpose(list(&a["axes"], signed)),
        "broadcast_to" => |x, a| x[0].broadcast_to(list(&a["shape"], integer)),
        "squeeze" => |x, a| x[0].squeeze(list(&a["axes"], signed)),
        "expand_dims" => |x, a| x[0].expand_dims(signed(&a["axis"])),
        "slice" => |x, a| x[0].slice(list(&a["slices"], slice)),
        "concat" => |x, a| concat(x.iter().copied(), signed(&a["axis"])),
        "stack" => |x, a| stack(x.iter().copied(), signed(&a["axis"])),
        "pad" => |x, a| pad(x[0], a),
        "flip" => |x, a| x[0].flip(axes(x[0], &a["axes"])),
        "take" => |x, a| x[0].take(x[1], signed(&a["axis"])),
        "take_along_axis" => |x, a| x[0].take_along_axis(x[1], signed(&a["axis"])),
        "scatter_add" => |x, a| x[0].scatter_add(x[1], x[2], signed(&a["axis"])),
        "tril" => |x, a| x[0].tril(signed(&a["k"])),
        "triu" => |x, a| x[0].triu(signed(&a["k"])),
        "diagonal" => |x, a| x[0].diagonal(signed(&a["offset"]), [signed(&a["axis1"]), signed(&a["axis2"])]),

        "matmul" => |x, _| x[0].matmul(x[1]),
        "einsum" => |x, a| einsum(a["equation"].as_str().unwrap(), x.iter().copied()),
        "cholesky" => |x, _| x[0].cholesky(),
        "solve" => |x, _| x[0].solve(x[1]),
        "solve_triangular" => |x, a| {
            use wengert::Triangle::{Lower, UnitLower, UnitUpper, Upper};
            let triangles = if a["lower"] == true { [Lower, UnitLower] } else { [Upper, UnitUpper] };
            x[0].solve_triangular(x[1], triangles[usize::from(a["unit_diagonal"] == true)])
        },
        "inv" => |x, _| x[0].inv(),
        "det" => |x, _| x[0].det(),
        "slogdet" => |x, a| if a["part"] == "sign" { x[0].slogdet().0 } else { x[0].slogdet().1 },
        "conv2d" => |x, a| {
            let spaced = Conv::default().stride(pair(&a["stride"])).dilation(pair(&a["dilation"]));
            x[0].conv2d(x[1], spaced.padding(pair(&a["padding"])).groups(size(&a["groups"])))
        },
        "max_pool2d" => |x, a| x[0].max_pool2d(pair(&a["window"]), pair(&a["stride"]), pair(&a["padding"])),
        "avg_pool2d" => |x, a| x[0].avg_pool2d(pair(&a["window"]), pair(&a["stride"]), pair(&a["padding"])),
        _ => return None,
    })
}
