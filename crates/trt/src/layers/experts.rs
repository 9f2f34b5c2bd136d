//! `IMoELayer`. Each token has a row for each expert that it chose, which meets that expert's matrices.

use tensorkiln::{DType, Result};
use tk_ir::ensure;

use super::quantization::{quantize_blocks, round_trip};
use crate::Value;
use crate::network::{Site, add, attribute, change, connect, layer};
use crate::table::{Call, Class, Member, Type, method};

/// The gate's, the up projection's and the down projection's follow each other.
const WEIGHTS: usize = 3;
const BIASES: usize = 6;
const SCALE: usize = 9;

/// A method whose tensors become the inputs from `first` on, and whose other arguments are settings.
const fn setter(text: &'static str, first: usize) -> Member {
    fn apply(call: &Call) -> Result<Value> {
        let is_tensor = |ty| matches!(ty, Type::Object(_));
        let tensors = call.arguments().filter(|(parameter, _)| is_tensor(parameter.ty));
        for (input, (parameter, _)) in (call.function.member.input.unwrap_or_default()..).zip(tensors) {
            connect(call, input, parameter.name)?;
        }
        let settings = call.arguments().filter(|(parameter, _)| !is_tensor(parameter.ty));
        change(call, |layer| settings.for_each(|(parameter, value)| layer.set(parameter.setting, value.clone())))
    }
    method(text, apply).at_input(first)
}

/// The values `[tokens, choices, 1, inner]` after the round trip through codes that the layer asks for.
fn quantized(site: &Site, values: String, dtype: DType) -> Result<String> {
    let codes = site.layer.get("quantization_to_type").dtype()?;
    let rounded = match site.dims("quantization_block_shape")[..] {
        _ if codes == DType::F32 => return Ok(values),
        [] => round_trip(site, &values, site.key(SCALE)?, codes),
        [1, 1, 1, block @ (1..)] => {
            let types = [codes, site.layer.get("dyn_q_output_scale_type").dtype()?];
            let blocks = quantize_blocks(site, &values, &[(3, block)], site.optional_key(SCALE), types)?;
            site.op("Mul", &[&site.cast(&blocks.codes, DType::F32), &blocks.units])
        }
        _ => return Err(unsupported!("blocks that do not lie along the last axis alone")),
    };
    Ok(site.cast(&rounded, dtype))
}

fn experts(site: &Site) -> Result<Vec<String>> {
    let x = site.input(0)?;
    if site.is_for_types {
        return Ok(vec![site.stand_in(x.dtype, x.shape.clone())]);
    }
    ensure!(site.optional(WEIGHTS).is_some(), "its experts have no weights");
    let rows = |value: &str| site.along("Flatten", &[value], -1);
    let asked = rows(&site.indices(1)?);
    let last = site.op("Sub", &[&site.size(site.key(WEIGHTS)?, 0), &site.number(1)]);
    let chosen = site.op("Min", &[&site.op("Max", &[&asked, &site.number(0)]), &last]);
    let of_chosen = |stack: &str| site.op("Gather", &[&site.cast(stack, x.dtype), &chosen]);
    let project = |values: &str, which: usize| -> Result<String> {
        let product = site.op("MatMul", &[values, &of_chosen(site.key(WEIGHTS + which)?)]);
        let bias = site.optional(BIASES + which).map(|bias| site.listed("Unsqueeze", &of_chosen(&bias.key), [2]));
        Ok(bias.map_or(product.clone(), |bias| site.op("Add", &[&product, &bias])))
    };
    let number = |value: f32| site.scalar(value.into(), x.dtype);
    let tokens = site.listed("Unsqueeze", &rows(&x.key), [1, 2]);
    let mut gate = project(&tokens, 0)?;
    let mut up = project(&tokens, 1)?;
    let limit = site.float("swiglu_param_limit");
    if limit.is_finite() {
        gate = site.op("Min", &[&gate, &number(limit)]);
        up = site.op("Clip", &[&up, &number(-limit), &number(limit)]);
    }
    if site.choice("activation_type")? == "SILU" {
        let curve = site.op("Sigmoid", &[&site.op("Mul", &[&gate, &number(site.float("swiglu_param_alpha"))])]);
        gate = site.op("Mul", &[&gate, &curve]);
    }
    let inner = site.op("Mul", &[&gate, &site.op("Add", &[&up, &number(site.float("swiglu_param_beta"))])]);
    let results = project(&quantized(site, inner, x.dtype)?, 2)?;

    let exists = site.op("Equal", &[&asked, &chosen]);
    let scores = site.op("Where", &[&exists, &rows(&site.cast(site.key(2)?, x.dtype)), &number(0.0)]);
    let shares = site.listed("Unsqueeze", &scores, [2, 3]);
    // An expert with no share may overflow, and must not spoil the sum.
    let weighted = site
        .op("Where", &[&site.op("Equal", &[&shares, &number(0.0)]), &shares, &site.op("Mul", &[&results, &shares])]);
    Ok(vec![site.op("Reshape", &[&site.listed("ReduceSum", &weighted, [1]), &site.op("Shape", &[&x.key])])])
}

pub(super) const CLASSES: &[Class] = &[layer(
    "IMoELayer",
    ("MOE", "MoE"),
    &[
        add("add_moe|addMoE(hidden_states: ITensor, selected_experts_for_tokens: ITensor, \
             scores_for_selected_experts: ITensor)"),
        setter(
            "set_gated_weights(fc_gate_weights: ITensor, fc_up_weights: ITensor, fc_down_weights: ITensor, \
             activation_type: MoEActType)",
            WEIGHTS,
        ),
        setter("set_gated_biases(fc_gate_biases: ITensor, fc_up_biases: ITensor, fc_down_biases: ITensor)", BIASES),
        setter(
            "set_quantization_static(fc_down_activation_scale: ITensor, data_type@quantization_to_type: DataType, \
             _blocks@quantization_block_shape: dims = ())",
            SCALE,
        ),
        setter(
            "set_quantization_dynamic_dbl_q(fc_down_activation_dbl_q_scale: ITensor, \
             data_type@quantization_to_type: DataType, block_shape@quantization_block_shape: dims, \
             dyn_q_output_scale_type: DataType)",
            SCALE,
        ),
        setter(
            "set_swiglu_params(limit@swiglu_param_limit: f32, alpha@swiglu_param_alpha: f32, \
             beta@swiglu_param_beta: f32)",
            0,
        ),
        attribute("activation_type: MoEActType = NONE"),
        attribute("quantization_to_type: DataType = FLOAT"),
        attribute("quantization_block_shape: dims = ()"),
        attribute("dyn_q_output_scale_type: DataType = FLOAT"),
        attribute("swiglu_param_limit: f32 = inf"),
        attribute("swiglu_param_alpha: f32 = 1"),
        attribute("swiglu_param_beta: f32 = 0"),
    ],
    experts,
)
.explicit()];
