//! The two convolutions that take the kernels, and go from one stack of maps to another.
//!
//! The outputs are one pass over the images. The images are a pass over the outputs for each phase of the stride, with
//! just the taps that reach that phase, so no zeros are put between the outputs unless the sums are very short.

use std::ops::Range;

use wengert_ir::Result;
use wengert_runtime::pool::{self, Shared};

use super::stage::{Layout, Stage, Sweep};
use super::{AXES, Job, Lengths, is_direct, product};
use crate::matmul::blocked::strips;
use crate::matmul::panels::{self, Panels};
use crate::matmul::{Matrix, try_split};
use crate::tiles::{DEPTH, Filter, Landing, Number, Plane, Scratch, Span, Strip};

/// The bytes of the channels of one position that a task computes.
pub(super) const BAND_BYTES: usize = 512;
/// The positions of a block whose tiles have their lanes along the channels.
pub(super) const POSITIONS: usize = 256;

/// For direct loops, whose stage of so many `channels` should stay in the first cache.
pub(super) fn direct_layout<T: Number>(sweeps: [Sweep; AXES], batch: usize, channels: usize) -> Layout {
    let most = ((12 << 10) / size_of::<T>() / channels).max(POSITIONS);
    Layout::new::<T>(sweeps, batch, most, most / 2)
}

/// # Safety
/// As for [`Job::write`].
pub(super) unsafe fn write_outputs<T: Number>(job: Job<'_, T>, out: *mut T) -> Result<()> {
    let Job { lengths, operands: [source, kernels], fill, .. } = job;
    let pass = Pass { lengths, source, kernels, fill, is_backward: false, target: Shared::new(out) };
    // SAFETY: the caller's promise.
    unsafe { pass.run(std::array::from_fn(|axis| Sweep::forward(lengths, axis))) }
}

/// # Safety
/// As for [`Job::write`].
pub(super) unsafe fn write_images<T: Number>(job: Job<'_, T>, out: *mut T) -> Result<()> {
    let Job { lengths, operands: [kernels, source], .. } = job;
    let pass = Pass { lengths, source, kernels, fill: T::ZERO, is_backward: true, target: Shared::new(out) };
    if is_direct::<T>(lengths.inputs) && is_cheap_to_spread(lengths) {
        // SAFETY: the caller's promise.
        return unsafe { pass.run(std::array::from_fn(|axis| Sweep::spread_backward(lengths, axis))) };
    }
    let [depths, heights, widths]: [Vec<Sweep>; AXES] =
        std::array::from_fn(|axis| phases(lengths, axis).filter(|sweep| !sweep.taps.is_empty()).collect());
    // SAFETY: the caller's promise. Each element is in one phase.
    unsafe {
        fill_unreached(lengths, out, job.fill);
        for (a, b) in depths.iter().flat_map(|a| heights.iter().map(move |b| (a, b))) {
            widths.iter().try_for_each(|c| pass.run([a, b, c].map(Sweep::clone)))?;
        }
    }
    Ok(())
}

/// Whether multiplying zeros between the outputs costs less than interleaving the phases, as for a depthwise 3 × 3.
fn is_cheap_to_spread(lengths: &Lengths) -> bool {
    const MOST_TERMS: usize = 32;
    let has_every_phase = |axis: usize| lengths.slides[axis].step <= lengths.taps[axis].min(2);
    lengths.outputs * product(lengths.taps) <= MOST_TERMS && (0..AXES).all(has_every_phase)
}

fn phases(lengths: &Lengths, axis: usize) -> impl Iterator<Item = Sweep> {
    (0..lengths.slides[axis].step.min(lengths.images[axis]))
        .map(move |phase| Sweep::backward(lengths, axis, phase))
}

/// Fills the phases of the images that no tap reaches, as between the positions of a kernel that is shorter than its step.
///
/// # Safety
/// `out` has room for the images.
pub(super) unsafe fn fill_unreached<T: Number>(lengths: &Lengths, out: *mut T, value: T) {
    let unreached: [Vec<bool>; AXES] =
        std::array::from_fn(|axis| phases(lengths, axis).map(|sweep| sweep.taps.is_empty()).collect());
    if !unreached.iter().flatten().any(|&is_unreached| is_unreached) {
        return;
    }
    let ([depth, height, width], out) = (lengths.images, Shared::new(out));
    let is_unreached = |axis: usize, at: usize| unreached[axis][at % unreached[axis].len()];
    let columns: Vec<usize> = (0..width).filter(|&at| is_unreached(2, at)).collect();
    pool::split(
        lengths.batch * lengths.groups * lengths.inputs * depth,
        height * width * size_of::<T>(),
        &|planes| {
            for (plane, row) in planes.flat_map(|plane| (0..height).map(move |row| (plane, row))) {
                let start = out.offset(((plane * height + row) * width) as isize);
                // SAFETY: the row is inside the images, and no other task has it.
                let write = |column: usize| unsafe { start.add(column).write(value) };
                match is_unreached(0, plane % depth) || is_unreached(1, row) {
                    true => (0..width).for_each(write),
                    false => columns.iter().copied().for_each(write),
                }
            }
        },
    );
}

