//! Reads `NO_PROXY` by the rules of Go's `golang.org/x/net/http/httpproxy`, so that one value
//! serves towline, kubectl, Helm and containerd alike.
//!
//! There is one addition: an IPv6 address may be in brackets even if it has no port.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use url::Host;

/// The destinations that are reached without a proxy.
#[derive(Debug)]
pub(super) struct NoProxy(Vec<Exemption>);

/// One entry of the list.
#[derive(Debug)]
struct Exemption {
    hosts: Hosts,
    /// `None` means every port.
    port: Option<u16>,
}

#[derive(Debug)]
enum Hosts {
    All,
    /// A range, or a single address. No name is looked up to see whether it is in there.
    Addresses(IpNet),
    /// A name, and all the names below it.
    Domain(String),
    /// Only the names below this one.
    Subdomains(String),
}

impl NoProxy {
    /// Reads a list that is separated by commas. Entries that make no sense are ignored.
    pub fn parse(list: &str) -> Self {
        let entries = list.split(',').map(str::trim);
        Self(entries.filter_map(Exemption::parse).collect())
    }

    pub fn exempts(&self, host: &Host<&str>, port: u16) -> bool {
        self.0.iter().any(|exemption| {
            exemption.port.is_none_or(|only| only == port) && exemption.hosts.contains(host)
        })
    }
}

impl Exemption {
    fn parse(entry: &str) -> Option<Self> {
        let on_every_port = |hosts| Some(Self { hosts, port: None });
        if entry == "*" {
            return on_every_port(Hosts::All);
        }
        if let Ok(range) = entry.parse() {
            return on_every_port(Hosts::Addresses(canonical_range(range)));
        }
        // This comes before the search for a port, since an IPv6 address has colons too.
        if let Some(hosts) = Hosts::parse_address(entry) {
            return on_every_port(hosts);
        }

        let (host, port) = entry.rsplit_once(':').unwrap_or((entry, ""));
        let port = match port {
            "" => None,
            digits => Some(digits.parse().ok()?),
        };
        let hosts = Hosts::parse_address(host).or_else(|| Hosts::parse_name(host))?;
        Some(Self { hosts, port })
    }
}

impl Hosts {
    fn parse_address(text: &str) -> Option<Self> {
        let in_brackets = text
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'));
        let address: IpAddr = in_brackets.unwrap_or(text).parse().ok()?;
        Some(Self::Addresses(address.to_canonical().into()))
    }

    fn parse_name(text: &str) -> Option<Self> {
        let parent = text.strip_prefix("*.").or(text.strip_prefix('.'));
        // This spells the name as a URL does: in lowercase, and in Punycode.
        let Ok(Host::Domain(name)) = Host::parse(parent.unwrap_or(text)) else {
            return None;
        };
        match parent {
            Some(_) => Some(Self::Subdomains(name)),
            None => Some(Self::Domain(name)),
        }
    }

    fn contains(&self, host: &Host<&str>) -> bool {
        match (self, host) {
            (Self::All, _) => true,
            (Self::Addresses(range), Host::Ipv4(address)) => range.contains(&IpAddr::V4(*address)),
            (Self::Addresses(range), Host::Ipv6(address)) => {
                range.contains(&address.to_canonical())
            }
            (Self::Domain(domain), Host::Domain(name)) => name == domain || is_below(name, domain),
            (Self::Subdomains(domain), Host::Domain(name)) => is_below(name, domain),
            _ => false,
        }
    }
}

fn is_below(name: &str, domain: &str) -> bool {
    name.strip_suffix(domain)
        .is_some_and(|start| start.ends_with('.'))
}

/// Turns a range of IPv4-mapped addresses, such as `::ffff:10.0.0.0/104`, into the IPv4 range.
fn canonical_range(range: IpNet) -> IpNet {
    const MAPPED_PREFIX_BITS: u8 = 96;
    if let IpNet::V6(range) = range
        && let Some(address) = range.addr().to_ipv4_mapped()
        && let Some(bits) = range.prefix_len().checked_sub(MAPPED_PREFIX_BITS)
        && let Ok(range) = Ipv4Net::new(address, bits)
    {
        return range.into();
    }
    range
}

#[cfg(test)]
mod tests {
    use url::Url;

    use super::*;

    #[test]
    fn each_kind_of_entry_exempts_what_it_does_in_go() {
        for (list, destination, is_exempt) in [
            ("", "hub.test", false),
            (" , ,", "hub.test", false),
            ("*", "hub.test", true),
            ("a.test, * ", "192.0.2.1", true),
            ("*", "[2001:db8::1]", true),
            ("*:443", "hub.test", false),
            // Names
            ("hub.test", "hub.test", true),
            ("hub.test", "a.b.hub.test", true),
            ("hub.test", "github.test", false),
            (".hub.test", "a.hub.test", true),
            (".hub.test", "hub.test", false),
            ("*.hub.test", "a.hub.test", true),
            ("*.hub.test", "hub.test", false),
            ("*hub.test", "github.test", false),
            ("a.test,\t HUB.Test ", "Hub.TEST", true),
            ("a.test hub.test", "hub.test", false),
            ("bücher.test", "xn--bcher-kva.test", true),
            ("my_hub", "my_hub", true),
            (".", "hub.test", false),
            ("https://hub.test", "hub.test", false),
            // Ports
            ("hub.test:8443", "hub.test:8443", true),
            ("hub.test:8443", "hub.test", false),
            ("hub.test:443", "hub.test", true),
            (".test:8443", "hub.test:8443", true),
            ("hub.test:", "hub.test:1", true),
            ("hub.test:https", "hub.test", false),
            (":443", "hub.test", false),
            // IPv4
            ("192.0.2.1", "192.0.2.1:8443", true),
            ("192.0.2.1", "192.0.2.10", false),
            ("192.0.2.1:8443", "192.0.2.1:8443", true),
            ("192.0.2.1:8443", "192.0.2.1", false),
            ("192.0.2.0/25", "192.0.2.127", true),
            ("192.0.2.0/25", "192.0.2.128", false),
            ("192.0.2.77/24", "192.0.2.1", true),
            ("192.0.2.0/33,hub.test", "hub.test", true),
            ("192.0.2.0/24:443", "192.0.2.1", false),
            ("0.0.0.0/0", "hub.test", false),
            ("192.0.2.*", "192.0.2.1", false),
            (".2.1", "192.0.2.1", false),
            // IPv6
            ("2001:DB8:0::1", "[2001:db8::1]:8443", true),
            ("[2001:db8::1]", "[2001:db8::1]:8443", true),
            ("[2001:db8::1]:8443", "[2001:db8::1]:8443", true),
            ("[2001:db8::1]:8443", "[2001:db8::1]", false),
            ("2001:db8::1:443", "[2001:db8::1]", false),
            ("2001:db8::/32", "[2001:db8:5::1]", true),
            ("2001:db8::/32", "[2001:db9::1]", false),
            ("::/0", "192.0.2.1", false),
            ("192.0.2.0/24", "[::ffff:192.0.2.1]", true),
            ("::ffff:192.0.2.1", "192.0.2.1", true),
            ("::ffff:192.0.2.0/120", "192.0.2.1", true),
        ] {
            let url = Url::parse(&format!("https://{destination}")).unwrap();
            let port = url.port_or_known_default().unwrap();
            let actual = NoProxy::parse(list).exempts(&url.host().unwrap(), port);
            assert_eq!(actual, is_exempt, "{destination} with NO_PROXY={list}");
        }
    }
}
