//! The command line. Each command parses its flags, calls a workflow in one of the crates, and
//! prints the result. Results go to standard output, and everything else to standard error.
//!
//! Start at `commands`, which lists every command, and at [`run`], which dispatches them. `input`
//! holds the flags that several commands share, `output` the printing, and `exit` the exit codes.
//! Every other module is a command, or a group of them.
//!
//! Doc comments on clap's fields and variants are the text of `--help`. A doc comment on a struct
//! that derives `clap::Args` would replace the description of its command, so those structs have
//! plain comments.

mod admin;
mod bundle;
mod clusters;
mod commands;
mod daemons;
mod describe;
mod exit;
mod get;
mod images;
mod input;
mod manifests;
mod offline;
mod output;
mod rollout;
mod runtime;
mod site;
mod ui;
mod wait;

use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser};

use self::clusters::pin::PinAction;
use self::commands::{Cli, TowlineCommand};
use self::daemons::hub::HubArgs;
use self::runtime::block_on;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    remove_empty_variables();
    exit::report(run(Cli::parse()))
}

/// Pod specs and compose files leave a variable empty to mean that it is not set.
fn remove_empty_variables() {
    for (name, value) in std::env::vars_os() {
        if value.is_empty() && name.as_encoded_bytes().starts_with(b"TOWLINE_") {
            // SAFETY: no other thread has started yet.
            unsafe { std::env::remove_var(name) };
        }
    }
}

/// Only a command that uses the network goes through [`block_on`], which sets up TLS and starts
/// threads. A small chart renders in less time than that takes.
fn run(Cli { hub, command }: Cli) -> anyhow::Result<()> {
    use TowlineCommand as Command;

    match command {
        Command::Hub(args) => daemons::hub::run(args),
        Command::Agent(args) => daemons::agent::run(args, &hub),
        Command::Bridge(args) => daemons::bridge::run(args, &hub),
        Command::Probe(args) => daemons::probe::run(&args),

        Command::Token(command) => block_on(admin::token::run(&hub.address()?, command)),
        Command::Operator(command) => block_on(admin::operator::run(&hub.address()?, command)),
        Command::Ca(command) => block_on(admin::authority::run(&hub.address()?, command)),
        Command::Backup(args) => block_on(admin::backup::backup(&hub.address()?, args)),
        Command::Restore(args) => block_on(admin::backup::restore(args)),

        Command::Apply(args) => block_on(manifests::apply::run(&hub.address()?, args)),
        Command::Diff(args) => block_on(manifests::diff::run(&hub.address()?, args)),
        Command::Delete(args) => block_on(manifests::delete::run(&hub.address()?, args)),
        Command::Chart(command) => block_on(manifests::chart::run(&hub.address()?, command)),
        Command::Image(command) => block_on(manifests::image::run(&hub.address()?, command)),
        Command::Rollout(command) => block_on(rollout::run(&hub.address()?, command)),

        Command::Get(args) => block_on(get::run(&hub.address()?, args)),
        Command::Describe(args) => block_on(describe::run(&hub.address()?, args)),
        Command::Wait(args) => block_on(wait::run(&hub.address()?, args)),
        Command::Ui(args) => block_on(ui::run(&hub.address()?, args)),

        Command::Cluster(command) => block_on(clusters::run(&hub.address()?, command)),
        Command::Label(args) => block_on(clusters::label::run(&hub.address()?, args)),
        Command::Pause(args) => block_on(clusters::pause::pause(&hub.address()?, args)),
        Command::Unblock(args) => block_on(clusters::unblock::run(&hub.address()?, args)),
        Command::Pin(args) => block_on(clusters::pin::run(&hub.address()?, PinAction::Pin, args)),
        Command::Unpin(args) => {
            block_on(clusters::pin::run(&hub.address()?, PinAction::Unpin, args))
        }
        Command::Resume(args) => block_on(clusters::pause::resume(&hub.address()?, args)),
        Command::Connect(args) => block_on(clusters::connect::run(&hub.address()?, args)),

        Command::Bundle(command) => bundle::run(command, &hub),
        Command::Images(args) => block_on(images::run(&hub.address()?, args)),
        Command::Site(command) => block_on(site::run(command)),
        Command::Status(args) => block_on(site::status::run(args)),

        Command::Validate(args) => offline::validate::run(&args),
        Command::Template(args) => offline::template::run(args),
        Command::Health(args) => offline::health::run(&args),
        Command::Completion { shell } => print_completion(shell),
        Command::Version => output::print(concat!("towline ", env!("CARGO_PKG_VERSION"))),

        Command::RenderForAgent => Ok(towline_render::chart::serve_parent()?),
        Command::RenderForHub => Ok(towline_hub::serve_parent()?),
        Command::RunHealthScript => Ok(towline_model::health::serve_parent()?),
    }
}

fn print_completion(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The subcommands of `hub` are deferred along with its flags, and clap would leave them out of
    // the completions of `towline help hub`. They are therefore built here, and not again later.
    let mut cli = Cli::command().mut_subcommand("hub", |hub| {
        HubArgs::augment_args(hub).defer(std::convert::identity)
    });

    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "towline", &mut script);
    output::print_verbatim(&[String::from_utf8_lossy(&script)])
}
