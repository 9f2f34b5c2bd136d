//! `OnnxParser` and `OnnxParserRefitter`, with their errors.

use std::path::Path;
use std::sync::{Mutex, MutexGuard};

use tensorkiln::{Error, Network, OnnxParser, Result, Severity, Tensor};
use tk_ir::memory;

use crate::builder::warn_of_flags;
use crate::object::{Common, lock};
use crate::refit::Refitter;
use crate::table::{Call, Class, LOGGER, Member, class, flag, getter, method, setting};
use crate::value::ok;
use crate::{Object, Value, enums, network};

#[derive(Clone, Default)]
struct Complaint {
    node: Option<usize>,
    node_name: String,
    node_operator: String,
    /// The name of an `ErrorCode`.
    code: &'static str,
    description: String,
}

#[derive(Default)]
struct Progress {
    /// Every error so far, since programs keep them. Each is a part of the parser, from 1.
    complaints: Vec<Complaint>,
    /// How many of them have been cleared.
    cleared: usize,
    /// A model that was loaded but not parsed yet, with its path, and the initializers that were given for it.
    model: Option<(Vec<u8>, String)>,
    initializers: Vec<(String, Vec<u8>)>,
    /// Runs of nodes, each with whether it is supported.
    subgraphs: Vec<(Vec<i64>, bool)>,
}

struct Parser {
    /// The network, or the refitter.
    target: Object,
    progress: Mutex<Progress>,
}

pub(crate) fn new(common: Common, target: &Object) -> Object {
    Object::new(common, Parser { target: target.clone(), progress: Mutex::default() })
}

fn progress<'a>(call: &'a Call) -> Result<MutexGuard<'a, Progress>> {
    Ok(lock(&call.state::<Parser>()?.progress))
}

impl Complaint {
    fn of(error: &tensorkiln::ParserError) -> Self {
        let code = match (error.node, error.unsupported) {
            (None, true) => "UNSUPPORTED_GRAPH",
            (None, false) => "MODEL_DESERIALIZE_FAILED",
            (Some(_), true) => "UNSUPPORTED_NODE",
            (Some(_), false) => "INVALID_NODE",
        };
        let tensorkiln::ParserError { node, node_name, node_operator, description, .. } = error.clone();
        Self { node, node_name, node_operator, code, description }
    }

    fn text(&self) -> String {
        let Self { node_name, node_operator, code, description, .. } = self;
        let node = self.node.map_or(-1, |node| node as i64);
        format!("In node {node} with name: {node_name} and operator: {node_operator} (parse): {code}: {description}")
    }
}

/// Reads the model of the call into a network: its bytes, its file, or the one that was loaded earlier.
fn read(call: &Call, network: &mut Network) -> Result<Vec<Complaint>> {
    let mut parser = OnnxParser::default();
    let mut parse =
        |model: Vec<u8>, path: &str| parser.parse(network, model, Some(Path::new(path)).filter(|_| !path.is_empty()));
    let mut initializers = Vec::new();
    // The parser keeps what went wrong.
    let _ = match call.find("model") {
        Some(Value::Text(path)) => parser.parse_file(network, path),
        Some(model) => parse(memory::copied(model.bytes()?)?, call.find("path").map_or("", Value::text)),
        None => {
            let (model, path) = progress(call)?.model.take().ok_or_else(|| invalid!("no model has been loaded"))?;
            initializers = std::mem::take(&mut progress(call)?.initializers);
            parse(model, &path)
        }
    };
    for (name, bytes) in initializers.into_iter().filter(|_| parser.errors().is_empty()) {
        let found = network.find_tensor(&name).and_then(|id| Some((id, network.weight(id)?.1)));
        let (id, old) = found.ok_or_else(|| invalid!("the model has no initializer named {name:?}"))?;
        network.replace_weight(id, Tensor::from_bytes(old.dtype(), old.shape(), bytes)?)?;
    }
    Ok(parser.errors().iter().map(Complaint::of).collect())
}

/// Keeps and logs what was wrong, in place of the earlier errors.
fn conclude(call: &Call, complaints: Vec<Complaint>) -> Result<Value> {
    complaints.iter().for_each(|complaint| call.common().log(Severity::Error, &complaint.text()));
    let mut progress = progress(call)?;
    progress.cleared = progress.complaints.len();
    progress.complaints.extend(complaints);
    ok(progress.cleared == progress.complaints.len())
}

fn parse(call: &Call) -> Result<Value> {
    warn_of_flags(
        call.common(),
        call.common().setting("flags").int(),
        ("OnnxParserFlag", "parser"),
        "NATIVE_INSTANCENORM",
    );
    let mut definition = network::of(&call.state::<Parser>()?.target)?;
    let complaints = read(call, &mut definition.network)?;
    definition.is_parsed = true;
    if complaints.is_empty() && call.common().front.has_narrow_indices() {
        definition.narrow_indices()?;
    }
    let is_supported =
        |node: &i64| complaints.iter().all(|complaint| complaint.node.is_some_and(|own| own != *node as usize));
    let nodes: Vec<i64> = (0..definition.network.layers().len() as i64).collect();
    let runs = nodes.chunk_by(|a, b| is_supported(a) == is_supported(b)).filter(|run| is_supported(&run[0]));
    // As in TensorRT, a part is not promised to work unless the whole does.
    progress(call)?.subgraphs = runs.map(|run| (run.to_vec(), complaints.is_empty())).collect();
    drop(definition);
    conclude(call, complaints)
}

