//! The index of an import, as an American and as a German export.

#![no_main]

use std::sync::LazyLock;

use batchvault::{
    cli::import::{Columns, Reading, Spelling, read_table},
    model::Charset,
};
use clap::Parser;
use tempfile::NamedTempFile;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    columns: Columns,
    #[command(flatten)]
    spelling: Spelling,
}

static FLAGS: LazyLock<[Flags; 2]> = LazyLock::new(|| {
    ["", "--decimal-comma --date-order dmy --tz Europe/Berlin --created-column created"].map(|more| {
        Flags::parse_from(format!("import --batch-column batch --file-column file {more}").split_whitespace())
    })
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let index = NamedTempFile::new().unwrap();
    std::fs::write(&index, bytes).unwrap();
    let Flags { columns, spelling } = &FLAGS[bytes.len() % 2];
    let mut reading = Reading::new(columns.clone(), spelling.clone(), Default::default(), Vec::new());
    if read_table(index.path(), Charset::UTF_8, None, &mut reading).is_ok() {
        reading.weigh_hints();
    }
});
