fn main() -> std::process::ExitCode {
    lbctl_cli::main()
}
