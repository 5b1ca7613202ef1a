//! Convolution, its transpose and pooling, in one to three axes.

use serde_json::Value;
use wengert::ConvNd;

use super::super::case::list;
use super::{Run, pair, size};

pub fn lookup(op: &str) -> Option<Run> {
    Some(match op {
        "conv" => |x, a| x[0].conv(x[1], settings(a)),
        "conv_transpose" => {
            |x, a| x[0].conv_transpose(x[1], settings(a).output_padding(sizes(a, "output_padding")))
        }
        "max_pool" => |x, a| x[0].max_pool(sizes(a, "window"), sizes(a, "stride"), list(&a["padding"], pair)),
        "avg_pool" => |x, a| x[0].avg_pool(sizes(a, "window"), sizes(a, "stride"), list(&a["padding"], pair)),
        _ => return None,
    })
}

fn sizes(attributes: &Value, name: &str) -> Vec<usize> {
    list(&attributes[name], size)
}

fn settings(a: &Value) -> ConvNd {
    let spaced = ConvNd::default().stride(sizes(a, "stride")).dilation(sizes(a, "dilation"));
    spaced.padding(list(&a["padding"], pair)).groups(size(&a["groups"]))
}
