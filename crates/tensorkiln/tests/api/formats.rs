use tensorkiln::network::{LayerOp, Unary};
use tensorkiln::{TensorFormat::*, *};

use crate::{kit, message};

/// Negates a batch of volumes of `channels` x `channels` x 2 x 3, so that every format finds that many channels.
fn negation(channels: Option<usize>, from: TensorFormat, to: TensorFormat) -> Network {
    let mut network = Network::default();
    let x = network.add_input("x", DType::F32, &[None, channels, channels, Some(2), Some(3)]).unwrap();
    let y = network.add(LayerOp::Unary { kind: Unary::Neg }, &[x]).unwrap();
    network.mark_output(y).unwrap();
    network.set_tensor_format(x, from).unwrap();
    network.set_tensor_format(y, to).unwrap();
    network
}

#[test]
fn shapes_and_host_tensors_are_the_same_in_every_format() {
    let kit = kit();
    let shape = [2, 5, 5, 2, 3];
    let mut config = BuilderConfig::default();
    config.profiles.push(Default::default());
    config.profiles[0].set_shape("x", &[1, 5, 5, 2, 3], &shape, &shape).unwrap();
    let ramp = |step: f32| Tensor::new(shape, (1..=300).map(|at| at as f32 * step).collect());
    let formats = [Linear, Chw2, Hwc8, Chw4, Chw16, Chw32, Dhwc8, Cdhw32, Hwc, Hwc16, Dhwc, Linear];
    for pair in formats.windows(2) {
        let network = negation(Some(5), pair[0], pair[1]);
        let built = kit.builder.build(&network, &config).unwrap();
        let engine = kit.runtime.deserialize(&kit.builder.refit(&built, &network).unwrap()).unwrap();
        assert_eq!([engine.inputs()[0].format, engine.outputs()[0].format], pair);
        assert_eq!(
            (&engine.inputs()[0].shape, &engine.profile(0).unwrap()[0].max[..]),
            (&network.inputs()[0].shape, &shape[..])
        );
        assert_eq!(engine.create_context(0).unwrap().run(&[ramp(1.0)]).unwrap(), [ramp(-1.0)], "{pair:?}");
    }
}

#[test]
fn channels_must_be_fixed() {
    let refusal = message(kit().builder.build(&negation(None, Hwc8, Linear), &BuilderConfig::default()));
    assert!(refusal.contains("cannot have the format Hwc8"), "{refusal}");
}
