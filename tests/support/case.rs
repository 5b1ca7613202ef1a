//! The oracle's cases, whose format the READMEs of `tests/oracle` and `tests/oracle2` give, and seeded ones on large shapes.

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::Value;
use wengert::{Complex, DType, ErrorKind, Tensor, bf16, f16};

use super::compare::Tolerance;
use super::large::Large;
use super::program::Program;
use super::seeded::Random;

pub struct Case {
    pub inputs: Vec<Tensor>,
    pub program: Program,
    pub expected: Expected,
}

pub enum Expected {
    Refusal(ErrorKind),
    Answers(Box<Answers>),
}

pub struct Answers {
    /// The input itself stands in where it is no float.
    pub tangents: Vec<Tensor>,
    pub cotangent: Option<Tensor>,
    /// Without these, the answers are those of another mode.
    pub known: Option<Known>,
    pub tolerance: Tolerance,
}

/// A field that the case lacks is an empty list, and an entry for an input that is no float is `None`.
pub struct Known {
    pub output: Vec<Option<Tensor>>,
    pub jvp: Vec<Option<Tensor>>,
    pub vjp: Vec<Option<Tensor>>,
    pub hvp: Vec<Option<Tensor>>,
}

pub fn large(seed: u64) -> Case {
    let (large, mut random) = (Large::new(seed), Random(!seed));
    let (inputs, tangents) = (large.arguments(&mut random), large.arguments(&mut random));
    let cotangent = Some(random.tensor(&large.run(&inputs).shape().unwrap()).cast(large.dtype));
    let tolerance = Tolerance::OfLargest(if large.dtype == DType::F32 { 1e-3 } else { 1e-9 });
    let expected = Expected::Answers(Box::new(Answers { tangents, cotangent, known: None, tolerance }));
    Case { inputs, program: Program::Large(large), expected }
}

/// The cases of every `.jsonl` file of the folders, each with its name, which starts with that of its file.
pub fn load_all() -> Vec<(String, Value)> {
    let own = |name| PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(name);
    match env::var_os("WENGERT_ORACLE") {
        Some(folder) => load(folder.as_ref()),
        None => [load(&own("tests/oracle")), load(&own("tests/oracle2"))].concat(),
    }
}

fn load(folder: &Path) -> Vec<(String, Value)> {
    let entries = fs::read_dir(folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut files: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "jsonl"));
    files.sort();
    let mut cases = Vec::new();
    for file in files {
        let (stem, text) = (file.file_stem().unwrap().display(), fs::read_to_string(&file).unwrap());
        for json in serde_json::Deserializer::from_str(&text).into_iter::<Value>() {
            let json = json.unwrap_or_else(|error| panic!("{}: {error}", file.display()));
            cases.push((format!("{stem}/{}", json["name"].as_str().unwrap()), json));
        }
    }
    cases
}

pub fn parse(json: &Value) -> Case {
    let field = |key: &str| match &json[key] {
        Value::Null => Vec::new(),
        Value::Array(list) => list.iter().map(|entry| entry.is_object().then(|| tensor(entry))).collect(),
        single => vec![Some(tensor(single))],
    };
    let inputs: Vec<Tensor> = field("inputs").into_iter().flatten().collect();
    let expected = match json["error"].as_str() {
        Some(kind) => Expected::Refusal(error_kind(kind)),
        None => Expected::Answers(Box::new(Answers {
            tangents: field("tangents")
                .into_iter()
                .zip(&inputs)
                .map(|(v, x)| v.unwrap_or(x.clone()))
                .collect(),
            cotangent: field("cotangent").pop().flatten(),
            known: Some(Known {
                output: vec![Some(tensor(&json["output"]))],
                jvp: field("jvp"),
                vjp: field("vjp"),
                hvp: field("hvp"),
            }),
            tolerance: Tolerance::OfEach { relative: float(&json["rtol"]), absolute: float(&json["atol"]) },
        })),
    };
    Case { inputs, program: Program::new(&json["program"]), expected }
}

fn error_kind(name: &str) -> ErrorKind {
    match name {
        "shape" => ErrorKind::Shape,
        "axis" => ErrorKind::Axis,
        "dtype" => ErrorKind::DType,
        "index" => ErrorKind::Index,
        "division_by_zero" => ErrorKind::DivisionByZero,
        "empty" => ErrorKind::Empty,
        "attribute" => ErrorKind::Attribute,
        _ => panic!("`{name}` is no kind of error"),
    }
}

pub fn dtype(json: &Value) -> DType {
    use DType::*;
    let all = [F32, F64, I32, I64, Bool, C64, C128, F16, BF16, U8];
    all.into_iter().find(|dtype| *json == dtype.to_string()).unwrap_or_else(|| panic!("{json} is no dtype"))
}

pub fn float(json: &Value) -> f64 {
    json.as_f64().or_else(|| json.as_str()?.parse().ok()).unwrap_or_else(|| panic!("{json} is no float"))
}

pub fn complex(json: &Value) -> Complex<f64> {
    Complex::new(float(&json[0]), float(&json[1]))
}

pub fn integer(json: &Value) -> i64 {
    json.as_i64().unwrap_or_else(|| panic!("{json} is no integer"))
}

pub fn list<T>(json: &Value, entry: impl Fn(&Value) -> T) -> Vec<T> {
    json.as_array().unwrap_or_else(|| panic!("{json} is no list")).iter().map(entry).collect()
}

pub fn tensor(json: &Value) -> Tensor {
    let (data, shape) = (&json["data"], list(&json["shape"], integer));
    match dtype(&json["dtype"]) {
        DType::F32 => Tensor::from_vec(list(data, |x| float(x) as f32), shape),
        DType::F64 => Tensor::from_vec(list(data, float), shape),
        DType::I32 => Tensor::from_vec(list(data, |x| integer(x) as i32), shape),
        DType::I64 => Tensor::from_vec(list(data, integer), shape),
        DType::C64 => {
            Tensor::from_vec(list(data, |z| Complex::new(float(&z[0]) as f32, float(&z[1]) as f32)), shape)
        }
        DType::C128 => Tensor::from_vec(list(data, complex), shape),
        DType::F16 => Tensor::from_vec(list(data, |x| f16::from_f64(float(x))), shape),
        DType::BF16 => Tensor::from_vec(list(data, |x| bf16::from_f64(float(x))), shape),
        DType::U8 => Tensor::from_vec(list(data, |x| integer(x) as u8), shape),
        DType::Bool => Tensor::from_vec(list(data, |x| *x == true), shape),
        other => panic!("no case has {other}"),
    }
}
