//! Dates and timestamps, counted from 2000-01-01 as in Postgres.
//!
//! Invariant: only spellings that mean the same under every `DateStyle` are read. A named zone is looked up in this
//! machine's time zone database, which must be as recent as the shards'.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, TimeZone};

const SECOND: i64 = 1_000_000;
const HOUR: i64 = 3600 * SECOND;
const DAY: i64 = 24 * HOUR;
const EPOCH: Date = Date::constant(2000, 1, 1);
/// Postgres's range of dates, which starts at 4714-11-24 BC, the first Julian day.
const DATES: std::ops::Range<i32> = -2_451_545..2_145_031_949;
const TIMESTAMPS: std::ops::Range<i64> = -2_451_545 * DAY..106_751_983 * DAY;
/// 1970 to 2037. Builds of the time zone database disagree outside these years.
const TRUSTED_ZONE_RULES: std::ops::Range<i64> = -10_957 * DAY..13_880 * DAY;

/// The session's settings that decide what a timestamp's text means. The default knows no zone.
#[derive(Clone, Debug, Default)]
pub struct TimeSettings {
    zone: Option<Zone>,
}

#[derive(Clone, Debug)]
enum Zone {
    /// Microseconds east of Greenwich.
    Fixed(i64),
    Named(TimeZone),
}

impl TimeSettings {
    /// `time_zone` is the `TimeZone` setting that Postgres reports.
    pub fn new(time_zone: &str) -> Self {
        let zone = if matches!(time_zone.strip_prefix("Etc/").unwrap_or(time_zone), "UTC" | "GMT") {
            Some(Zone::Fixed(0))
        } else if time_zone.contains('/') && !time_zone.starts_with("right/") {
            TimeZone::get(time_zone).ok().map(Zone::Named)
        } else {
            posix_offset(time_zone).map(Zone::Fixed)
        };
        Self { zone }
    }

    fn offset_at(&self, local: i64) -> Option<i64> {
        let zone = match self.zone.as_ref()? {
            Zone::Fixed(offset) => return Some(*offset),
            Zone::Named(zone) => TRUSTED_ZONE_RULES.contains(&local).then_some(zone)?,
        };
        let [before, offset, after] = [local - HOUR, local, local + HOUR].map(|local| {
            let local = DateTime::from(EPOCH).checked_add(SignedDuration::from_micros(local)).ok()?;
            match zone.to_ambiguous_timestamp(local).offset() {
                AmbiguousOffset::Unambiguous { offset } => Some(i64::from(offset.seconds()) * SECOND),
                _ => None,
            }
        });
        offset.filter(|_| before == offset && after == offset)
    }
}

/// The offset of a POSIX zone such as `<+05:30>-05:30` or `UTC+3`, whose sign counts westward.
fn posix_offset(zone: &str) -> Option<i64> {
    let offset = match zone.strip_prefix('<') {
        Some(bracketed) => bracketed.split_once('>')?.1,
        None => zone.trim_start_matches(|letter: char| letter.is_ascii_alphabetic()),
    };
    let mut text = DateScanner(offset);
    let east = text.eat("-");
    if !east {
        text.eat("+");
    }
    let hours = text.number(1..=2, 24)?;
    let size = hours * HOUR + text.minutes_and_seconds()?;
    text.0.is_empty().then_some(if east { size } else { -size })
}

pub fn parse_date(text: &str) -> Option<i32> {
    match infinity(text) {
        Some(micros) => Some(date_of(micros)),
        None => i32::try_from(DateFields::parse(text)?.days).ok().filter(|days| DATES.contains(days)),
    }
}

/// As in Postgres, a time zone offset in the text is read and ignored.
pub fn parse_timestamp(text: &str) -> Option<i64> {
    infinity(text).or_else(|| finite(DateFields::parse(text)?.local()?))
}

pub fn parse_timestamptz(text: &str, settings: &TimeSettings) -> Option<i64> {
    infinity(text).or_else(|| {
        let fields = DateFields::parse(text)?;
        let local = fields.local()?;
        finite(local.checked_sub(fields.offset.or_else(|| settings.offset_at(local))?)?)
    })
}

pub fn date_text(days: i32) -> String {
    match days {
        i32::MIN => "-infinity".into(),
        i32::MAX => "infinity".into(),
        _ => moment_text(days.into(), ""),
    }
}

pub fn timestamp_text(micros: i64, zone: &str) -> String {
    if matches!(micros, i64::MIN | i64::MAX) {
        return date_text(date_of(micros));
    }
    let time = jiff::civil::Time::MIN + SignedDuration::from_micros(micros.rem_euclid(DAY));
    moment_text(micros.div_euclid(DAY), &format!(" {time}{zone}"))
}

/// Formats a date followed by `time`. The calendar repeats every 400 years, which covers the years outside jiff's
/// range.
fn moment_text(days: i64, time: &str) -> String {
    const CYCLE: i64 = 146_097;
    let date = EPOCH + SignedDuration::from_hours(24 * days.rem_euclid(CYCLE));
    let year = i64::from(date.year()) + 400 * days.div_euclid(CYCLE);
    let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
    format!("{year:04}-{:02}-{:02}{time}{era}", date.month(), date.day())
}

pub fn checked_date(days: i32) -> Option<i32> {
    (matches!(days, i32::MIN | i32::MAX) || DATES.contains(&days)).then_some(days)
}

