fn main() -> std::process::ExitCode {
    lbctl_daemon::main()
}
