//! A small web server whose answers a test writes, mostly by passing requests on to a registry.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use reqwest::Url;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::{block_on, unique_address};

/// A request that a front has received.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    /// The path and the query, as they were sent.
    pub target: String,
    /// The names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
    /// How many earlier requests had the same method and path.
    pub repeats: usize,
}

impl Call {
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    /// Returns a header, or an empty text if it is missing.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// Returns the values of a parameter of the query or of a form, joined by spaces.
    pub fn parameter(&self, name: &str) -> String {
        let form = String::from_utf8_lossy(&self.body);
        let query = self
            .target
            .split_once('?')
            .map_or(&*form, |(_, query)| query);
        let url = Url::parse(&format!("http://a.invalid?{query}")).unwrap();
        let pairs = url.query_pairs().filter(|(key, _)| key == name);
        Vec::from_iter(pairs.map(|(_, value)| value)).join(" ")
    }

    /// Returns whether it has this method, and a path that contains `part`.
    pub fn is(&self, method: &str, part: &str) -> bool {
        self.method == method && self.path().contains(part)
    }

    /// Passes the request on. It keeps its `Host`, so that the URLs in the reply name the front.
    pub fn forward(&self, server: SocketAddr) -> Reply {
        block_on(async {
            let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
            let url = format!("http://{server}{}", self.target);
            let mut request = client
                .build()
                .unwrap()
                .request(self.method.parse().unwrap(), url);
            for (name, value) in &self.headers {
                request = request.header(name, value);
            }
            let response = request.body(self.body.clone()).send().await.unwrap();

            let mut reply = Reply::new(response.status().as_u16());
            for (name, value) in response.headers() {
                reply = reply.with(name.as_str(), value.to_str().unwrap());
            }
            reply.body = response.bytes().await.unwrap().to_vec();
            reply.without("transfer-encoding")
        })
    }
}

/// What a front answers. If its body is shorter than its `content-length`, the transfer breaks.
pub struct Reply {
    pub status: u16,
    headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn new(status: u16) -> Self {
        Self {
            status,
            headers: BTreeMap::new(),
            body: Vec::new(),
        }
    }

    pub fn json(body: &Value) -> Self {
        Self::new(200).with_body(body.to_string())
    }

    /// Makes an error in the format of the distribution specification.
    pub fn error(status: u16, code: &str) -> Self {
        Self::new(status).with_body(json!({"errors": [{"code": code}]}).to_string())
    }

    pub fn with(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.insert(name.to_owned(), value.into());
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.headers.remove(name);
        self
    }

    pub fn with_body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.body = body.into();
        self.without("content-length")
    }

    pub fn header(&self, name: &str) -> &str {
        &self.headers[name]
    }
}

type Answer = dyn Fn(&Call) -> Reply + Send + Sync;

/// A server that stops when this is dropped. It closes each connection after one reply.
pub struct Front {
    pub address: SocketAddr,
    state: Arc<FrontState>,
}

struct FrontState {
    answer: Box<Answer>,
    tls: Option<Arc<ServerConfig>>,
    calls: Mutex<Vec<Call>>,
    is_stopped: AtomicBool,
}

impl Front {
    pub fn start(answer: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> Self {
        Self::start_at(unique_address(), None, answer)
    }

    /// Starts a front on a given address, whose port may be 0.
    pub fn start_at(
        address: SocketAddr,
        tls: Option<ServerConfig>,
        answer: impl Fn(&Call) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let front = Self {
            address: listener.local_addr().unwrap(),
            state: Arc::new(FrontState {
                answer: Box::new(answer),
                tls: tls.map(Arc::new),
                calls: Mutex::default(),
                is_stopped: AtomicBool::new(false),
            }),
        };

        let state = front.state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                if state.is_stopped.load(Ordering::SeqCst) {
                    break;
                }
                let state = state.clone();
                thread::spawn(move || state.accept(stream));
            }
        });
        front
    }

    /// Returns the requests so far that have this method, and a path that contains `part`.
    pub fn calls(&self, method: &str, part: &str) -> Vec<Call> {
        let mut calls = self.state.calls.lock().unwrap().clone();
        calls.retain(|call| call.is(method, part));
        calls
    }
}

impl Drop for Front {
    fn drop(&mut self) {
        self.state.is_stopped.store(true, Ordering::SeqCst);
        // A connection wakes the thread that accepts them.
        _ = TcpStream::connect(self.address);
    }
}

impl FrontState {
    fn accept(&self, stream: TcpStream) -> io::Result<()> {
        match &self.tls {
            Some(tls) => {
                let connection = ServerConnection::new(tls.clone()).unwrap();
                self.serve(StreamOwned::new(connection, stream))
            }
            None => self.serve(stream),
        }
    }

    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        let mut call = read_call(&mut stream)?;
        let mut calls = self.calls.lock().unwrap();
        let same = |other: &&Call| other.method == call.method && other.path() == call.path();
        call.repeats = calls.iter().filter(same).count();
        calls.push(call.clone());
        drop(calls);

        let mut reply = (self.answer)(&call).with("connection", "close");
        let length = reply.body.len().to_string();
        reply
            .headers
            .entry("content-length".into())
            .or_insert(length);
        let mut head = format!("HTTP/1.1 {} Status\r\n", reply.status);
        for (name, value) in &reply.headers {
            head += &format!("{name}: {value}\r\n");
        }

        let stream = stream.get_mut();
        stream.write_all(format!("{head}\r\n").as_bytes())?;
        if call.method != "HEAD" {
            stream.write_all(&reply.body)?;
        }
        stream.flush()
    }
}

fn read_call(stream: &mut impl BufRead) -> io::Result<Call> {
    // A client may try TLS first.
    if !stream
        .fill_buf()?
        .first()
        .is_some_and(u8::is_ascii_uppercase)
    {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut lines = stream.by_ref().lines().map_while(Result::ok);
    let request_line = lines.next().unwrap_or_default();
    let mut words = request_line.split(' ').map(str::to_owned);
    let headers = lines.map_while(|line| {
        let (name, value) = line.split_once(": ")?;
        Some((name.to_lowercase(), value.to_owned()))
    });

    let mut call = Call {
        method: words.next().unwrap_or_default(),
        target: words.next().unwrap_or_default(),
        headers: headers.collect(),
        body: Vec::new(),
        repeats: 0,
    };
    call.body = vec![0; call.header("content-length").parse().unwrap_or(0)];
    stream.read_exact(&mut call.body)?;
    Ok(call)
}
