//! What is kept of an op for its derivative.
//!
//! Invariant: a record holds only the values that its rule reads, without their links to its own level.

use std::sync::Arc;

use smallvec::SmallVec;
use wengert_ir::{Result, Site, Type};

use super::custom::Call;
use super::link::Link;
use crate::Tensor;
use crate::dispatch::Operation;

#[derive(Clone)]
pub(crate) enum Record {
    Step(Step),
    Custom(Arc<Call>),
    /// A read of the variable with this id. One made during a pause names it but has no derivative.
    Read {
        variable: u64,
        paused: bool,
    },
}

impl Record {
    /// Gives up the links that only this record would drop.
    #[inline]
    pub fn release_links(&mut self, links: &mut impl Extend<Arc<Link>>) {
        match self {
            Self::Step(step) => {
                links.extend(step.operands.iter_mut().filter_map(|operand| operand.link.take()))
            }
            Self::Custom(call) => {
                let operands = Arc::get_mut(call).into_iter().flat_map(|call| call.operands.drain(..));
                links.extend(operands.flatten().map(|(link, _)| link));
            }
            Self::Read { .. } => {}
        }
    }
}

/// One application of a built-in operation.
#[derive(Clone)]
pub(crate) struct Step {
    pub op: Operation,
    pub site: Site,
    pub operands: SmallVec<[Operand; 2]>,
    pub result: Option<Tensor>,
}

#[derive(Clone)]
pub(crate) struct Operand {
    /// Present if the derivative with respect to it is wanted.
    pub link: Option<Arc<Link>>,
    pub saved: Saved,
}

#[derive(Clone)]
pub(crate) enum Saved {
    Value(Tensor),
    Type(Box<Type>),
    /// It has the result's type, or nothing about it matters.
    Nothing,
}

impl Step {
    #[inline]
    pub fn wants(&self, k: usize) -> bool {
        self.operands[k].link.is_some()
    }

    /// The positions of the operands whose derivatives are wanted.
    #[inline]
    pub fn wanted(&self) -> impl Iterator<Item = usize> {
        (0..self.operands.len()).filter(|&k| self.wants(k))
    }

    #[inline]
    pub fn operand(&self, k: usize) -> &Tensor {
        match &self.operands[k].saved {
            Saved::Value(value) => value,
            _ => unreachable!("the rule of `{}` reads an operand that it did not save", self.op.name()),
        }
    }

    #[inline]
    pub fn result(&self) -> &Tensor {
        self.result.as_ref().expect("a rule reads a result only if it saved it")
    }

    /// The type of an operand, given any tensor of the result's type.
    pub fn operand_type(&self, k: usize, like_result: &Tensor) -> Result<Type> {
        match &self.operands[k].saved {
            Saved::Value(value) => value.ty().cloned(),
            Saved::Type(ty) => Ok((**ty).clone()),
            Saved::Nothing => like_result.ty().cloned(),
        }
    }

    /// Whether an operand has the type of `like_result`.
    #[inline]
    pub fn is_like_result(&self, k: usize, like_result: &Tensor) -> bool {
        match &self.operands[k].saved {
            Saved::Value(value) => value.same_type(like_result),
            Saved::Type(ty) => like_result.ty().is_ok_and(|result| *result == **ty),
            Saved::Nothing => true,
        }
    }

    /// Ties the saved values to the step's own level again, so that it can record the rule's ops.
    pub fn relink(&mut self, result: &Arc<Link>) {
        for operand in &mut self.operands {
            if let (Saved::Value(value), Some(link)) = (&mut operand.saved, &operand.link) {
                value.link = Some(link.clone());
            }
        }
        if let Some(saved) = &mut self.result {
            saved.link = Some(result.clone());
        }
    }
}
