//! Instants, and the clock that tells them.

use std::{
    fmt,
    str::FromStr,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::{Duration, SystemTime},
};

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use utoipa::ToSchema;

use super::{Invalid, quoted};

/// How far apart the clocks of two servers are taken to be at most.
const CLOCK_SKEW: Duration = Duration::from_mins(5);

/// An RFC 3339 time with any offset, or a plain date, which means its midnight in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(value_type = String, example = "2026-03-01T09:30:00Z")]
pub struct Time(i64);

impl Time {
    /// The start of the year 1.
    pub const MIN: Self = Self(-62_135_596_800_000_000);
    /// The last whole day that every time zone can show.
    pub const MAX: Self = Self(253_402_128_000_000_000);

    pub fn from_micros(micros: i64) -> Self {
        Self(micros.clamp(Self::MIN.0, Self::MAX.0))
    }

    pub fn from_seconds(seconds: i64) -> Self {
        Self::from_micros(seconds.saturating_mul(1_000_000))
    }

    /// Returns `None` for a time outside the years 1 to 9999.
    pub fn try_from_seconds(seconds: i64) -> Option<Self> {
        Some(Self::from_seconds(seconds)).filter(|time| time.seconds() == seconds)
    }

    pub fn micros(self) -> i64 {
        self.0
    }

    pub fn seconds(self) -> i64 {
        self.0.div_euclid(1_000_000)
    }

    pub fn plus(self, duration: Duration) -> Self {
        Self::from_micros(self.0.saturating_add(duration.as_micros().try_into().unwrap_or(i64::MAX)))
    }

    pub fn minus(self, duration: Duration) -> Self {
        Self::from_micros(self.0.saturating_sub(duration.as_micros().try_into().unwrap_or(i64::MAX)))
    }

    /// Returns how long after `earlier` this is, or zero.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros((self.0 - earlier.0).max(0).cast_unsigned())
    }

    /// Tells whether a wait that began at this time is over. One that has not begun by `now` was dated by a clock
    /// that has since been put back, and counts as over, or it might last for years.
    pub fn has_lasted(self, wait: Duration, now: Self) -> bool {
        self.plus(wait) <= now || self.is_far_ahead_of(now)
    }

    /// Tells whether this is later than any server's clock could show at `now`.
    pub fn is_far_ahead_of(self, now: Self) -> bool {
        self > now.plus(CLOCK_SKEW)
    }

    /// Refuses a range that no time lies in.
    pub fn check_range(since: Option<Self>, until: Option<Self>) -> Result<(), Invalid> {
        match since.zip(until).filter(|(since, until)| since >= until) {
            Some(_) => {
                Err(Invalid("until is exclusive, and must be later than since; for one day, give the next".into()))
            }
            None => Ok(()),
        }
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_microsecond(self.0).expect("MIN and MAX lie within a timestamp's range")
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self::from_micros(timestamp.as_microsecond())
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Timestamp::try_from(time).map_or(Self::MAX, Self::from)
    }
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> Self {
        let distance = Duration::from_micros(time.0.unsigned_abs());
        if time.0 < 0 { Self::UNIX_EPOCH - distance } else { Self::UNIX_EPOCH + distance }
    }
}

impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timestamp().fmt(formatter)
    }
}

impl FromStr for Time {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parsed = match (text.len(), text.rsplit_once(' ')) {
            (10, _) => {
                text.parse::<Date>().and_then(|date| date.to_zoned_datetime(TimeZone::UTC)).map(|day| day.timestamp())
            }
            // A URL turns the + of an offset into a space.
            (_, Some((time, offset))) if time.len() > 10 => format!("{time}+{offset}").parse(),
            _ => text.parse(),
        };
        parsed.map(Self::from).map_err(|_| {
            let forms = "2026-03-04, 2026-03-04T09:30:00Z or 2026-03-04T09:30:00+08:00";
            Invalid(format!("{} is not a time; write {forms}", quoted(text)))
        })
    }
}

super::text_in_json!(Time);

/// The system's time, plus however far it has been advanced. Clones share the offset.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    offset_micros: Arc<AtomicI64>,
}

impl Clock {
    pub fn now(&self) -> Time {
        Time::from_micros(Timestamp::now().as_microsecond() + self.offset_micros.load(Ordering::Relaxed))
    }

    pub fn advance(&self, duration: Duration) {
        self.offset_micros.fetch_add(duration.as_micros() as i64, Ordering::Relaxed);
    }

    pub fn rewind(&self, duration: Duration) {
        self.offset_micros.fetch_sub(duration.as_micros() as i64, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_accepted_form_names_the_same_instant() {
        let forms = ["2026-03-04", "2026-03-04T08:00:00+08:00", "2026-03-04T08:00:00 08:00", "2026-03-04 00:00:00z"];
        for form in forms {
            assert_eq!(form.parse::<Time>().unwrap().to_string(), "2026-03-04T00:00:00Z", "{form}");
        }
    }

    #[test]
    fn an_ambiguous_time_is_refused_with_the_form_to_use() {
        for form in
            ["03/04/2026", "2026-03-04T09:30:00", "2026-03-04 09:30", "1772616600", "2026030409", "2026-02-30", ""]
        {
            assert!(form.parse::<Time>().unwrap_err().0.contains("2026-03-04T09:30:00Z"), "{form}");
        }
    }

    #[test]
    fn the_extremes_can_be_shown() {
        assert_eq!(Time::from_seconds(i64::MIN).to_string(), "0001-01-01T00:00:00Z");
        assert_eq!(Time::MAX.plus(Duration::MAX).to_string(), "9999-12-30T00:00:00Z");
    }
}
