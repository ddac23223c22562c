//! An index in a workbook, with each cell as its sheet shows it.

use std::io::Cursor;

use anyhow::{Context, bail, ensure};
use calamine::{Data, DataRef, Reader, Sheets, Xlsx};
use itertools::Itertools;

use super::table::{Body, Cell, Rows};

/// Excel keeps 15 digits, so a whole number from here on may have lost some.
const ROUNDED_FROM: f64 = 1e15;
/// The day after 9999-12-31, as Excel counts.
const DAYS: f64 = 2_958_466.0;

/// Tells whether it has found the header.
pub fn read(bytes: &[u8], sheet: Option<&str>, rows: &mut impl Rows) -> anyhow::Result<bool> {
    let advice = "it cannot be read as a workbook; if it has a password, save it without";
    let mut workbook = calamine::open_workbook_auto_from_rs(Cursor::new(bytes)).context(advice)?;
    let names = workbook.sheet_names();
    let is_chosen =
        |name: &&String| sheet.is_none_or(|sheet| name.trim().to_lowercase() == sheet.trim().to_lowercase());
    let all = || names.iter().map(|name| format!("{name:?}")).join(", ");
    ensure!(names.iter().any(|name| is_chosen(&name)), "it has no such sheet, but {}", all());
    let mut has_header = false;
    for name in names.iter().filter(is_chosen) {
        let mut body = Body::new(&mut *rows, false);
        read_sheet(&mut workbook, name, |number, cells| {
            let is_second_index = has_header && body.rows.is_header(cells);
            ensure!(!is_second_index, "several sheets have these columns; choose one of {} with --sheet", all());
            body.push(number, cells)
        })?;
        has_header |= body.has_begun();
    }
    Ok(has_header)
}

fn read_sheet(
    workbook: &mut Sheets<Cursor<&[u8]>>,
    name: &str,
    mut visit: impl FnMut(u32, &[Cell]) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let Sheets::Xlsx(workbook) = workbook else {
        let range = workbook.worksheet_range(name)?;
        let mut numbered = (range.start().map_or(0, |(row, _)| row) + 1..).zip(range.rows());
        return numbered
            .try_for_each(|(number, row)| visit(number, &row.iter().map(|data| cell(data.clone(), "")).collect_vec()));
    };
    // A million rows would not fit in memory as a range.
    let mut reader = workbook.worksheet_cells_reader(name)?;
    let mut number = 0;
    let mut cells = Vec::new();
    let mut has_empty_cell = false;
    while let Some((found, style)) = reader.next_cell_with_style_id()? {
        let (row, column) = found.get_position();
        if row != number {
            visit(std::mem::replace(&mut number, row).saturating_add(1), &std::mem::take(&mut cells))?;
        }
        has_empty_cell |= *found.get_value() == DataRef::Empty;
        let format = reader.styles().get(style).and_then(|style| style.number_format.as_ref());
        let cell = cell(found.get_value().clone().into(), format.map_or("", |format| &format.format_code));
        if !cell.is_blank() {
            cells.resize(cells.len().max(column.min(u16::MAX.into()) as usize), Cell::Written(String::new()));
            cells.push(cell);
        }
    }
    drop(reader);
    visit(number.saturating_add(1), &cells)?;
    if has_empty_cell { check_calculated(workbook, name) } else { Ok(()) }
}

/// Programs other than Excel often write a formula without its result, and that reads as an empty cell.
fn check_calculated(workbook: &mut Xlsx<Cursor<&[u8]>>, name: &str) -> anyhow::Result<()> {
    let mut reader = workbook.worksheet_cells_reader(name)?;
    while let Some(cell) = reader.next_cell_with_formula()? {
        if cell.value == DataRef::Empty && cell.formula.is_some_and(|formula| !formula.is_empty()) {
            let [row, column] = <[u32; 2]>::from(cell.pos).map(|position| position.saturating_add(1));
            bail!("row {row}, column {column} of {name:?} has a formula without its result; open and save it in Excel");
        }
    }
    Ok(())
}

