//! Plugins as layers, the plugins that TensorRT ships, and the resources that plugins share.
//!
//! The fronts adapt each generation of plugin interface themselves, since those are classes of their own languages.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};

use tensorkiln::Result;
use tensorkiln::network::LayerOp;
use tensorkiln::plugin::PluginOp;
use tk_import::Attribute;
use tk_ir::ensure;

use crate::network::{self, Layer, Site, attribute, layer};
use crate::object::{Common, lock};
use crate::table::{Call, Class, ERROR_RECORDER, Type, class, method, setting};
use crate::value::ok;
use crate::{Object, Value, enums};

/// One of TensorRT's own plugins. The importer has it as an ONNX operator of the same name.
struct Standard {
    name: &'static str,
    outputs: usize,
    /// Whether it was written for an implicit batch.
    is_per_item: bool,
    /// Integers, but for those that end in a dot.
    fields: &'static str,
}

const fn standard(name: &'static str, outputs: usize, fields: &'static str) -> Standard {
    Standard { name, outputs, is_per_item: false, fields }
}

const fn per_item(name: &'static str, outputs: usize, fields: &'static str) -> Standard {
    Standard { is_per_item: true, ..standard(name, outputs, fields) }
}

const BATCHED_NMS: &str = "shareLocation backgroundLabelId numClasses topK keepTopK scoreThreshold. iouThreshold. \
                           isNormalized clipBoxes scoreBits caffeSemantics";

const STANDARD: &[Standard] = &[
    standard(
        "EfficientNMS_TRT",
        4,
        "score_threshold. iou_threshold. max_output_boxes background_class score_activation class_agnostic box_coding",
    ),
    standard("BatchedNMSDynamic_TRT", 4, BATCHED_NMS),
    per_item("BatchedNMS_TRT", 4, BATCHED_NMS),
    per_item("CropAndResize", 1, "crop_width crop_height"),
    standard("CropAndResizeDynamic", 1, "crop_width crop_height"),
    standard(
        "DecodeBbox3DPlugin",
        2,
        "point_cloud_range. anchors. anchor_bottom_height. dir_offset. dir_limit_offset. num_dir_bins score_thresh.",
    ),
    standard("DisentangledAttention_TRT", 1, "span factor."),
    standard("GroupNormalizationPlugin", 1, "eps. num_groups"),
    standard("InstanceNormalization_TRT", 1, "epsilon. scales. bias. relu alpha."),
    standard("ModulatedDeformConv2d", 1, "stride padding dilation group deformable_group"),
    per_item("MultilevelCropAndResize_TRT", 1, "pooled_size image_size"),
    standard("MultiscaleDeformableAttnPlugin_TRT", 1, ""),
    standard("PillarScatterPlugin", 1, "dense_shape"),
    per_item(
        "PyramidROIAlign_TRT",
        1,
        "fpn_scale pooled_size image_size roi_coords_absolute roi_coords_swap roi_coords_plusone \
         roi_coords_transform sampling_ratio legacy",
    ),
    standard(
        "ROIAlign_TRT",
        1,
        "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale.",
    ),
    standard(
        "VoxelGeneratorPlugin",
        3,
        "max_num_points_per_voxel max_voxels point_cloud_range. voxel_feature_num voxel_size.",
    ),
];

fn find_standard(name: &str) -> Option<&'static Standard> {
    STANDARD.iter().find(|standard| standard.name == name)
}

