//! The PROXY protocol, by which a load balancer says whose connection it is passing on.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;
use proxy_header::{Error, ParseConfig, ProxyHeader};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::limits;

const NO_HEADER: &str = "this address is in --proxy-from, so it must send a PROXY header first";

/// The addresses that are believed. Each must send a header: if that were left to choice, a client
/// behind a proxy that sends none could send its own.
#[derive(Clone, Default)]
pub(crate) struct Proxies(Arc<[IpNet]>);

impl Proxies {
    /// Each item is an address or a network.
    pub(crate) fn parse(items: &[String]) -> Result<Self, String> {
        let network = |item: &String| {
            let address = item.parse().map(|it: IpAddr| it.to_canonical().into());
            address.or_else(|_| item.parse::<IpNet>()).map_err(|_| {
                format!("{item:?} is not an IP address, or a network such as 10.0.0.0/24")
            })
        };
        Ok(Self(items.iter().map(network).collect::<Result<_, _>>()?))
    }

    pub(super) fn contains(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        self.0.iter().any(|network| network.contains(&address))
    }
}

/// Reads the header and no more, since TLS may follow. Returns the client's address, or `None` for
/// a connection of the proxy's own, such as a health check.
pub(super) async fn read_header(stream: &mut TcpStream) -> io::Result<Option<SocketAddr>> {
    let (mut buffer, mut taken) = (vec![0; limits::PROXY_HEADER_BYTES], 0);
    loop {
        let seen = taken + stream.peek(&mut buffer[taken..]).await?;
        if seen == taken {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let parsed = ProxyHeader::parse(&buffer[..seen], ParseConfig::default());
        let parsed = parsed.map(|(it, end)| (it.proxied_address().map(|it| it.source), end));
        let end = parsed.as_ref().map_or(seen, |(_, end)| *end);
        stream.read_exact(&mut buffer[taken..end]).await?;
        match parsed {
            Ok((client, _)) => return Ok(client),
            Err(Error::BufferTooShort) if seen < buffer.len() => taken = seen,
            Err(_) => {
                let refusal = format!("-ERR Protocol error: {NO_HEADER}\r\n");
                stream.write_all(refusal.as_bytes()).await?;
                return Err(io::Error::new(io::ErrorKind::InvalidData, NO_HEADER));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_has_addresses_and_networks_of_either_family() {
        let items = ["10.0.0.5", "10.1.0.9/16", "fd00::/8", "::ffff:10.2.0.1"];
        let proxies = Proxies::parse(&items.map(String::from)).unwrap();
        let has = |address: &str| proxies.contains(address.parse().unwrap());
        let listed = [
            "10.0.0.5",
            "::ffff:10.0.0.5",
            "10.1.2.3",
            "fd00::1",
            "10.2.0.1",
        ];
        assert!(listed.into_iter().all(has));
        assert!(!["10.0.0.6", "10.2.0.0", "::1"].into_iter().any(has));
        for bad in ["proxy.example", "10.0.0.5:6379", "10.0.0.0/33"] {
            assert!(Proxies::parse(&[bad.into()]).is_err(), "{bad}");
        }
    }
}
