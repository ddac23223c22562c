//! Numbers and dates as a locale spells them, in the one form that a search compares. Nothing is guessed.

use std::net::Ipv4Addr;

use itertools::Itertools;
use jiff::{
    civil::{self, Date},
    fmt::strtime,
    tz::TimeZone,
};

use crate::model::{Moment, quoted, time_zone};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

#[derive(Clone, Default, clap::Args)]
pub struct Spelling {
    /// How to read a date such as 03/04/2026
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,
    /// Read 1.200,50 as a number
    #[arg(long)]
    decimal_comma: bool,
    /// Read 1,200 as a whole number, though its column has no decimals to show that
    #[arg(long, conflicts_with = "decimal_comma")]
    decimal_point: bool,
    /// The zone of times that have no offset, such as Europe/Berlin
    #[arg(long = "tz", value_name = "ZONE", value_parser = |text: &str| time_zone(Some(text)), allow_hyphen_values = true)]
    pub zone: Option<TimeZone>,
}

const AS_TEXT: &str = "or list the column in --text-columns";

/// What a cell shows of how its column is written, or what its reading has taken for granted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hint {
    DecimalPoint,
    DecimalComma,
    /// Such as 1,200.
    CommaForThousands,
    /// Such as 1.200.
    PointBeforeThreeDigits,
    DayFirst,
    MonthFirst,
}

impl Hint {
    pub fn doubt(self, column_shows: impl Fn(Self) -> bool, has_semicolons: bool) -> Option<String> {
        let lacks_point = !column_shows(Self::DecimalPoint);
        let is_doubtful = match self {
            Self::DayFirst | Self::MonthFirst if column_shows(Self::DayFirst) && column_shows(Self::MonthFirst) => {
                return Some("some of its dates begin with the day, and others with the month".into());
            }
            Self::CommaForThousands => lacks_point || column_shows(Self::DecimalComma),
            Self::PointBeforeThreeDigits => column_shows(Self::DecimalComma) || lacks_point && has_semicolons,
            _ => false,
        };
        is_doubtful
            .then(|| format!("the number can be read in two ways; pass --decimal-comma or --decimal-point, {AS_TEXT}"))
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Tells whether it is what Excel prints for a long number, such as 1.23457E+11.
pub fn check_unrounded(text: &str) -> Result<(), String> {
    let is_rounded = text.split_once("E+").or_else(|| text.split_once("e+")).is_some_and(|(mantissa, exponent)| {
        mantissa.split(['.', ',']).all(is_digits) && exponent.parse::<u8>().is_ok_and(|exponent| exponent >= 11)
    });
    if is_rounded { Err(format!("Excel has rounded this number to {text}; export the column as text")) } else { Ok(()) }
}

/// Returns a number without its grouping, and with a point for `mark`.
fn ungrouped(text: &str, mark: char) -> Option<String> {
    // Accounts put a negative amount in brackets, or its sign last.
    let in_accounts = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).or(text.strip_suffix('-'));
    let negative = text.strip_prefix(['-', '−']).or(in_accounts.filter(|amount| amount.contains(mark)));
    let (sign, unsigned) = negative.map_or(("", text), |rest| ("-", rest));
    let (whole, fraction) = unsigned.split_once(mark).map_or((unsigned, None), |(whole, rest)| (whole, Some(rest)));
    let groups = whole.split([',', '.', '\'', '’', '\u{a0}', '\u{202f}']).collect_vec();
    // With plain spaces alone, it is as likely a telephone number.
    let groups = if fraction.is_some() && groups.len() == 1 { whole.split(' ').collect() } else { groups };
    let is_grouped =
        groups[0].len() <= 3 && !groups[0].starts_with('0') && groups[1..].iter().all(|group| group.len() == 3);
    let is_number = groups.iter().copied().chain(fraction).all(is_digits) && (groups.len() == 1 || is_grouped);
    is_number.then(|| {
        format!("{sign}{}{}", groups.concat(), fraction.map(|digits| format!(".{digits}")).unwrap_or_default())
    })
}

impl Spelling {
    /// Any other text stays as it is.
    pub fn plain(&self, text: &str, hint: &mut Option<Hint>) -> Result<String, String> {
        check_unrounded(text)?;
        if text == "TRUE" || text == "FALSE" {
            return Ok(text.to_ascii_lowercase());
        } else if !text.contains(|letter: char| letter.is_ascii_digit()) || text.parse::<Ipv4Addr>().is_ok() {
            return Ok(text.into());
        }
        let typed = self.moment(text, hint).or_else(|| self.number(text, hint));
        typed.or_else(|| with_month_name(text).map(|day| Ok(day.to_string()))).unwrap_or_else(|| Ok(text.into()))
    }

