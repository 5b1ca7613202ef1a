//! Trees as the arguments and results of transforms.

use indexmap::IndexMap;
use wengert::prelude::*;
use wengert::{ErrorKind, Static};

use crate::common::{failure, value};

#[derive(Tree)]
struct Layer {
    weight: Tensor,
    bias: Option<Tensor>,
    #[tree(static)]
    gain: f64,
}

#[derive(Tree)]
struct Model<Head>(Vec<Layer>, Head);

#[derive(Tree)]
enum Head {
    Plain,
    Scaled { by: Tensor },
}

fn model(head: Head) -> Model<Head> {
    let layer =
        |weight: f64, bias: Option<f64>, gain| Layer { weight: tensor(weight), bias: bias.map(tensor), gain };
    Model(vec![layer(2.0, Some(1.0), 1.0), layer(3.0, None, 10.0)], head)
}

fn predict(Model(layers, head): &Model<Head>) -> Tensor {
    let through =
        |x: Tensor, layer: &Layer| layer.bias.iter().fold(x * &layer.weight * layer.gain, |x, bias| x + bias);
    let features = layers.iter().fold(tensor(1.0), through);
    match head {
        Head::Plain => features,
        Head::Scaled { by } => features * by,
    }
}

fn numbers(tree: &impl Tree) -> Vec<f64> {
    tree.leaves().into_iter().map(value).collect()
}

#[test]
fn a_gradient_has_the_structure_of_its_argument() {
    let gradient = grad(predict)(&model(Head::Scaled { by: tensor(2.0) }));
    assert_eq!(numbers(&gradient), [60.0, 60.0, 60.0, 90.0]);
    assert!(gradient.0[1].bias.is_none() && gradient.0[1].gain == 10.0);
    assert!(matches!(grad(predict)(&model(Head::Plain)).1, Head::Plain));
}

#[test]
fn maps_keep_their_keys_and_statics_their_values() {
    let named = IndexMap::from([("b", tensor(2.0)), ("a", tensor(5.0))]);
    let loss = |(named, Static(n)): &(IndexMap<&'static str, Tensor>, Static<i32>)| named["b"].powi(*n);
    let (gradient, power) = grad(loss)(&(named, Static(3)));
    assert_eq!((value(&gradient["b"]), value(&gradient["a"]), power), (12.0, 0.0, Static(3)));
}

#[test]
fn a_step_of_descent_zips_two_trees() {
    let model = model(Head::Plain);
    let stepped = model.zip_leaves(&grad(predict)(&model), |weight, slope| weight - slope / 30.0);
    assert_eq!(numbers(&stepped), [1.0, 0.0, 2.0]);
    assert_eq!(numbers(&model.map_leaves(|leaf| -leaf)), [-2.0, -1.0, -3.0]);
}

#[test]
fn trees_of_different_structures_do_not_zip() {
    let zipped = model(Head::Plain).zip_leaves(&model(Head::Scaled { by: tensor(1.0) }), |a, b| a + b);
    assert_eq!(failure(&zipped.0[0].weight), ErrorKind::Tree);
}
