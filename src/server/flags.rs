//! The server's flags.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use clap::builder::{ArgPredicate, BoolishValueParser, NonEmptyStringValueParser};
use clap::{Args, ValueEnum, value_parser};

use super::member::MemberFlags;
use crate::commands::{KeyspaceEvents, member_address};
use crate::glob::Glob;
use crate::net::Proxies;
use crate::table::Watchlist;
use crate::{duration, limits};

#[derive(Args, Clone)]
pub(crate) struct Flags {
    /// The address to listen on. Any but loopback needs a password, users, client certificates or
    /// --allow-no-password
    #[arg(long, env = "LEASEHOLD_BIND", value_name = "ADDR", default_value = "127.0.0.1", value_parser = address, help_heading = "Listening")]
    pub bind: IpAddr,

    /// The port for Redis clients. 0 picks a free one
    // Kubernetes sets LEASEHOLD_PORT itself for a service of that name.
    #[arg(
        long,
        env = "LEASEHOLD_LISTEN_PORT",
        value_name = "N",
        default_value_t = 6379,
        help_heading = "Listening"
    )]
    pub port: u16,

    /// The address that Sentinel and cluster clients are told for this server [default: its host in
    /// --cluster and --port, or for a lone server the address that the client reached]
    #[arg(long, env = "LEASEHOLD_ADVERTISE", value_name = "HOST:PORT")]
    #[arg(value_parser = member_address, help_heading = "Listening")]
    pub advertise: Option<String>,

    /// Also listen on a Unix socket
    #[arg(
        long,
        env = "LEASEHOLD_UNIX_SOCKET",
        value_name = "PATH",
        help_heading = "Listening"
    )]
    pub unix_socket: Option<PathBuf>,

    /// Serve metrics, health checks and the status page on this port
    #[arg(
        long,
        env = "LEASEHOLD_HTTP_PORT",
        value_name = "N",
        help_heading = "Listening"
    )]
    pub http_port: Option<u16>,

    /// Serve locks over HTTP on this port
    #[arg(long, env = "LEASEHOLD_API_PORT", value_name = "N")]
    #[arg(help_heading = "Listening")]
    pub api_port: Option<u16>,

    /// The data directory
    #[arg(
        long,
        env = "LEASEHOLD_DIR",
        value_name = "PATH",
        default_value = "leasehold-data",
        help_heading = "Storage"
    )]
    pub dir: PathBuf,

    /// What a reply waits for
    #[arg(
        long,
        env = "LEASEHOLD_DURABILITY",
        value_name = "MODE",
        default_value = "lease",
        ignore_case = true,
        help_heading = "Storage"
    )]
    pub durability: Durability,

    /// The longest wait after a power loss. Longer leases are synced before they are granted
    #[arg(long, env = "LEASEHOLD_MAX_RECOVERY_WAIT", value_name = "TIME", default_value = "65s", value_parser = duration::server_flag, help_heading = "Storage")]
    pub max_recovery_wait: Duration,

    /// If stored state is missing or incomplete, answer -LOADING this long first, so that earlier leases end
    #[arg(long, env = "LEASEHOLD_START_WAIT", value_name = "TIME", default_value = "0", value_parser = duration::server_flag, help_heading = "Storage")]
    pub start_wait: Duration,

    /// The password that clients must give. Others on this machine can see it, so prefer a file
    #[arg(long, env = "LEASEHOLD_PASSWORD", hide_env_values = true, allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new(), conflicts_with = "password_file", help_heading = "Security")]
    pub password: Option<String>,

    /// A file that holds the password. While it is being changed, the old and the new one, each on a line
    #[arg(
        long,
        env = "LEASEHOLD_PASSWORD_FILE",
        value_name = "PATH",
        help_heading = "Security"
    )]
    pub password_file: Option<PathBuf>,

    /// A file of users and their rights, in the format of Redis's ACL file
    #[arg(
        long,
        env = "LEASEHOLD_USERS_FILE",
        value_name = "PATH",
        help_heading = "Security"
    )]
    pub users_file: Option<PathBuf>,

    /// Let anyone who can reach the address take and break locks
    #[arg(long, env = "LEASEHOLD_ALLOW_NO_PASSWORD", value_parser = BoolishValueParser::new(), help_heading = "Security")]
    pub allow_no_password: bool,

    /// The DNS names that --api-port answers to when it has neither a password nor TLS, with commas between
    #[arg(long, env = "LEASEHOLD_API_HOST", value_name = "NAMES")]
    #[arg(value_delimiter = ',', help_heading = "Security")]
    pub api_host: Vec<String>,

    /// Use TLS on the client, sentinel and HTTP ports, with this PEM certificate chain
    #[arg(
        long,
        env = "LEASEHOLD_TLS_CERT",
        value_name = "PATH",
        requires = "tls_key",
        help_heading = "Security"
    )]
    pub tls_cert: Option<PathBuf>,

    /// The certificate's PEM private key
    #[arg(
        long,
        env = "LEASEHOLD_TLS_KEY",
        value_name = "PATH",
        requires = "tls_cert",
        help_heading = "Security"
    )]
    pub tls_key: Option<PathBuf>,

    /// Admit only clients with a certificate from this CA
    #[arg(
        long,
        env = "LEASEHOLD_TLS_CLIENT_CA",
        value_name = "PATH",
        requires = "tls_cert",
        help_heading = "Security"
    )]
    pub tls_client_ca: Option<PathBuf>,

    /// Log a client in as the user that this field of its certificate names
    #[arg(
        long,
        env = "LEASEHOLD_TLS_CLIENT_USER",
        value_name = "FIELD",
        ignore_case = true
    )]
    #[arg(requires_all = ["tls_client_ca", "users_file"], help_heading = "Security")]
    pub tls_client_user: Option<CertificateField>,

    /// Load balancers that send the PROXY protocol: addresses or networks, with commas between
    #[arg(long, env = "LEASEHOLD_PROXY_FROM", value_name = "ADDRS")]
    #[arg(value_delimiter = ',', help_heading = "Security")]
    pub proxy_from: Vec<String>,

    /// Refuse new data past this size. Nothing is ever evicted
    #[arg(long, env = "LEASEHOLD_MAX_MEMORY", value_name = "SIZE", default_value = "1gb", value_parser = size, help_heading = "Limits")]
    pub max_memory: usize,

    /// Close the largest client when all clients' requests, replies and subscriptions take more
    #[arg(long, env = "LEASEHOLD_MAX_CLIENT_MEMORY", value_name = "SIZE", default_value = "256mb", value_parser = size, help_heading = "Limits")]
    pub max_client_memory: usize,

    /// Refuse connections past this number
    #[arg(long, env = "LEASEHOLD_MAX_CLIENTS", value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u32).range(1..), help_heading = "Limits")]
    pub max_clients: u32,

    /// Refuse connections to --api-port past this number. Four fifths of them may wait for locks
    #[arg(long, env = "LEASEHOLD_MAX_API_CLIENTS", value_name = "N", default_value_t = 12_500, value_parser = value_parser!(u32).range(2..), help_heading = "Limits")]
    pub max_api_clients: u32,

    /// End a script that runs longer than this. In a group the default is a third of
    /// --election-timeout, so that no script causes an election
    #[arg(default_value_if("node", ArgPredicate::IsPresent, None))]
    #[arg(long, env = "LEASEHOLD_SCRIPT_TIMEOUT", value_name = "TIME", default_value = "1s", value_parser = positive_duration, help_heading = "Limits")]
    script_timeout: Option<Duration>,

    /// End a script that takes more memory than this
    #[arg(long, env = "LEASEHOLD_SCRIPT_MEMORY", value_name = "SIZE", default_value = "64mb", value_parser = size, help_heading = "Limits")]
    pub script_memory: usize,

    /// Close a connection that has not finished its TLS handshake and AUTH by then
    #[arg(long, env = "LEASEHOLD_HANDSHAKE_TIMEOUT", value_name = "TIME", default_value = "10s", value_parser = positive_duration, help_heading = "Limits")]
    pub handshake_timeout: Duration,

    /// Answer as a Redis Cluster of one shard, for clients that expect one
    #[arg(long, env = "LEASEHOLD_CLUSTER_MODE", value_parser = BoolishValueParser::new(), help_heading = "Behaviour")]
    pub cluster_mode: bool,

    /// Refuse a DEL that does not name the owner, outside scripts and transactions
    #[arg(long, env = "LEASEHOLD_STRICT_DEL", value_parser = BoolishValueParser::new(), help_heading = "Behaviour")]
    pub strict_del: bool,

    /// Let names that match be held for at most this long from their grant, such as 'jobs:*=10m'.
    /// Repeat it, or put commas between rules
    #[arg(long, env = "LEASEHOLD_MAX_HOLD", value_name = "PATTERN=TIME")]
    #[arg(value_delimiter = ',', help_heading = "Behaviour")]
    pub max_hold: Vec<String>,

    /// Keyspace notifications to send, in Redis's letters, such as Ex
    #[arg(
        long,
        env = "LEASEHOLD_NOTIFY_KEYSPACE_EVENTS",
        value_name = "LETTERS",
        default_value = "",
        hide_default_value = true,
        help_heading = "Behaviour"
    )]
    pub notify_keyspace_events: KeyspaceEvents,

    /// Names that are blocked by design, such as those of elections: patterns, with commas between
    #[arg(long, env = "LEASEHOLD_BLOCKED_EXEMPT", value_name = "PATTERNS")]
    #[arg(value_delimiter = ',', help_heading = "Monitoring")]
    pub blocked_exempt: Vec<String>,

    /// Count grants, refusals and expiries for each of these starts of names, with commas between
    #[arg(long, env = "LEASEHOLD_METRICS_PREFIX", value_name = "PREFIXES")]
    #[arg(value_delimiter = ',', help_heading = "Monitoring")]
    pub metrics_prefix: Vec<String>,

    /// How log lines are written to standard error
    #[arg(
        long,
        env = "LEASEHOLD_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true,
        help_heading = "Logging"
    )]
    pub log_format: LogFormat,

    /// The least severe lines to log: error, warn, info or debug
    #[arg(
        long,
        env = "LEASEHOLD_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info",
        help_heading = "Logging"
    )]
    pub log_level: tracing::Level,

    #[command(flatten)]
    pub member: MemberFlags,
}

