//! Tokens of the text form, and the small things that are spelt with them: numbers, sizes and types.

use std::fmt::Display;
use std::str::FromStr;

use crate::error::{Error, ErrorKind, Result, report};
use crate::names::{is_identifier, is_word_byte};
use crate::{DType, Dim, Scalar, Type, check_size, dim};

/// The most numbers, names and quotients in one size. It bounds the depth and the work of each.
const MAX_SIZE_FACTORS: usize = 32;

/// A position in the text. Copying it is how the parser looks ahead.
#[derive(Clone, Copy)]
pub(crate) struct Lexer<'a> {
    text: &'a str,
    /// From the next token on.
    rest: &'a str,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        Self { text, rest: skip_blanks(text) }
    }

    /// The next token, which is empty at the end.
    pub fn peek(&self) -> &'a str {
        let bytes = self.rest.as_bytes();
        let run = |from: usize, within: &dyn Fn(usize) -> bool| {
            (from..bytes.len()).find(|&k| !within(k)).unwrap_or(bytes.len())
        };
        let len = match bytes {
            [b'-', b'>', ..] => 2,
            [b'"', ..] => {
                let mut end = 1;
                while bytes.get(end).is_some_and(|byte| !b"\"\n".contains(byte)) {
                    end += if bytes[end] == b'\\' { 2 } else { 1 };
                }
                bytes.len().min(end + 1)
            }
            [b'0'..=b'9', ..] => run(1, &|k| {
                let signs_exponent = b"+-".contains(&bytes[k]) && b"eE".contains(&bytes[k - 1]);
                is_word_byte(bytes[k]) || bytes[k] == b'.' || signs_exponent
            }),
            [first, ..] if is_word_byte(*first) || b"%@".contains(first) => {
                run(1, &|k| is_word_byte(bytes[k]))
            }
            _ => self.rest.chars().next().map_or(0, char::len_utf8),
        };
        &self.rest[..self.rest.ceil_char_boundary(len)]
    }

    pub fn advance(&mut self) -> &'a str {
        let token = self.peek();
        self.rest = skip_blanks(&self.rest[token.len()..]);
        token
    }

    /// An error at the next token.
    pub fn error(&self, message: impl Display) -> Error {
        let before = &self.text[..self.text.len() - self.rest.len()];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        report(ErrorKind::Malformed, format!("line {line}, column {column}: {message}")).into()
    }

    pub fn expected(&self, what: impl Display) -> Error {
        match self.peek() {
            "" => self.error(format!("expected {what}, but the text ends")),
            token => {
                let visible = token.replace(char::is_control, "\u{fffd}");
                self.error(format!("expected {what}, but found `{visible:.40}`"))
            }
        }
    }

    /// Takes `token` if it is next.
    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        if found {
            self.advance();
        }
        found
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(format!("`{token}`"))) }
    }

    /// Takes the next token, which `read` must accept as `what`.
    pub fn take<T>(&mut self, what: impl Display, read: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        let value = read(self.peek()).ok_or_else(|| self.expected(what))?;
        self.advance();
        Ok(value)
    }

    /// Takes `key=`.
    pub fn key(&mut self, key: &str) -> Result<&mut Self> {
        self.expect(key).and_then(|()| self.expect("=")).map(|()| self)
    }

    /// One or more items with commas between.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number of items between brackets.
    pub fn enclosed<T>(
        &mut self,
        [open, close]: [&str; 2],
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect(open)?;
        let items = if self.peek() == close { Vec::new() } else { self.list(item)? };
        self.expect(close).map(|()| items)
    }

    pub fn identifier(&mut self) -> Result<&'a str> {
        self.take("a name", |token| is_identifier(token).then_some(token))
    }

    pub fn integer<T: TryFrom<i128>>(&mut self) -> Result<T> {
        let sign = if self.eat("-") { -1 } else { 1 };
        self.take("a whole number in range", |token| (token.parse::<i128>().ok()? * sign).try_into().ok())
    }

    fn float<T: FromStr + std::ops::Neg<Output = T>>(&mut self) -> Result<T> {
        let negative = self.eat("-");
        self.take("a number", |token| token.parse().ok().map(|x: T| if negative { -x } else { x }))
    }

    pub fn scalar(&mut self, dtype: DType) -> Result<Scalar> {
        if dtype.is_float() && self.peek().starts_with("0x") {
            let fits = |bits: &u64| Scalar::from_bits(dtype, *bits).to_bits() == *bits;
            let bits = self.take("the bits of a float", |token| {
                u64::from_str_radix(&token[2..], 16).ok().filter(fits)
            })?;
            return Ok(Scalar::from_bits(dtype, bits));
        }
        match dtype {
            DType::F32 => self.float().map(Scalar::F32),
            DType::F64 => self.float().map(Scalar::F64),
            DType::F16 | DType::BF16 => self.float().map(|x| Scalar::F64(x).cast(dtype)),
            DType::C64 | DType::C128 => {
                let mut bytes = Vec::new();
                for mark in ["(", ","] {
                    self.expect(mark)?;
                    bytes.extend(self.scalar(dtype.real())?.to_bytes());
                }
                self.expect(")").map(|()| Scalar::from_bytes(dtype, &bytes))
            }
            DType::U8 => self.integer().map(Scalar::U8),
            DType::I32 => self.integer().map(Scalar::I32),
            DType::I64 => self.integer().map(Scalar::I64),
            DType::Bool => self.take("`true` or `false`", |token| token.parse().ok()).map(Scalar::Bool),
        }
    }

    pub fn string(&mut self) -> Result<String> {
        self.take("text in quotes", |token| unescape(token.strip_prefix('"')?.strip_suffix('"')?))
    }

    pub fn dim(&mut self) -> Result<Dim> {
        let start = *self;
        let dim = self.sum(&mut { MAX_SIZE_FACTORS })?;
        dim::failure(&dim).map_or_else(|| Ok(dim.clone()), |error| Err(start.error(error)))
    }

    fn sum(&mut self, budget: &mut usize) -> Result<Dim> {
        let (mut total, mut sign) = (Dim::from(0), if self.eat("-") { -1 } else { 1 });
        loop {
            let mut term = self.factor(budget)? * sign;
            while self.eat("*") {
                term = term * self.factor(budget)?;
            }
            total = total + term;
            sign = match self.peek() {
                "+" => 1,
                "-" => -1,
                _ => return Ok(total),
            };
            self.advance();
        }
    }

    fn factor(&mut self, budget: &mut usize) -> Result<Dim> {
        let too_long = || self.error(format!("a size has more than {MAX_SIZE_FACTORS} factors"));
        *budget = budget.checked_sub(1).ok_or_else(too_long)?;
        if !is_identifier(self.peek()) {
            return self.take("a size", |token| token.parse::<i64>().ok()).map(Dim::from);
        }
        let name = self.advance();
        if name != "div" || !self.eat("(") {
            return Ok(dim::named(name));
        }
        let dividend = self.sum(budget)?;
        self.expect(",")?;
        let divisor = self.sum(budget)?;
        self.expect(")").map(|()| dividend / divisor)
    }

    pub fn ty(&mut self) -> Result<Type> {
        let start = *self;
        let dtype = self.take("a type such as `f64[3]`", |token| {
            DType::ALL.into_iter().find(|dtype| dtype.name() == token)
        })?;
        let shape = if self.peek() == "[" { self.enclosed(["[", "]"], Self::dim)? } else { Vec::new() };
        let ty = Type::new(dtype, shape);
        check_size(&ty).map(|()| ty).map_err(|error| start.error(error))
    }
}

fn skip_blanks(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        if !text.starts_with("//") && !text.starts_with('#') {
            return text;
        }
        text = text.split_once(['\n', '\r']).map_or("", |(_, rest)| rest);
    }
}

/// The inverse of [`str::escape_default`].
fn unescape(text: &str) -> Option<String> {
    let (mut plain, mut chars) = (String::new(), text.chars());
    while let Some(c) = chars.next() {
        plain.push(match (c == '\\').then(|| chars.next()) {
            None => c,
            Some(Some('n')) => '\n',
            Some(Some('r')) => '\r',
            Some(Some('t')) => '\t',
            Some(Some('u')) => {
                let (digits, rest) = chars.as_str().strip_prefix('{')?.split_once('}')?;
                chars = rest.chars();
                char::from_u32(u32::from_str_radix(digits, 16).ok()?)?
            }
            Some(escaped) => escaped.filter(|c| "\\'\"".contains(*c))?,
        });
    }
    Some(plain)
}
