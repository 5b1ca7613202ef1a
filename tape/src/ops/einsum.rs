//! Einstein summation, as diagonals, sums and batched matrix products.

use std::borrow::Borrow;

use wengert_ir::dim::number;
use wengert_ir::{AxisSet, Dim, ErrorKind, Op, Reduction, Result, Shape};

use super::args::Use;
use super::reduce::reduce;
use super::shape::{permute, reshape};
use crate::Tensor;
use crate::dispatch::{composed, primitive};

/// Multiplies the operands and sums over the labels that the output lacks: `einsum("ij,jk->ik", [&a, &b])`.
///
/// Labels are ASCII letters, and `->` is required. A label that repeats within an operand takes a diagonal.
#[track_caller]
pub fn einsum(equation: &str, operands: impl IntoIterator<Item: Borrow<Tensor>>) -> Tensor {
    let operands: Vec<_> = operands.into_iter().collect();
    let operands: Vec<&Tensor> = operands.iter().map(Borrow::borrow).collect();
    composed(|| {
        let this = Use("einsum", &operands);
        this.arithmetic()?;
        let (inputs, output) = parse(&this, equation)?;
        check_lengths(&this, equation, &inputs)?;
        let mut terms: Vec<Term> =
            inputs.into_iter().zip(&operands).map(|(labels, x)| Term::new(x, labels)).collect();
        while let Some((i, j)) = cheapest_pair(&terms, &output) {
            let (right, left) = (terms.remove(j), terms.remove(i));
            let contracted = left.contract(right, |label| is_needed(label, &output, &terms))?;
            terms.insert(i, contracted);
        }
        Ok(terms.remove(0).summed(|label| output.contains(&label)).arranged(&output))
    })
}

fn parse(this: &Use, equation: &str) -> Result<(Vec<Vec<char>>, Vec<char>)> {
    let refusal = |need: &str| this.refusal(ErrorKind::Attribute, &format!("{need} in {equation:?}"));
    let labels = |text: &str| {
        let labels: Vec<char> = text.chars().filter(|&c| c != ' ').collect();
        labels
            .iter()
            .all(char::is_ascii_alphabetic)
            .then_some(labels)
            .ok_or_else(|| refusal("only letters as labels"))
    };
    let (inputs, output) = equation.split_once("->").ok_or_else(|| refusal("a `->`"))?;
    let inputs = inputs.split(',').map(|text| Ok(labels(text)?)).collect::<Result<Vec<_>>>()?;
    let output = labels(output)?;
    if inputs.len() != this.1.len() {
        return Err(refusal("an operand for each term").into());
    }
    for (k, label) in output.iter().enumerate() {
        if output[..k].contains(label) || !inputs.iter().flatten().any(|input| input == label) {
            return Err(refusal("distinct output labels that the inputs have").into());
        }
    }
    Ok((inputs, output))
}

fn check_lengths(this: &Use, equation: &str, inputs: &[Vec<char>]) -> Result<()> {
    let mut lengths: Vec<(char, &Dim)> = Vec::new();
    for (labels, operand) in inputs.iter().zip(this.1) {
        let shape = &operand.ty()?.shape;
        this.need(labels.len() == shape.len(), ErrorKind::Shape, || {
            format!("an axis for each label in {equation:?}")
        })?;
        for (&label, len) in labels.iter().zip(shape) {
            match lengths.iter().find(|known| known.0 == label) {
                None => lengths.push((label, len)),
                Some(known) => {
                    this.need(known.1 == len, ErrorKind::Shape, || {
                        format!("one length for `{label}` in {equation:?}")
                    })?;
                }
            }
        }
    }
    Ok(())
}

fn is_needed<'a>(label: char, output: &[char], others: impl IntoIterator<Item = &'a Term>) -> bool {
    output.contains(&label) || others.into_iter().any(|term| term.labels.contains(&label))
}