impl Flags {
    pub(super) fn script_timeout(&self) -> Duration {
        let in_a_group = self.member.timing().script_timeout();
        self.script_timeout.unwrap_or(in_a_group)
    }

    pub(super) fn proxies(&self) -> anyhow::Result<Proxies> {
        Proxies::parse(&listed(&self.proxy_from)).map_err(|why| anyhow!("--proxy-from: {why}"))
    }

    pub(super) fn watchlist(&self) -> anyhow::Result<Watchlist> {
        let (exempt, prefixes) = (listed(&self.blocked_exempt), listed(&self.metrics_prefix));
        let most = limits::WATCHLIST_ITEMS;
        ensure!(
            exempt.len().max(prefixes.len()) <= most,
            "--blocked-exempt and --metrics-prefix each take at most {most} items"
        );
        ensure!(
            !prefixes.iter().any(|prefix| prefix.ends_with('*')),
            "--metrics-prefix takes the starts of names, not patterns: leave out the *"
        );
        let exempt = exempt.iter().map(|it| Glob::typed(it.as_bytes()));
        Ok(Watchlist {
            exempt: (exempt.collect::<Result<_, _>>()).context("--blocked-exempt")?,
            prefixes,
        })
    }
}

/// A list as people write it may have spaces, repeats and a last comma.
pub(super) fn listed(items: &[String]) -> Vec<String> {
    let items = items.iter().map(|item| item.trim().to_owned());
    Vec::from_iter(BTreeSet::from_iter(items.filter(|item| !item.is_empty())))
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Durability {
    /// The log write, and its sync unless the lease is short. A power loss is waited out
    Lease,
    /// The log write and its sync. Serves at once after a power loss
    Sync,
    /// Nothing. A restart loses every lock
    Memory,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum CertificateField {
    /// The subject's common name
    Cn,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

fn address(text: &str) -> Result<IpAddr, &'static str> {
    if text.eq_ignore_ascii_case("localhost") {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    text.parse().or(Err(
        "expected an IP address with no port, such as 0.0.0.0 or ::1",
    ))
}

fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration::server_flag(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or("it must be above zero".into())
}

/// As on Redis, `1mb` is 1024 × 1024 bytes.
fn size(text: &str) -> Result<usize, &'static str> {
    match parse_size::Config::new()
        .with_binary()
        .parse_size(text.trim())
    {
        Ok(0) => Err("it must be above zero"),
        Ok(bytes) => Ok(usize::try_from(bytes).unwrap_or(usize::MAX)),
        Err(_) => Err("expected a size such as 256mb or 1gb"),
    }
}
