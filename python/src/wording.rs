//! The library's messages advise in terms of the command's flags. A Python program has arguments instead.

const ADVICE: [(&str, &str); 10] = [
    ("with --minShapes and --maxShapes", "with shapes={name: (min, opt, max)}"),
    ("with larger --maxShapes", "with a larger max in shapes={name: (min, opt, max)}"),
    ("with smaller --minShapes", "with a smaller min in shapes={name: (min, opt, max)}"),
    ("load it with --loadEngine", "load it with tensorkiln.load"),
    ("from it with --onnx", "from it with tensorkiln.build"),
    ("with --plugins=LIB", "with tensorkiln.trt.get_plugin_registry().load_library"),
    ("with --calibData=DIR or a calibrator, or this model's cache with --calib=FILE", "with samples= or a calibrator"),
    ("--dumpRefit lists", "Refitter.get_all_weights lists"),
    ("with --dumpPasses=DIR", "with the variable TENSORKILN_DUMP=DIR"),
    ("such as with TENSORKILN_BACKEND=cpu", "with backend=\"cpu\" or TENSORKILN_BACKEND=cpu"),
];

pub fn for_python(message: &str) -> String {
    ADVICE.iter().fold(message.into(), |message, (flags, arguments)| message.replace(flags, arguments))
}