    fn number(&self, text: &str, hint: &mut Option<Hint>) -> Option<Result<String, String>> {
        let [with_point, with_comma] = ['.', ','].map(|mark| ungrouped(text, mark));
        let refusal = |mark, advice| Some(Err(format!("{} has a decimal {mark}; {advice}, {AS_TEXT}", quoted(text))));
        match (with_point, with_comma) {
            (None, None) => None,
            (with_point, with_comma) if with_point == with_comma => with_point.map(Ok),
            (_, Some(number)) if self.decimal_comma => Some(Ok(number)),
            (_, None) if self.decimal_comma => refusal("point", "leave --decimal-comma out"),
            (None, _) => {
                *hint = Some(Hint::DecimalComma);
                refusal("comma", "pass --decimal-comma")
            }
            (Some(number), with_comma) => {
                let assumed = if text.contains(',') { Hint::CommaForThousands } else { Hint::PointBeforeThreeDigits };
                *hint = Some(with_comma.map_or(Hint::DecimalPoint, |_| assumed)).filter(|_| !self.decimal_point);
                Some(Ok(number))
            }
        }
    }

    fn moment(&self, text: &str, hint: &mut Option<Hint>) -> Option<Result<String, String>> {
        if Moment::parse(text).is_some() {
            return Some(Ok(text.replacen(' ', "T", 1)));
        }
        let (day, time) = text.split_once([' ', 'T']).map_or((text, None), |(day, time)| (day, Some(time.trim())));
        if time.is_some_and(|time| !time.starts_with(char::is_numeric) || !time.contains(':')) {
            return None;
        }
        Some(self.date(day, hint)?.and_then(|day| time.map_or(Ok(day.to_string()), |time| self.instant(day, time))))
    }

    fn instant(&self, day: Date, text: &str) -> Result<String, String> {
        let forms = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"].into_iter().cartesian_product(["", " %:z"]);
        let parsed = forms.filter_map(|(time, offset)| strtime::parse(format!("{time}{offset}"), text).ok()).next();
        let time = parsed.as_ref().and_then(|parsed| parsed.to_time().ok());
        let time = time.ok_or_else(|| format!("{} is no time of day; correct it, {AS_TEXT}", quoted(text)))?;
        let zone = match parsed.and_then(|parsed| parsed.offset()).map(TimeZone::fixed).or(self.zone.clone()) {
            Some(zone) => zone,
            // This is how databases export a date.
            None if time == civil::Time::midnight() => return Ok(day.to_string()),
            None => return Err(format!("the time {} has no offset; pass the zone with --tz, {AS_TEXT}", quoted(text))),
        };
        let instant = zone.to_ambiguous_timestamp(day.to_datetime(time)).unambiguous();
        let instant =
            instant.map_err(|_| format!("the clocks changed at {day} {text}; add its offset, such as +01:00"))?;
        Ok(instant.display_with_offset(zone.to_offset(instant)).to_string().replace("+00:00", "Z"))
    }

