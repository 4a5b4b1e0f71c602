//! A real nginx that ends TLS with a private CA's certificate, speaks no HTTP/2, and closes what is idle for three seconds.

use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::{Certificates, Daemon, eventually, own_address};

pub struct Nginx {
    pub address: SocketAddr,
    process: Option<Daemon>,
    folder: TempDir,
}

impl Nginx {
    /// Only `/towline` passes WebSockets on.
    pub fn before(upstream: SocketAddr) -> Self {
        let address = own_address();
        let folder = TempDir::new().unwrap();
        let Certificates {
            ca,
            certificate,
            key,
        } = Certificates::new(address.ip());
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let config = format!(
            r#"daemon off; master_process off; user root root; pid nginx.pid; error_log stderr info; events {{}}
            http {{
                access_log off; {temporary}
                server {{
                    listen {address} ssl; ssl_protocols TLSv1.2; ssl_certificate tls.crt; ssl_certificate_key tls.key;
                    location / {{ proxy_pass http://{upstream}; }}
                    location /towline {{
                        proxy_pass http://{upstream}; proxy_http_version 1.1; proxy_read_timeout 3s;
                        proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
                    }}
                }}
            }}"#
        );
        for (name, content) in [
            ("ca.crt", ca),
            ("tls.crt", certificate),
            ("tls.key", key),
            ("nginx.conf", config),
        ] {
            std::fs::write(folder.path().join(name), content).unwrap();
        }
        let mut nginx = Self {
            address,
            process: None,
            folder,
        };
        nginx.restart();
        nginx
    }

    pub fn restart(&mut self) {
        self.process = None;
        self.process = Some(Daemon::start(
            Command::new("nginx")
                .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
                .arg(self.folder.path()),
        ));
        eventually(|| TcpStream::connect(self.address), Result::is_ok).unwrap();
    }

    pub fn url(&self) -> String {
        format!("wss://{}/towline", self.address)
    }

    pub fn ca(&self) -> PathBuf {
        self.folder.path().join("ca.crt")
    }

    pub fn log(&self) -> String {
        self.process.as_ref().unwrap().log()
    }
}
