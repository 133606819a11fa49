//! Sizes, times, ratios, paths and words as people write them, and back again.

use std::path::PathBuf;
use std::time::Duration;

use super::{LogTo, parse_duration, show_time};
use crate::text;

/// The error completes a sentence whose subject is the value: "is too small".
type Parsed<T> = Result<T, String>;

pub fn size(value: &str, least: u64, most: u64) -> Parsed<u64> {
    // A bare `M` is binary, as it is for df, dd and mount.
    let binary = value.ends_with(|c: char| "kmgtp".contains(c.to_ascii_lowercase()));
    let spelled = if binary { format!("{value}iB") } else { value.to_owned() };
    let bytes =
        spelled.parse::<bytesize::ByteSize>().map_err(|_| "is not a size such as 64MiB, 64M or 1.5 GB")?.0;
    if bytes < least {
        return Err(format!("is too small: the least is {}", show_size(least)));
    }
    if bytes > most {
        return Err(format!("is too large: the most is {}", show_size(most)));
    }
    Ok(bytes)
}

/// A size, which may have `/s` after it.
pub fn rate(value: &str, least: u64, most: u64) -> Parsed<u64> {
    size(value.trim_end_matches("/s"), least, most)
}

/// It uses the largest unit that loses no byte.
pub fn show_size(bytes: u64) -> String {
    for (unit, factor) in [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)] {
        if bytes != 0 && bytes.is_multiple_of(factor) {
            return format!("{}{unit}", bytes / factor);
        }
    }
    format!("{bytes}B")
}

pub fn time(value: &str, least: Duration) -> Parsed<Duration> {
    const CENTURY: Duration = Duration::from_secs(100 * 366 * 24 * 3600);
    let span = parse_duration(value).map_err(|why| why.to_string())?;
    if span < least {
        return Err(format!("is too short: the least is {}", show_time(least)));
    }
    if span > CENTURY {
        return Err("is too long: the most is 100years".into());
    }
    Ok(span)
}

pub fn ratio(value: &str) -> Parsed<f64> {
    let percent = value.strip_suffix('%').map(str::trim_end);
    let number: f64 = percent.unwrap_or(value).parse().map_err(|_| "is not a ratio such as 0.95 or 95%")?;
    let ratio = if percent.is_some() { number / 100.0 } else { number };
    if (0.0..=1.0).contains(&ratio) {
        return Ok(ratio);
    }
    if percent.is_none() && (1.0..=100.0).contains(&number) {
        return Err(format!("is above 1: write {value}%"));
    }
    Err(format!("is not between 0 and {}", text::percent(1.0)))
}

pub fn show_ratio(ratio: f64) -> String {
    ((ratio * 1e9).round() / 1e9).to_string()
}

pub fn flag(value: &str) -> Parsed<bool> {
    match value.to_lowercase().as_str() {
        "" | "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("is neither true nor false".into()),
    }
}

pub fn label(value: &str) -> Parsed<String> {
    if value.is_empty() || value.len() > 255 || value.contains(char::is_control) {
        return Err("is not a name such as apps: use 1 to 255 bytes of text, on one line".into());
    }
    Ok(value.into())
}

pub fn path(value: &str) -> Result<PathBuf, String> {
    match value.chars().next() {
        Some('/') => Ok(PathBuf::from(value).components().collect()),
        Some('~') => Err("starts with ~, which only a shell expands: write the path in full".into()),
        _ => Err("is not an absolute path such as /var/lib/logs".into()),
    }
}

pub fn show_path(path: PathBuf) -> String {
    path.to_string_lossy().into_owned()
}

pub fn paths(value: &str) -> Result<Vec<PathBuf>, String> {
    Ok(optional("auto", value, |value| value.split(':').map(path).collect())?.unwrap_or_default())
}

pub fn show_paths(paths: Vec<PathBuf>) -> String {
    if paths.is_empty() {
        "auto".into()
    } else {
        paths.into_iter().map(show_path).collect::<Vec<_>>().join(":")
    }
}

pub fn log_to(value: &str) -> Result<LogTo, String> {
    if value.eq_ignore_ascii_case("syslog") {
        return Ok(LogTo::Syslog);
    }
    Ok(optional("auto", value, path)?.map_or(LogTo::Auto, LogTo::File))
}

pub fn show_log_to(target: LogTo) -> String {
    match target {
        LogTo::Auto => "auto".into(),
        LogTo::Syslog => "syslog".into(),
        LogTo::File(path) => show_path(path),
    }
}

pub fn show(value: impl ToString) -> String {
    value.to_string()
}

/// `None` for the word `absent` (`none` or `auto`), and otherwise what `parse` makes of the value.
pub fn optional<T>(absent: &str, value: &str, parse: impl FnOnce(&str) -> Parsed<T>) -> Parsed<Option<T>> {
    if value.eq_ignore_ascii_case(absent) {
        return Ok(None);
    }
    parse(value).map(Some).map_err(|why| format!("{why} (or use {absent})"))
}

pub fn show_optional<T>(absent: &str, value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| absent.into(), show)
}

/// Declares an enum whose values are written as words. The first is the default.
macro_rules! words {
    ($(#[$attr:meta])* $name:ident { $first:ident = $first_word:literal $(, $value:ident = $word:literal)* }) => {
        $(#[$attr])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum $name { #[default] $first, $($value),* }

        impl $name {
            pub fn word(self) -> &'static str {
                match self { Self::$first => $first_word, $(Self::$value => $word),* }
            }

            pub(super) fn parse(value: &str) -> Result<Self, String> {
                let all = [Self::$first, $(Self::$value),*];
                let found = all.into_iter().find(|it| it.word().eq_ignore_ascii_case(&value.replace('_', "-")));
                found.ok_or_else(|| format!("is not one of {}", all.map(Self::word).join(", ")))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
                out.write_str(self.word())
            }
        }
    };
}
pub(super) use words;
