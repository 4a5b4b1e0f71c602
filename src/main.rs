//! The `towline` binary: the commands and the bridge. The folders beside them are the crates that do the work.

mod bridge;
mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
