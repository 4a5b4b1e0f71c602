//! Reads a database URL as libpq does, with any number of hosts.
//!
//! This file reads what says where to connect and as whom. The other parameters, such as `sslmode`,
//! are passed on to sqlx for each host.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sqlx::postgres::{PgConnectOptions, PgSslMode};

use super::error::UrlError;
use super::watchdog::MAX_CALL_DURATION;

/// The name under which the server lists the hub's sessions.
pub const APPLICATION_NAME: &str = "towline";
const DEFAULT_PORT: u16 = 5432;
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The parameters that are read here, each with the variable that stands in for it.
const PARAMETERS: [(&str, &str); 9] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("dbname", "PGDATABASE"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
];

/// A database and the servers that may have it. It is displayed without any password.
#[derive(Clone)]
pub struct PostgresUrl {
    /// There is at least one.
    pub(super) hosts: Vec<Host>,
    /// How long one address may take to log the hub in and begin a transaction.
    pub(super) connect_timeout: Duration,
    /// Whether the first host to try is chosen at random.
    pub(super) is_load_balanced: bool,
}

/// One of a URL's hosts.
#[derive(Clone)]
pub(super) struct Host {
    /// The address to dial, if the URL gives one beside the name.
    pub address: Option<IpAddr>,
    pub options: PgConnectOptions,
}

impl Host {
    /// Returns the name or address to dial, or `None` for a Unix socket.
    pub fn tcp_name(&self) -> Option<String> {
        let name = self.options.get_host();
        if self.options.get_socket().is_some() || name.starts_with('/') {
            return None;
        }
        Some(self.address.map_or(name.to_owned(), |ip| ip.to_string()))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let port = self.options.get_port();
        match (self.options.get_socket(), self.options.get_host()) {
            (Some(folder), _) => write!(f, "{}:{port}", folder.display()),
            (None, ipv6) if ipv6.contains(':') => write!(f, "[{ipv6}]:{port}"),
            (None, name) => write!(f, "{name}:{port}"),
        }
    }
}

impl PostgresUrl {
    /// Parses `url`. `variable` looks up libpq's environment variables, for what the URL omits.
    pub fn parse(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self, UrlError> {
        let mut parameters = Parameters::of(url)?;
        for (name, variable_name) in PARAMETERS {
            if let Some(value) = variable(variable_name) {
                parameters.own.entry(name).or_insert(value);
            }
        }

        let mut others = parameters.others.iter().rev();
        let root = others.find_map(|pair| pair.strip_prefix("sslrootcert=").map(str::to_owned));
        let root = root.or_else(|| variable("PGSSLROOTCERT"));
        parameters.trusts_system_cas = root.is_some_and(|root| root == "system");

        // Whichever of these is asked for, only a server that accepts writes is of use.
        let attributes = parameters.get("target_session_attrs");
        if !["", "any", "read-write", "primary", "prefer-standby"].contains(&attributes) {
            return Err(UrlError::SessionAttributes);
        }
        let is_load_balanced = match parameters.get("load_balance_hosts") {
            "" | "disable" => false,
            "random" => true,
            _ => return Err(UrlError::LoadBalancing),
        };
        Ok(Self {
            hosts: parameters.hosts()?,
            connect_timeout: parse_timeout(parameters.get("connect_timeout"))?,
            is_load_balanced,
        })
    }

    /// Returns the name and port of each host that is reached over the network.
    pub fn tcp_hosts(&self) -> Vec<(String, u16)> {
        self.hosts
            .iter()
            .filter_map(|host| Some((host.tcp_name()?, host.options.get_port())))
            .collect()
    }
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = &self.hosts[0].options;
        let database = options.get_database().unwrap_or(options.get_username());
        let hosts: Vec<_> = self.hosts.iter().map(Host::to_string).collect();
        write!(f, "the database {database} on {}", hosts.join(","))
    }
}

/// All that a URL says. As in libpq, each part before the query is a parameter too, and one in the
/// query replaces it.
#[derive(Default)]
struct Parameters {
    /// The decoded values of those in [`PARAMETERS`].
    own: BTreeMap<&'static str, String>,
    /// The others, each as `NAME=VALUE` and still encoded.
    others: Vec<String>,
    /// Whether `sslrootcert` is `system`, which sqlx would take for a file's name.
    trusts_system_cas: bool,
}

