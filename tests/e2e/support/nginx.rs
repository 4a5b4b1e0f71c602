//! A real nginx, as a reverse proxy that gRPC cannot cross.

use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::certificates::Certificates;
use super::{Daemon, eventually, unique_address};

/// An nginx that terminates TLS with a certificate from a private CA, speaks no HTTP/2, and closes
/// a WebSocket that is idle for three seconds. Only the path `/towline` passes WebSockets on.
pub struct Nginx {
    pub address: SocketAddr,
    process: Option<Daemon>,
    folder: TempDir,
}

impl Nginx {
    /// Starts an nginx that forwards to `upstream`.
    pub fn in_front_of(upstream: SocketAddr) -> Self {
        let address = unique_address();
        let folder = TempDir::new().unwrap();
        Certificates::new(address.ip()).write_to(folder.path());
        std::fs::write(folder.path().join("nginx.conf"), config(address, upstream)).unwrap();

        let mut nginx = Self {
            address,
            process: None,
            folder,
        };
        nginx.restart();
        nginx
    }

    /// Kills nginx if it is running, starts it, and waits until it listens.
    pub fn restart(&mut self) {
        self.process = None;
        let mut command = Command::new("nginx");
        command
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(self.folder.path());
        self.process = Some(Daemon::start(&mut command));
        eventually(|| TcpStream::connect(self.address), Result::is_ok).unwrap();
    }

    /// Returns the URL at which WebSockets get through.
    pub fn url(&self) -> String {
        format!("wss://{}/towline", self.address)
    }

    /// Returns the path of the private CA's certificate.
    pub fn ca(&self) -> PathBuf {
        self.folder.path().join("ca.crt")
    }

    /// Returns the error log since the last start.
    pub fn log(&self) -> String {
        self.process.as_ref().unwrap().log()
    }
}

/// Every path in the configuration is relative, so that nginx writes only in its own folder.
fn config(address: SocketAddr, upstream: SocketAddr) -> String {
    format!(
        r#"
        daemon off;
        master_process off;
        user root root;
        pid nginx.pid;
        error_log stderr info;
        events {{}}
        http {{
            access_log off;
            client_body_temp_path client_body;
            proxy_temp_path proxy;
            fastcgi_temp_path fastcgi;
            uwsgi_temp_path uwsgi;
            scgi_temp_path scgi;
            server {{
                listen {address} ssl;
                ssl_protocols TLSv1.2;
                ssl_certificate tls.crt;
                ssl_certificate_key tls.key;
                location / {{
                    proxy_pass http://{upstream};
                }}
                location /towline {{
                    proxy_pass http://{upstream};
                    proxy_http_version 1.1;
                    proxy_read_timeout 3s;
                    proxy_set_header Upgrade $http_upgrade;
                    proxy_set_header Connection upgrade;
                }}
            }}
        }}"#
    )
}
