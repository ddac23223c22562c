//! An attribute's value as a search sees it: a number, a time or a text, with its place in the index.

use std::{cmp::Ordering, fmt, str::FromStr, time::Duration};

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde::{Deserialize, Serialize};
use unicode_normalization::{UnicodeNormalization, char::canonical_combining_class};
use utoipa::ToSchema;

use super::{Decimal, Invalid, Time, quoted};

/// A key has this much of a value. Whatever the index finds is checked against the whole value.
const KEY_BYTES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = ValueKind)]
pub enum ValueKind {
    Number,
    Time,
    Text,
}

impl ValueKind {
    pub const ALL: [Self; 3] = [Self::Number, Self::Time, Self::Text];

    fn mark(self) -> char {
        char::from(b'1' + self as u8)
    }

    /// Returns what all its keys start with.
    pub fn key(self) -> SortKey {
        SortKey(self.mark().into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize)]
#[serde(try_from = "String")]
pub enum Moment {
    /// All of it, in the zone that a search names.
    Day(Date),
    Instant(Time),
}

impl Moment {
    /// Takes `2026-03-01`, or RFC 3339.
    pub fn parse(text: &str) -> Option<Self> {
        match text.as_bytes() {
            [_, _, _, _, b'-', _, _, b'-', _, _] => text.parse().ok().map(Self::Day),
            // Exports write the last days of the calendar for "never", and those are beyond a timestamp's range.
            [b'9', b'9', b'9', b'9', b'-', b'1', b'2', b'-', b'3', ..] => {
                Self::parse(&text.replacen("9999", "1999", 1)).map(|_| Self::Instant(Time::MAX))
            }
            [_, _, _, _, b'-', _, _, b'-', ..] => text.parse::<Timestamp>().ok().map(|at| Self::Instant(at.into())),
            _ => None,
        }
    }

    pub fn start(self, zone: &TimeZone) -> Time {
        self.span(zone).0
    }

    /// Returns its first and its last instant.
    pub fn span(self, zone: &TimeZone) -> (Time, Time) {
        let start = |day: Date| day.to_zoned_datetime(zone.clone()).map_or(Time::MAX, |start| start.timestamp().into());
        match self {
            Self::Day(day) => {
                (start(day), day.tomorrow().map_or(Time::MAX, |next| start(next).minus(Duration::from_micros(1))))
            }
            Self::Instant(time) => (time, time),
        }
    }

    /// Two that overlap count as equal.
    pub fn compare(self, other: Self, zone: &TimeZone) -> Ordering {
        if let (Self::Day(ours), Self::Day(theirs)) = (self, other) {
            return ours.cmp(&theirs);
        }
        let (first, last) = self.span(zone);
        let (other_first, other_last) = other.span(zone);
        (first > other_last).cmp(&(last < other_first))
    }
}

/// Takes every form that a [`Time`] does.
impl FromStr for Moment {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let time = text.parse()?;
        Ok(Self::parse(text).unwrap_or(Self::Instant(time)))
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Day(day) => day.fmt(formatter),
            Self::Instant(time) => time.fmt(formatter),
        }
    }
}

impl TryFrom<String> for Moment {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

pub fn time_zone(text: Option<&str>) -> Result<TimeZone, Invalid> {
    let Some(text) = text else { return Ok(TimeZone::UTC) };
    // A URL turns the + of an offset into a space.
    let zone = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(text.replace(' ', "+"));
    zone.map_err(|_| Invalid(format!("{} is not a time zone; write UTC, Asia/Shanghai or +08:00", quoted(text))))
}

/// Phones and word processors put these in the place of the plain ones that people type.
fn plain_punctuation(letter: char) -> char {
    match letter {
        '‘' | '’' | 'ʼ' => '\'',
        '“' | '”' | '„' => '"',
        '\u{2010}'..='\u{2014}' | '−' => '-',
        _ => letter,
    }
}

/// Takes the differences of case, width and typographic quotes and dashes out of a text.
pub fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let mut folded = String::with_capacity(text.len());
    // Nothing combines across a space, and most words take the quick way.
    for word in text.split_inclusive(' ') {
        if word.is_ascii() {
            folded.push_str(word);
        } else {
            // Only the Turkish İ has a lower case of two letters, whose second is its dot.
            let lower = word.nfkc().flat_map(char::to_uppercase).flat_map(|letter| letter.to_lowercase().take(1));
            folded.extend(lower.nfkc().map(plain_punctuation));
        }
    }
    folded.make_ascii_lowercase();
    folded
}

/// Sorts by kind, and then as the values do. It has no NUL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SortKey(String);

impl SortKey {
    /// A plain date sorts as its midnight in UTC.
    pub fn of(text: &str) -> Self {
        let time = || Moment::parse(text).map(|moment| Self::of_time(moment.span(&TimeZone::UTC).0));
        Decimal::parse(text).as_ref().map(Self::of_number).or_else(time).unwrap_or_else(|| Self::of_text(text))
    }

    pub fn of_number(number: &Decimal) -> Self {
        Self(format!("{}{}", ValueKind::Number.mark(), number.sortable(KEY_BYTES)))
    }

    pub fn of_time(time: Time) -> Self {
        Self(format!("{}{:015x}", ValueKind::Time.mark(), time.micros() - Time::MIN.micros()))
    }

    /// It leaves accents out, so the key of a text's start is always the start of the text's key.
    pub fn of_text(text: &str) -> Self {
        let start = &text[..text.floor_char_boundary(8 * KEY_BYTES)];
        let mut key = String::from(ValueKind::Text.mark());
        key.extend(fold(start).nfkd().filter(|letter| *letter != '\0' && canonical_combining_class(*letter) == 0));
        key.truncate(key.floor_char_boundary(KEY_BYTES));
        Self(key)
    }

    pub fn kind(&self) -> ValueKind {
        ValueKind::ALL.into_iter().find(|kind| self.0.starts_with(kind.mark())).unwrap_or(ValueKind::Text)
    }

    pub fn stored(key: &str) -> Self {
        Self(key.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}
