//! The words of the archive as types. Each is checked once, at the edge, so inner code cannot hold a bad one.

mod actor;
mod address;
mod annotation;
mod attributes;
mod batch;
mod built_in;
mod change;
mod charset;
mod decimal;
mod declared;
mod digest;
mod event;
mod file;
mod filter;
mod grant;
mod id;
mod incomparable;
pub mod json;
pub mod limits;
mod names;
mod person;
mod policy;
mod portable;
mod precondition;
mod retention;
mod time;
mod value;

pub use actor::{Actor, Origin, Request, Via};
pub use address::Address;
pub use annotation::{Annotation, AnnotationCondition};
pub use attributes::{Attributes, Columns};
pub use batch::{Batch, Counts, Summary, Totals};
pub use built_in::{as_built_in, is_built_in};
pub use change::{ByteRange, Change, FileChange, FileSource};
pub use charset::Charset;
pub use decimal::Decimal;
pub use declared::{AttributeType, Declared, DeclaredAttribute};
pub use digest::Digest;
pub use event::{Action, Detail, Event, Facts, OtherBatch, ReadKind, Record, Redating, Seq};
pub use file::{Blob, File, FileEntry, Location, Media};
pub use filter::{Condition, Keys, Verdict};
pub use grant::{Grant, Permission, Right, Role, Scope};
pub use id::{Epoch, PackId, RandomId, StoreId, TrashId, UploadId};
pub use incomparable::Incomparable;
pub use names::{
    AnnotationKind, BatchId, CollectionName, ColumnName, CounterRow, FileName, GroupName, HoldName, HookName, Reason,
    SnapshotName, TokenName,
};
pub use person::{Person, identity_of, key_of};
pub use policy::{Policy, PolicyChange};
pub use portable::portable_names;
pub use precondition::{Precondition, Tags};
pub use retention::{Hold, Retention, TrashDelay, TrashReason};
pub use time::{Clock, Time};
pub use value::{Moment, SortKey, ValueKind, fold, time_zone};

/// 1, 2, 3… per batch. A number is never used twice, even after a delete.
pub type Version = u64;

/// The store format that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 2;

/// Input that breaks a rule. The text names the value and the right form.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// Users' text inside a message: quoted, escaped and cut short.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(200) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// An error with each cause that it does not already spell out.
pub fn causes(error: &dyn std::error::Error) -> String {
    let sources = std::iter::successors(error.source(), |error| error.source()).map(ToString::to_string);
    sources.fold(error.to_string(), |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") })
}

/// Serialises a wrapper as its text in JSON, and as the value inside it in rows.
macro_rules! text_in_json {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
                if output.is_human_readable() { output.collect_str(self) } else { self.0.serialize(output) }
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                if input.is_human_readable() {
                    String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
                } else {
                    serde::Deserialize::deserialize(input).map(Self)
                }
            }
        }
    };
}
use text_in_json;