impl Parameters {
    fn of(url: &str) -> Result<Self, UrlError> {
        let url = url.trim();
        let rest = url
            .strip_prefix("postgres://")
            .or_else(|| url.strip_prefix("postgresql://"))
            .ok_or(UrlError::Scheme)?;
        let (login, rest) = split_login(rest);
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        // Such a name is probably the end of a password, which would then be shown in messages.
        if database.contains('@') {
            return Err(UrlError::MisplacedAt);
        }

        let mut hosts = Vec::new();
        let mut ports = Vec::new();
        for entry in authority.split(',') {
            let (host, port) = split_port(entry)?;
            hosts.push(host);
            ports.push(port);
        }

        let mut parameters = Self::default();
        parameters.set("user", user)?;
        parameters.set("password", password)?;
        parameters.set("host", &hosts.join(","))?;
        parameters.set("port", &ports.join(","))?;
        parameters.set("dbname", database)?;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            parameters.add_from_query(pair)?;
        }
        Ok(parameters)
    }

    fn add_from_query(&mut self, pair: &str) -> Result<(), UrlError> {
        let (name, value) = pair.split_once('=').ok_or(UrlError::Parameter)?;
        if let Some((name, _)) = PARAMETERS.iter().find(|(known, _)| *known == name) {
            return self.set(name, value);
        }
        // libpq accepts JDBC's way to ask for TLS.
        let pair = if pair == "ssl=true" {
            "sslmode=require"
        } else {
            pair
        };
        self.others.push(pair.to_owned());
        Ok(())
    }

    fn set(&mut self, name: &'static str, encoded: &str) -> Result<(), UrlError> {
        if !encoded.is_empty() {
            let value = percent_decode_str(encoded).decode_utf8();
            let value = value.map_err(|_| UrlError::Encoding)?;
            self.own.insert(name, value.into_owned());
        }
        Ok(())
    }

    /// Returns a parameter's value, which is empty if it is not given.
    fn get(&self, name: &str) -> &str {
        self.own.get(name).map_or("", String::as_str)
    }

    fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).split(',').map(str::trim).collect()
    }

    fn hosts(&self) -> Result<Vec<Host>, UrlError> {
        let mut names = self.list("host");
        let mut addresses = self.list("hostaddr");
        let mut ports = self.list("port");
        if names == [""] {
            names.clone_from(&addresses);
        }
        if addresses == [""] {
            addresses = vec![""; names.len()];
        }
        if let [port] = ports[..] {
            ports = vec![port; names.len()];
        }
        if addresses.len() != names.len() {
            return Err(UrlError::HostAddresses);
        }
        if ports.len() != names.len() {
            return Err(UrlError::PortCount {
                hosts: names.len(),
                ports: ports.len(),
            });
        }

        (0..names.len())
            .map(|index| self.host(names[index], addresses[index], parse_port(ports[index])?))
            .collect()
    }

    /// sqlx gets a URL for the one host, so that it looks up that host's password in `.pgpass`.
    fn host(&self, name: &str, address: &str, port: u16) -> Result<Host, UrlError> {
        let ip = match address {
            "" => None,
            text => Some(text.parse().map_err(|_| UrlError::HostAddresses)?),
        };
        let name = if name.is_empty() { address } else { name };

        let mut query = self.others.clone();
        query.push(format!("port={port}"));
        for (parameter, value) in [
            ("host", name.trim_matches(['[', ']'])),
            ("hostaddr", address),
            ("user", self.get("user")),
            ("password", self.get("password")),
            ("dbname", self.get("dbname")),
        ] {
            if !value.is_empty() {
                let value = utf8_percent_encode(value, NON_ALPHANUMERIC);
                query.push(format!("{parameter}={value}"));
            }
        }
        // A `#` would end the query for sqlx. To libpq it is a character like any other.
        let url = format!("postgres://?{}", query.join("&").replace('#', "%23"));
        let options: PgConnectOptions = url.parse().map_err(|_| UrlError::Value)?;

        // PgBouncer refuses a client that sends `extra_float_digits`, and the hub stores no floats.
        let mut options = options
            .application_name(APPLICATION_NAME)
            .extra_float_digits(None);
        if self.trusts_system_cas {
            // sqlx always has the system's CAs. With them, libpq allows no weaker mode.
            options = options
                .ssl_root_cert_from_pem(Vec::new())
                .ssl_mode(PgSslMode::VerifyFull);
        }
        Ok(Host {
            address: ip,
            options,
        })
    }
}

