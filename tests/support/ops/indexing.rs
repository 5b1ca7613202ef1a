//! Indexing, order and sparse matrices.

use serde_json::Value;
use wengert::sparse::Pattern;
use wengert::{PadMode, Side, Tensor, keep};

use super::{Run, axes, basic, pair, signed, size};
use crate::support::case::{dtype, float, list};

macro_rules! update {
    ($method:ident) => {
        |x, _| x[0].$method(&x[1..x.len() - 1], x[x.len() - 1])
    };
}

/// A reduction over the axes called `$key`, with some more arguments made of the attributes.
macro_rules! reduction {
    ($method:ident, $key:literal $(, $read:ident $more:literal)?) => {
        |x, a| match (axes(x[0], &a[$key]), a["keepdims"] == true) {
            (axes, true) => x[0].$method(keep(axes) $(, $read(&a[$more]))?),
            (axes, false) => x[0].$method(axes $(, $read(&a[$more]))?),
        }
    };
}

/// The operand and its `axis`, or its flattening if that is `null`.
fn line(x: &Tensor, attrs: &Value) -> (Tensor, isize) {
    if attrs["axis"].is_null() { (x.flatten(), 0) } else { (x.clone(), signed(&attrs["axis"])) }
}

fn pad(x: &Tensor, attrs: &Value) -> Tensor {
    let mode = match attrs["mode"].as_str() {
        None => return basic::pad(x, attrs),
        Some("edge") => PadMode::Edge,
        Some("reflect") => PadMode::Reflect,
        Some("wrap") => PadMode::Wrap,
        Some(mode) => panic!("there is no mode {mode}"),
    };
    x.pad_with(list(&attrs["widths"], pair), mode)
}

fn sparse(x: &[&Tensor], attrs: &Value, op: fn(&Pattern, &Tensor, &Tensor) -> Tensor) -> Tensor {
    let pattern =
        Pattern::new(&list(&attrs["rows"], size), &list(&attrs["columns"], size), pair(&attrs["shape"]));
    pattern.map_or_else(wengert_tape::seam::failed, |pattern| op(&pattern, x[0], x[1]))
}

pub fn lookup(op: &str) -> Option<Run> {
    Some(match op {
        "index" => |x, _| x[0].index(&x[1..]),
        "index_set" => update!(index_set),
        "index_add" => update!(index_add),
        "index_min" => update!(index_min),
        "index_max" => update!(index_max),
        "segment_sum" => |x, a| x[0].segment_sum(x[1], size(&a["num_segments"])),
        "segment_max" => |x, a| x[0].segment_max(x[1], size(&a["num_segments"])),
        "one_hot" => |x, a| x[0].one_hot(size(&a["num_classes"]), dtype(&a["dtype"])),
        "roll" => |x, a| {
            let (line, axis) = line(x[0], a);
            let shape: Vec<_> = axes(x[0], &Value::Null).into_iter().map(|axis| x[0].dim(axis)).collect();
            line.roll(signed(&a["shift"]), axis).reshape(shape)
        },
        "tile" => |x, a| x[0].tile(list(&a["reps"], size)),
        "repeat" => |x, a| match (line(x[0], a), &a["repeats"]) {
            ((x, axis), counts @ Value::Array(_)) => x.repeat_each(&list(counts, size), axis),
            ((x, axis), count) => x.repeat(size(count), axis),
        },
        "pad" => |x, a| pad(x[0], a),
        "searchsorted" => {
            |x, a| x[0].searchsorted(x[1], if a["side"] == "left" { Side::Left } else { Side::Right })
        }
        "interp" => |x, _| x[0].interp(x[1], x[2]),
        "map_coordinates" => |x, _| x[0].map_coordinates(x[1..].iter().copied()),
        "top_k" => |x, a| {
            let (values, positions) = x[0].top_k(size(&a["k"]), signed(&a["axis"]));
            if a["part"] == "values" { values } else { positions }
        },
        "cummax" => |x, a| x[0].cummax(signed(&a["axis"])),
        "cummin" => |x, a| x[0].cummin(signed(&a["axis"])),
        "logcumsumexp" => |x, a| x[0].logcumsumexp(signed(&a["axis"])),
        "diff" => |x, a| x[0].diff(size(&a["n"]), signed(&a["axis"])),
        "std" => reduction!(std_over, "axes", size "ddof"),
        "quantile" => reduction!(quantile_over, "axis", float "q"),
        "median" => reduction!(median_over, "axis"),
        "sparse_matmul" => |x, a| sparse(x, a, Pattern::matmul),
        "sparse_solve" => |x, a| sparse(x, a, Pattern::solve),
        _ => return None,
    })
}