/// The two terms whose product is smallest, in rising order.
fn cheapest_pair(terms: &[Term], output: &[char]) -> Option<(usize, usize)> {
    // A named size is most often a batch, and long.
    const NAMED_LENGTH: i64 = 1 << 10;
    let size = |&(i, j): &(usize, usize)| {
        let others = || terms.iter().enumerate().filter(|&(k, _)| k != i && k != j).map(|(_, term)| term);
        let fresh = terms[j].labels.iter().filter(|label| !terms[i].labels.contains(label));
        let labels = terms[i].labels.iter().map(|&label| (i, label)).chain(fresh.map(|&label| (j, label)));
        let kept = labels.filter(|&(_, label)| is_needed(label, output, others()));
        kept.map(|(k, label)| number(&terms[k].len(label)).unwrap_or(NAMED_LENGTH))
            .fold(1, i64::saturating_mul)
    };
    (0..terms.len()).flat_map(|j| (0..j).map(move |i| (i, j))).min_by_key(size)
}

/// A tensor with a distinct label for each axis.
struct Term {
    tensor: Tensor,
    labels: Vec<char>,
}

impl Term {
    fn new(tensor: &Tensor, mut labels: Vec<char>) -> Self {
        let mut tensor = tensor.clone();
        let repeat = |labels: &[char]| {
            (0..labels.len())
                .find_map(|j| Some((labels[..j].iter().position(|&label| label == labels[j])?, j)))
        };
        while let Some((i, j)) = repeat(&labels) {
            tensor = tensor.diagonal(0, [i as isize, j as isize]);
            labels.remove(j);
            labels[i..].rotate_left(1);
        }
        Self { tensor, labels }
    }

    fn axis(&self, label: char) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    /// It is 1 for a label that the term lacks.
    fn len(&self, label: char) -> Dim {
        self.axis(label).map_or(1.into(), |axis| self.tensor.dim(axis as isize))
    }

    fn summed(mut self, keeps: impl Fn(char) -> bool) -> Self {
        let axes: AxisSet = (0..self.labels.len()).filter(|&k| !keeps(self.labels[k])).collect();
        self.labels.retain(|&label| keeps(label));
        Self {
            tensor: if axes.is_empty() { self.tensor } else { reduce(Reduction::Sum, self.tensor, axes) },
            ..self
        }
    }

    /// The tensor with an axis for each of `labels`, which include the term's own.
    fn arranged(&self, labels: &[char]) -> Tensor {
        let ordered = permute(self.tensor.clone(), labels.iter().filter_map(|&label| self.axis(label)));
        reshape(ordered, labels.iter().map(|&label| self.len(label)).collect())
    }

    /// Matrices whose rows and columns each run over several labels.
    fn matrices(&self, batch: &[char], rows: &[char], columns: &[char]) -> Tensor {
        let count =
            |labels: &[char]| labels.iter().fold(Dim::from(1), |count, &label| count * self.len(label));
        let shape = batch.iter().map(|&label| self.len(label)).chain([count(rows), count(columns)]);
        reshape(self.arranged(&[batch, rows, columns].concat()), shape.collect())
    }

    fn contract(self, right: Self, is_needed: impl Fn(char) -> bool) -> Result<Self> {
        let left = self.summed(|label| is_needed(label) || right.labels.contains(&label));
        let right = right.summed(|label| is_needed(label) || left.labels.contains(&label));
        let (shared, rows): (Vec<char>, Vec<char>) =
            left.labels.iter().partition(|label| right.labels.contains(label));
        let (batch, inner): (Vec<char>, Vec<char>) = shared.iter().partition(|&&label| is_needed(label));
        let columns: Vec<char> =
            right.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
        let labels = [&batch[..], &rows, &columns].concat();
        if inner.is_empty() {
            return Ok(Self { tensor: left.arranged(&labels) * right.arranged(&labels), labels });
        }
        let factors = [left.matrices(&batch, &rows, &inner), right.matrices(&batch, &inner, &columns)];
        let len = |&label: &char| if columns.contains(&label) { right.len(label) } else { left.len(label) };
        let shape: Shape = labels.iter().map(len).collect();
        let tensor = reshape(primitive(Op::MatMul, factors), shape);
        tensor.check().map(|()| Self { tensor, labels })
    }
}
