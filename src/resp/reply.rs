//! What a command answers, whichever protocol version carries it.

use std::borrow::Cow;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reply {
    Status(Cow<'static, str>),
    /// Starts with its code, such as `ERR` or `WRONGTYPE`.
    Error(Cow<'static, str>),
    Integer(i64),
    Bulk(Vec<u8>),
    Null,
    /// The null that RESP2 spells `*-1`.
    NullArray,
    /// A bulk string on RESP2.
    Double(f64),
    /// Text for people: a verbatim string on RESP3, a bulk string on RESP2.
    Text(String),
    /// Only scripts give these three. RESP2 has an integer and two bulk strings for them.
    Boolean(bool),
    BigNumber(String),
    Verbatim([u8; 3], Vec<u8>),
    Array(Vec<Reply>),
    Set(Vec<Reply>),
    /// A flat array on RESP2.
    Map(Vec<(Reply, Reply)>),
    /// An array of two-element arrays on RESP3, a flat array on RESP2.
    Pairs(Vec<(Reply, Reply)>),
    Push(Vec<Reply>),
    /// Several frames that answer one request, as SUBSCRIBE gives.
    Several(Vec<Reply>),
}

impl Reply {
    pub(crate) const OK: Self = Self::status("OK");

    pub(crate) const fn status(text: &'static str) -> Self {
        Self::Status(Cow::Borrowed(text))
    }

    pub(crate) fn error(text: impl Into<Cow<'static, str>>) -> Self {
        Self::Error(text.into())
    }

    pub(crate) fn bulk(bytes: impl AsRef<[u8]>) -> Self {
        Self::Bulk(bytes.as_ref().to_vec())
    }

    pub(crate) fn bulk_or_null(bytes: Option<impl AsRef<[u8]>>) -> Self {
        bytes.map_or(Self::Null, Self::bulk)
    }

    pub(crate) fn bulks(items: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        Self::Array(items.into_iter().map(Self::bulk).collect())
    }

    /// A count, a flag or any other unsigned number.
    pub(crate) fn count(number: impl TryInto<i64>) -> Self {
        Self::Integer(number.try_into().unwrap_or(i64::MAX))
    }

    pub(crate) fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        let named = |(name, value)| (Self::bulk(name), value);
        Self::Map(fields.into_iter().map(named).collect())
    }

    /// About how many bytes this takes, in memory or on the wire.
    pub(crate) fn weight(&self) -> usize {
        let contents = match self {
            Self::Status(text) | Self::Error(text) => text.len(),
            Self::Bulk(bytes) | Self::Verbatim(_, bytes) => bytes.len(),
            Self::Text(text) | Self::BigNumber(text) => text.len(),
            Self::Array(items) | Self::Set(items) | Self::Push(items) | Self::Several(items) => {
                items.iter().map(Self::weight).sum()
            }
            Self::Map(pairs) | Self::Pairs(pairs) => {
                pairs.iter().map(|(a, b)| a.weight() + b.weight()).sum()
            }
            Self::Integer(_)
            | Self::Boolean(_)
            | Self::Null
            | Self::NullArray
            | Self::Double(_) => 0,
        };
        size_of::<Self>() + contents
    }
}

/// A client's bytes, made fit to quote in an error: short, and free of control characters.
pub(crate) fn quotable(bytes: &[u8]) -> String {
    const LONGEST: usize = 128;
    String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST)]).replace(char::is_control, " ")
}