/// Splits `USER:PASSWORD@REST`. The password may hold an `@` or a `?` that is not encoded.
fn split_login(text: &str) -> (&str, &str) {
    let mut end = text.find('/').unwrap_or(text.len());
    // A query may follow the host directly, and an `@` in one of its values ends no login.
    if let Some(mark) = text[..end].find('?')
        && let Some(equals) = text[mark..end].find('=')
    {
        end = mark + equals;
    }
    match text[..end].rfind('@') {
        Some(at) => (&text[..at], &text[at + 1..]),
        None => ("", text),
    }
}

/// Splits `HOST:PORT` or `[ADDRESS]:PORT`. The port is empty if there is none.
fn split_port(entry: &str) -> Result<(&str, &str), UrlError> {
    let Some(bracketed) = entry.strip_prefix('[') else {
        return Ok(entry.split_once(':').unwrap_or((entry, "")));
    };
    match bracketed.split_once(']') {
        None | Some(("", _)) => Err(UrlError::Brackets),
        Some((address, "")) => Ok((address, "")),
        Some((address, rest)) => Ok((address, rest.strip_prefix(':').ok_or(UrlError::Brackets)?)),
    }
}

fn parse_port(text: &str) -> Result<u16, UrlError> {
    match text.parse() {
        _ if text.is_empty() => Ok(DEFAULT_PORT),
        Ok(0) | Err(_) => Err(UrlError::Port),
        Ok(port) => Ok(port),
    }
}

