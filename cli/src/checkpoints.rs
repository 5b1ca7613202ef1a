//! Listing and converting files of tensors.

use std::io::{self, Write};
use std::path::Path;

use wengert::{TensorInfo, safetensors, tensorflow};

use crate::{Result, extension};

/// The tensors at `path`, unless it stands for a function. A checkpoint's prefix is no file of its own.
pub fn list(path: &Path) -> Result<Option<Vec<TensorInfo>>> {
    Ok(match &*extension(path) {
        "safetensors" => Some(safetensors::Reader::open(path)?.list()),
        "wgt" | "wir" => None,
        "index" => Some(tensorflow::Reader::open(path)?.list()),
        _ if path.exists() && !path.is_dir() => None,
        _ => Some(tensorflow::Reader::open(path)?.list()),
    })
}

/// A stranger's text must not steer the terminal, or pass for another line.
fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() }).collect()
}

pub fn show(tensors: &[TensorInfo], out: &mut dyn Write) -> Result {
    let types: Vec<String> = tensors.iter().map(|tensor| printable(&tensor.to_string())).collect();
    let width = types.iter().map(String::len).max().unwrap_or(0).min(40);
    let line =
        |(ty, tensor): (&String, &TensorInfo)| writeln!(out, "{ty:width$}  {}", printable(tensor.name()));
    Ok(types.iter().zip(tensors).try_for_each(line)?)
}

pub fn convert(source: &Path, output: &Path) -> Result {
    if extension(output) != "safetensors" {
        return Err(format!("cannot write {}: its name must end in .safetensors", output.display()).into());
    }
    for (name, reason) in tensorflow::Reader::open(source)?.convert(output)? {
        writeln!(io::stderr(), "skipped {}: {reason}", printable(&name))?;
    }
    Ok(())
}
