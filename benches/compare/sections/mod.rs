//! What is measured, one file a subject.

pub mod backup;
pub mod download;
pub mod huge;
pub mod integration;
pub mod large;
pub mod page;
pub mod previews;
pub mod records;
pub mod scale;
pub mod search;
pub mod secure;
pub mod shared;
pub mod single;
pub mod tools;
pub mod upload;

use crate::{client::Batch, servers::Server};

/// A name, a count and a size.
const SHAPES: [(&str, usize, usize); 2] = [("100 × 100 KB", 100, 100_000), ("1,000 × 4 KB", 1000, 4000)];

/// Stores each file on its own, as a peer must, and returns their paths.
fn put_each(peer: &Server, folder: &str, query: &str, Batch(files): &Batch) -> Vec<String> {
    let paths: Vec<String> = files.iter().map(|(name, _)| format!("{folder}/{name}")).collect();
    peer.load_while(
        16,
        |n| n < files.len(),
        |connection, n| connection.send(&format!("PUT {}{query}", paths[n]), "", &[&files[n].1]),
    );
    paths
}
