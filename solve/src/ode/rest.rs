//! Steps for a state that starts at rest.
//!
//! Such a state makes no error, so its steps would grow until they amplify a perturbation, and derivatives with it. They are
//! kept to what the quickest perturbation needs, for as long as the elements that it lies in have not moved.

use wengert_tape::{Result, Tensor, tensor};
use wengert_tracer::while_loop;

use super::control::Control;
use crate::layout::{greatest, uneven};
use crate::settings::Limits;
use crate::traced::Map;
use crate::tree::tree;

/// An element is at rest while it moves by less than this many times its tolerance.
const STILL: f64 = 100.0;
/// The trips of the power iteration that finds the quickest perturbation.
const TRIPS: i64 = 6;

tree! {
    pub(super) struct Rest {
        y: Tensor,
        /// How far each element may move before the rest is over.
        leeway: Tensor,
        /// The time in which a perturbation changes by its own size, or infinity if nothing is at rest.
        time_scale: Tensor,
        /// The share of a time scale that one step can follow within the tolerances.
        share: Tensor,
    }
}

impl Rest {
    /// For a solve from `y` over a time of `length`. It must not be differentiated.
    pub fn new(rate: Map, y: &Tensor, length: &Tensor, control: &Control, limits: &Limits) -> Result<Self> {
        let allowed = control.tolerances.scale(y, &y.zeros_like()).allowed;
        let rests = (rate(y)?.abs() * length).less_equal(&allowed * STILL);
        // Differences need no derivative of the rate. They stay above `y`, since a state of 0 is often the least that it takes.
        let unit = allowed.maximum(y.abs() * limits.precision.epsilon().sqrt());
        let nudged = |shape: &Tensor| rate(&rests.select(y + &unit * (shape + 1.0), y));
        let base = nudged(&y.zeros_like())?;
        type Trip = (Tensor, Tensor, [Tensor; 2]);
        let trip = |(trips, shape, [growth, _]): &Trip| -> Result<Trip> {
            let image = rests.select((nudged(shape)? - &base) / &unit, 0.0);
            let size = greatest(&image);
            Ok((trips + 1_i64, image / &size, [size, growth.clone()]))
        };
        let goes_on = |(trips, shape, _): &Trip| trips.less(TRIPS) & greatest(shape).greater(0.0);
        let first =
            (tensor(0_i64), rests.select(uneven(y)?, 0.0), [length.zeros_like(), length.zeros_like()]);
        let (_, shape, [last, before]) = while_loop(&first, goes_on, trip)?;
        // An oscillation passes between elements of different units, so it takes two trips to measure.
        let speed = last.sqrt() * before.sqrt();
        Ok(Self {
            y: y.clone(),
            leeway: shape.abs().greater(0.5).select(allowed * STILL, f64::INFINITY),
            time_scale: (speed.greater(0.0) & speed.is_finite()).select(speed.recip(), f64::INFINITY),
            share: limits
                .precision
                .scalar((3.0 * limits.rtol.powf(control.controller.order.recip())).min(1.0)),
        })
    }

    /// The longest step from `y`. A method that damps what it cannot follow gives the time that has `elapsed`, in which all
    /// quicker perturbations are taken to have died away.
    pub fn longest_step(&self, y: &Tensor, elapsed: Option<Tensor>) -> Tensor {
        let is_still = (y.stop_gradient() - &self.y).abs().less_equal(&self.leeway).all();
        let time_scale =
            elapsed.map_or_else(|| self.time_scale.clone(), |elapsed| self.time_scale.maximum(elapsed * 0.5));
        is_still.select(time_scale * &self.share, f64::INFINITY)
    }
}
