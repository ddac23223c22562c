//! Exit codes, named for what a script does next.

use std::process::ExitCode;

use super::{client::Refused, output};
use crate::{
    error::{Error, Refusal},
    index, packs,
};

pub const HELP: &str = "Exit codes: 0 done, 1 failed, 2 wrong usage, 3 not found, 4 not allowed, 5 conflict, \
    6 unavailable (try again), 7 damage found";

#[derive(Clone, Copy, PartialEq)]
enum Code {
    Failed = 1,
    Usage,
    NotFound,
    NotAllowed,
    Conflict,
    Unavailable,
    Damage,
}

/// A failure that the command itself has found.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Damage(String),
}

/// Failures that do not stop a command. Each is shown at once, and the exit code says whether any was damage.
#[derive(Default)]
pub struct PartialFailures {
    pub count: u64,
    has_damage: bool,
}

impl PartialFailures {
    pub fn add(&mut self, error: anyhow::Error) {
        output::warn(&error);
        self.count += 1;
        self.has_damage |= error.chain().find_map(classify) == Some(Code::Damage);
    }

    pub fn finish(self, noun: &str, verb: &str) -> anyhow::Result<()> {
        let summary = format!("{} could not be {verb}", output::count(self.count, noun));
        anyhow::ensure!(!self.has_damage, Failure::Damage(summary));
        anyhow::ensure!(self.count == 0, summary);
        Ok(())
    }
}

pub fn code(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if error.is::<output::Unread>() {
        return ExitCode::SUCCESS;
    }
    output::warn(&error);
    ExitCode::from(error.chain().find_map(classify).unwrap_or(Code::Failed) as u8)
}

fn classify(error: &(dyn std::error::Error + 'static)) -> Option<Code> {
    if let Some(failure) = error.downcast_ref::<Failure>() {
        return Some(match failure {
            Failure::Usage(_) => Code::Usage,
            Failure::NotFound(_) => Code::NotFound,
            Failure::Conflict(_) => Code::Conflict,
            Failure::Damage(_) => Code::Damage,
        });
    } else if let Some(Refused { status, code, .. }) = error.downcast_ref() {
        return match status {
            _ if code == "damaged" => Some(Code::Damage),
            404 | 410 => Some(Code::NotFound),
            401 | 403 => Some(Code::NotAllowed),
            409 | 412 => Some(Code::Conflict),
            502..=504 => Some(Code::Unavailable),
            _ => None,
        };
    } else if let Some(packs::Error::Unreadable(_) | packs::Error::Damaged { .. }) = error.downcast_ref() {
        return Some(Code::Damage);
    }
    match (error.downcast_ref(), error.downcast_ref()) {
        (Some(Error::Refused { refusal: Refusal::NoSnapshot | Refusal::NoBackup | Refusal::NoCollection, .. }), _) => {
            Some(Code::NotFound)
        }
        (Some(Error::Refused { refusal: Refusal::WrongKey, .. }), _) => Some(Code::NotAllowed),
        (Some(Error::Packs(packs::Error::Unreadable(_)) | Error::Index(index::Error::Damaged(_))), _) => {
            Some(Code::Damage)
        }
        (_, Some(index::Error::Damaged(_))) => Some(Code::Damage),
        _ => error.is::<reqwest::Error>().then_some(Code::Unavailable),
    }
}
