fn main() -> std::process::ExitCode {
    bookiefs::main()
}
