//! Batches: committing a version, reading one, their history, annotations, holds, the trash, and taking things away.

mod alive;
mod annotations;
mod commit;
mod damage;
mod download;
mod heads;
mod history;
mod holds;
mod ids;
mod lives;
mod mutation;
mod prune;
mod purge;
mod read;
mod redact;
mod relocate;
mod removal;
mod trash;
mod turns;

pub use self::{
    alive::{DeadRanges, Span, no_batch},
    annotations::{Annotations, Annotator, ByContent, Derived, Place, Underived},
    commit::{Committed, Committer, Edit, Mode, Screen},
    damage::{Damage, Ownership},
    download::{Download, Downloads, Layout, OpenDownload},
    heads::{Heads, attribute_slot},
    history::{FileVersion, History, VersionFilter, VersionItem},
    holds::{Chosen, Held, HoldInForce, Holds},
    lives::HoldChange,
    mutation::Mutation,
    purge::PurgePreview,
    read::{At, Files, Query, Reader, Reading, Selection, Wanted},
    redact::{Redacted, Redaction, Redactor},
    relocate::{Healing, Move, Relocator, Usage},
    removal::{Deletion, Remover, due_in_trash},
    trash::{Trash, TrashEntry},
    turns::Turn,
};
