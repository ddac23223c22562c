//! Fills an empty store with a snapshot's rows. No server will start on it until that has finished.

use crate::{
    index::{Op, Row},
    vault::{
        Refusal, Result, Vault,
        rows::put,
        store::{Stage, store_row},
    },
};

impl Vault {
    pub async fn begin_load(&self) -> Result<()> {
        if let Some(name) = self.collections_in_keys().await?.first() {
            return Err(Refusal::NotEmpty.because(format!("the store is not empty: it has the collection {name}")));
        }
        self.set_stage(Stage::Restoring).await
    }

    pub async fn load_rows(&self, rows: Vec<Row>) -> Result<()> {
        self.write(rows.into_iter().map(|(key, value)| Op::Put(key, value)).collect()).await.map(drop)
    }

    pub async fn finish_load(&self) -> Result<()> {
        self.set_stage(Stage::Ready).await
    }

    pub(super) async fn set_stage(&self, stage: Stage) -> Result<()> {
        let (key, row) = store_row(self.store, stage);
        self.write(vec![put(key, &row)]).await.map(drop)
    }
}
