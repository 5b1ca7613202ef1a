//! `.npy` and `.safetensors` files. The fixtures were written by NumPy and PyTorch.

use std::fs;

use wengert::prelude::*;
use wengert::safetensors::{self, Reader};
use wengert::{Complex, ErrorKind, complex, npy, placeholder};

use crate::common::{fixture, value};
use crate::files::scratch;

fn samples() -> Vec<Tensor> {
    let matrix = tensor([[1.5, -0.0, f64::INFINITY], [4.0, 5.0, 6.0]]);
    let cast = [DType::F16, DType::BF16, DType::U8].map(|dtype| matrix.cast(dtype));
    let pairs =
        [DType::F32, DType::F64].map(|dtype| complex(matrix.cast(dtype), -matrix.flip(0).cast(dtype)).t());
    let others =
        [matrix.t(), tensor([true, false, true]), tensor(-3), zeros([2, 0], DType::F32), tensor([i64::MIN])];
    [&others[..], &cast, &pairs].concat()
}

fn numbers(x: &Tensor) -> Vec<Complex<f64>> {
    x.cast(DType::C128).to_vec().unwrap()
}

fn assert_same(got: &Tensor, want: &Tensor) {
    let parts = |x: &Tensor| (x.dtype().unwrap(), x.shape().unwrap(), numbers(x));
    assert_eq!(parts(got), parts(want));
}

#[test]
fn npy_is_read_in_any_order_and_version_and_written_as_numpy_does() {
    let want = (arange(24, DType::F64) - 5.0).reshape([2, 3, 4]);
    for name in ["plain.npy", "fortran_big_endian.npy", "version2.npy", "version3.npy"] {
        assert_same(&npy::load(fixture(name)).unwrap(), &want);
    }
    let (_folder, path) = scratch("x.npy");
    npy::save(&path, &want).unwrap();
    assert_eq!(fs::read(&path).unwrap(), fs::read(fixture("plain.npy")).unwrap());
    for sample in samples() {
        npy::save(&path, &sample).unwrap();
        assert_same(&npy::load(&path).unwrap(), &sample);
    }
}

#[test]
fn halves_are_widened_only_on_request() {
    let want = tensor([1.5, -(0.5_f32.powi(24)), 65504.0, f32::NEG_INFINITY, -0.0]);
    assert_same(&npy::load(fixture("half.npy")).unwrap(), &want.cast(DType::F16));
    assert_same(&npy::load_widened(fixture("half.npy")).unwrap(), &want);
}

#[test]
fn each_part_of_a_big_endian_complex_number_is_turned_round() {
    let ((_folder, path), header) =
        (scratch("z.npy"), "{'descr': '>c8', 'fortran_order': False, 'shape': ()}");
    let parts = [1.5_f32.to_be_bytes(), (-2.0_f32).to_be_bytes()].concat();
    fs::write(&path, [b"\x93NUMPY\x01\0", &[header.len() as u8, 0][..], header.as_bytes(), &parts].concat())
        .unwrap();
    assert_same(&npy::load(&path).unwrap(), &tensor(Complex::new(1.5_f32, -2.0)));
}

#[test]
fn safetensors_are_read_into_a_tree() {
    #[derive(Tree)]
    struct Layer {
        weight: Tensor,
        bias: Tensor,
    }
    #[derive(Tree)]
    struct Model {
        layers: Vec<Layer>,
        steps: Tensor,
        #[tree(static)]
        anything: [u8; 2],
    }
    let like = |len: usize| Model {
        layers: vec![Layer { weight: placeholder([2, 2], DType::F32), bias: placeholder(len, DType::F32) }],
        steps: tensor(0_i64),
        anything: [1, 2],
    };
    let mut file = Reader::open(fixture("torch.safetensors")).unwrap();
    assert_same(&file.tensor("mask").unwrap(), &tensor([true, false]));
    let error = file.restore(&like(2)).err().unwrap();
    assert!(error.kind() == ErrorKind::DType && error.to_string().contains("widen them to f32"), "{error}");
    assert_eq!(file.tensor("layers.0.bias").unwrap().dtype().unwrap(), DType::BF16);
    assert_eq!(file.tensor("bytes").unwrap_err().kind(), ErrorKind::DType);
    let mut file = file.widening();
    let model = file.restore(&like(2)).unwrap();
    assert_same(&model.layers[0].weight, &tensor([[1.5, -2.0], [0.5_f32.powi(24), 65504.0]]));
    assert_same(&model.layers[0].bias, &tensor([f32::from_bits(0x7f62_0000), -0.5]));
    assert_same(&file.tensor("bytes").unwrap(), &tensor([-128, 127]));
    assert_eq!((value(&model.steps), model.anything), (7.0, [1, 2]));
    assert_eq!(file.restore(&like(3)).err().unwrap().kind(), ErrorKind::Shape);
    assert_eq!(file.tensor("layers.1.bias").unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn safetensors_keep_every_dtype_and_any_name() {
    let ((_folder, path), samples) = (scratch("x.safetensors"), samples());
    safetensors::save(&path, &samples).unwrap();
    let again = Reader::open(&path).unwrap().restore(&samples).unwrap();
    again.iter().zip(&samples).for_each(|(got, want)| assert_same(got, want));
    let name = "a \"b\"\n\u{e9}";
    safetensors::save_named(&path, [(name, &samples[0])]).unwrap();
    assert!(safetensors::save_named(&path, [("a", &samples[0]), ("a", &samples[1])]).is_err());
    assert_eq!(Reader::open(&path).unwrap().list()[0].name(), name);
}

#[test]
fn cut_and_lying_files_are_refused() {
    let (_folder, path) = scratch("x");
    let refusal = |bytes: &[u8], is_npy: bool| {
        fs::write(&path, bytes).unwrap();
        let tensor =
            if is_npy { npy::load(&path) } else { Reader::open(&path).and_then(|mut x| x.tensor("x")) };
        tensor.unwrap_err().to_string()
    };
    for (name, is_npy) in [("version2.npy", true), ("torch.safetensors", false)] {
        let bytes = fs::read(fixture(name)).unwrap();
        (0..bytes.len())
            .for_each(|k| assert!(refusal(&bytes[..k], is_npy).contains("truncated"), "{name} {k}"));
    }
    let npy = |descr: &str, shape: &str| {
        let header = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}");
        refusal(
            &[b"\x93NUMPY\x01\0", &[header.len() as u8, 0][..], header.as_bytes(), &[2; 8]].concat(),
            true,
        )
    };
    assert!(npy("'<f8'", "(1000000000000,)").contains("truncated"));
    assert!(npy("'<f8'", "(4294967296, 4294967296)").contains("overflows"));
    assert!(npy("'<f8'", "(-1,)").contains("not that of a plain array"));
    assert!(npy("[('a', '<f8')]", "(1,)").contains("not that of a plain array"));
    assert!(npy("'|O'", "(1,)").contains("which no tensor holds"));
    assert!(npy("'|b1'", "(8,)").contains("must be 0 or 1"));
    let record = |shape: &str| format!(r#"{{"dtype": "F64", "shape": {shape}, "data_offsets": [0, 8]}}"#);
    let named = |header: String| {
        refusal(&[&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[0; 8]].concat(), false)
    };
    assert!(named(format!(r#"{{"x": {}}}"#, record("[1000000000000]"))).contains("truncated"));
    assert!(named(format!(r#"{{"x": {0}, "y": {0}}}"#, record("[1]"))).contains("overlap"));
    assert!(named("[".repeat(100_000)).contains("header is corrupted"));
}
