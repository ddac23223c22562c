//! `batchvault trash`.

use bytesize::ByteSize;
use itertools::Itertools;
use reqwest::Method;
use serde_json::json;

use super::{
    client::{Client, Place, Server, parameter},
    exit::Failure,
    output::{Format, to_the_second},
};
use crate::{
    batches::TrashEntry,
    http::urls,
    model::{BatchId, TrashId},
};

#[derive(clap::Args)]
pub struct Trash {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the entries, newest first
    #[command(alias = "ls")]
    List {
        #[arg(value_name = "COLLECTION[/BATCH]")]
        place: Place,
    },
    /// Bring a batch back, with all its versions
    Restore(Entry),
    /// Erase an entry now
    Erase(Entry),
}

#[derive(clap::Args)]
struct Entry {
    #[arg(value_name = "COLLECTION[/BATCH]")]
    place: Place,
    /// The entry, unless the batch has only one
    id: Option<TrashId>,
}

fn list_url(Place { collection, batch }: &Place) -> String {
    format!("{}/trash?{}", urls::collection(collection), parameter("batch", batch.as_ref().map(BatchId::as_str)))
}

impl Entry {
    async fn find(&self, client: &Client) -> anyhow::Result<TrashId> {
        if let Some(id) = self.id.filter(|_| self.place.batch.is_none()) {
            return Ok(id);
        }
        let batch = self.place.batch()?;
        let mut ids = Vec::new();
        let collect = |_: &_, entry: TrashEntry| {
            ids.extend(Some(entry.id).filter(|id| self.id.is_none_or(|wanted| wanted == *id)));
            Ok(())
        };
        client.each(&list_url(&self.place), collect).await?;
        match ids[..] {
            [id] => Ok(id),
            [] => Err(Failure::NotFound(format!("the trash has no such entry of {batch}")).into()),
            _ => Err(Failure::Usage(format!(
                "the trash has {batch} {} times; add one of {}",
                ids.len(),
                ids.iter().join(", ")
            ))
            .into()),
        }
    }

    fn url(&self, id: TrashId) -> String {
        format!("{}/trash/{id}", urls::collection(&self.place.collection))
    }
}

impl Trash {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.server.client()?;
        let format = self.format;
        match self.action {
            Action::List { place } => {
                let print = |json: &_, TrashEntry { id, batch, deleted_at, erase_at, size, .. }| {
                    let until = erase_at.map_or("on hold".into(), |time| format!("until {}", to_the_second(time)));
                    let size = ByteSize(size).to_string();
                    format.print(
                        &json,
                        format_args!(
                            "{id}  {}  {until:<26}  {size:>10}  {}",
                            to_the_second(deleted_at),
                            batch.as_str()
                        ),
                    )
                };
                client.each(&list_url(&place), print).await
            }
            Action::Restore(entry) => {
                let url = entry.url(entry.find(&client).await?) + "/restore";
                format.print_version(client.write(Method::POST, &url, None::<&()>).await?, "restored").await
            }
            Action::Erase(entry) => {
                let id = entry.find(&client).await?;
                client.delete(&entry.url(id)).await?;
                format.print(&json!({"erased": id}), format_args!("erased {id}"))
            }
        }
    }
}