pub fn checked_timestamp(micros: i64) -> Option<i64> {
    (matches!(micros, i64::MIN | i64::MAX) || TIMESTAMPS.contains(&micros)).then_some(micros)
}

pub fn midnight_of(days: i32) -> Option<i64> {
    match days {
        i32::MIN => Some(i64::MIN),
        i32::MAX => Some(i64::MAX),
        _ => finite(i64::from(days).checked_mul(DAY)?),
    }
}

pub fn date_of(micros: i64) -> i32 {
    match micros {
        i64::MIN => i32::MIN,
        i64::MAX => i32::MAX,
        _ => micros.div_euclid(DAY) as i32,
    }
}

/// Rounds to `precision` digits of a second. As in Postgres, halves round away from 2000-01-01, so downward before that
/// date.
pub fn round(micros: i64, precision: i32) -> Option<i64> {
    if matches!(micros, i64::MIN | i64::MAX) {
        return Some(micros);
    }
    let unit = 10i64.pow(6u32.checked_sub(precision.try_into().ok()?)?);
    finite((finite(micros)?.abs() + unit / 2) / unit * unit * micros.signum())
}

fn finite(micros: i64) -> Option<i64> {
    TIMESTAMPS.contains(&micros).then_some(micros)
}

fn infinity(text: &str) -> Option<i64> {
    let (word, value) = text.strip_prefix('-').map_or((text, i64::MAX), |word| (word, i64::MIN));
    word.eq_ignore_ascii_case("infinity").then_some(value)
}

/// `YYYY-MM-DD[ HH:MM[:SS[.F]]][ offset][ BC]`
struct DateFields {
    days: i64,
    time: i64,
    offset: Option<i64>,
}

impl DateFields {
    fn parse(text: &str) -> Option<Self> {
        let (text, before_christ) = text.strip_suffix(" BC").map_or((text, false), |text| (text, true));
        let mut text = DateScanner(text);
        let year = text.number(4..=7, i64::MAX).filter(|year| *year > 0)?;
        let month = text.eat("-").then(|| text.number(2..=2, 12))??;
        let day = text.eat("-").then(|| text.number(2..=2, 31))??;
        let days = days_since_epoch(if before_christ { 1 - year } else { year }, month, day)?;

        let (mut time, mut offset) = (0, None);
        if text.0.starts_with(" +") || text.0.starts_with(" -") {
            offset = Some(text.offset()?);
        } else if text.eat("T") || text.eat(" ") {
            time = text.time()?;
            if !text.0.is_empty() {
                offset = Some(text.offset()?);
            }
        }
        text.0.is_empty().then_some(Self { days, time, offset })
    }

    fn local(&self) -> Option<i64> {
        finite(self.days.checked_mul(DAY)?.checked_add(self.time)?)
    }
}

/// jiff stops at the year 9999, but the calendar repeats every 400 years.
fn days_since_epoch(year: i64, month: i64, day: i64) -> Option<i64> {
    let date = Date::new(2000 + year.rem_euclid(400) as i16, month as i8, day as i8).ok()?;
    Some(date.duration_since(EPOCH).as_hours() / 24 + (year - 2000).div_euclid(400) * 146_097)
}

struct DateScanner<'a>(&'a str);

impl DateScanner<'_> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.0.strip_prefix(prefix).map(|rest| self.0 = rest).is_some()
    }

    fn number(&mut self, width: std::ops::RangeInclusive<usize>, max: i64) -> Option<i64> {
        let length = self.0.bytes().take(*width.end()).take_while(u8::is_ascii_digit).count();
        let (digits, rest) = self.0.split_at(length);
        self.0 = rest;
        digits.parse().ok().filter(|value| width.contains(&length) && *value <= max)
    }

    fn time(&mut self) -> Option<i64> {
        let hours = self.number(2..=2, 23)?;
        let minutes = self.eat(":").then(|| self.number(2..=2, 59))??;
        let seconds = if self.eat(":") { self.number(2..=2, 59)? * SECOND + self.fraction()? } else { 0 };
        Some(hours * HOUR + minutes * 60 * SECOND + seconds)
    }

    /// Parses the fraction of a second as a double, because Postgres does, and that decides which way a seventh digit
    /// of 5 rounds.
    fn fraction(&mut self) -> Option<i64> {
        let start = self.0;
        if !self.eat(".") {
            return Some(0);
        }
        self.number(1..=18, i64::MAX)?;
        let fraction: f64 = start[..start.len() - self.0.len()].parse().ok()?;
        Some((fraction * SECOND as f64).round_ties_even() as i64)
    }

    fn offset(&mut self) -> Option<i64> {
        self.eat(" ");
        if self.eat("Z") {
            return Some(0);
        }
        let sign = if self.eat("+") { 1 } else { self.eat("-").then_some(-1)? };
        let hours = self.number(2..=2, 15)?;
        let rest = match self.0.starts_with(|next: char| next.is_ascii_digit()) {
            true => self.number(2..=2, 59)? * 60 * SECOND,
            false => self.minutes_and_seconds()?,
        };
        Some(sign * (hours * HOUR + rest))
    }

    /// `[:MM[:SS]]`
    fn minutes_and_seconds(&mut self) -> Option<i64> {
        let mut part = |unit| if self.eat(":") { Some(self.number(2..=2, 59)? * unit) } else { Some(0) };
        Some(part(60 * SECOND)? + part(SECOND)?)
    }
}
