//! The rules of `--max-hold`, as people write them.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::glob::Glob;
use crate::table::{HoldRules, MaxHold};
use crate::{duration, limits};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rule {
    pattern: String,
    cap: MaxHold,
}

impl Rule {
    /// A name may have an `=`, and a time may not.
    fn parse(text: &str) -> Result<Self> {
        let (pattern, time) = (text.rsplit_once('='))
            .filter(|(pattern, _)| !pattern.trim().is_empty())
            .context("expected PATTERN=TIME, such as 'jobs:*=10m'")?;
        let time = duration::server_flag(time).map_err(anyhow::Error::msg)?;
        Ok(Self {
            pattern: pattern.trim().into(),
            cap: MaxHold::new(time.as_millis() as u64).context("the shortest time is 1ms")?,
        })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let time = humantime::format_duration(Duration::from_millis(self.cap.get()));
        write!(out, "{}={time}", self.pattern)
    }
}

fn parse(items: &[String]) -> Result<BTreeSet<Rule>> {
    let items = super::flags::listed(items);
    let most = limits::HOLD_RULES;
    ensure!(items.len() <= most, "--max-hold takes at most {most} rules");
    let rule = |item: &String| Rule::parse(item).with_context(|| format!("--max-hold {item:?}"));
    items.iter().map(rule).collect()
}

pub(super) fn rules(items: &[String]) -> Result<HoldRules> {
    let compile = |rule: Rule| {
        let pattern = Glob::typed(rule.pattern.as_bytes()).context("--max-hold")?;
        Ok((pattern, rule.cap))
    };
    let rules: Result<_> = parse(items)?.into_iter().map(compile).collect();
    rules.map(HoldRules::new)
}

/// The same for rules that mean the same, so that members can compare theirs.
pub(super) fn summary(items: &[String]) -> String {
    let rules = parse(items).unwrap_or_default();
    Vec::from_iter(rules.iter().map(Rule::to_string)).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_are_read_as_people_type_them() {
        let items = [" jobs:* = 10M\r\n", "id=7=90s", "", "jobs:*=600s"].map(String::from);
        assert_eq!(summary(&items), "id=7=1m 30s,jobs:*=10m");
    }

    #[test]
    fn a_bad_rule_is_named_with_its_fault() {
        let fault = |items: &[String]| format!("{:#}", rules(items).err().unwrap());
        for (item, expected) in [
            ("jobs:*", "\"jobs:*\": expected PATTERN=TIME"),
            ("=5s", "expected PATTERN=TIME"),
            ("jobs:*=5", "expected a time with a unit"),
            ("jobs:*=0", "the shortest time is 1ms"),
            (&format!("{}=1s", "x".repeat(2000)), "at most 1024 bytes"),
        ] {
            let fault = fault(&[item.into()]);
            assert!(fault.contains(expected), "{fault}");
        }
        let many = Vec::from_iter((0..65).map(|number| format!("{number}=1s")));
        assert_eq!(fault(&many), "--max-hold takes at most 64 rules");
    }
}
