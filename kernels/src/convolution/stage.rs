//! Cuts the positions of a convolution into blocks, and copies what a block reads into a small *stage*.
//!
//! Along each axis the stage holds *runs* of evenly spaced elements of the source, one for each phase of the stride that
//! some tap reads. Within a run, adjacent positions read adjacent elements. With a step of 2 and the shifts −1, 0, 1:
//!
//! ```text
//! source   . a b c d e f         stage   . b d f | a c e         offsets of the taps   0, 4, 1
//! ```
//!
//! So the place of an element is the offset of its position plus the offset of its tap, whatever the strides.
//!
//! Invariant: an axis of the stage is no longer than its taps times its positions, however far apart those are.

use std::ops::Range;

use wengert_ir::Result;

use super::{AXES, Lengths, product};
use crate::matmul::blocked::pieces;
use crate::tiles::{Number, Scratch, Segment, Segments, Span};

/// One axis of a pass: `target[first + j · spacing]` sums `source[j · step + shift]` over the taps, for `j < len`.
#[derive(Clone)]
pub(super) struct Sweep {
    pub len: usize,
    pub step: usize,
    /// The source counts as having its elements so far apart, with zeros between. If that is above 1, the step is 1.
    pub spread: usize,
    pub source_len: usize,
    pub taps: Vec<Tap>,
    pub first: usize,
    pub spacing: usize,
    pub target_len: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Tap {
    /// Its place on its axis of the kernels.
    pub index: usize,
    pub shift: isize,
}

impl Sweep {
    /// From the images to the outputs.
    pub fn forward(lengths: &Lengths, axis: usize) -> Self {
        let (slide, len) = (lengths.slides[axis], lengths.positions[axis]);
        let tap =
            |index: usize| Tap { index, shift: (index * slide.dilation) as isize - slide.before as isize };
        let (taps, source_len) = ((0..lengths.taps[axis]).map(tap).collect(), lengths.images[axis]);
        Self { len, step: slide.step, spread: 1, source_len, taps, first: 0, spacing: 1, target_len: len }
    }

    /// From the outputs to the elements of the images that are `phase` past a multiple of the step. It may have no tap.
    pub fn backward(lengths: &Lengths, axis: usize, phase: usize) -> Self {
        let (slide, target_len) = (lengths.slides[axis], lengths.images[axis]);
        let tap = |index: usize| {
            let reach = (phase + slide.before) as isize - (index * slide.dilation) as isize;
            (reach % slide.step as isize == 0).then_some(Tap { index, shift: reach / slide.step as isize })
        };
        let (len, taps) =
            ((target_len - phase).div_ceil(slide.step), (0..lengths.taps[axis]).filter_map(tap).collect());
        Self {
            len,
            step: 1,
            spread: 1,
            source_len: lengths.positions[axis],
            taps,
            first: phase,
            spacing: slide.step,
            target_len,
        }
    }

    /// From the outputs to all of the images, as if there were zeros between the outputs.
    pub fn spread_backward(lengths: &Lengths, axis: usize) -> Self {
        let forward = Self::forward(lengths, axis);
        let taps = forward.taps.iter().map(|&Tap { index, shift }| Tap { index, shift: -shift }).collect();
        let (len, source_len) = (forward.source_len, forward.len);
        Self { len, step: 1, spread: forward.step, source_len, taps, first: 0, spacing: 1, target_len: len }
    }

