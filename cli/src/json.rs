//! Tensors as nested JSON arrays.
//!
//! JSON has no words for NaN and the infinities. They are written as `"nan"`, `"inf"` and `"-inf"`, and read
//! with or without quotes. A number is read straight into its dtype, so that it is rounded only once; a half float goes
//! by way of `f64`. A complex number is the list of its two parts.

use std::fmt::Debug;
use std::io::Write;
use std::str::FromStr;

use wengert::{AnyElement, DType, Dim, Tensor, complex, placeholder, stack};
use wengert_runtime::with_element;
use wengert_tape::seam::to_ir;

use crate::Result;

/// The tensor of the dtype and rank of `like` that `text` spells.
pub fn read(text: &str, like: &Tensor) -> Result<Tensor> {
    let dtype = like.dtype()?;
    if dtype.is_complex() {
        let mut lengths = lengths_of(like)?;
        lengths.push(2.into());
        let pairs = read(text, &placeholder(lengths, dtype.real()));
        let pairs = pairs.and_then(|pairs| match pairs.dim(-1).get()? {
            2 => Ok(pairs),
            len => Err(format!("expected two parts for each {dtype}, but found {len}").into()),
        });
        let pairs = pairs.map_err(|error| format!("{error}\nhelp: write a complex number as [re, im]"))?;
        return Ok(complex(pairs.take(0, -1), pairs.take(1, -1)));
    }
    if to_ir(dtype).is_half() {
        let wide = parse::<f64>(text, like)?;
        let overflows = (wide.is_finite() & !wide.cast(dtype).is_finite()).any().item()?;
        return if overflows {
            Err(format!("a number is beyond the range of {dtype}").into())
        } else {
            Ok(wide.cast(dtype))
        };
    }
    with_element!(to_ir(dtype), T => parse::<T>(text, like))
}

fn lengths_of(x: &Tensor) -> Result<Vec<Dim>> {
    Ok((0..x.rank()? as isize).map(|axis| x.dim(axis)).collect())
}

fn parse<T: AnyElement + FromStr + Debug>(text: &str, like: &Tensor) -> Result<Tensor> {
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

fn is_digit(c: char) -> bool {
    c.is_ascii_digit()
}

impl<T: FromStr + Debug> Parser<'_, T> {
    /// What has been read.
    fn before(&self) -> &str {
        &self.text[..self.text.len() - self.rest.len()]
    }

    fn expected(&self, what: &str) -> Box<dyn std::error::Error> {
        let before = self.before();
        let (line, column) =
            (before.split('\n').count(), before.chars().rev().take_while(|&c| c != '\n').count() + 1);
        let found =
            self.rest.lines().next().map_or("the text ends".to_owned(), |rest| format!("found `{rest:.20}`"));
        format!("line {line}, column {column}: expected {what}, but {found}").into()
    }

    fn eat(&mut self, mark: char) -> bool {
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest.trim_start()).is_some()
    }

    /// Reads one word, or all that lies between two quotes.
    fn element(&mut self) -> Result {
        let (word, rest) = match self.rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').ok_or_else(|| self.expected("a closing quote"))?,
            None => {
                let end = self.rest.find(|c: char| c.is_whitespace() || ",[]".contains(c));
                self.rest.split_at(end.unwrap_or(self.rest.len()))
            }
        };
        let dtype = self.dtype;
        // The zeros in `1,000` or `1,05` show that the comma was meant as part of a number.
        let follows_comma = self.before().strip_suffix(',').is_some_and(|before| before.ends_with(is_digit));
        let is_split = follows_comma && word.strip_prefix('0').is_some_and(|rest| rest.starts_with(is_digit));
        let element: T = match word.parse() {
            Ok(element) if !is_split => element,
            _ if is_split || word.contains(',') => {
                let help = "write a decimal point, and no separators of thousands";
                return Err(format!("{}\nhelp: {help}", self.expected(&format!("one {dtype}"))).into());
            }
            _ => return Err(self.expected(&format!("one {dtype}"))),
        };
        if word.contains(is_digit) && format!("{element:?}").ends_with("inf") {
            return Err(self.expected(&format!("a number within the range of {dtype}")));
        }
        self.elements.push(element);
        self.rest = rest.trim_start();
        Ok(())
    }

    /// Reads an element, or a list along `axis`. It recurses only as deep as the rank.
    fn item(&mut self, axis: usize) -> Result {
        if axis == self.lengths.len() {
            return self.element();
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
    list(tensors.len(), out, &mut |k, out| {
        let x = &tensors[k];
        let x = if x.dtype()?.is_complex() { stack([x.real(), x.imag()], -1) } else { x.clone() };
        with_element!(to_ir(x.dtype()?), T => nested(&x.to_vec::<T>()?, &x.shape()?, out))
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
