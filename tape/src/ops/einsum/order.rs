//! Chooses the order in which `einsum` multiplies its operands, by the number of multiply-adds.

use wengert_ir::Dim;
use wengert_ir::dim::number;

use super::equation::Label;

/// Up to so many terms, every order is compared. That takes about 3ⁿ steps.
const MOST_SEARCHED: usize = 8;
/// A named size is most often a batch, and long.
const NAMED_LENGTH: f64 = 1024.0;

/// A bit for each label: there are 52 letters, and at most 32 axes of `...`.
type Labels = u128;

/// The pairs of terms to multiply, in turn. Each product takes the place of the first of its pair, which is the earlier.
pub(super) fn cheap_order<'a>(
    terms: impl Iterator<Item = &'a [Label]>,
    output: &[Label],
    lengths: &[Dim],
) -> Vec<(usize, usize)> {
    let set = |labels: &[Label]| labels.iter().fold(0, |set: Labels, label| set | 1 << label);
    let lengths =
        lengths.iter().map(|len| number(len).map_or(NAMED_LENGTH, |len| len.max(1) as f64)).collect();
    let mut network = Network { terms: terms.map(set).collect(), output: set(output), lengths };
    let mut pairs = Vec::new();
    while network.terms.len() > MOST_SEARCHED {
        pairs.push(network.multiply_greedily());
    }
    let (splits, count) = (network.best_splits(), network.terms.len());
    write_pairs((1 << count) - 1, &splits, &mut (0..count).map(|k| 1 << k).collect(), &mut pairs);
    pairs
}

struct Network {
    terms: Vec<Labels>,
    output: Labels,
    lengths: Vec<f64>,
}

impl Network {
    fn size(&self, mut labels: Labels) -> f64 {
        let mut size = 1.0;
        while labels != 0 {
            size *= self.lengths[labels.trailing_zeros() as usize];
            labels &= labels - 1;
        }
        size
    }

    /// Multiplies the two terms that shrink most together, and prefers two that share a label.
    fn multiply_greedily(&mut self) -> (usize, usize) {
        // The labels that at least one, two and three of the terms have. The output counts as a term.
        let count = |[once, twice, thrice]: [Labels; 3], term: &Labels| {
            [once | term, twice | once & term, thrice | twice & term]
        };
        let [_, twice, thrice] = self.terms.iter().fold([self.output, 0, 0], count);
        let product = |a: Labels, b: Labels| (a ^ b) & twice | a & b & thrice;
        let growth = |(i, j): (usize, usize)| {
            let (a, b) = (self.terms[i], self.terms[j]);
            (a & b == 0, self.size(product(a, b)) - self.size(a) - self.size(b), (i, j))
        };
        let pairs = (0..self.terms.len()).flat_map(|j| (0..j).map(move |i| (i, j)));
        let best = pairs.map(growth).min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let (.., (i, j)) = best.expect("there are several terms");
        let right = self.terms.remove(j);
        self.terms[i] = product(self.terms[i], right);
        (i, j)
    }

    /// For each group of terms, as bits, the part of it that is multiplied last by the rest in the cheapest order.
    fn best_splits(&self) -> Vec<usize> {
        let groups = 1_usize << self.terms.len();
        let mut within: Vec<Labels> = vec![0; groups];
        for group in 1..groups {
            within[group] = within[group & (group - 1)] | self.terms[group.trailing_zeros() as usize];
        }
        let kept = |group: usize| within[group] & (self.output | within[groups - 1 - group]);
        let (mut costs, mut splits) = (vec![0.0; groups], vec![0; groups]);
        for group in (1..groups).filter(|group| !group.is_power_of_two()) {
            let parts = std::iter::successors(Some(group), |part| Some(part.checked_sub(1)? & group)).skip(1);
            let cost =
                |part: usize| costs[part] + costs[group - part] + self.size(kept(part) | kept(group - part));
            // Of equal costs the first is taken, which multiplies from left to right.
            let candidates = parts.take_while(|&part| part != 0).filter(|&part| part < group - part);
            let best = candidates.map(|part| (cost(part), part)).min_by(|a, b| a.0.total_cmp(&b.0));
            (costs[group], splits[group]) = best.expect("a group of several has a part");
        }
        splits
    }
}

/// Appends the pairs that multiply `group`. `list` has the group that each term stands for, and is kept up to date.
fn write_pairs(group: usize, splits: &[usize], list: &mut Vec<usize>, pairs: &mut Vec<(usize, usize)>) {
    if group.is_power_of_two() {
        return;
    }
    let parts = [splits[group], group - splits[group]];
    parts.iter().for_each(|&part| write_pairs(part, splits, list, pairs));
    let [a, b] =
        parts.map(|part| list.iter().position(|&own| own == part).expect("the part has been multiplied"));
    list.remove(a.max(b));
    list[a.min(b)] = group;
    pairs.push((a.min(b), a.max(b)));
}
