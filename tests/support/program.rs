//! Runs an oracle program through the public API.

use serde_json::Value;
use wengert::Tensor;

use super::case::list;
use super::large::Large;
use super::ops::{lookup, size};

pub enum Program {
    Steps(Vec<Step>),
    Large(Large),
}

pub struct Step {
    op: String,
    args: Vec<usize>,
    attrs: Value,
}

impl Program {
    pub fn new(json: &Value) -> Self {
        Self::Steps(list(json, |step| Step {
            op: step["op"].as_str().unwrap().to_owned(),
            args: list(&step["args"], size),
            attrs: step["attrs"].clone(),
        }))
    }

    /// An op that this harness cannot run.
    pub fn unknown_op(&self) -> Option<&str> {
        let Self::Steps(steps) = self else { return None };
        steps.iter().map(|step| step.op.as_str()).find(|op| lookup(op).is_none())
    }

    pub fn run(&self, inputs: &[Tensor]) -> Tensor {
        let steps = match self {
            Self::Steps(steps) => steps,
            Self::Large(large) => return large.run(inputs),
        };
        let mut values = inputs.to_vec();
        for Step { op, args, attrs } in steps {
            let args: Vec<&Tensor> = args.iter().map(|&k| &values[k]).collect();
            values.push(lookup(op).expect("a case with an unknown op fails before it runs")(&args, attrs));
        }
        values.pop().expect("a program has a step")
    }
}
