//! A length of time as people type it.

use std::time::Duration;

/// A bare number is seconds.
pub fn parse(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let seconds_each = match &text[number.len()..] {
        "ms" | "msec" | "millisecond" | "milliseconds" => Some(0.001),
        "" | "s" | "sec" | "secs" | "second" | "seconds" => Some(1.0),
        "m" | "min" | "mins" | "minute" | "minutes" => Some(60.0),
        "h" | "hr" | "hour" | "hours" => Some(3600.0),
        _ => None,
    };
    let seconds = number.trim_end().parse::<f64>().ok().zip(seconds_each).map(|(n, each)| n * each);
    let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|it| !it.is_zero()).ok_or("give a time above zero, such as 500ms, 30s or 1.5m")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_read_as_people_type_them() {
        for (text, millis) in [("2", 2000), ("250ms", 250), (" 1.5 S ", 1500), ("2min", 120_000)] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "s", "0", "-1s", "nan", "inf", "1e99", "1m30s", "1,5s", "3 days", "1é"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
