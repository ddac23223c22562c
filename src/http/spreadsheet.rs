//! CSV that a spreadsheet opens without running or changing anything in it.

use itertools::Itertools;

/// Without it, Excel reads UTF-8 as the machine's legacy encoding.
pub const BYTE_ORDER_MARK: &str = "\u{feff}";
pub const CONTENT_TYPE: &str = "text/csv; charset=utf-8";

const FORMULA_STARTS: &str = "=+-@＝＋－＠";
const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// Puts an apostrophe before users' text that would be taken for a formula, a number, a date or a truth value.
pub fn text(cell: &str) -> String {
    let lower = cell.to_lowercase();
    let begins_value = |first: char| first.is_numeric() || first.is_whitespace() || ".'(#$€£¥".contains(first);
    let is_date = MONTHS.iter().any(|month| lower.starts_with(month)) && cell.ends_with(char::is_numeric);
    let is_read = cell.starts_with(begins_value) || is_date || lower == "true" || lower == "false";
    let is_formula =
        |part: &str| part.trim_start_matches([' ', '"']).starts_with(|first| FORMULA_STARTS.contains(first));
    let marked = |(position, part)| match is_formula(part) || is_read && position == 0 {
        true => format!("'{part}"),
        false => part.to_owned(),
    };
    // In many countries, a semicolon begins another cell.
    cell.split(';').enumerate().map(marked).join(";")
}

/// Takes JSON other than a string. A number stays one, unless a spreadsheet would round it to its 15 digits.
pub fn json(cell: &str) -> String {
    let is_number = cell.starts_with(|first: char| first == '-' || first.is_ascii_digit());
    let is_exact = cell.bytes().filter(u8::is_ascii_digit).count() <= 15 && !cell.contains(['e', 'E']);
    if is_number && is_exact || matches!(cell, "true" | "false") { cell.into() } else { text(cell) }
}

pub fn write_rows<R: IntoIterator<Item: AsRef<[u8]>>>(output: &mut Vec<u8>, rows: impl IntoIterator<Item = R>) {
    let mut writer = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(output);
    rows.into_iter().try_for_each(|row| writer.write_record(row)).expect("the rows are of one length");
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_would_be_read_as_something_else_is_marked() {
        for cell in ["=1+1", " =1", "007", "MAR1", "Jan-2", "TRUE", "$5", "(100)", "#N/A"] {
            assert_eq!(super::text(cell), format!("'{cell}"));
        }
        for cell in ["", "marek", "front.jpg", "a-b; c"] {
            assert_eq!(super::text(cell), cell);
        }
        assert_eq!(super::text("x;=1+1;"), "x;'=1+1;");
    }
}
