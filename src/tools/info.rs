//! What a server's `INFO` says, whether it is Leasehold, Redis or Valkey.

use redis::InfoDict;

use crate::escape::escape;

pub(crate) struct Info(InfoDict);

impl Info {
    pub(crate) fn new(text: &[u8]) -> Self {
        Self(InfoDict::new(&String::from_utf8_lossy(text)))
    }

    /// Safe to print. Empty if there is no such field.
    pub(crate) fn text(&self, name: &str) -> String {
        escape(self.0.get::<String>(name).unwrap_or_default().as_bytes())
    }

    /// Zero if there is no such field.
    pub(crate) fn count(&self, name: &str) -> u64 {
        self.0.get(name).unwrap_or_default()
    }

    /// One part of a field such as `db0:keys=2,expires=1`.
    pub(crate) fn part(&self, name: &str, part: &str) -> Option<String> {
        let text = self.text(name);
        let mut pairs = text.split(',').filter_map(|pair| pair.split_once('='));
        Some(pairs.find(|(name, _)| *name == part)?.1.into())
    }

    pub(crate) fn is_leasehold(&self) -> bool {
        self.0.contains_key(&"leasehold_version")
    }

    /// `standalone`, `cluster` or `sentinel`. Valkey has its own name for the field.
    pub(crate) fn mode(&self) -> String {
        self.text("redis_mode") + &self.text("server_mode")
    }

    /// Such as `Valkey 9.1.0`. Redis comes last, because the others give a Redis version too.
    pub(crate) fn product(&self) -> String {
        let named = ["Leasehold", "Valkey", "Redis"].iter().find_map(|name| {
            let version = self.text(&format!("{}_version", name.to_lowercase()));
            (!version.is_empty()).then(|| format!("{name} {version}"))
        });
        let product = named.unwrap_or_else(|| "an unknown server".into());
        match self.mode().as_str() {
            "sentinel" => format!("a sentinel of {product}"),
            _ => product,
        }
    }

    /// The numbers of the databases that have keys, in order.
    pub(crate) fn databases(&self) -> Vec<u32> {
        let number = |name: &String| name.strip_prefix("db")?.parse().ok();
        let mut numbers = Vec::from_iter(self.0.keys().filter_map(number));
        numbers.sort_unstable();
        numbers
    }

    /// In all databases.
    pub(crate) fn key_count(&self) -> u64 {
        let keys_in = |db| self.part(&format!("db{db}"), "keys")?.parse().ok();
        let counts = self.databases().into_iter().filter_map(keys_in);
        counts.fold(0, u64::saturating_add)
    }

    /// The commands that have run, such as `get` or `client|list`, and how often.
    pub(crate) fn calls(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.keys().filter_map(|name| {
            let command = name.strip_prefix("cmdstat_")?;
            let calls = self.part(name, "calls")?.parse().ok()?;
            (calls > 0).then_some((command, calls))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_the_product_the_databases_and_the_calls() {
        let info = Info::new(include_bytes!("../../fuzz/seeds/server_info/valkey"));
        assert_eq!(info.product(), "Valkey 9.1.0");
        assert_eq!(info.mode(), "standalone");
        assert_eq!((info.databases(), info.key_count()), (vec![3, 20], 3));
        assert_eq!(Vec::from_iter(info.calls()), [("client|list", 7)]);
        assert_eq!((info.count("evicted_keys"), info.count("absent")), (12, 0));
    }

    #[test]
    fn a_strange_server_cannot_write_to_the_terminal() {
        assert_eq!(Info::new(b"\xff").product(), "an unknown server");
        let product = Info::new(b"redis_version:\x1b[2J").product();
        assert_eq!(product, r"Redis \u{1b}[2J");
    }
}
