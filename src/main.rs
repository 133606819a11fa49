mod allocator;

#[global_allocator]
static ALLOCATOR: allocator::Prefaulting = allocator::Prefaulting;

fn main() -> std::process::ExitCode {
    bookiefs::main()
}