    /// The runs that `extent` positions read, and the offset of each tap.
    fn runs(&self, extent: usize) -> (Vec<Run>, Vec<usize>) {
        let step = self.step as isize;
        let mut order: Vec<usize> = (0..self.taps.len()).collect();
        order.sort_by_key(|&k| (self.taps[k].shift.rem_euclid(step), self.taps[k].shift));
        let (mut runs, mut offsets) = (Vec::<Run>::new(), vec![0; order.len()]);
        for k in order {
            let shift = self.taps[k].shift;
            let joins =
                |run: &Run| (shift - run.shift) % step == 0 && (shift - run.shift) / step <= run.len as isize;
            if !runs.last().is_some_and(joins) {
                runs.push(Run { shift, start: runs.last().map_or(0, |run| run.start + run.len), len: 0 });
            }
            let run = runs.last_mut().expect("there is one by now");
            let within = ((shift - run.shift) / step) as usize;
            (run.len, offsets[k]) = (within + extent, run.start + within);
        }
        (runs, offsets)
    }
}

/// Elements of the source that are a step apart, side by side in the stage.
struct Run {
    /// That of its first element, for the block's first position.
    shift: isize,
    start: usize,
    len: usize,
}

/// The blocks of a pass, and the layout of their stage: `[channels, images, axes…]`.
///
/// A block has some images. Of their axes it has one position of the first few, a range of the next, and all of the rest.
pub(super) struct Layout {
    pub sweeps: [Sweep; AXES],
    batch: usize,
    /// The most images in a block, and its most positions along each axis.
    images: usize,
    extents: [usize; AXES],
    runs: [Vec<Run>; AXES],
    /// The distances in the stage along each axis, from image to image, and from channel to channel.
    pitches: [usize; AXES],
    image_pitch: usize,
    pub channel_pitch: usize,
    /// The offset in the stage of each tap, in row-major order.
    taps: Vec<isize>,
}

/// The first piece's length.
fn even(len: usize, most: usize) -> usize {
    pieces(len, most.max(1), 1).next().map_or(1, |piece| piece.len())
}

impl Layout {
    /// With up to `most` positions in a block, or `most_of_several` if they belong to several images.
    pub fn new<T: Number>(sweeps: [Sweep; AXES], batch: usize, most: usize, most_of_several: usize) -> Self {
        let (mut extents, mut positions, mut is_whole) = ([1; AXES], 1, true);
        for axis in (0..AXES).rev() {
            extents[axis] = if is_whole { even(sweeps[axis].len, most / positions) } else { 1 };
            (positions, is_whole) =
                (positions * extents[axis], is_whole && extents[axis] == sweeps[axis].len);
        }
        let images = if is_whole { even(batch, most_of_several / positions) } else { 1 };

        let along: [_; AXES] = std::array::from_fn(|axis| sweeps[axis].runs(extents[axis]));
        let [depth, height, width] =
            along.each_ref().map(|(runs, _)| runs.iter().map(|run| run.len).sum::<usize>());
        let pitches = [height * width, width, 1];
        let taps = offsets(along.each_ref().map(|(_, taps)| taps.iter().copied()), pitches).collect();
        // A vector may start at the last element. An odd number of cache lines spreads the channels over the cache.
        let (image_pitch, line) = (depth * pitches[0], 64 / size_of::<T>());
        let channel_pitch = ((images * image_pitch + T::kernels().width).div_ceil(line) | 1) * line;
        Self {
            sweeps,
            batch,
            images,
            extents,
            runs: along.map(|(runs, _)| runs),
            pitches,
            image_pitch,
            channel_pitch,
            taps,
        }
    }

    /// The offset of each tap of each of so many channels.
    pub fn terms(&self, channels: usize) -> Vec<isize> {
        let of_channel =
            |channel: usize| self.taps.iter().map(move |tap| (channel * self.channel_pitch) as isize + tap);
        (0..channels).flat_map(of_channel).collect()
    }

    /// The most positions in a block, those of all its images.
    pub fn most_positions(&self) -> usize {
        self.images * product(self.extents)
    }

    fn counts(&self) -> [usize; AXES] {
        std::array::from_fn(|axis| self.sweeps[axis].len.div_ceil(self.extents[axis]))
    }

    pub fn block_count(&self) -> usize {
        self.batch.div_ceil(self.images) * product(self.counts())
    }

    /// The elements of one channel of one image, in the source and in the target.
    pub fn planes(&self) -> [usize; 2] {
        [
            product(self.sweeps.each_ref().map(|x| x.source_len)),
            product(self.sweeps.each_ref().map(|x| x.target_len)),
        ]
    }

    /// Whether the positions of a block are contiguous in the target.
    pub fn is_dense(&self) -> bool {
        self.sweeps.iter().all(|sweep| sweep.len == sweep.target_len)
    }

