//! Devices of the user's own.

use std::sync::{Arc, Mutex};

use wengert::device::{Backend, Custom, Logging, Placement, Work};
use wengert::prelude::*;
use wengert::{Error, ErrorKind, Result};

use crate::common::{check, failure, value, values};

/// A logging device, and a way to take the lines that it has written.
fn logging(name: &str) -> (Custom<Logging>, impl Fn() -> Vec<String>) {
    let lines = Arc::new(Mutex::new(Vec::new()));
    let written = lines.clone();
    let backend = Logging::new(Device::cpu(), move |event| written.lock().unwrap().push(event.to_string()));
    (Custom::new(name, backend).unwrap(), move || std::mem::take(&mut *lines.lock().unwrap()))
}

/// A backend whose answers a test chooses.
struct Scripted {
    place: fn(&Work) -> Result<Placement>,
    download: fn(&Tensor) -> Result<Tensor>,
    results: fn(Vec<Tensor>) -> Vec<Tensor>,
}

const PLAIN: Scripted =
    Scripted { place: |_| Ok(Placement::NoOpinion), download: |x| Ok(x.clone()), results: |all| all };

impl Backend for Scripted {
    type Buffer = Tensor;

    fn upload(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x.clone())
    }

    fn download(&self, x: &Tensor) -> Result<Tensor> {
        (self.download)(x)
    }

    fn run(&self, work: &Work, operands: &[&Tensor]) -> Result<Vec<Tensor>> {
        assert!(!work.graph()?.ops().is_empty());
        work.call(operands).map(self.results)
    }

    fn place(&self, work: &Work) -> Result<Placement> {
        (self.place)(work)
    }
}

#[test]
fn a_name_must_be_whole_free_and_not_a_physical_devices() {
    let first = Custom::new("named:0", PLAIN).unwrap();
    for name in ["named", "named:", ":0", "named:-1", "named:00", "a b:0", "named:0", "gpu:0", "CPU:1"] {
        assert_eq!(Custom::new(name, PLAIN).unwrap_err().kind(), ErrorKind::Device, "{name}");
    }
    assert_eq!(first.device().to_string(), "named:0");
    drop(first);
    assert!(Custom::new("named:0", PLAIN).is_ok());
}

#[test]
fn the_logging_device_shows_each_transfer_and_op() {
    let (log, lines) = logging("log:0");
    let x = tensor([1.0, 2.0]).to(&log.device());
    assert_eq!(lines(), ["upload f64[2]"]);
    let y = x.exp();
    assert_eq!(
        (lines(), y.device().unwrap()),
        (vec!["run exp(f64[2]) -> (f64[2])".to_owned()], log.device())
    );
    let f = |x: &Tensor| (x * x).sum();
    assert_eq!(values(&grad(f)(&x)), [2.0, 4.0]);
    assert_eq!(jit(grad(f)).call(&x).unwrap().to_vec::<f64>().unwrap(), [2.0, 4.0]);
    check("logging_device", lines().join("\n"));
}

#[test]
fn a_variable_stays_on_its_device() {
    let (log, _) = logging("log:1");
    let v = Variable::new(&tensor(0.0).to(&log.device())).unwrap();
    v.assign(111.0).unwrap();
    assert_eq!(value(log.buffer(&v.read()).unwrap()), 111.0);
    // The variable places the call, though the argument is on the host.
    let old = jit(|x: &Tensor| v.assign_add(x).map(|()| x.clone())).call(tensor(1.0)).unwrap();
    assert_eq!((value(log.buffer(&v.read()).unwrap()), old.device().unwrap()), (112.0, log.device()));
    assert!(log.buffer(&tensor(1.0)).is_none());
}

#[test]
fn operands_on_two_devices_fail_and_name_both() {
    let [x, y] = ["two:0", "two:1"].map(|name| tensor(1.0).to(&Custom::new(name, PLAIN).unwrap().device()));
    let error = (&x + &y).check().unwrap_err().to_string();
    assert!(error.contains("two:0") && error.contains("two:1"), "{error}");
    assert_eq!(value(&(&x + y.to(&x.device().unwrap()))), 2.0);
}

#[test]
fn the_placing_hook_says_yes_no_nothing_or_fails() {
    let place = |work: &Work| match work.name() {
        "exp" => Ok(Placement::Here),
        "sin" => Ok(Placement::Host),
        "cos" => Err(Error::other("no cosines")),
        _ => Ok(Placement::NoOpinion),
    };
    let device = Custom::new("picky:0", Scripted { place, ..PLAIN }).unwrap().device();
    let x = tensor(0.0).to(&device);
    assert_eq!(
        [x.exp(), x.sin(), x.tanh()].map(|y| y.device().unwrap()),
        [device.clone(), Device::cpu(), device]
    );
    assert!(x.cos().check().unwrap_err().to_string().starts_with("picky:0: no cosines"));
}

#[test]
fn copying_out_may_be_refused() {
    let place = |work: &Work| Ok(if work.name() == "sin" { Placement::Host } else { Placement::Here });
    let sealed = Scripted { download: |_| Err(Error::other("sealed")), place, ..PLAIN };
    let sealed = Custom::new("sealed:0", sealed).unwrap();
    let y = tensor(3.0).to(&sealed.device()).square();
    assert_eq!(value(sealed.buffer(&y).unwrap()), 9.0);
    assert_eq!(y.item::<f64>().unwrap_err().kind(), ErrorKind::Other);
    assert_eq!([failure(&y.to(&Device::cpu())), failure(&y.sin())], [ErrorKind::Other; 2]);
}

#[test]
fn a_backend_that_breaks_its_contract_gets_an_error() {
    let backends = [
        Scripted { download: |x| Ok(x.slice(..1)), ..PLAIN },
        Scripted { results: |all| all.iter().map(|x| x.cast(DType::F32)).collect(), ..PLAIN },
        Scripted { results: |_| Vec::new(), ..PLAIN },
    ];
    for backend in backends {
        let x = tensor([1.0, 2.0]).to(&Custom::new("broken:0", backend).unwrap().device());
        assert_eq!(x.exp().to_vec::<f64>().unwrap_err().kind(), ErrorKind::Device);
    }
}
