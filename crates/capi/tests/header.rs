//! `include/tensorkiln.h` is generated. After a change to the C API, write it again with
//! `UPDATE_HEADER=1 cargo test -p tensorkiln-capi`.

use std::path::Path;

#[test]
fn the_header_is_current() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let bindings = cbindgen::Builder::new()
        .with_config(cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap())
        .with_src(folder.join("src/lib.rs"))
        .with_src(folder.join("../tensorkiln/src/plugin/foreign.rs"))
        .generate()
        .unwrap();
    let mut generated = Vec::new();
    bindings.write(&mut generated);
    // cbindgen puts a space after every type's name, also where cbindgen.toml renamed it to a pointer.
    let generated = String::from_utf8(generated).unwrap().replace("*$ ", "*");

    let header = folder.join("../../include/tensorkiln.h");
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(&header, &generated).unwrap();
    }
    let committed = std::fs::read_to_string(header).unwrap();
    assert!(committed.lines().eq(generated.lines()), "run `UPDATE_HEADER=1 cargo test -p tensorkiln-capi`");
}
