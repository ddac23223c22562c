//! CSV that a spreadsheet opens without running or changing anything in it.

/// Without it, Excel reads UTF-8 as the machine's legacy encoding.
pub const BYTE_ORDER_MARK: &str = "\u{feff}";
pub const CONTENT_TYPE: &str = "text/csv; charset=utf-8";

/// Puts an apostrophe before users' text that would be taken for a formula, a number or a date.
pub fn text(cell: &str) -> String {
    let is_read = |first: char| first.is_numeric() || first.is_whitespace() || "=+-@.'＝＋－＠".contains(first);
    if cell.starts_with(is_read) { format!("'{cell}") } else { cell.into() }
}

pub fn write_rows<R: IntoIterator<Item: AsRef<[u8]>>>(output: &mut Vec<u8>, rows: impl IntoIterator<Item = R>) {
    let mut writer = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(output);
    rows.into_iter().try_for_each(|row| writer.write_record(row)).expect("the rows are of one length");
}
