//! The kernels that hand each matrix to faer. They scale it first, and give NaN unless it is finite.
//!
//! Their ops run only inside other kernels, so no function holds one. Each gives its matrices transposed, since faer
//! writes columns.

use wengert_factor::Decompose;
use wengert_ir::library::{Declaration, Signature, Slot};
use wengert_ir::{Complex, Result};
use wengert_kernels::kernel_for_fields;
use wengert_kernels::library::{Field, Item, Job, copy_matrix, zeros};
use wengert_kernels::scaled::two_to;
use wengert_runtime::pool;
use wengert_tape::Tensor;
use wengert_tape::seam::apply_all;
use wengert_tape::seam::declare::Definition;

use super::matrices::RECTANGULAR;

macro_rules! declare {
    ($name:literal, $kernel:ident, $results:expr) => {
        Declaration {
            name: $name,
            signature: Signature { results: $results, ..RECTANGULAR },
            kernel: &kernel_for_fields!($kernel),
            definition: &Definition { rule: None, decomposition: None },
        }
    };
}

pub(super) static EIGH: Declaration = declare!("eigh", eigh, &[Slot::real("k"), Slot::of("kn")]);
pub(super) static EIGVALSH: Declaration = declare!("eigvalsh", eigh, &[Slot::real("k")]);
pub(super) static SVD: Declaration = declare!("svd", svd, &[Slot::real("k"), Slot::of("km"), Slot::of("kn")]);
pub(super) static SVDVALS: Declaration = declare!("svdvals", svd, &[Slot::real("k")]);

/// The values that one of these ops gives for `a`, and its matrices of vectors.
pub(super) fn run(op: &'static Declaration, a: &Tensor) -> Result<(Tensor, Vec<Tensor>)> {
    let results = apply_all(op.op(), vec![a.clone()])?;
    Ok((results[0].clone(), results[1..].iter().map(Tensor::t).collect()))
}

/// Runs a kernel on each matrix, which it is given column by column, with its number of rows.
fn each_matrix<T: Field>(
    job: &mut Job<'_>,
    run: impl Fn(&mut [T], usize, &mut Item<'_>) -> Option<()> + Sync,
) -> Result<()> {
    let shape = &job.operand_type(0).shape;
    let (m, n) = (shape[shape.len() - 2].get()?, job.last_len(0));
    job.each_item(
        (m * n).saturating_mul(8 * m.min(n)),
        || zeros::<T>(m * n),
        |columns, item| {
            copy_matrix(columns, item.matrix_of::<T>(0).transpose());
            run(columns, m, item)
        },
    )
}

/// Brings the greatest of `entries` near 1, if all are finite, and gives the power of two that it divided by.
fn normalise<T: Field>(entries: &mut [T]) -> Option<f64> {
    // The bits of magnitudes are ordered as those are, with NaN last.
    let bits = |x: &T| x.re().abs().to_bits().max(x.im().abs().to_bits());
    let greatest = entries.iter().map(bits).max().unwrap_or(0);
    f64::from_bits(greatest).is_finite().then_some(())?;
    let power = ((greatest >> 52) as i64 - 1023).clamp(-1022, 1022);
    entries.iter_mut().for_each(|x| *x = *x * two_to(-power));
    Some(two_to(power))
}

fn eigh<T: Field + Decompose>(job: &mut Job<'_>) -> Result<()> {
    let has_vectors = job.op.signature().results.len() > 1;
    each_matrix(job, |a: &mut [T], n, item| {
        for (j, column) in a.chunks_exact_mut(n).enumerate() {
            column[..j].fill(T::ZERO);
            column[j] = T::of_real(column[j].re());
        }
        let (unit, mut out) = (normalise(a)?, item.outputs());
        let values = out.next::<f64>();
        T::eigh(a, values, has_vectors.then(|| out.next::<T>()), pool::run)?;
        values.iter_mut().for_each(|value| *value *= unit);
        Some(())
    })
}

fn svd<T: Field + Decompose>(job: &mut Job<'_>) -> Result<()> {
    let has_vectors = job.op.signature().results.len() > 1;
    each_matrix(job, |a: &mut [T], m, item| {
        let (unit, mut out) = (normalise(a)?, item.outputs());
        let values = out.next::<f64>();
        T::svd(a, m, values, has_vectors.then(|| [out.next::<T>(), out.next::<T>()]), pool::run)?;
        values.iter_mut().for_each(|value| *value *= unit);
        Some(())
    })
}

/// The kernel of `qr` itself, whose results are not transposed.
pub(super) fn qr<T: Field + Decompose>(job: &mut Job<'_>) -> Result<()> {
    each_matrix(job, |a: &mut [T], m, item| {
        let n = a.len() / m;
        let k = m.min(n);
        let units = a.chunks_exact_mut(m).map(normalise).collect::<Option<Vec<f64>>>()?;
        let mut columns = zeros::<T>(m * k)?;
        T::qr(a, m, &mut columns, pool::run)?;
        let mut out = item.outputs();
        let (q, r) = (out.next::<T>(), out.next::<T>());
        copy_matrix(r, faer::MatRef::from_column_major_slice(a, m, n).subrows(0, k));
        // The phase of each entry of the diagonal moves from its row of `r` to its column of `q`.
        for (i, (row, column)) in r.chunks_exact_mut(n).zip(columns.chunks_exact_mut(m)).enumerate() {
            let length = row[i].modulus();
            let phase = if length > 0.0 { row[i] / length } else { T::ONE };
            row[..i].fill(T::ZERO);
            row[i..].iter_mut().zip(&units[i..]).for_each(|(x, &unit)| *x = *x * phase.conjugate() * unit);
            row[i] = T::of_real(length * units[i]);
            column.iter_mut().for_each(|x| *x *= phase);
        }
        copy_matrix(q, faer::MatRef::from_column_major_slice(&columns, m, k));
        Some(())
    })
}

/// The kernel of `eig`.
pub(super) fn eig(job: &mut Job<'_>) -> Result<()> {
    each_matrix(job, |a: &mut [Complex<f64>], _, item| {
        let (unit, mut out) = (normalise(a)?, item.outputs());
        let values = out.next::<Complex<f64>>();
        wengert_factor::eig(a, values, out.next())?;
        values.iter_mut().for_each(|value| *value *= unit);
        Some(())
    })
}