    fn date(&self, text: &str, hint: &mut Option<Hint>) -> Option<Result<Date, String>> {
        let separator = text.chars().find(|letter| "/.-".contains(*letter))?;
        let parts @ [first, second, third] = text.split(separator).collect_array()?;
        let orders: &[DateOrder] = match [first.len(), second.len(), third.len()] {
            [4, 1..=2, 1..=2] => &[DateOrder::Ymd],
            [1..=2, 1..=2, 4] => &[DateOrder::Dmy, DateOrder::Mdy],
            [1..=2, 1..=2, 2] => &[DateOrder::Dmy, DateOrder::Mdy, DateOrder::Ymd],
            _ => return None,
        };
        parts.into_iter().all(is_digits).then_some(())?;
        let read = |order: &DateOrder| {
            let [year, month, day] = match order {
                DateOrder::Dmy => [third, second, first],
                DateOrder::Mdy => [third, first, second],
                DateOrder::Ymd => parts,
            };
            // Two digits are read as Excel does.
            let century = if year.len() == 4 {
                0
            } else if year < "30" {
                2000
            } else {
                1900
            };
            Date::new(century + year.parse::<i16>().ok()?, month.parse().ok()?, day.parse().ok()?).ok()
        };
        let chosen =
            orders.iter().filter(|order| orders.len() == 1 || self.date_order.is_none_or(|only| only == **order));
        let readings =
            chosen.filter_map(|order| Some((read(order)?, *order))).unique_by(|(date, _)| *date).collect_vec();
        // 1.2.10 is more likely a version, and 12-34-56 a sort code.
        let is_code = text.len() < 8 && self.date_order.is_none() || readings.is_empty();
        if separator != '/' && first.len() < 4 && third.len() < 4 && is_code {
            return None;
        }
        Some(match readings[..] {
            [(date, order)] => {
                let shown = if order == DateOrder::Dmy { Hint::DayFirst } else { Hint::MonthFirst };
                *hint = (order != DateOrder::Ymd && date.day() != date.month()).then_some(shown);
                Ok(date)
            }
            [] => Err(format!("{} is no date in this order; correct it, {AS_TEXT}", quoted(text))),
            _ => Err(format!("{} can be read in several ways; pass --date-order dmy, mdy or ymd", quoted(text))),
        })
    }
}

/// Takes the English names that Excel writes, as in 25-Mar-26.
fn with_month_name(text: &str) -> Option<Date> {
    let read = |form| strtime::parse(form, text).ok()?.to_date().ok().filter(|date| date.year() >= 1000);
    let has_name =
        text.len() <= 20 && text.bytes().filter(u8::is_ascii_alphabetic).count() >= 3 && text.contains([' ', '-']);
    let short = || {
        read("%d-%b-%y").and_then(|day| {
            Date::new(day.year() - if day.year() < 2030 { 0 } else { 100 }, day.month(), day.day()).ok()
        })
    };
    has_name.then(|| {
        ["%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"].into_iter().find_map(read).or_else(short)
    })?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_gives_the_plain_value() {
        let german = Spelling {
            date_order: Some(DateOrder::Dmy),
            decimal_comma: true,
            decimal_point: false,
            zone: time_zone(Some("+01:00")).ok(),
        };
        let none = Spelling::default();
        let cases = [
            (&none, "1,200.50", "1200.50"),
            (&none, "-1,200", "-1200"),
            (&none, "1.200", "1.200"),
            (&none, "007", "007"),
            (&none, "25/04/2026", "2026-04-25"),
            (&none, "2026/3/4", "2026-03-04"),
            (&none, "1.2.10", "1.2.10"),
            (&none, "192.168.100.200", "192.168.100.200"),
            (&none, "12 Main St", "12 Main St"),
            (&none, "25-Mar-26", "2026-03-25"),
            (&none, "(3.50)", "-3.50"),
            (&none, "2026-03-01 00:00:00", "2026-03-01"),
            (&german, "192.168.100.200", "192.168.100.200"),
            (&german, "1.200,50", "1200.50"),
            (&german, "1 200,5", "1200.5"),
            (&german, "3.4.26", "2026-04-03"),
            (&german, "03.04.2026 9:30", "2026-04-03T09:30:00+01:00"),
            (&german, "2026-04-03T09:30:00.000", "2026-04-03T09:30:00+01:00"),
        ];
        for (spelling, text, plain) in cases {
            assert_eq!(spelling.plain(text, &mut None).as_deref(), Ok(plain), "{text}");
        }
    }

    #[test]
    fn what_is_ambiguous_or_lost_is_refused_with_the_remedy() {
        let cases = [
            ("03/04/2026", "--date-order"),
            ("12,5", "--decimal-comma"),
            ("03.04.26", "--date-order"),
            ("03/04/2026 10:00 +01:00", "--date-order"),
            ("2026-03-04 09:30", "--tz"),
            ("2026-02-30", "no date"),
            ("1.23457E+11", "as text"),
        ];
        for (text, remedy) in cases {
            assert!(Spelling::default().plain(text, &mut None).unwrap_err().contains(remedy), "{text}");
        }
    }
}
