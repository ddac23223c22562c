//! Gates: commands that see each file of a commit before it is stored.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::program::{Exit, Failure, Program, Subject, one_line};
use crate::{
    batches::{Edit, Screen},
    blobs::Staging,
    error::{Error, Refusal, Result},
    log::Log,
    model::{Action, Clock, Event, FileName, HookName, Origin, Time},
    packs::FileSlice,
};

pub struct Gates {
    pub(super) programs: Vec<Arc<Program>>,
    clock: Clock,
    log: Log,
    pub(super) failures: Mutex<HashMap<HookName, Failures>>,
}

/// Those of one gate on this server.
#[derive(Clone, Default)]
pub struct Failures {
    pub count: u64,
    pub last: Option<(Time, String)>,
}

/// Why a file may not pass.
enum Objection {
    /// With the gate's own words.
    Refused(String),
    /// With what only the operator is told.
    Broken(String),
    Fault(Error),
}

#[async_trait]
impl Screen for Gates {
    async fn check(&self, origin: &Origin, edit: &Edit, Staging { files, draft, .. }: &mut Staging) -> Result<()> {
        for gate in self.programs.iter().filter(|gate| gate.hook.covers(&edit.collection)) {
            let mut inputs = Vec::new();
            for (name, staged) in files.iter().filter(|(_, staged)| gate.takes(staged.content_type)) {
                inputs.push((name.clone(), draft.read(&staged.blob).await?));
            }
            let files = &*files;
            let judge = |(name, input): (FileName, FileSlice)| async move {
                let staged = &files[&name];
                let subject = Subject {
                    collection: &edit.collection,
                    batch: edit.batch.as_ref(),
                    name: &name,
                    content_type: staged.content_type,
                    blob: staged.blob,
                };
                // A request that waits keeps its connection, which other collections need too.
                let judged = match timeout(gate.timeout, gate.slot()).await {
                    Ok(slot) => verdict(slot.run(&subject, input.pieces().err_into()).await),
                    Err(_) => Err(Objection::Broken(format!("it was busy with other files for {:?}", gate.timeout))),
                };
                judged.map_err(|objection| (name.clone(), objection))
            };
            let judging = stream::iter(inputs).map(judge).buffer_unordered(gate.hook.concurrency);
            if let Err((name, objection)) = judging.try_collect::<()>().await {
                return Err(self.refuse(origin, edit, (&gate.hook.name, &name), objection).await?);
            }
        }
        Ok(())
    }
}

impl Gates {
    pub fn new(programs: Vec<Arc<Program>>, clock: Clock, log: Log) -> Self {
        Self { programs, clock, log, failures: Mutex::default() }
    }

    /// Logs a refusal, and returns it. What a gate prints may be of the file's content, so that stays out of the log.
    async fn refuse(
        &self,
        origin: &Origin,
        edit: &Edit,
        (gate, name): (&HookName, &FileName),
        objection: Objection,
    ) -> Result<Error> {
        let now = self.clock.now();
        let mut event = Event::new(Action::Refused, &origin.actor, now)
            // Only a name under a batch can be redacted.
            .naming(edit.batch.as_ref().map(|_| name))
            .with(|facts| facts.hook = Some(gate.clone()));
        event.record.batch = edit.batch.clone();
        let refusal = match objection {
            Objection::Fault(fault) => return Err(fault),
            Objection::Refused(words) if words.is_empty() => {
                Refusal::Rejected.because(format!("the gate {gate} refused {name}"))
            }
            Objection::Refused(words) => Refusal::Rejected.because(format!("the gate {gate} refused {name}: {words}")),
            Objection::Broken(cause) => {
                tracing::error!(
                    gate = gate.as_str(),
                    "a gate failed, so an upload was refused; GET /v1/hooks has the cause"
                );
                let mut of_all = self.failures.lock();
                let failures = of_all.entry(gate.clone()).or_default();
                *failures = Failures { count: failures.count + 1, last: Some((now, cause)) };
                event = event.saying("the gate failed");
                Refusal::GateFailed.because(format!("the gate {gate} could not check {name}, so nothing was stored"))
            }
        };
        self.log.append(&edit.collection, [event]).await.map(|()| refusal)
    }
}

fn verdict(ran: std::result::Result<Exit, Failure>) -> std::result::Result<(), Objection> {
    match ran {
        Ok(Exit { status, .. }) if status.success() => Ok(()),
        Ok(Exit { status, output, .. }) if status.code() == Some(1) => Err(Objection::Refused(one_line(&output))),
        Ok(Exit { status, output, errors }) => {
            let words = one_line(&[output, errors].join(&b'\n'));
            Err(Objection::Broken(format!("it ended with {status}. {words}").trim().into()))
        }
        Err(Failure::Input(fault)) => Err(Objection::Fault(fault)),
        Err(failure) => Err(Objection::Broken(failure.to_string())),
    }
}