struct Pass<'a, T> {
    lengths: &'a Lengths,
    source: &'a [T],
    kernels: &'a [T],
    /// What surrounds the source.
    fill: T,
    /// Whether the source is the outputs.
    is_backward: bool,
    target: Shared<T>,
}

/// The kernels, in the order in which a pass reads them. Each group has its own columns.
struct Weights<T> {
    panels: Panels<T>,
    group_pitch: usize,
}

impl<T: Number> Pass<'_, T> {
    /// Those of a group of the source, and of the target.
    fn channels(&self) -> [usize; 2] {
        let Lengths { inputs, outputs, .. } = *self.lengths;
        if self.is_backward { [outputs, inputs] } else { [inputs, outputs] }
    }

    /// # Safety
    /// The sweeps are those of the pass, and each has a tap. The target has room for its part.
    unsafe fn run(&self, sweeps: [Sweep; AXES]) -> Result<()> {
        let (Lengths { batch, groups, .. }, [sources, targets]) = (*self.lengths, self.channels());
        let is_direct = is_direct::<T>(targets);
        let weights = self.packed(&sweeps, if is_direct { 1 } else { T::kernels().panel }, is_direct)?;
        let layout = &match is_direct {
            true => direct_layout::<T>(sweeps, batch, sources),
            false => Layout::new::<T>(sweeps, batch, POSITIONS, POSITIONS),
        };
        let terms = &layout.terms(sources);
        let band = targets.min(BAND_BYTES / size_of::<T>());
        let bands = targets.div_ceil(band);
        let cost = layout.most_positions()
            * band
            * (terms.len() / if is_direct { 2 } else { 8 } + 4)
            * size_of::<T>();

        try_split(layout.block_count() * groups * bands, cost, &|items| {
            let mut stage = Stage::new(layout, sources, self.fill)?;
            let sums =
                Scratch::<T>::new(2 * layout.most_positions() * band.next_multiple_of(T::kernels().width))?;
            let (mut windows, mut spans) = (Vec::new(), Vec::new());
            let has_dense_rows = layout.sweeps[2].spacing == 1;
            for item in items.clone() {
                let (block, group, first) =
                    (item / bands / groups, item / bands % groups, item % bands * band);
                let is_first = item == items.start;
                if (is_first || (group, first) == (0, 0)) && stage.set(block) {
                    match is_direct {
                        true => spans = stage.spans(has_dense_rows.then(|| self.image_pitch(layout))),
                        false => windows = stage.windows(),
                    }
                }
                if is_first || first == 0 {
                    stage.load(self.source, groups * sources, group * sources..(group + 1) * sources);
                }
                let channel = (stage.images.start * groups + group) * targets + first;
                let to = self.target.offset((channel * layout.planes()[1] + stage.target_offset()) as isize);
                let column = group * weights.group_pitch + first;
                let columns = column..column + band.min(targets - first);
                let task =
                    Task { layout, stage: &stage, terms, weights: &weights.panels, to, sums: sums.start() };
                // SAFETY: the stage holds the block, whose part of these channels no other item has.
                unsafe {
                    match is_direct {
                        true => task.by_filters(&spans, columns, self.image_pitch(layout)),
                        false => task.by_strips(&windows, columns, self.image_pitch(layout)),
                    }
                }
            }
            Ok(())
        })
    }

    /// That of the target.
    fn image_pitch(&self, layout: &Layout) -> usize {
        self.lengths.groups * self.channels()[1] * layout.planes()[1]
    }

    /// A row for each tap of each channel of the source, and a column for each channel of the target.
    fn packed(&self, sweeps: &[Sweep; AXES], panel: usize, is_one_block: bool) -> Result<Weights<T>> {
        let (Lengths { groups, inputs, outputs, taps: [_, height, width], .. }, [sources, targets]) =
            (*self.lengths, self.channels());
        let [a, b, c] = sweeps.each_ref().map(|sweep| sweep.taps.iter().map(|tap| tap.index));
        let rows = a.flat_map(|i| b.clone().map(move |j| i * height + j));
        let taps: Vec<usize> = rows.flat_map(|row| c.clone().map(move |k| row * width + k)).collect();
        let (all_taps, terms, group_pitch) =
            (product(self.lengths.taps), sources * taps.len(), targets.next_multiple_of(panel));
        let depth = match (is_one_block, self.is_backward) {
            (true, _) => terms,
            (false, false) => terms.div_ceil(terms.div_ceil(DEPTH)),
            (false, true) => sources.div_ceil(terms.div_ceil(DEPTH)) * taps.len(),
        };
        let panels = Panels::<T>::blank(terms, groups * group_pitch, depth)?;

        pool::split(groups * group_pitch / panel, 4 * terms * panel * size_of::<T>(), &|numbers| {
            for column in numbers.map(|number| number * panel) {
                let (group, first) = (column / group_pitch, column % group_pitch);
                let columns = panel.min(targets - first);
                let kernel = |output: usize, input: usize| {
                    &self.kernels[((group * outputs + output) * inputs + input) * all_taps..]
                };
                for term in (0..terms).step_by(depth) {
                    let (to, rows) = panels.block(term, column);
                    // SAFETY: each matrix is inside the kernels, and no other task has this panel.
                    unsafe {
                        if !self.is_backward {
                            let lines = Matrix::dense(kernel(first, 0)[term..].as_ptr(), terms);
                            panels::copy(to, panel, lines.transposed(), rows, columns);
                            continue;
                        }
                        for row in (0..rows).step_by(taps.len()) {
                            let (to, from) =
                                (to.add(row * panel), kernel((term + row) / taps.len(), first).as_ptr());
                            if taps.len() == all_taps && all_taps > 1 {
                                panels::copy(
                                    to,
                                    panel,
                                    Matrix::dense(from, all_taps).transposed(),
                                    all_taps,
                                    columns,
                                );
                                continue;
                            }
                            for (k, tap) in taps.iter().enumerate() {
                                (0..columns).for_each(|j| {
                                    to.add(k * panel + j).write(from.add(j * all_taps + tap).read())
                                });
                            }
                        }
                    }
                }
            }
        });
        Ok(Weights { panels, group_pitch })
    }
}

