//! Times as people type them in flags, such as `500ms`, `30S` or `1h 30m`.

use std::time::Duration;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// Longer than any real wait, and short enough that no sum of times overflows.
pub(crate) const FOREVER: Duration = DAY.saturating_mul(3650);

/// What `5M` stands for. Scripts rely on both readings.
enum CapitalM {
    Minutes,
    Months,
}

pub(crate) fn server_flag(text: &str) -> Result<Duration, String> {
    parse(text, CapitalM::Minutes, 365 * DAY)
}

pub(crate) fn tool_flag(text: &str) -> Result<Duration, String> {
    parse(text, CapitalM::Months, FOREVER)
}

fn parse(text: &str, capital_m: CapitalM, longest: Duration) -> Result<Duration, String> {
    let text = text.trim();
    let in_lower_case = || humantime::parse_duration(&text.to_lowercase());
    let parsed = match capital_m {
        CapitalM::Minutes => in_lower_case(),
        CapitalM::Months => humantime::parse_duration(text).or_else(|_| in_lower_case()),
    };
    match parsed {
        Ok(time) if time <= longest => Ok(time),
        Ok(_) => Err(format!(
            "the longest time is {}d",
            longest.as_secs() / DAY.as_secs()
        )),
        Err(_) => Err("expected a time with a unit, such as 500ms or 30s".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_server_and_the_tools_read_the_same_times() {
        for (text, millis) in [
            ("0", 0),
            ("500ms", 500),
            ("500MS", 500),
            (" 30S\r\n", 30_000),
            ("1.5s", 1500),
            ("1h 30m", 5_400_000),
            ("1H30M", 5_400_000),
            ("365d", 31_536_000_000),
        ] {
            let expected = Ok(Duration::from_millis(millis));
            assert_eq!(server_flag(text), expected, "{text}");
            assert_eq!(tool_flag(text), expected, "{text}");
        }
        for text in ["", "5", "-1s", "soon", "3651d"] {
            assert!(
                server_flag(text).is_err() && tool_flag(text).is_err(),
                "{text}"
            );
        }
    }

    #[test]
    fn each_keeps_its_capital_m_and_its_limit() {
        assert_eq!(server_flag("2M"), server_flag("2min"));
        assert_eq!(tool_flag("2M"), tool_flag("2months"));
        assert_eq!(server_flag("366d").unwrap_err(), "the longest time is 365d");
        assert_eq!(tool_flag("3650d"), Ok(FOREVER));
    }
}
