//! Opens the TCP port that a listen flag names, and finds the address at which others reach it.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;

use rustix::net::sockopt::set_ipv6_v6only;
use tokio::net::{TcpListener, TcpSocket, UdpSocket, lookup_host};

/// How many connections may wait in the kernel. There is room for a fleet that connects at once.
const BACKLOG: u32 = 4_096;

/// Listens on `HOST:PORT`, or with `:PORT` on every address of both IPv4 and IPv6. Of a name's
/// addresses it takes the first that works.
pub(super) async fn bind(address: &str) -> io::Result<TcpListener> {
    let candidates = match address.strip_prefix(':').map(str::parse::<u16>) {
        // The second is for a kernel that has no IPv6.
        Some(Ok(port)) => vec![
            (Ipv6Addr::UNSPECIFIED, port).into(),
            (Ipv4Addr::UNSPECIFIED, port).into(),
        ],
        _ => lookup_host(address).await?.collect(),
    };
    bind_first(&candidates)
}

/// Returns this machine's address on the route to a server, in a family that `listening` serves.
pub async fn own_address_towards(host: &str, port: u16, listening: SocketAddr) -> Option<IpAddr> {
    let servers = lookup_host((host, port)).await;
    for server in servers.ok()? {
        let unspecified: IpAddr = match server {
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) if listening.is_ipv6() => Ipv6Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => continue,
        };
        // Connecting a UDP socket picks the route, and sends nothing.
        if let Ok(socket) = UdpSocket::bind((unspecified, 0)).await
            && socket.connect(server).await.is_ok()
        {
            return Some(socket.local_addr().ok()?.ip());
        }
    }
    None
}

/// Returns how many connections wait in the kernel for `listener` to accept them. If the kernel
/// does not say, the queue is taken to be full.
#[cfg(target_os = "linux")]
pub(super) fn count_queued(listener: &impl AsRawFd) -> usize {
    // SAFETY: the struct holds only integers, for which zero is a valid value.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    let mut size = size_of_val(&info) as libc::socklen_t;
    // SAFETY: the kernel writes at most `size` bytes to `info`.
    let code = unsafe {
        libc::getsockopt(
            listener.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &raw mut size,
        )
    };
    // For a listener, Linux puts the length of the queue in this field.
    let queued = if code == 0 {
        info.tcpi_unacked
    } else {
        BACKLOG
    };
    queued as usize
}

#[cfg(not(target_os = "linux"))]
pub(super) fn count_queued(_listener: &impl AsRawFd) -> usize {
    BACKLOG as usize
}

fn bind_first(candidates: &[SocketAddr]) -> io::Result<TcpListener> {
    let mut last_error = io::Error::from(ErrorKind::AddrNotAvailable);
    for candidate in candidates {
        match bind_address(*candidate) {
            // To go on would leave some callers with the program that has the port.
            Err(error) if error.kind() == ErrorKind::AddrInUse => return Err(error),
            Err(error) => last_error = error,
            Ok(listener) => return Ok(listener),
        }
    }
    Err(last_error)
}

fn bind_address(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()?
    } else {
        let socket = TcpSocket::new_v6()?;
        // With this, `[::]` takes IPv4 too, whatever `net.ipv6.bindv6only` says.
        set_ipv6_v6only(&socket, false)?;
        socket
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn connections_count_as_queued_until_they_are_accepted() {
        let listener = bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let _callers = [(); 3].map(|()| std::net::TcpStream::connect(address).unwrap());

        listener.accept().await.unwrap();

        assert_eq!(count_queued(&listener), 2);
    }

    #[tokio::test]
    async fn an_address_that_this_machine_lacks_is_passed_over_and_a_taken_port_is_not() {
        let absent = "[2001:db8::1]:0".parse().unwrap();
        let free = "127.0.0.1:0".parse().unwrap();
        let listener = bind_first(&[absent, free]).unwrap();
        let taken = listener.local_addr().unwrap();
        assert_eq!(taken.ip(), free.ip());

        let error = bind_first(&[taken, free]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::AddrInUse);
    }
}
