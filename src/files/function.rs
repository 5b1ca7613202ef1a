//! Saving and loading a function, with its captures, variables and trees.

use std::any::type_name;
use std::collections::HashMap;
use std::io::{Read, Write};
use std::path::Path;

use wengert_formats::file::{about, extension, open, replace};
use wengert_formats::{data, elements};
use wengert_ir::artifact::{self, Artifact, Elements, Entry, Part};
use wengert_ir::error::{explain, report};
use wengert_ir::{Constant, ErrorKind, Result};
use wengert_runtime::Array;
use wengert_tape::seam::{self, Structure};
use wengert_tape::{Tensor, Tree, Variable};
use wengert_tracer::{Closure, Environment, Hidden, sizes};

use crate::Function;
use crate::function::Definition;
use crate::passes::Passes;

impl<I: Tree, O: Tree> Function<I, O> {
    /// Writes it to a `.wgt` file, which is binary, or to a `.wir` file, which is text.
    ///
    /// The file holds its callees, custom rules, captured tensors, the present values of its variables, its
    /// names and the structure of its trees. It holds no machine code and no [passes](Self::with_passes).
    /// The same function gives the same bytes, and a failure or a crash leaves an older file whole.
    ///
    /// ```
    /// use wengert::{Function, placeholder, prelude::*, size};
    ///
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("norm.wgt");
    /// trace("norm", |x: &Tensor| x.square().sum(), &placeholder(size("n"), DType::F64))?.save(&path)?;
    ///
    /// let norm: Function<Tensor, Tensor> = Function::load(&path)?;
    /// assert_eq!(grad(norm.as_fn())(&tensor([1.0, 2.0]))?.to_vec::<f64>()?, [2.0, 4.0]);
    /// # Ok::<(), wengert::Error>(())
    /// ```
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        replace(path, &mut |out| match &*extension(path) {
            "wgt" => self.write(|artifact, out| artifact.write_binary(out), out),
            "wir" => self.write(|artifact, out| artifact.write_text(out), out),
            _ => Err(report(ErrorKind::Attribute, "a function's file ends in .wgt or .wir").into()),
        })
    }

    /// The contents of the `.wgt` file that [`save`](Self::save) would write.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.write(|artifact, out| artifact.write_binary(out), &mut bytes).map(|()| bytes)
    }

    fn write(&self, format: Format, out: &mut dyn Write) -> Result<()> {
        let Definition { inputs, outputs, .. } = &*self.definition;
        write(
            &self.definition,
            &self.variables(),
            [entries::<I>(inputs)?, entries::<O>(outputs)?],
            format,
            out,
        )
    }

    /// Reads and verifies a file that [`save`](Self::save) wrote, of either kind.
    ///
    /// `I` and `O` must have the fields, keys and positions that were saved, or be `Vec<Tensor>`, which
    /// lists the leaves of any tree: plain `Function` opens every file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let function = open(path.as_ref()).and_then(|(mut input, len)| Self::read(&mut input, len));
        function.map_err(about("load", path.as_ref()))
    }

    /// As [`load`](Self::load), from the contents of a file, such as `include_bytes!` gives.
    pub fn from_bytes(mut bytes: &[u8]) -> Result<Self> {
        let len = bytes.len() as u64;
        Self::read(&mut bytes, len)
    }

    fn read(input: &mut dyn Read, len: u64) -> Result<Self> {
        let artifact = Artifact::read(input, len, seam::LIBRARY)?;
        let closure = seam::outside_traces(|| closure(&artifact))?;
        let inputs = structure::<I>("argument", &artifact.argument, closure.argument_types().len())?;
        let outputs = structure::<O>("result", &artifact.result, closure.result_count())?;
        let result_names = artifact.result_names;
        Ok(Definition { closure, inputs, outputs, result_names, passes: Passes::new() }.into())
    }
}

/// The entries of a tuple of so many tensors.
fn tuple(leaves: usize) -> impl Iterator<Item = Entry> {
    (0..leaves).map(|k| Entry { path: k.to_string(), part: Part::Leaf })
}

/// The entries of the trees that only give so many tensors an order: a `Vec`, a tuple, and one tensor.
fn plain(leaves: usize) -> impl Iterator<Item = Vec<Entry>> {
    let root = |part| Entry { path: String::new(), part };
    let list = [root(Part::Count(leaves))].into_iter().chain(tuple(leaves)).collect();
    [list, tuple(leaves).collect()].into_iter().chain((leaves == 1).then(|| vec![root(Part::Leaf)]))
}

