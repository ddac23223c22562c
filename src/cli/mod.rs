//! The command line, one file a subcommand.

mod annotation;
mod audit;
mod backup;
mod client;
mod copy;
mod exit;
mod extract;
mod filters;
mod folder;
mod hold;
mod hooks;
pub mod import;
mod ls;
mod output;
mod pdf;
mod pull;
mod push;
mod remove;
mod repair;
mod restore;
mod role;
mod salvage;
mod scan;
mod scrub;
mod send;
mod serve;
mod session;
mod snapshot;
mod status;
mod token;
mod totals;
mod trash;
mod verify;
mod watch;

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
    /// Store a tree of files by its index in CSV or Excel
    Import(import::Import),
    /// Download a batch into a folder
    Pull(pull::Pull),
    /// Download a batch as one PDF
    Pdf(pdf::Pdf),
    /// List collections or a batch's files, and search a collection
    Ls(ls::Ls),
    /// Count a collection's batches, files and bytes, and add up an attribute
    Totals(totals::Totals),
    /// Copy files from one batch to another
    Cp(copy::Copy),
    /// Move files from one batch to another, in one write
    Mv(copy::Copy),
    /// Move a batch to the trash, or remove some of its files
    Rm(remove::Remove),
    /// List the trash, and restore or erase what is in it
    Trash(trash::Trash),
    /// Set, release and list holds
    Hold(hold::Hold),
    /// Take attributes or annotations out of every version of a batch, or the names of erased files out of the audit trail
    Redact(remove::Redact),
    /// Read, export and verify the audit trail
    Audit(audit::Audit),
    /// Print a collection's changes as they happen
    Watch(watch::Watch),
    /// Get, set and remove what is derived from a file
    Annotation(annotation::Annotation),
    /// List the server's hooks, and run one again
    Hooks(hooks::Hooks),
    /// Create, list, rotate and revoke tokens
    Token(token::Token),
    /// Say what the identity provider's groups may do
    Role(role::Role),
    /// List and end the sessions of the page
    Session(session::Session),
    /// Show how backups, scrubs, erasure, hooks and the disk are doing
    Status(status::Status),
    /// Take a backup now, and list and check those of a repository
    Backup(backup::Backup),
    /// Check the stored files of a running server, and heal them from its backups
    Scrub(scrub::Scrub),
    /// Take, list and delete snapshots
    Snapshot(snapshot::Snapshot),
    /// Search a snapshot, without a server
    Scan(scan::Scan),
    /// Load a backup or a snapshot into an empty store, or one batch of it into the running server
    Restore(restore::Restore),
    /// Check a stopped server's journal, rows and files, or a snapshot
    Verify(verify::Verify),
    /// Rebuild a damaged journal from what is intact
    Repair(repair::Repair),
    /// Write out the files of a store that has lost everything but its packs
    Salvage(salvage::Salvage),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// What the server runs as a child, to decode files
    #[command(hide = true)]
    Decode,
}

pub fn main() -> ExitCode {
    exit::code(match Arguments::parse().command {
        Command::Serve(serve) => serve.run(),
        Command::Push(push) => run(push.run()),
        Command::Pull(pull) => run(pull.run()),
        Command::Pdf(pdf) => run(pdf.run()),
        Command::Import(import) => run(import.run()),
        Command::Totals(totals) => run(totals.run()),
        Command::Ls(ls) => run(ls.run()),
        Command::Cp(copy) => run(copy.run(copy::Source::Keeps)),
        Command::Mv(copy) => run(copy.run(copy::Source::GivesUp)),
        Command::Rm(remove) => run(remove.run()),
        Command::Trash(trash) => run(trash.run()),
        Command::Hold(hold) => run(hold.run()),
        Command::Redact(redact) => run(redact.run()),
        Command::Audit(audit) => run(audit.run()),
        Command::Watch(watch) => run(watch.run()),
        Command::Annotation(annotation) => run(annotation.run()),
        Command::Hooks(hooks) => run(hooks.run()),
        Command::Token(token) => run(token.run()),
        Command::Role(role) => run(role.run()),
        Command::Session(session) => run(session.run()),
        Command::Status(status) => run(status.run()),
        Command::Backup(backup) => run(backup.run()),
        Command::Scrub(scrub) => run(scrub.run()),
        Command::Snapshot(snapshot) => run(snapshot.run()),
        Command::Scan(scan) => run(scan.run()),
        Command::Restore(restore) => run(restore.run()),
        Command::Verify(verify) => run(verify.run()),
        Command::Repair(repair) => run(repair.run()),
        Command::Salvage(salvage) => run(salvage.run()),
        Command::Decode => crate::media::serve_jobs(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "batchvault", &mut script);
            output::bytes(&script)
        }
    })
}

fn run(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = crate::threads::runtime().build()?;
    let outcome = runtime.block_on(command);
    runtime.shutdown_background();
    outcome
}
