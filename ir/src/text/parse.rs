//! Reads functions and their statements, in linear time.
//!
//! Invariant: nothing here recurses. A callee is defined before it is used.

use hashbrown::HashMap;

use super::lexer::Lexer;
use super::parse_op::{OpParser, Scope};
use crate::library::Declaration;
use crate::{Builder, Function, Result, Type, Value, names, verify};

/// Parses and verifies the text form, which may use these `library` ops. Its hashes are labels, and are worked out afresh.
pub fn parse(text: &str, library: &[&'static Declaration]) -> Result<Function> {
    let mut lexer = Lexer::new(text);
    let function = functions(&mut lexer, &mut Scope { functions: HashMap::new(), data: None, library })?;
    if lexer.peek().is_empty() { Ok(function) } else { Err(lexer.expected("`fn`")) }
}

/// Reads one or more functions, and returns the last, verified.
pub(crate) fn functions<'a>(lexer: &mut Lexer<'a>, scope: &mut Scope<'a>) -> Result<Function> {
    loop {
        lexer.expect("fn")?;
        if scope.functions.contains_key(lexer.peek()) {
            return Err(lexer.error(format!("the function `{}` is defined twice", lexer.peek())));
        }
        let name = lexer.identifier()?;
        let parser = Parser { scope, builder: Builder::default(), values: HashMap::new() };
        let function = parser.function(names::base(name), lexer)?;
        if lexer.peek() != "fn" {
            return verify(&function).map(|()| function);
        }
        scope.functions.insert(name, function);
    }
}

struct Parser<'a, 'l> {
    scope: &'l mut Scope<'a>,
    builder: Builder,
    values: HashMap<&'a str, Value>,
}

impl<'a> Parser<'a, '_> {
    fn function(mut self, base: &str, lexer: &mut Lexer<'a>) -> Result<Function> {
        let params = lexer.enclosed(["(", ")"], |lexer| {
            let name = value_name(lexer)?;
            lexer.expect(":")?;
            let param = self.builder.add_param(lexer.ty()?);
            self.define(name, param).map(|()| name.peek()[1..].to_owned())
        })?;
        self.builder.name_params(params);
        let declared = match lexer.eat("->") {
            true if lexer.peek() == "(" => lexer.enclosed(["(", ")"], Lexer::ty)?,
            true => vec![lexer.ty()?],
            false => Vec::new(),
        };
        lexer.expect("{")?;
        while lexer.peek() != "return" {
            self.statement(lexer)?;
        }
        let start = *lexer;
        lexer.advance();
        let results = self.operands(lexer)?;
        self.check_types(&results, &declared, start)?;
        lexer.expect("}")?;
        self.builder.finish(base, results).map_err(|error| start.error(error))
    }

    fn statement(&mut self, lexer: &mut Lexer<'a>) -> Result<()> {
        let mut names = Vec::new();
        if lexer.peek().starts_with('%') {
            names = lexer.list(value_name)?;
            lexer.expect("=")?;
        }
        let start = *lexer;
        lexer.take("an op or `return`", |token| names::is_identifier(token).then_some(()))?;
        let operands = self.operands(lexer)?;
        let declared = if names.is_empty() { Vec::new() } else { types_ahead(*lexer)? };
        let op = OpParser { start, lexer, scope: self.scope, results: &declared }.op()?;
        if !names.is_empty() {
            lexer.expect(":")?;
            lexer.list(Lexer::ty)?;
        }
        let results = self.builder.push(op, &operands, None).map_err(|error| start.error(error))?;
        self.check_types(&results, &declared, start)?;
        if names.len() != results.len() {
            return Err(start.error(format!("{} names are given to {} results", names.len(), results.len())));
        }
        names.into_iter().zip(results).try_for_each(|(name, value)| self.define(name, value))
    }

    fn operands(&self, lexer: &mut Lexer<'a>) -> Result<Vec<Value>> {
        if !lexer.peek().starts_with('%') {
            return Ok(Vec::new());
        }
        lexer.list(|lexer| lexer.take("a value defined above", |name| self.values.get(name).copied()))
    }

    fn define(&mut self, name: Lexer<'a>, value: Value) -> Result<()> {
        match self.values.insert(name.peek(), value) {
            None => Ok(()),
            Some(_) => Err(name.error(format!("`{}` is defined twice", name.peek()))),
        }
    }

    fn check_types(&self, values: &[Value], declared: &[Type], at: Lexer<'_>) -> Result<()> {
        let actual = || values.iter().map(|&value| self.builder.ty(value));
        if actual().eq(declared) {
            return Ok(());
        }
        let actual: Vec<_> = actual().collect();
        Err(at.error(format!("`{}` gives {actual:?}, but {declared:?} is declared", at.peek())))
    }
}

/// Takes a `%name`, and returns its position.
fn value_name<'a>(lexer: &mut Lexer<'a>) -> Result<Lexer<'a>> {
    let position = *lexer;
    lexer
        .take("a value such as `%x`", |token| (token.len() > 1 && token.starts_with('%')).then_some(position))
}

/// The types that end a statement. Its attributes, which come first, are read in their light.
pub(crate) fn types_ahead(mut lexer: Lexer<'_>) -> Result<Vec<Type>> {
    while !lexer.eat(":") {
        let within = |token: &str| !matches!(token, "" | "return" | "}") && !token.starts_with('%');
        lexer.take("`:` and a type", |token| within(token).then_some(()))?;
    }
    lexer.list(Lexer::ty)
}
