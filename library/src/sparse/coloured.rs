//! The entries of a sparse Jacobian, from a product with it for each colour of its columns and rows.

use wengert_ir::{Op, Type};
use wengert_sparse::{Argument, Colouring, KnownZeros, Pattern as Lines, Plan};
use wengert_tape::seam::{self, Content, Delta, Want};
use wengert_tape::{DType, Result, Tensor, arange, concat, tensor, zeros};
use wengert_tracer::passes::Passes;
use wengert_tracer::{Hidden, Params, trace_list, vmap};

use super::pattern::Pattern;

type Map<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;

/// The pattern whose entries are those of `columns`, in order.
pub fn pattern_of_columns(columns: &Lines) -> Pattern {
    let each_entry = |column: usize| std::iter::repeat_n(column, columns.line(column).len());
    let of_entries: Vec<usize> = (0..columns.lines()).flat_map(each_entry).collect();
    Pattern::new(&columns.indices, &of_entries, [columns.width, columns.lines()])
        .expect("its entries are inside it")
}

/// The products with a Jacobian that give all its entries.
pub struct Products {
    forward: Colouring,
    reverse: Colouring,
    sources: Vec<i64>,
}

fn first_or_zeros(mut deltas: Vec<Option<Delta>>, like: &Tensor) -> Tensor {
    deltas.swap_remove(0).map_or_else(|| like.zeros_like(), Delta::into_values)
}

fn forward_product(f: Map, x: &Tensor, seed: Delta) -> Result<Tensor> {
    let (y, tangents) = seam::jvp(std::slice::from_ref(x), vec![Some(seed)], |x| Ok(vec![f(&x[0])?]))?;
    Ok(first_or_zeros(tangents, &y[0]))
}

/// The sum of the rows that `hits` picks.
fn reverse_product(f: Map, x: &Tensor, hits: Tensor) -> Result<Tensor> {
    let (y, pullback) = seam::vjp(std::slice::from_ref(x), &[Want::Values], |x| Ok(vec![f(&x[0])?]))?;
    let seed = Delta::unit(&hits.reshape(y[0].shape()?), seam::type_of(&y[0])?.dtype);
    Ok(first_or_zeros(pullback.apply_once(vec![Some(seed)], Vec::new())?, x))
}

impl Products {
    /// Those for the Jacobian of `f` at any argument of type `ty`, and the rows of each of its columns.
    pub fn of(f: Map, ty: &Type, known_zeros: KnownZeros) -> Result<(Self, Lines)> {
        let product = trace_list("product", Params::of([ty.clone(), ty.clone()]), &mut |arguments| {
            Ok(vec![forward_product(f, &arguments[0], Delta::plain(arguments[1].clone()))?])
        })?;
        // An entry that is 0 only for the value that a parameter has now still has a derivative in that.
        let is_constant = |tensor| !seam::outside_traces(|| seam::is_tracked(tensor));
        let hidden = product.environment.hidden.iter().map(|hidden| match hidden {
            Hidden::Capture(tensor)
                if let Content::Array(array) = seam::content(tensor)
                    && is_constant(tensor) =>
            {
                Argument::Known(array.clone())
            }
            _ => Argument::Unknown,
        });
        let arguments = [Argument::Unknown, Argument::Tangent].into_iter().chain(hidden).collect();
        let rows = Lines::of(&Passes::ALL.run(&product.function)?, arguments, known_zeros)?;
        let Plan { columns, forward, reverse, sources } = Plan::new(&rows);
        Ok((Self { forward, reverse, sources }, columns))
    }

    /// How many directional derivatives they are.
    pub fn count(&self) -> usize {
        self.forward.count + self.reverse.count
    }

    /// The entries at `x`, column by column.
    pub fn entries(&self, f: Map, x: &Tensor) -> Result<Tensor> {
        let (shape, dtype) = (x.shape()?, x.dtype()?);
        let each_colour = |colouring: &Colouring, product: &dyn Fn(Tensor) -> Result<Tensor>| {
            let colours = tensor(&colouring.colours);
            let one = |colour: &Tensor| product(colours.equal(colour));
            match colouring.count {
                0 => Ok(zeros(0, dtype)),
                count => vmap(one)(&arange(count, DType::I32)).map(|products| products.flatten()),
            }
        };
        let forward = each_colour(&self.forward, &|hits| {
            forward_product(f, x, Delta::unit(&hits.reshape(&shape), seam::to_ir(dtype)))
        })?;
        let reverse = each_colour(&self.reverse, &|hits| reverse_product(f, x, hits))?;
        let entries =
            seam::apply(Op::Gather { axis: 0 }, [concat([forward, reverse], 0), tensor(&self.sources)]);
        entries.check().map(|()| entries)
    }
}