/// To libpq, zero or less means no limit. Here it means the limit that every call has.
fn parse_timeout(text: &str) -> Result<Duration, UrlError> {
    match text.trim().parse::<i64>() {
        _ if text.is_empty() => Ok(DEFAULT_CONNECT_TIMEOUT),
        Ok(..=0) => Ok(MAX_CALL_DURATION),
        Ok(seconds) => Ok(Duration::from_secs(seconds.unsigned_abs()).min(MAX_CALL_DURATION)),
        Err(_) => Err(UrlError::ConnectTimeout),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<PostgresUrl, UrlError> {
        PostgresUrl::parse(url, |_| None)
    }

    #[test]
    fn hosts_and_ports_are_paired_as_by_libpq() {
        for (url, hosts) in [
            ("postgres://u:secret@a/db", "a:5432"),
            ("postgresql://a:1,b:2,c/db", "a:1,b:2,c:5432"),
            ("postgres://a,b:2/db", "a:5432,b:2"),
            (
                "postgres://[::1]:1,[2001:db8::2]/db",
                "[::1]:1,[2001:db8::2]:5432",
            ),
            ("postgres://a,b/db?port=7", "a:7,b:7"),
            ("postgres:///db?host=a,::1&port=1,2", "a:1,[::1]:2"),
            ("postgres:///db?host=a%2Cb&port=,2", "a:5432,b:2"),
            ("postgres://old:9/db?host=a,b", "a:9,b:9"),
            (
                "postgres:///db?hostaddr=10.0.0.1,::1",
                "10.0.0.1:5432,[::1]:5432",
            ),
            ("postgres://%2Frun%2Fpg:1,b/db", "/run/pg:1,b:5432"),
            ("postgres://a?dbname=db&user=me@corp", "a:5432"),
            ("postgres://a/db\n", "a:5432"),
        ] {
            let shown = parse(url).unwrap().to_string();
            assert_eq!(shown, format!("the database db on {hosts}"), "{url}");
        }
    }

    #[test]
    fn a_password_may_hold_any_character() {
        for (url, password) in [
            ("postgres://u:a%2Fb%40c@h/db", "a/b@c"),
            ("postgres://u:a@b,c:d@h/db", "a@b,c:d"),
            ("postgres://u:a?b#c@h/db", "a?b#c"),
            ("postgres://u:a+b==@h/db", "a+b=="),
            ("postgres://u@h/db?password=a+b%26", "a+b&"),
        ] {
            assert_eq!(Parameters::of(url).unwrap().get("password"), password);
            assert_eq!(parse(url).unwrap().to_string(), "the database db on h:5432");
        }
    }

    #[test]
    fn the_other_parameters_apply_to_every_host() {
        let url = "postgres://me@a,b/db?ssl=true&connect_timeout=9&hostaddr=10.0.0.1,\
                   &target_session_attrs=read-write&load_balance_hosts=random&keepalives=1";
        let url = parse(url).unwrap();

        assert_eq!(url.connect_timeout, Duration::from_secs(9));
        assert!(url.is_load_balanced);
        let dialled = [("10.0.0.1".to_owned(), 5432), ("b".to_owned(), 5432)];
        assert_eq!(url.tcp_hosts(), dialled);
        for host in url.hosts {
            assert!(matches!(host.options.get_ssl_mode(), PgSslMode::Require));
            assert_eq!(host.options.get_username(), "me");
        }
    }

    #[test]
    fn variables_give_only_what_the_url_omits() {
        let variable = |name: &str| match name {
            "PGHOST" => Some("a,b".to_owned()),
            "PGPORT" => Some("1".to_owned()),
            "PGCONNECT_TIMEOUT" => Some("0".to_owned()),
            _ => None,
        };
        let url = PostgresUrl::parse("postgres:///db?port=2,3", variable).unwrap();

        assert_eq!(url.to_string(), "the database db on a:2,b:3");
        assert_eq!(url.connect_timeout, MAX_CALL_DURATION);
    }

    #[test]
    fn asking_for_the_cas_of_the_system_turns_verification_on() {
        for (query, variable, is_verified) in [
            ("sslrootcert=system", None, true),
            ("sslrootcert=system&sslmode=require", None, true),
            ("", Some("system"), true),
            ("sslrootcert=ca.crt&sslmode=require", Some("system"), false),
        ] {
            let variable = |name: &str| variable.filter(|_| name == "PGSSLROOTCERT");
            let url = format!("postgres://a/db?{query}");
            let url = PostgresUrl::parse(&url, |name| variable(name).map(str::to_owned)).unwrap();
            let mode = url.hosts[0].options.get_ssl_mode();
            assert_eq!(
                matches!(mode, PgSslMode::VerifyFull),
                is_verified,
                "{query}"
            );
        }
    }

    #[test]
    fn each_mistake_is_named() {
        let port_count = UrlError::PortCount { hosts: 3, ports: 2 };
        for (url, expected) in [
            ("mysql://a/db", UrlError::Scheme),
            ("postgres://u:12/34@a/db", UrlError::MisplacedAt),
            ("postgres://a:x/db", UrlError::Port),
            ("postgres://a:1,b:65536/db", UrlError::Port),
            ("postgres://::1/db", UrlError::Port),
            ("postgres://[::1/db", UrlError::Brackets),
            ("postgres://[::1]5432/db", UrlError::Brackets),
            ("postgres://a,b,c/db?port=1,2", port_count),
            ("postgres://a,b/db?hostaddr=::1", UrlError::HostAddresses),
            ("postgres://a/db?hostaddr=name", UrlError::HostAddresses),
            ("postgres://a/db?sslmode", UrlError::Parameter),
            ("postgres://u:%FF@a/db", UrlError::Encoding),
            ("postgres://a?connect_timeout=2s", UrlError::ConnectTimeout),
            (
                "postgres://a?target_session_attrs=standby",
                UrlError::SessionAttributes,
            ),
            (
                "postgres://a?load_balance_hosts=on",
                UrlError::LoadBalancing,
            ),
            ("postgres://a?sslmode=sure", UrlError::Value),
        ] {
            assert_eq!(parse(url).err(), Some(expected), "{url}");
        }
    }
}