/// Some channels of the target, for one block.
///
/// # Safety
/// For each method: the stage is loaded, and the windows or spans are its own. `to` is the block's start in the first
/// of the channels, and `sums` has room for twice their results.
struct Task<'a, T> {
    layout: &'a Layout,
    stage: &'a Stage<'a, T>,
    terms: &'a [isize],
    weights: &'a Panels<T>,
    to: *mut T,
    sums: *mut T,
}

impl<T: Number> Task<'_, T> {
    /// The windows are the rows of a product, so its result is transposed into the target.
    unsafe fn by_strips(&self, windows: &[isize], columns: Range<usize>, image_pitch: usize) {
        let (kernels, area, plane) = (T::kernels(), self.stage.area(), self.layout.planes()[1]);
        let pitch = columns.len().next_multiple_of(kernels.width);
        // SAFETY: the caller's promise.
        unsafe {
            for (term, terms) in
                (0..).step_by(self.weights.depth()).zip(self.terms.chunks(self.weights.depth()))
            {
                let right = self.weights.block(term, columns.start).0;
                multiply(
                    self.stage.start(),
                    [windows, terms],
                    right,
                    columns.len(),
                    self.sums,
                    Landing::Replace.at_term(term),
                );
            }
            let spare = self.sums.add(windows.len() * pitch);
            for image in 0..self.stage.images.len() {
                let (to, from) = (
                    self.to.add(image * image_pitch),
                    (self.sums.add(image * area * pitch).cast_const(), pitch as isize),
                );
                let turned =
                    if self.layout.is_dense() { (to, plane as isize) } else { (spare, area as isize) };
                (kernels.transpose)(&Plane { to: turned, from, rows: area, columns: columns.len() });
                if !self.layout.is_dense() {
                    self.stage.scatter(to, plane, spare, columns.len());
                }
            }
        }
    }

    unsafe fn by_filters(&self, spans: &[Span], columns: Range<usize>, image_pitch: usize) {
        let (has_dense_rows, plane) = (self.layout.sweeps[2].spacing == 1, self.layout.planes()[1]);
        for (k, column) in columns.enumerate() {
            // SAFETY: the caller's promise.
            unsafe {
                let (to, weights) = (self.to.add(k * plane), self.weights.block(0, column).0);
                let map = if has_dense_rows { to } else { self.sums };
                (T::kernels().filter)(&Filter {
                    image: self.stage.start(),
                    spans,
                    terms: self.terms,
                    weights,
                    map,
                });
                if !has_dense_rows {
                    self.stage.scatter(to, image_pitch, self.sums, self.stage.images.len());
                }
            }
        }
    }
}

/// Lands `Σ stage[rows[i] + terms[p]] · right[p][j]` on `out[i][j]`, whose rows are a whole number of vectors apart.
///
/// # Safety
/// Each such element of the stage is written. `right` has so many terms and columns, in panels, and `out` has the rows.
pub(super) unsafe fn multiply<T: Number>(
    stage: *const T,
    [rows, terms]: [&[isize]; 2],
    right: *const T,
    columns: usize,
    out: *mut T,
    landing: Landing,
) {
    let kernels = T::kernels();
    let pitch = columns.next_multiple_of(kernels.width);
    for strip in strips(rows.len()) {
        let strip = Strip {
            rows: std::array::from_fn(|i| stage.wrapping_offset(rows[(strip.start + i).min(strip.end - 1)])),
            height: strip.len(),
            terms,
            right,
            term_pitch: kernels.panel as isize,
            panel_pitch: (terms.len() * kernels.panel) as isize,
            columns,
            out: out.wrapping_add(strip.start * pitch),
            out_pitch: pitch as isize,
            landing,
        };
        // SAFETY: the caller's promise.
        unsafe { (kernels.strip)(&strip) };
    }
}
