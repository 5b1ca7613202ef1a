//! The inputs and sizes that a command line gives.

use std::fs;
use std::path::Path;

use clap::Args;
use wengert::safetensors::Reader;
use wengert::{Function, Tensor, npy};

use crate::{Result, extension, json, position};

#[derive(Args)]
pub struct Inputs {
    /// An input, whose value is JSON or a .json, .npy or .safetensors file. A bare .safetensors file gives
    /// each input that it names
    #[arg(value_name = "NAME=VALUE")]
    inputs: Vec<String>,
    /// Read f16 and bf16 as f32, and small or unsigned integers as i32 or i64
    #[arg(long)]
    widen: bool,
}

#[derive(Args)]
pub struct Sizes {
    /// The number for a named size, such as n=8
    #[arg(long = "size", value_name = "NAME=NUMBER", value_delimiter = ',', value_parser = size)]
    sizes: Vec<(String, usize)>,
}

fn size(text: &str) -> std::result::Result<(String, usize), &'static str> {
    let parts = text.split_once('=').and_then(|(name, number)| Some((name.to_owned(), number.parse().ok()?)));
    parts.ok_or("expected a name, `=` and a whole number, such as n=8")
}

impl Sizes {
    pub fn apply(&self, function: &Function) -> Result<Function> {
        match self.sizes.is_empty() {
            true => Ok(function.clone()),
            false => Ok(function.with_sizes(self.sizes.iter().map(|(name, size)| (&**name, *size)))?),
        }
    }
}

/// A .safetensors file that the command line gives.
struct Stored<'a> {
    path: &'a str,
    names: Vec<String>,
    reader: Reader,
}

/// The one tensor of `files` that is named for the `input`, if there is any.
fn find(files: &mut [Stored<'_>], input: &str) -> Result<Option<Tensor>> {
    let mut found = Vec::new();
    for (k, file) in files.iter().enumerate() {
        // A field's path has dots where an input's name cannot.
        found.extend(
            file.names.iter().filter(|name| name.replace('.', "_") == input).map(|name| (k, name.clone())),
        );
    }
    match &found[..] {
        [] => Ok(None),
        [(k, name)] => Ok(Some(files[*k].reader.tensor(name)?)),
        [first, second, ..] => {
            let [first, second] = [first, second].map(|(k, name)| format!("{name:?} in {}", files[*k].path));
            let help = format!("choose one with {input}=FILE");
            Err(format!("the input {input:?} is given twice: as {first}, and as {second}\nhelp: {help}")
                .into())
        }
    }
}

impl Inputs {
    /// The arguments of `function`, all of which must have been given.
    pub fn complete(&self, function: &Function) -> Result<Vec<Tensor>> {
        let signature = function.signature();
        self.read(function, |name, _| {
            Err(format!("the input {name:?} is missing\nhelp: the function is {signature}").into())
        })
    }

    /// The arguments of `function`. `missing` is asked for each that was not given, with its placeholder.
    pub fn read(
        &self,
        function: &Function,
        missing: impl Fn(&str, &Tensor) -> Result<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let (names, example) = (function.argument_names(), function.example());
        let (mut given, mut files) = (vec![None; names.len()], Vec::new());
        for input in &self.inputs {
            let (name, value) = match input.split_once('=').filter(|(name, _)| !name.contains(['/', '\\'])) {
                Some(parts) => parts,
                None if extension(Path::new(input)) == "safetensors" => {
                    files.push(self.open(input)?);
                    continue;
                }
                None => {
                    return Err(
                        format!("expected NAME=VALUE or a .safetensors file, but found {input:?}").into()
                    );
                }
            };
            let k = position(name, "input", &names)?;
            let tensor = self
                .value(name, value, &example[k])
                .map_err(|error| format!("the input {name:?}: {error}"))?;
            if given[k].replace(tensor).is_some() {
                return Err(format!("the input {name:?} is given twice").into());
            }
        }
        let argument = |((name, like), given): ((&String, &Tensor), Option<Tensor>)| match given {
            Some(tensor) => Ok(tensor),
            None => find(&mut files, name)?.map_or_else(|| missing(name, like), Ok),
        };
        names.iter().zip(&example).zip(given).map(argument).collect()
    }

    fn open<'a>(&self, path: &'a str) -> Result<Stored<'a>> {
        let reader = Reader::open(path).map(|file| if self.widen { file.widening() } else { file })?;
        Ok(Stored {
            path,
            names: reader.list().iter().map(|tensor| tensor.name().to_owned()).collect(),
            reader,
        })
    }

    fn value(&self, name: &str, value: &str, like: &Tensor) -> Result<Tensor> {
        match &*extension(Path::new(value)) {
            "npy" if self.widen => Ok(npy::load_widened(value)?),
            "npy" => Ok(npy::load(value)?),
            "safetensors" => {
                let mut file = self.open(value)?;
                match &file.names[..] {
                    [only] => Ok(file.reader.tensor(only)?),
                    _ if file.reader.contains(name) => Ok(file.reader.tensor(name)?),
                    // If no path matches either, the reader says that the name is missing.
                    _ => find(std::slice::from_mut(&mut file), name)?
                        .map_or_else(|| Ok(file.reader.tensor(name)?), Ok),
                }
            }
            "json" => json::read(
                &fs::read_to_string(value).map_err(|error| format!("cannot read {value}: {error}"))?,
                like,
            ),
            _ => json::read(value, like),
        }
    }
}
