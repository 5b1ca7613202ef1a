//! The convolution that gives the kernels: a sum over every position of every image.
//!
//! Tasks take different weights. Where those are few, tasks also take *shares* of the positions, and the shares' totals
//! are added up in order.

use std::ops::Range;

use wengert_ir::{Part, Result};
use wengert_runtime::pool::{self, Shared};

use super::maps::{BAND_BYTES, POSITIONS, direct_layout, multiply};
use super::stage::{Layout, Stage, Sweep};
use super::{Job, Lengths, is_direct, product};
use crate::matmul::blocked::pieces;
use crate::matmul::{Matrix, panels, try_split};
use crate::tiles::{Correlation, Landing, Number, Plane, Scratch, Span};

/// The tasks that there should be.
const TASKS: usize = 16;
/// The blocks that one share should add up at most, so that its totals do not drift.
const SHARE_BLOCKS: usize = 128;
/// The most bytes of all the shares' totals.
const SHARES_BYTES: usize = 8 << 20;
/// The weights of one output that a task takes, in whole channels.
const ROWS: usize = 288;

/// The weights of a task: a range of groups, and in each of them ranges of inputs and outputs.
struct Band {
    groups: Range<usize>,
    inputs: Range<usize>,
    outputs: Range<usize>,
}

/// # Safety
/// As for [`Job::write`].
pub(super) unsafe fn write<T: Number>(job: Job<'_, T>, out: *mut T) -> Result<()> {
    let lengths @ &Lengths { batch, groups, inputs, outputs, taps, .. } = job.lengths;
    let (is_direct, sweeps) =
        (is_direct::<T>(outputs), std::array::from_fn(|axis| Sweep::forward(lengths, axis)));
    let inputs = pieces(inputs, if is_direct { 1 } else { (ROWS / product(taps)).max(1) }, 1);
    let outputs = pieces(outputs, BAND_BYTES / size_of::<T>(), T::kernels().panel);
    let mut bands = Vec::new();
    for groups in pieces(groups, if is_direct { groups.div_ceil(TASKS) } else { 1 }, 1) {
        for inputs in inputs.clone() {
            bands.extend(outputs.clone().map(|outputs| Band {
                groups: groups.clone(),
                inputs: inputs.clone(),
                outputs,
            }));
        }
    }
    let layout = &match is_direct {
        true => direct_layout::<T>(sweeps, batch, 1),
        false => Layout::new::<T>(sweeps, batch, POSITIONS, POSITIONS),
    };

    let (count, blocks) = (product(lengths.shape(Part::Kernels)), layout.block_count());
    // Shares do not meet in a cache line.
    let pitch = count.next_multiple_of(16);
    let wanted = TASKS.div_ceil(bands.len()).max(blocks.div_ceil(SHARE_BLOCKS));
    let shares = wanted.min(blocks).min(SHARES_BYTES / size_of::<T>() / pitch).max(1);
    let room = Scratch::<T>::new(if shares > 1 { shares * pitch } else { 0 })?;
    let totals = Shared::new(if shares > 1 { room.start() } else { out });

    let (terms, tasks) = (&layout.terms(bands[0].inputs.len()), shares * bands.len());
    try_split(tasks, lengths.multiply_adds() / tasks * size_of::<T>() / 4, &|tasks| {
        let mut stage = Stage::new(layout, bands[0].inputs.len(), job.fill)?;
        let mut worker =
            Worker { job, layout, stage: &mut stage, terms, windows: Vec::new(), spans: Vec::new() };
        for task in tasks {
            let (share, band) = (task / bands.len(), &bands[task % bands.len()]);
            let (blocks, totals) = (
                blocks * share / shares..blocks * (share + 1) / shares,
                totals.offset((share * pitch) as isize),
            );
            // SAFETY: no other task has these weights of this share.
            unsafe {
                if is_direct {
                    worker.by_correlations(band, blocks, totals)
                } else {
                    worker.by_strips(band, blocks, totals)?
                }
            }
        }
        Ok(())
    })?;
    if shares > 1 {
        // SAFETY: the tasks have written every total, and `out` has room for their sums.
        unsafe { add_up(&totals, shares, pitch, count, &Shared::new(out)) };
    }
    Ok(())
}

/// # Safety
/// There are so many `shares` of `count` totals, `pitch` apart, and `out` has room for one.
unsafe fn add_up<T: Number>(totals: &Shared<T>, shares: usize, pitch: usize, count: usize, out: &Shared<T>) {
    const CHUNK: usize = 256;
    pool::split(count.div_ceil(CHUNK), shares * CHUNK * size_of::<T>(), &|chunks| {
        for first in chunks.map(|chunk| chunk * CHUNK) {
            let (mut sums, len) = ([0.0; CHUNK], CHUNK.min(count - first));
            // SAFETY: the caller's promise.
            unsafe {
                for share in 0..shares {
                    let own =
                        std::slice::from_raw_parts(totals.offset((share * pitch + first) as isize), len);
                    sums.iter_mut().zip(own).for_each(|(sum, &total)| *sum += total.into());
                }
                (0..len).for_each(|k| out.offset((first + k) as isize).write(T::rounded(sums[k])));
            }
        }
    });
}

