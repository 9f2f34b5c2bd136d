//! The functions that belong to no object.

use tensorkiln::Result;

use crate::object::Common;
use crate::table::{Call, Class, class, method};
use crate::value::ok;
use crate::{Front, Object, Value, builder, parser, refit};

/// The object on which a front calls the functions that make its first objects.
pub fn root(front: Front) -> Object {
    Object::new(Common::new(front, "tensorrt"), ())
}

fn with_logger(call: &Call, parent: &Object, class: &'static str) -> Common {
    parent.common().child(class).with_logger(call.arg("logger"))
}

fn create_builder(call: &Call) -> Result<Value> {
    let common = with_logger(call, call.this, "Builder");
    let device = common.open_device().inspect_err(|error| common.report("Builder", error))?;
    ok(builder::new(common, device))
}

pub(crate) const CLASSES: &[Class] = &[class(
    "tensorrt|-",
    &[
        method("_builder(logger: ILogger) -> Builder", create_builder).raising().slow(),
        method("_runtime(logger: ILogger) -> Runtime", |call| {
            ok(Object::new(with_logger(call, call.this, "Runtime"), ()))
        }),
        method("_parser(network: INetworkDefinition, logger: ILogger) -> OnnxParser", |call| {
            let network = call.object("network")?;
            ok(parser::new(with_logger(call, network, "OnnxParser"), network))
        }),
        method("_refitter(engine: ICudaEngine, logger: ILogger) -> Refitter", |call| {
            let engine = call.object("engine")?;
            ok(refit::new(with_logger(call, engine, "Refitter"), engine)?)
        }),
        method("_parser_refitter(refitter: Refitter, logger: ILogger) -> OnnxParserRefitter", |call| {
            let refitter = call.object("refitter")?;
            ok(parser::new(with_logger(call, refitter, "OnnxParserRefitter"), refitter))
        }),
        method("_registry() -> IPluginRegistry", |call| ok(crate::plugins::registry(call.common()))),
        // These two may be called on any object, whose logger hears them.
        method("_no_effect(what: text, why: text)", |call| {
            ok(call.common().no_effect(call.text("what"), call.text("why")))
        }),
        method("_fail(why: text)", |call| {
            ok(call.common().report(call.this.class(), &invalid!("{}", call.text("why"))))
        }),
    ],
)];
