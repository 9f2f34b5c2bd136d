//! Implicit quantization: calibrators, and the dynamic ranges of tensors.

use std::collections::BTreeMap;

use bytes::Bytes;
use tensorkiln::network::{LayerOp, TensorId};
use tensorkiln::{BuilderConfig, Calibration, DType, Device, Int8, Result, Tensor};
use tk_ir::ensure;

use super::Profile;
use crate::network::Definition;
use crate::object::Common;
use crate::table::Type;
use crate::{Value, enums};

/// The greatest code.
const STEPS: f32 = 127.0;

/// The shape of each input in a batch of the calibrator's.
fn batch_shapes(
    definition: &Definition,
    calibrator: &Value,
    profile: &Profile,
    is_implicit: bool,
) -> Result<Vec<Vec<usize>>> {
    let profile = profile.native()?;
    let shape = |mut input: tensorkiln::IoTensor| {
        if is_implicit {
            let batch = calibrator.call("get_batch_size", &[], Type::Int("int32_t"))?.int().try_into().ok();
            input.shape.splice(..usize::from(definition.is_caffe), [batch]);
        }
        let tuned = profile.shape(&input.name).map(|range| range.opt.clone());
        let shape = tuned.or(input.shape.into_iter().collect());
        shape.ok_or_else(|| invalid!("calibration needs a profile that gives the shape of {:?}", input.name))
    };
    definition.network.inputs().into_iter().map(shape).collect()
}

/// Fills in the ranges from the calibrator's cache, or else from its batches.
fn calibrate(
    definition: &Definition,
    config: &Common,
    (device, profile): (&Device, Profile),
    native: &mut BuilderConfig,
) -> Result<()> {
    let calibrator = config.setting("int8_calibrator");
    let mut int8 = Int8::default();
    let algorithm = calibrator.call("get_algorithm", &[], Type::Int("int32_t"))?.int();
    int8.method = match enums::named("CalibrationAlgoType").name_of(algorithm) {
        Some("MINMAX_CALIBRATION") => Calibration::MinMax,
        Some("LEGACY_CALIBRATION") => {
            config.no_effect("A legacy calibrator's quantile and cutoff", "the percentile is fixed");
            Calibration::Percentile
        }
        _ => Calibration::Entropy,
    };
    let mut cache =
        String::from_utf8_lossy(calibrator.call("read_calibration_cache", &[], Type::Bytes)?.bytes()?).into_owned();
    if cache.is_empty() {
        let inputs = definition.network.inputs();
        let shapes = batch_shapes(definition, &calibrator, &profile, native.implicit_batch.is_some())?;
        let names = [Value::list_of(inputs.iter().map(|input| &input.name))];
        while let Value::Ints(addresses) = calibrator.call("get_batch", &names, Type::Ints)? {
            if addresses.is_empty() {
                break;
            }
            ensure!(addresses.len() == inputs.len(), "get_batch must give an address for each input");
            let read = |((input, shape), address): ((&tensorkiln::IoTensor, &Vec<usize>), i64)| {
                let bytes = shape.iter().fold(input.dtype.size(), |bytes, &size| bytes.saturating_mul(size));
                // SAFETY: TensorRT's API requires a batch of this shape at the address.
                Ok(Tensor::from_bytes(input.dtype, shape.clone(), unsafe { device.read(address as u64, bytes) }?)?)
            };
            int8.batches.push(inputs.iter().zip(&shapes).zip(addresses).map(read).collect::<Result<_>>()?);
        }
    }
    if !int8.batches.is_empty() {
        native.int8 = Some(int8.clone());
        cache = config.watched(Value::None, |logger| {
            tensorkiln::Builder::new(device, logger).calibrate(&definition.network, native)
        })?;
        calibrator.call("write_calibration_cache", &[Bytes::from(cache.clone()).into()], Type::Unit)?;
    }
    if !cache.is_empty() {
        int8.read_cache(&cache)?;
    }
    native.int8 = Some(int8);
    Ok(())
}

/// An INT8 tensor with a dynamic range stands for floats. Whatever makes it quantizes, and whatever reads it
/// dequantizes.
fn scale_codes(definition: &mut Definition) -> Result<()> {
    let scales: BTreeMap<usize, f32> =
        definition.ranges.iter().filter(|range| *range.1 > 0.0).map(|(&id, range)| (id, range / STEPS)).collect();
    let mut coded = Vec::new();
    let mut output_types = Vec::new();
    for (&id, &scale) in &scales {
        if definition.network.tensor(TensorId(id)).is_ok_and(|tensor| tensor.dtype == DType::I8) {
            coded.push((TensorId(id), scale));
        }
    }
    for &id in definition.network.output_ids().iter().filter(|_| !coded.is_empty()) {
        output_types.push((id, definition.network.tensor(id)?.dtype));
    }
    for (id, scale) in coded {
        let network = &mut definition.network;
        network.set_tensor_scale(id, scale)?;
        if network.own_type(id) != Some(DType::I8) {
            continue;
        }
        let producer = network.layers().iter().position(|layer| layer.outputs().contains(&id));
        let is_reader = |&position: &usize| {
            let is_own = definition
                .layers
                .get(&position)
                .is_some_and(|layer| layer.class.is_some_and(|class| class.name() != "IDequantizeLayer"));
            is_own && network.layers()[position].inputs.contains(&Some(id))
        };
        let readers: Vec<usize> = (0..network.layers().len()).filter(is_reader).collect();
        let step = network.add_weight(Tensor::scalar(scale));
        let floats = network.add(LayerOp::Dequantize { axis: None }, &[id, step])?;
        for reader in readers {
            network
                .layer_mut(reader)?
                .inputs
                .iter_mut()
                .filter(|input| **input == Some(id))
                .for_each(|input| *input = Some(floats));
        }
        producer.map_or(Ok(()), |producer| definition.change(producer, |layer| layer.scale = Some(scale)))?;
    }
    output_types.into_iter().try_for_each(|(id, dtype)| definition.network.set_tensor_type(id, dtype))
}

pub(super) fn prepare(
    definition: &mut Definition,
    config: &Common,
    place: (&Device, Profile),
    native: &mut BuilderConfig,
) -> Result<()> {
    scale_codes(definition)?;
    if !config.setting("int8_calibrator").is_none() {
        calibrate(definition, config, place, native)?;
    }
    for (&id, &magnitude) in &definition.ranges {
        native
            .int8
            .get_or_insert_default()
            .ranges
            .insert(definition.network.tensor_name(TensorId(id))?.into(), magnitude);
    }
    native.int8.get_or_insert_default();
    Ok(())
}