    /// The stretches of a run that lie inside the source, for a block that starts at `origin`.
    fn inside(&self, axis: usize, origin: usize) -> impl Iterator<Item = Segment> + Clone {
        let Sweep { step, spread, source_len, .. } = self.sweeps[axis];
        self.runs[axis].iter().filter_map(move |run| {
            let first = (origin * step) as isize + run.shift;
            let [start, end] = [0, (source_len * spread) as isize]
                .map(|bound| ((bound - first).max(0) as usize).div_ceil(step).min(run.len));
            let at = usize::try_from(first + (start * step) as isize).ok()?;
            let (start, from) = (start + at.next_multiple_of(spread) - at, at.div_ceil(spread) as isize);
            (start < end).then(|| Segment {
                to: (run.start + start) as isize,
                from,
                len: (end - start).div_ceil(spread),
            })
        })
    }
}

/// Each choice of a place on every axis, in row-major order, as an offset.
fn offsets<I: Iterator<Item = usize> + Clone>(
    [a, b, c]: [I; AXES],
    pitches: [usize; AXES],
) -> impl Iterator<Item = isize> {
    let rows = a.flat_map(move |i| b.clone().map(move |j| i * pitches[0] + j * pitches[1]));
    rows.flat_map(move |row| c.clone().map(move |k| (row + k * pitches[2]) as isize))
}

/// One thread's stage, and the block that it is set for.
pub(super) struct Stage<'a, T> {
    layout: &'a Layout,
    room: Scratch<T>,
    channels: usize,
    fill: T,
    /// The block's images, and its positions along each axis.
    pub images: Range<usize>,
    positions: [Range<usize>; AXES],
    /// From one channel of one image of the source to the stage.
    segments: Vec<Segment>,
}

impl<'a, T: Number> Stage<'a, T> {
    pub fn new(layout: &'a Layout, channels: usize, fill: T) -> Result<Self> {
        let room = Scratch::new(channels.saturating_mul(layout.channel_pitch))?;
        Ok(Self {
            layout,
            room,
            channels,
            fill,
            images: 0..0,
            positions: [0..0, 0..0, 0..0],
            segments: Vec::new(),
        })
    }

    pub fn start(&self) -> *const T {
        self.room.start()
    }

    /// Turns to a block. Returns whether its shape is new, and so its [`windows`](Self::windows) and spans are.
    pub fn set(&mut self, block: usize) -> bool {
        let (layout, counts) = (self.layout, self.layout.counts());
        let range = |number: usize, each: usize, len: usize| number * each..len.min((number + 1) * each);
        let numbers =
            [block / counts[2] / counts[1] % counts[0], block / counts[2] % counts[1], block % counts[2]];
        let positions =
            std::array::from_fn(|axis| range(numbers[axis], layout.extents[axis], layout.sweeps[axis].len));
        let before = (self.images.len(), self.extents());
        self.images = range(block / product(counts), layout.images, layout.batch);
        if positions != self.positions {
            self.positions = positions;
            self.prepare();
        }
        before != (self.images.len(), self.extents())
    }

    /// Finds the segments, and fills the padding around them.
    fn prepare(&mut self) {
        let (layout, sweeps) = (self.layout, &self.layout.sweeps);
        let inside = |axis: usize| layout.inside(axis, self.positions[axis].start);
        let each = |axis: usize| {
            let (step, spread) = (sweeps[axis].step as isize, sweeps[axis].spread as isize);
            inside(axis).flat_map(move |run| {
                (0..run.len as isize).map(move |k| (run.to + k * spread, run.from + k * step))
            })
        };
        let (along_row, rows): (Vec<Segment>, Vec<_>) = (inside(2).collect(), each(1).collect());
        let mut segments = std::mem::take(&mut self.segments);
        segments.clear();
        for (to_plane, from_plane) in each(0) {
            for &(to_row, from_row) in &rows {
                let to = to_plane * layout.pitches[0] as isize + to_row * layout.pitches[1] as isize;
                let from =
                    (from_plane * sweeps[1].source_len as isize + from_row) * sweeps[2].source_len as isize;
                segments.extend(along_row.iter().map(|run| Segment {
                    to: to + run.to,
                    from: from + run.from,
                    ..*run
                }));
            }
        }
        self.segments = segments;
        let (start, fill) = (self.room.start(), self.fill);
        // SAFETY: the room has so many elements.
        (0..self.channels * layout.channel_pitch).for_each(|k| unsafe { start.add(k).write(fill) });
    }

