fn main() {
    // With a soname, programs that link it under TensorRT's library names load this one file.
    if std::env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libtensorkiln.so");
    }
}
