//! The command line, one file a subcommand.

mod client;
mod exit;
mod extract;
mod folder;
mod ls;
mod output;
mod pull;
mod push;
mod repair;
mod restore;
mod salvage;
mod scan;
mod serve;
mod snapshot;
mod token;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

#[derive(Parser)]
#[command(version, about, after_help = exit::HELP)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(serve::Serve),
    /// Store files and folders as a new version of a batch
    Push(push::Push),
    /// Download a batch into a folder
    Pull(pull::Pull),
    /// List collections, a collection's batches, or a batch's files
    Ls(ls::Ls),
    /// Create, list and revoke tokens
    Token(token::Token),
    /// Take, list and delete snapshots
    Snapshot(snapshot::Snapshot),
    /// Search a snapshot, without a server
    Scan(scan::Scan),
    /// Load a snapshot into an empty store
    Restore(restore::Restore),
    /// Check a stopped server's journal, rows and files
    Verify(verify::Verify),
    /// Rebuild a damaged journal from what is intact
    Repair(repair::Repair),
    /// Write out the files of a store that has lost everything but its packs
    Salvage(salvage::Salvage),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    exit::code(match Arguments::parse().command {
        Command::Serve(serve) => serve.run(),
        Command::Push(push) => run(push.run()),
        Command::Pull(pull) => run(pull.run()),
        Command::Ls(ls) => run(ls.run()),
        Command::Token(token) => run(token.run()),
        Command::Snapshot(snapshot) => run(snapshot.run()),
        Command::Scan(scan) => run(scan.run()),
        Command::Restore(restore) => run(restore.run()),
        Command::Verify(verify) => run(verify.run()),
        Command::Repair(repair) => run(repair.run()),
        Command::Salvage(salvage) => run(salvage.run()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "batchvault", &mut script);
            output::bytes(&script)
        }
    })
}

fn run(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(command);
    runtime.shutdown_background();
    outcome
}
