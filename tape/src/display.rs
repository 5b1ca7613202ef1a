//! Tensors as text, laid out as NumPy does: nested brackets, aligned columns, and `...` in long axes.

use std::fmt::{self, Write};

use wengert_ir::Scalar;
use wengert_runtime::Array;

use crate::Tensor;
use crate::tensor::{Content, content, from_array};

/// A tensor with more elements than this shows only the ends of each axis.
const MOST_SHOWN: usize = 1000;
const SHOWN_AT_EACH_END: usize = 3;

/// Floats are rounded to 8 significant digits, or 6 for `f32`, 5 for `f16` and 4 for `bf16`. `{:.3}` gives 3 decimals
/// instead. A complex number is written `1-2i`.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match content(self) {
            Content::Array(array) if let Some(components) = array.components() => f
                .debug_set()
                .entries(
                    components.iter().map(|x| fmt::from_fn(|f| fmt::Display::fmt(&from_array(x.clone()), f))),
                )
                .finish(),
            Content::Array(array) => match array.to_host() {
                Ok(array) => f.write_str(&Layout::new(&array, f.precision()).text()?),
                Err(error) => write!(f, "<failed: {error}>"),
            },
            Content::Traced(traced) => write!(f, "<traced {}>", traced.ty),
            Content::Failed(error) => write!(f, "<failed: {error}>"),
        }
    }
}

/// As `Display`, after the dtype, the shape and any device but the CPU.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Content::Array(array) = content(self) {
            write!(
                f,
                "{}{}{}",
                array.ty(),
                array.device().map_or(String::new(), |device| format!(" on {}", device.name())),
                if array.ty().rank() > 1 && array.count() > 0 { '\n' } else { ' ' }
            )?;
        }
        fmt::Display::fmt(self, f)
    }
}

fn element(value: Scalar, decimals: Option<usize>) -> String {
    let digits = match value {
        Scalar::F32(_) => 6,
        Scalar::F64(_) => 8,
        Scalar::F16(_) => 5,
        Scalar::BF16(_) => 4,
        Scalar::C64(_) | Scalar::C128(_) => {
            let [re, im] = value.parts().expect("it is complex").map(|part| element(part, decimals));
            return format!("{re}{}{im}i", if im.starts_with('-') { "" } else { "+" });
        }
        Scalar::I32(_) | Scalar::I64(_) | Scalar::U8(_) | Scalar::Bool(_) => return value.to_string(),
    };
    let x = value.to_f64();
    if let Some(decimals) = decimals {
        return format!("{x:.decimals$}");
    }
    let rounded: f64 = format!("{x:.0$e}", digits - 1).parse().unwrap_or(x);
    // The greatest floats round up to infinity.
    let rounded = if rounded.is_finite() { rounded } else { x };
    match rounded == 0.0 || (1e-4..10_f64.powi(digits as i32)).contains(&rounded.abs()) {
        true => format!("{rounded}"),
        false => format!("{rounded:e}"),
    }
}

struct Layout<'a> {
    array: &'a Array,
    decimals: Option<usize>,
    /// What each element is padded to.
    width: usize,
    widest: usize,
    text: String,
}

impl<'a> Layout<'a> {
    fn new(array: &'a Array, decimals: Option<usize>) -> Self {
        Self { array, decimals, width: 0, widest: 0, text: String::new() }
    }

    fn text(mut self) -> Result<String, fmt::Error> {
        if self.array.count() == 0 {
            return Ok("[]".to_owned());
        }
        self.block(0, 0)?;
        if self.array.ty().rank() > 1 {
            (self.width, self.text) = (self.widest, String::new());
            self.block(0, 0)?;
        }
        Ok(self.text)
    }

    /// Writes the block that is number `position`, in row-major order, of those that start at `axis`.
    fn block(&mut self, axis: usize, position: usize) -> fmt::Result {
        let rank = self.array.ty().rank();
        if axis == rank {
            let shown = element(self.array.element(position), self.decimals);
            self.widest = self.widest.max(shown.len());
            return write!(self.text, "{shown:>0$}", self.width);
        }
        let len = self.array.len_of(axis);
        let is_cut = self.array.count() > MOST_SHOWN && len > 2 * SHOWN_AT_EACH_END;
        let (head, tail) = if is_cut { (SHOWN_AT_EACH_END, len - SHOWN_AT_EACH_END) } else { (len, len) };
        let separator = match rank - axis - 1 {
            0 => ", ".to_owned(),
            inner => format!(",{}{}", "\n".repeat(inner), " ".repeat(axis + 1)),
        };
        self.text.push('[');
        for k in (0..head).chain(tail..len) {
            if k > 0 {
                self.text.push_str(&separator);
            }
            if k == tail {
                write!(self.text, "...{separator}")?;
            }
            self.block(axis + 1, position * len + k)?;
        }
        self.text.write_char(']')
    }
}
