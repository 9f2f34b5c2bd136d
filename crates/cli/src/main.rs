fn main() -> std::process::ExitCode {
    tensorkiln_cli::main(std::env::args_os().collect()).into()
}