/// A plugin for a layer.
enum Instance {
    /// The user's, and whether it takes the first axis of its tensors for the batch.
    Foreign(PluginOp, bool),
    /// With a name and a value for each field.
    Standard(&'static Standard, Mutex<Vec<Value>>),
}

/// What `add_plugin` takes, for a plugin of the user's. `root` is the front's.
pub fn plugin_instance(root: &Object, op: PluginOp, is_per_item: bool) -> Object {
    Object::new(root.common().child("PluginInstance"), Instance::Foreign(op, is_per_item))
}

/// A standard plugin's node. In a network with an implicit batch, it always sees that axis.
fn standard_node(site: &Site) -> Result<Vec<String>> {
    let fields = site.layer.get("fields");
    let attribute = |field: &Value| match field {
        Value::Ints(values) => Attribute::Ints(values.clone()),
        floats => Attribute::Floats(floats.list().iter().map(|value| value.float() as f32).collect()),
    };
    let attributes: Vec<_> = fields.list().chunks(2).map(|field| (field[0].text(), attribute(&field[1]))).collect();
    let lends_axis = site.is("hides_batch") && !site.has_batch;
    let adapt = |op_type: &str, value: &str| if lends_axis { site.listed(op_type, value, [0]) } else { value.into() };
    let inputs: Vec<String> = site.whole_batches().iter().map(|input| adapt("Unsqueeze", input)).collect();
    let first = site.op_with(
        site.layer.get("operator").text(),
        &inputs.iter().map(String::as_str).collect::<Vec<_>>(),
        &attributes,
    );
    let outputs: Vec<String> =
        [first].into_iter().chain((1..site.int("output_count")).map(|_| site.next_output())).collect();
    site.edit_last(|node| node.domain = "plugin".into());
    Ok(outputs.iter().map(|output| adapt("Squeeze", output)).collect())
}

fn add_plugin(call: &Call) -> Result<Value> {
    let shape_inputs = call.find("shape_inputs").map_or(&[][..], Value::list);
    let inputs = call
        .arg("inputs")
        .list()
        .iter()
        .chain(shape_inputs)
        .map(|input| network::tensor_id(call, input).map(Some))
        .collect::<Result<Vec<_>>>()?;
    let class = call.function.listed_in;
    let mut layer = Layer::new(class);
    layer.set("plugin", call.arg("plugin").clone());
    let mut definition = network::of(call.this)?;
    // Programs set the largest batch last, so the first input's rank tells whether the batch axis is hidden.
    let seems_implicit = definition.may_have_implicit_batch(call.common())
        && definition.network.inputs().first().is_some_and(|first| first.shape.len() <= 3);
    let hides_batch =
        |is_per_item: bool| definition.implicit_batch(call.common()).is_some() || (is_per_item && seems_implicit);
    let position = match &**call.object("instance")?.state::<Instance>()? {
        Instance::Foreign(op, is_per_item) => {
            let op = if hides_batch(*is_per_item) { op.clone().with_batch_axis() } else { op.clone() };
            let op = op.with_shape_inputs(shape_inputs.len());
            let position = definition.network.add_layer(LayerOp::Plugin(op), &inputs)?;
            layer.is_opaque = true;
            definition.layers.insert(position, layer);
            position
        }
        Instance::Standard(standard, fields) => {
            ensure!(shape_inputs.is_empty(), "{} takes no shape inputs", standard.name);
            layer.set("operator", standard.name);
            layer.set("output_count", standard.outputs);
            layer.set("fields", Value::List(lock(fields).clone()));
            layer.set("hides_batch", hides_batch(standard.is_per_item));
            definition.add_layer(layer, &inputs)?
        }
    };
    ok(call.this.part(class.name(), position))
}

fn set_field(call: &Call) -> Result<Value> {
    let Instance::Standard(standard, fields) = &**call.state::<Instance>()? else { return ok(false) };
    let name = call.text("name");
    let declared = standard.fields.split_whitespace().find(|field| field.trim_end_matches('.') == name);
    ensure!(declared.is_some(), "{} has no field {name:?}", standard.name);
    let values = call.arg("values").weights().to_tensor()?;
    let value = if declared == Some(name) { values.to_i64().into() } else { Value::list_of(values.to_f64()) };
    lock(fields).extend([name.into(), value]);
    ok(true)
}

const fn plugin_layer(name: &'static str, layer_type: &'static str, members: &'static [crate::table::Member]) -> Class {
    layer(name, (layer_type, "Plugin"), members, standard_node).with_outputs(1, |_| usize::MAX)
}

pub(crate) const LAYERS: &[Class] = &[
    plugin_layer(
        "IPluginV2Layer",
        "PLUGIN_V2",
        &[
            method(
                "_add_plugin_v2(inputs: tensors, instance: PluginInstance, plugin: Opaque) -> IPluginV2Layer",
                add_plugin,
            )
            .of("INetworkDefinition"),
            attribute("plugin: IPluginV2&").read_only(),
        ],
    ),
    plugin_layer(
        "IPluginV3Layer",
        "PLUGIN_V3",
        &[
            method(
                "_add_plugin_v3(inputs: tensors, instance: PluginInstance, plugin: Opaque, \
                 shape_inputs: tensors = none) -> IPluginV3Layer",
                add_plugin,
            )
            .of("INetworkDefinition"),
            attribute("plugin: IPluginV3&").read_only(),
        ],
    ),
];

#[derive(Default)]
struct Registry {
    /// Whether the standard plugins are listed. They are found by name in any case.
    is_initialized: AtomicBool,
    /// Each with the number of times that it has been acquired.
    resources: Mutex<BTreeMap<String, (Value, usize)>>,
}

/// There is one for the process.
pub(crate) fn registry(root: &Common) -> Object {
    static REGISTRY: OnceLock<Object> = OnceLock::new();
    REGISTRY.get_or_init(|| Object::new(root.child("IPluginRegistry"), Registry::default())).clone()
}

/// The first to ask for a key has its resource cloned, and all get that clone.
fn acquire(call: &Call) -> Result<Value> {
    let resources = &call.state::<Registry>()?.resources;
    let known = lock(resources).get(call.text("key")).map(|entry| entry.0.clone());
    let resource =
        known.map_or_else(|| call.arg("resource").call("clone", &[], Type::Callback("IPluginResource")), Ok)?;
    ensure!(!resource.is_none(), "there is no resource {:?}, and none could be cloned", call.text("key"));
    let mut resources = lock(resources);
    let entry = resources.entry(call.text("key").into()).or_insert((resource, 0));
    entry.1 += 1;
    Ok(entry.0.clone())
}

fn release(call: &Call) -> Result<Value> {
    let key = call.text("key");
    let mut resources = lock(&call.state::<Registry>()?.resources);
    let (resource, count) = resources.remove(key).ok_or_else(|| invalid!("there is no resource {key:?}"))?;
    if count > 1 {
        resources.insert(key.into(), (resource, count - 1));
        return ok(0);
    }
    drop(resources);
    ok(resource.call("release", &[], Type::Int("int32_t"))?.int())
}

pub(crate) const CLASSES: &[Class] = &[
    class(
        "PluginInstance|-",
        &[
            method("_set_field(name: text, values: weights) -> bool", set_field),
            method("_output_count() -> i32", |call| match &**call.state::<Instance>()? {
                Instance::Standard(standard, _) => ok(standard.outputs),
                Instance::Foreign(..) => Err(invalid!("the plugin knows that itself")),
            }),
        ],
    ),
    class(
        "IPluginRegistry|-",
        &[
            ERROR_RECORDER,
            // There is one registry, so none has a parent.
            setting("parent_search_enabled: bool = true"),
            method("acquire_plugin_resource(key: text, resource: IPluginResource?) -> IPluginResource", acquire),
            method("release_plugin_resource(key: text) -> i32", release),
            method("_initialize()", |call| ok(call.state::<Registry>()?.is_initialized.store(true, Ordering::Relaxed))),
            method("_standard_names(only_listed: bool) -> texts", |call| {
                let is_shown = !call.arg("only_listed").is_true()
                    || call.state::<Registry>()?.is_initialized.load(Ordering::Relaxed);
                Ok(Value::list_of(STANDARD.iter().filter(|_| is_shown).map(|standard| standard.name)))
            }),
            // A name and a type for each field.
            method("_standard_fields(name: text) -> list", |call| {
                let describe = |field: &str| {
                    let kind = enums::choice("PluginFieldType", if field.ends_with('.') { "FLOAT32" } else { "INT32" });
                    Value::list_of([field.trim_end_matches('.').into(), kind])
                };
                ok(find_standard(call.text("name"))
                    .map(|standard| Value::list_of(standard.fields.split_whitespace().map(describe))))
            }),
            method("_standard_plugin(name: text) -> PluginInstance", |call| {
                let instance =
                    find_standard(call.text("name")).map(|standard| Instance::Standard(standard, Mutex::default()));
                ok(instance.map(|instance| Object::new(call.common().child("PluginInstance"), instance)))
            }),
        ],
    ),
];
