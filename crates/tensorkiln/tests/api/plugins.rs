use std::collections::BTreeMap;

use tensorkiln::network::{ElementWise, LayerOp, Unary};
use tensorkiln::plugin::{self, Field, Plugin, PluginCreator, PluginOp, PluginTensor, TensorType};

use super::*;

/// Repeats a vector this many times.
struct Repeat(u8);

impl Plugin for Repeat {
    fn outputs(&mut self, inputs: &[TensorType]) -> Result<Vec<TensorType>> {
        Ok(vec![TensorType::new(DType::F32, [&inputs[0].shape[0] * i64::from(self.0)])])
    }

    fn state(&mut self) -> Result<Vec<u8>> {
        Ok(vec![self.0])
    }

    unsafe fn enqueue(
        &mut self,
        inputs: &[PluginTensor],
        outputs: &[PluginTensor],
        _: Address,
        _: StreamHandle,
    ) -> Result<()> {
        let from = inputs[0].address as *const f32;
        let to = outputs[0].address as *mut f32;
        let length = inputs[0].shape[0];
        // SAFETY: on the CPU these are host vectors, and the output is this many times as long.
        (0..self.0.into()).for_each(|copy: usize| unsafe { to.add(copy * length).copy_from(from, length) });
        Ok(())
    }
}

impl PluginCreator for Repeat {
    fn create(&self, _: &str, _: &BTreeMap<String, Field>) -> Result<Box<dyn Plugin>> {
        Ok(Box::new(Self(self.0)))
    }

    fn restore(&self, _: &str, state: &[u8]) -> Result<Box<dyn Plugin>> {
        Ok(Box::new(Self(state[0])))
    }
}

#[test]
fn plugins_run_between_fused_parts_and_are_named_when_missing() {
    let repeat = |times| LayerOp::Plugin(PluginOp::new("Repeat", "1", 1, Box::new(Repeat(times))));
    let mut network = Network::default();
    let x = network.add_input("x", DType::F32, &[None]).unwrap();
    let negative = network.add(LayerOp::Unary { kind: Unary::Neg }, &[x]).unwrap();
    let a = network.add(repeat(2), &[negative]).unwrap();
    let b = network.add(repeat(2), &[x]).unwrap();
    let product = network.add(LayerOp::ElementWise { kind: ElementWise::Prod }, &[a, b]).unwrap();
    let weight = network.add_weight(Tensor::new([1], vec![7f32]));
    let sevens = network.add(repeat(3), &[weight]).unwrap();
    [product, a, negative, sevens].into_iter().for_each(|output| network.mark_output(output).unwrap());

    let Kit { builder, runtime, .. } = kit();
    let serialized = builder.build(&network, &BuilderConfig::default()).unwrap();
    assert!(message(runtime.deserialize(&serialized)).contains("the plugin \"Repeat\", version \"1\", is missing"));
    plugin::register("Repeat", "1", Arc::new(Repeat(1)));
    let mut context = runtime.deserialize(&serialized).unwrap().create_context(0).unwrap();
    let mut run =
        |x: Vec<f32>| context.run(&[Tensor::new([x.len()], x)]).unwrap().iter().map(Tensor::to_f32).collect::<Vec<_>>();
    assert_eq!(run(vec![2.0]), [vec![-4.0; 2], vec![-2.0; 2], vec![-2.0], vec![7.0; 3]]);
    assert_eq!(run(vec![1.0, 3.0])[0], [-1.0, -9.0, -1.0, -9.0]);
    assert_eq!(context.layers().unwrap().iter().filter(|layer| layer.kind == "Plugin").count(), 3);
}
