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

fn names_in(file: &Reader) -> Vec<String> {
    file.list().iter().map(|tensor| tensor.name().to_owned()).collect()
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
                    files.push(self.open(input).map(|file| (names_in(&file), file))?);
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
        let argument = |((name, like), given): ((&String, &Tensor), Option<Tensor>)| {
            // A field's path has dots where an input's name cannot.
            let is_named = |own: &&String| own.replace('.', "_") == *name;
            let mut stored =
                files.iter_mut().filter_map(|(names, file)| Some(file.tensor(names.iter().find(is_named)?)));
            given.map(Ok).or_else(|| stored.next().map(|x| Ok(x?))).unwrap_or_else(|| missing(name, like))
        };
        names.iter().zip(&example).zip(given).map(argument).collect()
    }

    fn open(&self, path: &str) -> Result<Reader> {
        Ok(Reader::open(path).map(|file| if self.widen { file.widening() } else { file })?)
    }

    fn value(&self, name: &str, value: &str, like: &Tensor) -> Result<Tensor> {
        match &*extension(Path::new(value)) {
            "npy" if self.widen => Ok(npy::load_widened(value)?),
            "npy" => Ok(npy::load(value)?),
            "safetensors" => {
                let mut file = self.open(value)?;
                let names = names_in(&file);
                Ok(file.tensor(if let [only] = &names[..] { only } else { name })?)
            }
            "json" => json::read(
                &fs::read_to_string(value).map_err(|error| format!("cannot read {value}: {error}"))?,
                like,
            ),
            _ => json::read(value, like),
        }
    }
}