    fn extents(&self) -> [usize; AXES] {
        self.positions.each_ref().map(Range::len)
    }

    /// The block's positions in one image.
    pub fn area(&self) -> usize {
        product(self.extents())
    }

    /// Copies the block from some `channels` of `source`, whose images have so many channels `in_all`.
    pub fn load(&self, source: &[T], in_all: usize, channels: Range<usize>) {
        let (layout, [plane, _]) = (self.layout, self.layout.planes());
        assert!(
            channels.len() <= self.channels
                && channels.end <= in_all
                && source.len() == layout.batch * in_all * plane
        );
        for (k, image) in self.images.clone().enumerate() {
            let job = Segments {
                to: self.room.start().wrapping_add(k * layout.image_pitch),
                from: source[(image * in_all + channels.start) * plane..].as_ptr(),
                segments: &self.segments,
                steps: [layout.sweeps[2].spread as isize, layout.sweeps[2].step as isize],
                planes: channels.len(),
                pitches: [layout.channel_pitch as isize, plane as isize],
            };
            // SAFETY: the segments lie inside a plane of the source, and inside an image of the stage.
            unsafe { (T::kernels().copy_segments)(&job) };
        }
    }

    /// The offset in the stage of each position of each image of the block.
    pub fn windows(&self) -> Vec<isize> {
        let within: Vec<isize> = offsets(self.extents().map(|len| 0..len), self.layout.pitches).collect();
        let of_image =
            |image: usize| within.iter().map(move |at| (image * self.layout.image_pitch) as isize + at);
        (0..self.images.len()).flat_map(of_image).collect()
    }

    /// The distances in the target between the block's positions along each axis.
    fn target_pitches(&self) -> [usize; AXES] {
        let [a, b, c] = &self.layout.sweeps;
        // An axis with one position may have any spacing.
        let spacing = |sweep: &Sweep| sweep.spacing.min(sweep.target_len);
        [spacing(a) * b.target_len * c.target_len, spacing(b) * c.target_len, spacing(c)]
    }

    /// Where the block starts in a plane of the target.
    pub fn target_offset(&self) -> usize {
        let axes = self.layout.sweeps.iter().zip(&self.positions);
        axes.fold(0, |offset, (sweep, own)| {
            offset * sweep.target_len + sweep.first + own.start * sweep.spacing
        })
    }

    /// The block's rows, cut into vectors. Their places are in a target whose images are `image_pitch` apart, from the
    /// block's start; without that, they are dense.
    pub fn spans(&self, image_pitch: Option<usize>) -> Vec<Span> {
        let ([depth, height, width], lanes) = (self.extents(), T::kernels().width);
        let (pitches, image_pitch) = image_pitch
            .map_or(([height * width, width, 1], self.area()), |pitch| (self.target_pitches(), pitch));
        let mut spans = Vec::new();
        for image in 0..self.images.len() {
            let rows = |pitches| offsets([0..depth, 0..height, 0..1], pitches);
            for (window, place) in rows(self.layout.pitches).zip(rows(pitches)) {
                spans.extend((0..width).step_by(lanes).map(|k| Span {
                    window: window + (image * self.layout.image_pitch + k) as isize,
                    place: place + (image * image_pitch + k) as isize,
                    len: lanes.min(width - k),
                }));
            }
        }
        spans
    }

    /// Copies dense `planes` of the block's positions to planes of the target that are `pitch` apart.
    ///
    /// # Safety
    /// `from` has so many planes. So has the target, where the block starts at `to`.
    pub unsafe fn scatter(&self, to: *mut T, pitch: usize, from: *const T, planes: usize) {
        let ([depth, height, len], pitches) = (self.extents(), self.target_pitches());
        let rows = offsets([0..depth, 0..height, 0..1], pitches).zip((0..).step_by(len));
        let segments: Vec<Segment> = rows.map(|(to, from)| Segment { to, from, len }).collect();
        let (steps, pitches) = ([pitches[2] as isize, 1], [pitch as isize, self.area() as isize]);
        // SAFETY: the caller's promise.
        unsafe {
            (T::kernels().copy_segments)(&Segments { to, from, segments: &segments, steps, planes, pitches })
        };
    }
}
