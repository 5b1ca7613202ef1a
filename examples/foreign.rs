//! Wraps a plain Rust routine, gives it a derivative by hand, and takes Hessians of it under `jit(vmap(..))`.
//!
//! The routine solves Kepler's equation, `E − e sin E = M`, for the eccentric anomaly `E` of an orbit.

use wengert::prelude::*;
use wengert::{Foreign, Result};

/// Newton's method, in code that knows nothing of tensors.
fn eccentric_anomaly(mean_anomaly: f64, eccentricity: f64) -> Option<f64> {
    let mut anomaly = mean_anomaly + 0.85 * eccentricity * mean_anomaly.sin().signum();
    for _ in 0..50 {
        let step =
            (anomaly - eccentricity * anomaly.sin() - mean_anomaly) / (1.0 - eccentricity * anomaly.cos());
        anomaly -= step;
        if step.abs() < 1e-14 {
            return Some(anomaly);
        }
    }
    None
}

fn main() -> Result<()> {
    let like_result = |(mean_anomaly, _): &(Tensor, Tensor)| mean_anomaly.clone();
    let kepler = Foreign::new("kepler", like_result, |x, y| {
        let orbits = x[0].as_slice::<f64>()?.iter().zip(x[1].as_slice::<f64>()?);
        for (anomaly, (&mean_anomaly, &eccentricity)) in y[0].as_mut_slice()?.iter_mut().zip(orbits) {
            *anomaly =
                eccentric_anomaly(mean_anomaly, eccentricity).ok_or("Newton's method did not converge")?;
        }
        Ok(())
    })
    .batched()
    // From the equation, `dE (1 − e cos E) = dM + sin E de`. The rule is tensor code, so it has derivatives too.
    .with_jvp(|(_, e), anomaly, (dm, de)| (dm + anomaly.sin() * de) / (1.0 - e * anomaly.cos()));

    // The distance from the focus, in semi-major axes, as a function of `[M, e]`.
    let distance = |orbit: &Tensor| {
        let e = orbit.slice(1);
        kepler.call((orbit.slice(0), &e)).map(|anomaly| 1.0 - e * anomaly.cos())
    };
    let orbits = [[0.3, 0.0167], [1.0, 0.2056], [2.5, 0.9671]];
    let hessians = jit(vmap(hessian(distance))).call(tensor(orbits))?;
    println!("{hessians}");

    // Newton's law of gravity gives the second derivative in time, which is `M`: `(1 − e²) / r³ − 1 / r²`.
    for (k, [mean_anomaly, e]) in orbits.into_iter().enumerate() {
        let r: f64 = distance(&tensor([mean_anomaly, e]))?.item()?;
        let acceleration: f64 = hessians.slice((k, 0, 0)).item()?;
        assert!((acceleration - ((1.0 - e * e) / r - 1.0) / (r * r)).abs() < 1e-12);
    }
    Ok(())
}
