fn main() -> std::process::ExitCode {
    pgweave::run()
}