/// What a thread keeps from task to task.
///
/// # Safety
/// For each method: `totals` has room for the kernels, and there is a block. It writes the weights of the band there.
struct Worker<'a, 'l, T> {
    job: Job<'a, T>,
    layout: &'l Layout,
    stage: &'a mut Stage<'l, T>,
    /// The offset in the stage of each weight of one output.
    terms: &'a [isize],
    windows: Vec<isize>,
    spans: Vec<Span>,
}

impl<T: Number> Worker<'_, '_, T> {
    /// The distance from image to image in the outputs.
    fn image_pitch(&self) -> usize {
        self.job.lengths.groups * self.job.lengths.outputs * self.layout.planes()[1]
    }

    /// Stages some inputs of a group, and returns the block's start in the first of some outputs.
    fn load(&self, group: usize, band: &Band) -> *const T {
        let (&Lengths { groups, inputs, outputs, .. }, [images, maps]) =
            (self.job.lengths, self.job.operands);
        self.stage.load(
            images,
            groups * inputs,
            group * inputs + band.inputs.start..group * inputs + band.inputs.end,
        );
        let channel = (self.stage.images.start * groups + group) * outputs + band.outputs.start;
        maps[channel * self.layout.planes()[1] + self.stage.target_offset()..].as_ptr()
    }

    /// Where the band's weights for an output of a group start.
    fn offset(&self, group: usize, output: usize, band: &Band) -> usize {
        let &Lengths { inputs, outputs, taps, .. } = self.job.lengths;
        ((group * outputs + output) * inputs + band.inputs.start) * product(taps)
    }

    /// The weights of an output are the rows of a product, and the windows are its terms.
    unsafe fn by_strips(&mut self, band: &Band, blocks: Range<usize>, totals: *mut T) -> Result<()> {
        let (kernels, taps, columns) = (T::kernels(), product(self.job.lengths.taps), band.outputs.len());
        let (rows, pitch) =
            (&self.terms[..band.inputs.len() * taps], columns.next_multiple_of(kernels.width));
        let sums = Scratch::<T>::new(rows.len() * pitch)?;
        let packed =
            Scratch::<T>::new(self.layout.most_positions() * columns.next_multiple_of(kernels.panel))?;
        // SAFETY: the caller's promise. The panels and the sums are written before they are read.
        unsafe {
            for (done, block) in blocks.enumerate() {
                if self.stage.set(block) {
                    self.windows = self.stage.windows();
                }
                let (maps, area) = (self.load(band.groups.start, band), self.stage.area());
                for column in (0..columns).step_by(kernels.panel) {
                    for image in 0..self.stage.images.len() {
                        let to =
                            packed.start().add(column * self.windows.len() + image * area * kernels.panel);
                        let lines =
                            Matrix::dense(maps.add(image * self.image_pitch()), self.layout.planes()[1]);
                        let lines = lines.starting_at::<T>(column, 0).transposed();
                        panels::copy(to, kernels.panel, lines, area, kernels.panel.min(columns - column));
                    }
                }
                let landing = Landing::Replace.at_term(done);
                multiply(
                    self.stage.start(),
                    [rows, &self.windows],
                    packed.start(),
                    columns,
                    sums.start(),
                    landing,
                );
            }
            let to = totals.add(self.offset(band.groups.start, band.outputs.start, band));
            let (to, from) = (
                (to, (self.job.lengths.inputs * taps) as isize),
                (sums.start().cast_const(), pitch as isize),
            );
            (kernels.transpose)(&Plane { to, from, rows: rows.len(), columns });
        }
        Ok(())
    }

    /// The band has one input.
    unsafe fn by_correlations(&mut self, band: &Band, blocks: Range<usize>, totals: *mut T) {
        for (done, block) in blocks.enumerate() {
            if self.stage.set(block) {
                self.spans = self.stage.spans(Some(self.image_pitch()));
            }
            for group in band.groups.clone() {
                let (maps, image) = (self.load(group, band), self.stage.start());
                for (k, output) in band.outputs.clone().enumerate() {
                    // SAFETY: the caller's promise. The spans are the block's.
                    unsafe {
                        let (weights, map) = (
                            totals.add(self.offset(group, output, band)),
                            maps.add(k * self.layout.planes()[1]),
                        );
                        if done == 0 {
                            weights.write_bytes(0, self.terms.len());
                        }
                        (T::kernels().correlate)(&Correlation {
                            image,
                            spans: &self.spans,
                            terms: self.terms,
                            weights,
                            map,
                        });
                    }
                }
            }
        }
    }
}
