//! What is kept of an op for its derivative.
//!
//! Invariant: a record holds only the values that its rule reads, without their links to its own level.

use std::sync::Arc;

use smallvec::SmallVec;
use wengert_ir::{Op, Result, Site, Type};
use wengert_runtime::Counted;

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
    #[inline]
    pub fn has_links(&self) -> bool {
        match self {
            Self::Step(step) => step.operands.iter().any(|operand| operand.link.is_some()),
            Self::Custom(_) => true,
            Self::Read { .. } => false,
        }
    }

    /// Gives up the links that only this record would drop.
    #[inline]
    pub fn release_links(&mut self, links: &mut impl Extend<Counted<Link>>) {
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
    pub link: Option<Counted<Link>>,
    pub saved: Saved,
}

impl Operand {
    const BLANK: Self = Self { link: None, saved: Saved::Nothing };
}

#[derive(Clone)]
pub(crate) enum Saved {
    Value(Tensor),
    Type(Counted<Type>),
    /// It has the result's type, or nothing about it matters.
    Nothing,
}

impl Saved {
    pub fn type_of(operand: &Tensor) -> Result<Self> {
        let ty = operand.ty()?;
        Ok(Self::Type(Counted::new(|| ty.clone())))
    }

    /// Gives up the operand's type, if it is not that of `like_result`.
    #[inline]
    pub fn type_unless_like(&mut self, like_result: &Tensor) -> Result<Option<Counted<Type>>> {
        if let Self::Value(value) = self {
            let own = value.ty()?;
            return Ok((own != like_result.ty()?).then(|| Counted::new(|| own.clone())));
        }
        match std::mem::replace(self, Self::Nothing) {
            Self::Type(own) if *own != *like_result.ty()? => Ok(Some(own)),
            _ => Ok(None),
        }
    }
}

impl Step {
    /// A step with room for two operands, and any op.
    #[inline(always)]
    pub fn blank(site: Site) -> Self {
        let operands = const { SmallVec::from_const([Operand::BLANK; 2]) };
        Self { op: Operation::Primitive(Op::Barrier), site, operands, result: None }
    }

    /// Makes a blank step one of `op`, with so many operands.
    #[inline(always)]
    pub fn begin(&mut self, op: &Operation, operands: usize) {
        match *op {
            Operation::Primitive(Op::Unary(op)) => self.op = Op::Unary(op).into(),
            Operation::Primitive(Op::Binary(op)) => self.op = Op::Binary(op).into(),
            _ => self.op = op.clone(),
        }
        match operands {
            ..=2 => self.operands.truncate(operands),
            _ => self.operands.resize(operands, Operand::BLANK),
        }
    }

    #[inline]
    pub fn wants(&self, k: usize) -> bool {
        self.operands[k].link.is_some()
    }

    /// Whether the cotangent of operand `k`, which is wanted, must tell absent elements from zeros.
    #[inline]
    pub fn needs_marks(&self, k: usize) -> bool {
        self.operands[k].link.as_ref().is_none_or(|link| link.needs_marks())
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

    /// Ties the saved values to the step's own level again, so that it can record the rule's ops.
    pub fn relink(&mut self, result: &Counted<Link>) {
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