fn cell(data: Data, format: &str) -> Cell {
    match data {
        Data::Empty => Cell::Written(String::new()),
        Data::String(text) | Data::DateTimeIso(text) | Data::DurationIso(text) => Cell::Written(text),
        Data::Bool(truth) => Cell::Written(truth.to_string()),
        Data::Int(number) => number_cell(number as f64, format),
        Data::Float(number) => number_cell(number, format),
        Data::DateTime(time) if !(0.0..DAYS).contains(&time.as_f64()) => {
            Cell::Bad("it is no date that Excel can show".into())
        }
        Data::DateTime(time) if time.is_duration() || time.as_f64() < 1.0 => {
            let seconds = (time.as_f64() * 86_400.0).round() as i64;
            Cell::Written(format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60))
        }
        Data::DateTime(time) => {
            let (year, month, day, hour, minute, second, millis) = time.to_ymd_hms_milli();
            let date = format!("{year:04}-{month:02}-{day:02}");
            let is_day = time.as_f64().fract() == 0.0 && !format.contains(':');
            Cell::Written(if is_day { date } else { format!("{date}T{hour:02}:{minute:02}:{second:02}.{millis:03}") })
        }
        Data::Error(error) => Cell::Bad(format!("it holds the error {error}")),
    }
}

/// A format such as `000` or `0.00` adds the zeros that the sheet shows. No digit is rounded away.
fn number_cell(number: f64, format: &str) -> Cell {
    if number.abs() >= ROUNDED_FROM {
        return Cell::Bad(format!("Excel has kept only 15 digits of {number}; export this column as text"));
    }
    let shown: f64 = format!("{number:.14e}").parse().unwrap_or(number);
    let digits = shown.abs().to_string();
    let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
    if let Some(code) = in_mask(whole, format).filter(|_| fraction.is_empty() && shown >= 0.0) {
        return Cell::Number(code);
    }
    let zeros = |text: &str| text.bytes().take_while(|byte| *byte == b'0').count();
    let places = format.split_once("0.").filter(|_| !format.contains(['%', 'E'])).map_or(0, |(_, rest)| zeros(rest));
    let sign = if shown < 0.0 { "-" } else { "" };
    let point = if fraction.is_empty() && places == 0 { "" } else { "." };
    Cell::Number(format!("{sign}{whole}{point}{fraction:0<places$}"))
}

/// Spells a whole number in a format for codes, such as `000`, `"CL-"000` or `00000-0000`.
fn in_mask(digits: &str, format: &str) -> Option<String> {
    let mut mask = Vec::new();
    let mut letters = format.chars();
    while let Some(letter) = letters.next().filter(|letter| *letter != ';') {
        match letter {
            '0' => mask.push(None),
            '"' => mask.extend(letters.by_ref().take_while(|letter| *letter != '"').map(Some)),
            '\\' => mask.push(Some(letters.next()?)),
            '_' | '*' => _ = letters.next(),
            '.' | ',' | '#' | '?' | '%' | 'E' | '[' | '@' => return None,
            literal => mask.push(Some(literal)),
        }
    }
    let width = Some(mask.iter().filter(|place| place.is_none()).count()).filter(|width| *width > 1)?;
    let padded = format!("{digits:0>width$}");
    let (first, others) = padded.split_at(padded.len() - width + 1);
    let mut places = [first.to_owned()].into_iter().chain(others.chars().map(String::from));
    mask.into_iter().map(|literal| literal.map(String::from).or_else(|| places.next())).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_number_keeps_what_its_format_adds() {
        let cases = [
            (7.0, r#""CL-"000"#, "CL-007"),
            (1234.0, "000;@", "1234"),
            (12_345_678.0, r"00000\-0000", "01234-5678"),
            (1200.5, "#,##0.00_ ", "1200.50"),
            (0.1 + 0.2, "General", "0.3"),
            (-1.239, "0.00", "-1.239"),
        ];
        for (number, format, text) in cases {
            assert_eq!(super::number_cell(number, format).text(), Ok(text));
        }
    }
}
