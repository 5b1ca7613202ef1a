//! Distributions, constraints and samplers.

#[path = "stats/constraints.rs"]
mod constraints;
#[path = "stats/densities.rs"]
mod densities;
#[path = "stats/multivariate.rs"]
mod multivariate;
#[path = "stats/samplers.rs"]
mod samplers;
