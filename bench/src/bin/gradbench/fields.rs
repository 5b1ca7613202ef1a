//! Between JSON and tensors.

use serde_json::Value;
use wengert::prelude::*;
use wengert::{Error, Result};

pub fn refusal(why: String) -> Error {
    Error::other(why)
}

pub fn unknown(function: &str) -> Error {
    refusal(format!("this eval has no function {function:?}"))
}

/// A JSON object whose fields are read by name.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a Value);

impl<'a> Fields<'a> {
    pub fn get(self, name: &str) -> Result<Self> {
        self.0.get(name).map(Self).ok_or_else(|| refusal(format!("the field `{name}` is missing")))
    }

    fn typed<T>(self, name: &str, kind: &str, read: impl FnOnce(&'a Value) -> Option<T>) -> Result<T> {
        read(self.get(name)?.0).ok_or_else(|| refusal(format!("the field `{name}` must be {kind}")))
    }

    pub fn text(self, name: &str) -> Result<&'a str> {
        self.typed(name, "a string", Value::as_str)
    }

    pub fn flag(self, name: &str) -> Result<bool> {
        self.typed(name, "true or false", Value::as_bool)
    }

    pub fn count(self, name: &str) -> Result<usize> {
        self.typed(name, "a whole number below 2³¹", |value| {
            i32::try_from(value.as_u64()?).ok().map(|count| count as usize)
        })
    }

    /// A number, or lists of them nested to any depth.
    pub fn reals(self, name: &str) -> Result<Tensor> {
        self.typed(name, "a number or a rectangular array of them", |value| {
            let (mut level, mut shape) = (vec![value], Vec::new());
            while let Some(len) = level.first().and_then(|first| first.as_array()).map(Vec::len) {
                let rows = level.iter().map(|row| row.as_array().filter(|row| row.len() == len));
                level = rows.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect();
                shape.push(len);
            }
            Some(Tensor::from_vec(level.into_iter().map(Value::as_f64).collect::<Option<_>>()?, shape))
        })
    }

    pub fn indices(self, name: &str) -> Result<Tensor> {
        Ok(self.reals(name)?.cast(DType::I32))
    }
}

/// A tensor as a number, or as nested lists.
pub fn nested(x: &Tensor) -> Result<Value> {
    let (shape, mut level) =
        (x.shape()?, x.to_vec::<f64>()?.into_iter().map(Value::from).collect::<Vec<_>>());
    for axis in (0..shape.len()).rev() {
        let mut items = level.into_iter();
        level = (0..shape[..axis].iter().product())
            .map(|_: usize| items.by_ref().take(shape[axis]).collect())
            .collect();
    }
    Ok(level.swap_remove(0))
}
