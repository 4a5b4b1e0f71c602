//! The `towline` binary. It holds the commands, in `cli`, and the bridge to a management cluster.
//! The other folders beside this file are the crates that do the work.

mod bridge;
mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
