//! Tunes a PID controller that holds a pendulum upright with a weak motor, by descending through its simulation.

use wengert::prelude::*;

const DT: f64 = 0.01;
const STEPS: usize = 400;

/// The logarithms of the gains, which keeps them positive.
#[derive(Tree)]
struct Gains {
    proportional: Tensor,
    integral: Tensor,
    derivative: Tensor,
}

#[derive(Tree)]
struct State {
    angle: Tensor,
    speed: Tensor,
    drift: Tensor,
}

/// The cost of four seconds that start at `angle`, against a steady `wind`.
fn episode(gains: &Gains, (angle, wind): &(Tensor, Tensor)) -> Tensor {
    let start = State { angle: angle.clone(), speed: angle.zeros_like(), drift: angle.zeros_like() };
    let (_, costs) = Scan::new().steps(STEPS).run(&start, (), |now, ()| {
        let wish = gains.proportional.exp() * &now.angle
            + gains.integral.exp() * &now.drift
            + gains.derivative.exp() * &now.speed;
        let torque = -12.0 * (wish / 12.0).tanh();
        let speed = &now.speed + DT * (9.81 * now.angle.sin() + &torque + wind);
        let next = State { angle: &now.angle + DT * &speed, drift: &now.drift + DT * &now.angle, speed };
        (next, now.angle.square() + 1e-4 * torque.square())
    });
    costs.sum() * DT
}

pub fn main() -> wengert::Result<()> {
    let [tilts, winds] =
        random::split(&random::key(3)).map(|key| random::uniform(&key, 64, DType::F64) - 0.5);
    let scenarios = (tilts, 4.0 * winds);
    let cost =
        |gains: &Gains| vmap(|scenario: &(Tensor, Tensor)| episode(gains, scenario))(&scenarios).mean();

    let mut gains = Gains { proportional: tensor(2.7), integral: tensor(0.0), derivative: tensor(0.5) };
    wengert::check_grad(cost, &gains)?;

    let improve = jit(|gains: &Gains| {
        let (log_cost, slopes) = value_and_grad(|gains: &Gains| cost(gains).ln())(gains);
        (gains.zip_leaves(&slopes, |gain, slope| gain - 0.3 * slope.clamp(-1.0, 1.0)), log_cost.exp())
    });
    let mut costs = Vec::new();
    for _ in 0..100 {
        let cost;
        (gains, cost) = improve.call(&gains)?;
        costs.push(cost.item::<f64>()?);
    }
    println!("cost {:.4} → {:.4}, with gains {:.2}", costs[0], costs[99], stack(gains.leaves(), 0).exp());
    assert!(costs[99] < 0.3 * costs[0]);
    Ok(())
}
