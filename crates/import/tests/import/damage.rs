//! Damaged models must be refused or run, and never panic. `TENSORKILN_SEEDS=200000` makes these long tests.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tk_import::{Attribute, Axis, Network, NetworkLayer, Settings};
use tk_ir::{DType, Sizes, Tensor};

use crate::{caffe, models};

struct Dice(fastrand::Rng);

impl Dice {
    fn below(&mut self, count: usize) -> usize {
        self.0.usize(..count.max(1))
    }

    fn number(&mut self) -> i64 {
        [0, 1, 1, 2, 2, 3, 4, -1, -2, 7, -9, i32::MAX.into(), 1 << 33, i64::MAX, i64::MIN][self.below(15)]
    }

    fn numbers(&mut self) -> Vec<i64> {
        (0..self.below(5)).map(|_| self.number()).collect()
    }

    fn spoil(&mut self, bytes: &mut [u8]) {
        for _ in 0..=self.below(3) {
            bytes[self.below(bytes.len())] =
                if self.below(2) == 0 { self.below(256) as u8 } else { bytes[self.below(bytes.len())] };
        }
    }
}

/// Lowers the network, and runs it on zeros if its tensors are small. Says whether that worked.
fn works(network: &Network) -> bool {
    let Ok(graph) = network.lower(&Settings::default()) else { return false };
    let mut sizes = Sizes::default();
    (0..graph.symbols().len()).for_each(|id| sizes.set(id as u32, 2));
    let is_small = |value| {
        graph.ty(value).shape.iter().map(|size| size.eval(&sizes).unwrap().max(1) as f64).product::<f64>() < 1e5
    };
    let is_slow = |node: &tk_ir::Node| match &node.op {
        tk_ir::Op::Pool { window, .. } => window.taps() > 1000,
        op => matches!(op, tk_ir::Op::Loop { .. } | tk_ir::Op::BindSizes { .. }),
    };
    let zeros = |port: &tk_ir::Port| {
        let dtype = graph.ty(port.value).dtype;
        let shape = sizes.shape(&graph.ty(port.value).shape).unwrap();
        Tensor::from_bytes(dtype, shape.clone(), vec![0; shape.iter().product::<usize>() * dtype.size()]).unwrap()
    };
    let is_quick = graph.values().all(is_small) && !graph.nodes().iter().any(is_slow);
    is_quick && tk_reference::run(&graph, &graph.inputs().iter().map(zeros).collect::<Vec<_>>()).is_ok()
}

/// Both outcomes must occur, or the damage would prove nothing.
fn survive(attempt: impl Fn(&mut Dice) -> bool) {
    let seeds = 0..std::env::var("TENSORKILN_SEEDS").map_or(1500, |count| count.parse().unwrap());
    let outcomes: Vec<_> = seeds
        .map(|seed: u64| {
            catch_unwind(AssertUnwindSafe(|| attempt(&mut Dice(fastrand::Rng::with_seed(seed))))).map_err(|_| seed)
        })
        .collect();
    assert_eq!(outcomes.iter().filter_map(|outcome| outcome.err()).collect::<Vec<_>>(), [0u64; 0], "these seeds panic");
    assert!(outcomes.contains(&Ok(true)) && outcomes.contains(&Ok(false)));
}

#[test]
fn damaged_bytes() {
    let models = models::all();
    let caffe = [caffe::file("deploy.prototxt"), caffe::file("weights.caffemodel")];
    survive(|dice| {
        if dice.below(4) == 0 {
            let mut files = caffe.clone();
            let which = dice.below(2);
            dice.spoil(&mut files[which]);
            return Network::from_caffe(&files[0], Some(files[1].clone().into())).is_ok_and(|network| works(&network));
        }
        let mut bytes = models[dice.below(models.len())].1.clone();
        dice.spoil(&mut bytes);
        Network::from_onnx(bytes.into(), None).is_ok_and(|network| works(&network))
    });
}

/// Each operator's name, domain and attributes, from the table in the docs.
fn operators() -> Vec<(String, String, Vec<String>)> {
    let table = std::fs::read_to_string(crate::data("../../../docs/operators.md")).unwrap();
    let rows = table
        .split_once("## Operators")
        .unwrap()
        .1
        .lines()
        .filter_map(|line| Some(line.strip_prefix("| `")?.split('|').map(str::trim).collect::<Vec<_>>()));
    rows.map(|row| {
        (row[0].trim_end_matches('`').into(), row[1].into(), row[2].split_whitespace().map(String::from).collect())
    })
    .collect()
}

fn meddle(dice: &mut Dice, network: &mut Network, operators: &[(String, String, Vec<String>)]) {
    let names: Vec<String> = network.inputs.iter().map(|input| input.name.clone()).collect();
    let input = dice.below(names.len());
    let layer = dice.below(network.layers.len());
    let input = &mut network.inputs[input];
    let layer = &mut network.layers[layer];
    let own = operators.iter().find(|operator| operator.0 == layer.op_type).map_or(&[][..], |operator| &operator.2);
    let slot = dice.below(layer.inputs.len() + 1);
    let rewire = |layer: &mut NetworkLayer, name: String| {
        drop(layer.inputs.splice(slot..layer.inputs.len().min(slot + 1), [name]))
    };
    match dice.below(10) {
        0 => input.shape = Some((0..dice.below(6)).map(|_| Axis::Fixed(dice.below(5))).collect()),
        1 => input.dtype = DType::from_number(dice.below(29) as i32).unwrap_or(DType::I64),
        2 => rewire(layer, names[dice.below(names.len())].clone()),
        3 | 4 => {
            let name = format!("extra {}", network.weights.len());
            let values = dice.numbers();
            let shape = if values.len() == 1 && dice.below(2) == 0 { vec![] } else { vec![values.len()] };
            network.weights.insert(name.clone(), Tensor::new(shape, values));
            rewire(layer, name);
        }
        5 | 6 => {
            let (op_type, domain, attributes) = &operators[dice.below(operators.len())];
            layer.op_type = op_type.clone();
            layer.domain = if domain == "ai.onnx" { String::new() } else { domain.clone() };
            layer.opset = 7 + dice.below(23) as i64;
            layer.attributes.retain(|name, _| attributes.contains(name));
        }
        _ if own.is_empty() => drop(layer.inputs.pop()),
        kind => {
            let value = if kind == 7 { Attribute::Ints(dice.numbers()) } else { Attribute::Int(dice.number()) };
            layer.attributes.insert(own[dice.below(own.len())].clone(), value);
        }
    }
}

#[test]
fn miswired_layers() {
    let networks: Vec<Network> =
        models::all().into_iter().map(|model| Network::from_onnx(model.1.into(), None).unwrap()).collect();
    let operators = operators();
    survive(|dice| {
        let mut network = networks[dice.below(networks.len())].clone();
        if dice.below(2) == 0 {
            // One layer alone, so that most changes fall on it.
            let inputs: Vec<&str> =
                (0..=dice.below(5)).map(|_| &*network.inputs[dice.below(network.inputs.len())].name).collect();
            let (op_type, domain, _) = &operators[dice.below(operators.len())];
            let domain = if domain == "ai.onnx" { String::new() } else { domain.clone() };
            network.layers = vec![NetworkLayer { domain, ..NetworkLayer::new(op_type, &inputs, &["result"]) }];
            network.outputs = vec!["result".into()];
        }
        (0..=dice.below(5)).for_each(|_| meddle(dice, &mut network, &operators));
        works(&network)
    });
}
