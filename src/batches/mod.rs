//! Batches: committing a version, reading one, their history, and taking things away.

mod alive;
mod commit;
mod damage;
mod download;
mod heads;
mod history;
mod mutation;
mod purge;
mod read;
mod relocate;
mod removal;
mod turns;

pub use self::{
    alive::{DeadRanges, Span, no_batch},
    commit::{Committed, Committer, Edit, Mode},
    damage::{Damage, Ownership},
    download::{Download, Downloads, Layout, OpenDownload},
    heads::{FileScan, Heads, attribute_slot},
    history::{FileVersion, History, VersionFilter, VersionItem},
    mutation::Mutation,
    read::{At, Files, Query, Reader, Reading, Selection, Wanted},
    relocate::{Move, Relocator, Usage},
    removal::Remover,
};
