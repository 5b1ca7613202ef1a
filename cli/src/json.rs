//! Tensors as nested JSON arrays.
//!
//! JSON has no words for NaN and the infinities. They are written as `"nan"`, `"inf"` and `"-inf"`, and read
//! with or without quotes. A number is read straight into its dtype, so that it is rounded only once.

use std::fmt::Debug;
use std::io::Write;
use std::str::FromStr;

use wengert::{DType, Element, Tensor};

use crate::Result;

/// The tensor of the dtype and rank of `like` that `text` spells.
pub fn read(text: &str, like: &Tensor) -> Result<Tensor> {
    match like.dtype()? {
        DType::F32 => parse::<f32>(text, like),
        DType::F64 => parse::<f64>(text, like),
        DType::I32 => parse::<i32>(text, like),
        DType::I64 => parse::<i64>(text, like),
        _ => parse::<bool>(text, like),
    }
}

fn parse<T: Element + FromStr>(text: &str, like: &Tensor) -> Result<Tensor> {
    let text = text.trim_start_matches('\u{feff}');
    let (rest, lengths) = (text.trim_start(), vec![None; like.rank()?]);
    let mut parser = Parser { text, rest, dtype: like.dtype()?, lengths, elements: Vec::<T>::new() };
    parser.item(0)?;
    if !parser.rest.is_empty() {
        return Err(parser.expected("the end"));
    }
    // An empty list does not show the lengths within it.
    let length = |(len, axis): (&Option<usize>, isize)| len.or(like.dim(axis).get().ok()).unwrap_or(0);
    Ok(Tensor::from_vec(parser.elements, parser.lengths.iter().zip(0..).map(length).collect::<Vec<_>>()))
}

struct Parser<'a, T> {
    text: &'a str,
    rest: &'a str,
    dtype: DType,
    lengths: Vec<Option<usize>>,
    elements: Vec<T>,
}

impl<T: FromStr> Parser<'_, T> {
    fn expected(&self, what: &str) -> Box<dyn std::error::Error> {
        let before = &self.text[..self.text.len() - self.rest.len()];
        let (line, column) =
            (before.split('\n').count(), before.chars().rev().take_while(|&c| c != '\n').count() + 1);
        let found =
            self.rest.lines().next().map_or("the text ends".to_owned(), |rest| format!("found `{rest:.20}`"));
        format!("line {line}, column {column}: expected {what}, but {found}").into()
    }

    fn eat(&mut self, mark: char) -> bool {
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest.trim_start()).is_some()
    }

    /// Reads an element, or a list along `axis`. It recurses only as deep as the rank.
    fn item(&mut self, axis: usize) -> Result {
        if axis == self.lengths.len() {
            let end =
                self.rest.find(|c: char| c.is_whitespace() || ",[]".contains(c)).unwrap_or(self.rest.len());
            let element = self.rest[..end].trim_matches('"').parse();
            self.elements.push(element.map_err(|_| self.expected(&format!("one {}", self.dtype)))?);
            self.rest = self.rest[end..].trim_start();
            return Ok(());
        }
        let (start, mut len) = (self.rest, 0);
        if !self.eat('[') {
            return Err(self.expected(&format!("`[`, for a tensor of rank {}", self.lengths.len())));
        }
        while !self.eat(']') {
            self.item(axis + 1)?;
            len += 1;
            if !self.eat(',') && !self.rest.starts_with(']') {
                return Err(self.expected("`,` or `]`"));
            }
        }
        let first = *self.lengths[axis].get_or_insert(len);
        if first != len {
            self.rest = start;
            return Err(self.expected(&format!("a list of {first}, like the first")));
        }
        Ok(())
    }
}

/// Writes a line with an array of the tensors.
pub fn write(tensors: &[Tensor], out: &mut dyn Write) -> Result {
    list(tensors.len(), out, &mut |k, out| match (&tensors[k], tensors[k].dtype()?) {
        (x, DType::F32) => nested(&x.to_vec::<f32>()?, &x.shape()?, out),
        (x, DType::F64) => nested(&x.to_vec::<f64>()?, &x.shape()?, out),
        (x, DType::I32) => nested(&x.to_vec::<i32>()?, &x.shape()?, out),
        (x, DType::I64) => nested(&x.to_vec::<i64>()?, &x.shape()?, out),
        (x, _) => nested(&x.to_vec::<bool>()?, &x.shape()?, out),
    })?;
    Ok(writeln!(out)?)
}

fn list(len: usize, out: &mut dyn Write, item: &mut dyn FnMut(usize, &mut dyn Write) -> Result) -> Result {
    write!(out, "[")?;
    for k in 0..len {
        write!(out, "{}", if k > 0 { ", " } else { "" })?;
        item(k, out)?;
    }
    Ok(write!(out, "]")?)
}

fn nested<T: Debug>(elements: &[T], shape: &[usize], out: &mut dyn Write) -> Result {
    let Some((&len, inner)) = shape.split_first() else {
        return Ok(match &*format!("{:?}", elements[0]) {
            word @ ("NaN" | "inf" | "-inf") => write!(out, "\"{}\"", word.to_lowercase()),
            number => write!(out, "{number}"),
        }?);
    };
    list(len, out, &mut |k, out| {
        nested(&elements[k * (elements.len() / len)..][..elements.len() / len], inner, out)
    })
}
