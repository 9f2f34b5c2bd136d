//! The fronts' repetitive parts are generated. After a change to the table, write them again with
//! `UPDATE_HEADER=1 cargo test -p tk-trt`.

use std::path::Path;

use tk_trt::generate;

#[test]
fn the_generated_files_are_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let read = |path: &str| std::fs::read_to_string(root.join(path)).unwrap().replace("\r\n", "\n");
    let [declarations, classes] = generate::cpp_classes(&read("include/tensorkiln/extras.h"));
    let files = [
        ("include/tensorkiln/generated/enums.h", generate::cpp_enums()),
        ("include/tensorkiln/generated/declarations.h", declarations),
        ("include/tensorkiln/generated/classes.h", classes),
        ("python/tensorkiln/trt/_generated/enums.py", generate::python_enums()),
        (
            "python/tensorkiln/trt/_generated/classes.py",
            generate::python_classes(&read("python/tensorkiln/trt/_extras.py")),
        ),
    ];
    for (path, text) in files {
        if std::env::var_os("UPDATE_HEADER").is_some() {
            std::fs::write(root.join(path), &text).unwrap();
        }
        assert!(read(path) == text, "{path} is stale; run `UPDATE_HEADER=1 cargo test -p tk-trt`");
    }
}