fn refit(call: &Call) -> Result<Value> {
    let mut network = Network::default();
    // Only the weights matter, so an operator that is not known is no fault.
    let mut complaints = read(call, &mut network)?;
    complaints.retain(|complaint| complaint.node.is_none());
    if complaints.is_empty() {
        let given = call.state::<Parser>()?.target.state::<Refitter>()?.give_all(network.named_weights());
        let given = given.and_then(|count| {
            if count > 0 { Ok(()) } else { Err(invalid!("the model has none of the engine's weights")) }
        });
        let complaint =
            |error: Error| Complaint { code: "REFIT_FAILED", description: error.to_string(), ..Complaint::default() };
        complaints.extend(given.err().map(complaint));
    }
    conclude(call, complaints)
}

fn subgraph(call: &Call) -> Result<(Vec<i64>, bool)> {
    progress(call)?
        .subgraphs
        .get(call.index("index"))
        .cloned()
        .ok_or_else(|| invalid!("there is no subgraph {}", call.int("index")))
}

fn layer_output(call: &Call) -> Result<Value> {
    let target = &call.state::<Parser>()?.target;
    let definition = network::of(target)?;
    let layer = definition.network.layers().iter().find(|layer| layer.name == call.text("name"));
    network::tensor_value(target, layer.and_then(|layer| layer.outputs().get(call.index("i"))))
}

fn complaint(call: &Call) -> Result<Complaint> {
    Ok(progress(call)?.complaints[call.this.part - 1].clone())
}

const SHARED: &[Member] = &[
    LOGGER,
    getter("num_errors|NbErrors: i32", |call| {
        progress(call).and_then(|progress| ok(progress.complaints.len() - progress.cleared))
    }),
    method("get_error(index: i32) -> ParserError", |call| {
        let progress = progress(call)?;
        let parts = progress.cleared + 1..=progress.complaints.len();
        ok(parts.into_iter().nth(call.index("index")).map(|part| call.this.part("ParserError", part)))
    }),
    method("clear_errors()", |call| conclude(call, Vec::new()).and(ok(()))),
    method("load_model_proto(model: bytes, path: text = none) -> bool", |call| {
        progress(call)?.model = Some((memory::copied(call.arg("model").bytes()?)?, call.text("path").into()));
        ok(true)
    }),
    method("_load_initializer(name: text, data: bytes) -> bool", |call| {
        progress(call)?.initializers.push((call.text("name").into(), memory::copied(call.arg("data").bytes()?)?));
        ok(true)
    }),
];

pub(crate) const CLASSES: &[Class] = &[
    class(
        "ParserError|nvonnxparser::IParserError",
        &[
            method("code() -> ErrorCode", |call| Ok(enums::choice("ErrorCode", complaint(call)?.code))),
            method("desc() -> text", |call| ok(complaint(call)?.description)),
            method("node() -> i32", |call| ok(complaint(call)?.node.map_or(-1, |node| node as i64))),
            method("node_name() -> text", |call| ok(complaint(call)?.node_name)),
            method("node_operator() -> text", |call| ok(complaint(call)?.node_operator)),
            method("file() -> text", |_| ok("tensorkiln")),
            method("line() -> i32", |_| ok(0)),
            method("func() -> text", |_| ok("parse")),
            // An error inside a function is told of the node that calls it.
            method("local_function_stack|-() -> texts", |_| Ok(Value::List(Vec::new()))),
            method("local_function_stack_size() -> i32", |_| ok(0)),
            method("_text() -> text", |call| ok(complaint(call)?.text())),
        ],
    ),
    class(
        "OnnxParser|nvonnxparser::IParser",
        &[
            // Instance normalization never needs a plugin.
            setting("flags: u32 = 1"),
            flag("set_flag(flag: OnnxParserFlag)", "flags"),
            flag("clear_flag(flag: OnnxParserFlag)", "flags"),
            flag("get_flag(flag: OnnxParserFlag) -> bool", "flags"),
            method(
                "parse,parse_with_weight_descriptors,supports_model_v2(model: bytes, path: text = none) -> bool",
                parse,
            )
            .slow(),
            method("parse_from_file(model: text, verbosity: i32 = 0) -> bool", parse).slow(),
            method("parse_model_proto() -> bool", parse).slow(),
            method("supports_operator(op_name: text) -> bool", |call| {
                ok(OnnxParser::supports_operator(call.text("op_name")))
            }),
            getter("num_subgraphs|NbSubgraphs: i64", |call| ok(progress(call)?.subgraphs.len())),
            method("is_subgraph_supported(index: i64) -> bool", |call| ok(subgraph(call)?.1)),
            method("get_subgraph_nodes|-(index: i64) -> ints", |call| ok(subgraph(call)?.0)),
            method("get_layer_output_tensor(name: text, i: i64) -> ITensor", layer_output),
            // No operator needs a library, and only a DLA would need the configuration.
            method("get_used_vc_plugin_libraries|-() -> texts", |_| Ok(Value::List(Vec::new()))),
            method("set_builder_config(builder_config: IBuilderConfig?) -> bool", |_| ok(true)),
        ],
    )
    .sharing(&[SHARED]),
    class(
        "OnnxParserRefitter|nvonnxparser::IParserRefitter",
        &[
            method("refit_from_bytes(model: bytes, path: text = none) -> bool", refit).slow(),
            method("refit_from_file(model: text) -> bool", refit).slow(),
            method("refit_model_proto() -> bool", refit).slow(),
        ],
    )
    .sharing(&[SHARED]),
];