fn entries<T: Tree>(structure: &Structure) -> Result<Vec<Entry>> {
    let (entries, unwritten) = seam::describe::<T>(structure)?;
    let leaves = entries.iter().filter(|entry| entry.part == Part::Leaf).count();
    unwritten.map_or(Ok(if plain(leaves).any(|plain| plain == entries) { Vec::new() } else { entries }), Err)
}

fn structure<T: Tree>(side: &str, saved: &[Entry], leaves: usize) -> Result<Structure> {
    let first = match saved {
        [] => Err(report(ErrorKind::Tree, format!("it is a plain list of {leaves} tensors")).into()),
        _ => seam::fit::<T>(saved),
    };
    first.or_else(|error| {
        let fitting =
            plain(leaves).take(if saved.is_empty() { 3 } else { 1 }).find_map(|x| seam::fit::<T>(&x).ok());
        fitting.ok_or_else(|| explain(error, &format!("its {side} is not a `{}`", type_name::<T>())))
    })
}

type Format = fn(&Artifact<Elements<'_>>, &mut dyn Write) -> Result<()>;

fn write(
    definition: &Definition,
    variables: &[Variable],
    [argument, result]: [Vec<Entry>; 2],
    format: Format,
    out: &mut dyn Write,
) -> Result<()> {
    let Closure { function, environment } = &definition.closure;
    sizes::check_signature(&definition.closure)?;
    let positions: HashMap<u64, usize> = variables.iter().map(seam::variable_id).zip(0..).collect();
    let position = |variable: &Variable| positions[&seam::variable_id(variable)];
    let values = variables.iter().map(|variable| data(&seam::outside_traces(|| variable.read())));
    let values: Vec<Array> = values.collect::<Result<_>>()?;
    let capture = |hidden: &Hidden| if let Hidden::Capture(x) = hidden { Some(data(x)) } else { None };
    let captures: Vec<Array> = environment.hidden.iter().filter_map(capture).collect::<Result<_>>()?;

    let mut captures = captures.iter().map(elements);
    let hidden = environment.hidden.iter().filter_map(|hidden| match hidden {
        Hidden::Capture(_) => captures.next().map(artifact::Hidden::Capture),
        Hidden::Read(variable) => Some(artifact::Hidden::Read(position(variable))),
        Hidden::Handle(variable) => Some(artifact::Hidden::Handle(position(variable))),
    });
    let state = |(variable, value): (&Variable, _)| artifact::Variable {
        value: elements(value),
        is_trainable: variable.is_trainable(),
    };
    let artifact: Artifact<Elements<'_>> = Artifact {
        function: function.clone(),
        variables: variables.iter().zip(&values).map(state).collect(),
        hidden: hidden.collect(),
        assigned: environment.assigned.iter().map(position).collect(),
        result_names: definition.result_names.clone(),
        argument,
        result,
    };
    format(&artifact, out)
}

fn closure(artifact: &Artifact) -> Result<Closure> {
    let tensor =
        |constant: &Constant| -> Result<Tensor> { Array::from_constant(constant).map(seam::from_array) };
    let variable = |saved: &artifact::Variable<Constant>| match saved.is_trainable {
        true => Variable::new(&tensor(&saved.value)?),
        false => Variable::frozen(&tensor(&saved.value)?),
    };
    let variables: Vec<Variable> = artifact.variables.iter().map(variable).collect::<Result<_>>()?;
    let hidden = artifact.hidden.iter().map(|hidden| match hidden {
        artifact::Hidden::Capture(value) => tensor(value).map(Hidden::Capture),
        &artifact::Hidden::Read(k) => Ok(Hidden::Read(variables[k].clone())),
        &artifact::Hidden::Handle(k) => Ok(Hidden::Handle(variables[k].clone())),
    });
    let assigned = artifact.assigned.iter().map(|&k| variables[k].clone()).collect();
    let environment = Environment { hidden: hidden.collect::<Result<_>>()?, assigned };
    let closure = Closure { function: artifact.function.clone(), environment };
    sizes::check_signature(&closure).map(|()| closure)
}
