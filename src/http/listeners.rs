//! Opens the server's port.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use tokio::net::TcpSocket;

use crate::memory::MAX_WAITING_CONNECTIONS;

/// The kernel would otherwise let each send buffer grow to megabytes, which count against a container's limit.
const SEND_BUFFER_BYTES: u32 = 128 * 1024;

pub struct Listeners {
    /// The address that was asked for, with the port that it got.
    pub address: SocketAddr,
    pub(super) sockets: Vec<std::net::TcpListener>,
}

/// An address that includes IPv4's loopback also gets IPv6's, if the machine has it. Clients try `localhost` there
/// first, and Windows takes two seconds to refuse them.
pub async fn listen(host: &str, port: u16) -> io::Result<Listeners> {
    let found = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await?;
    let first = bind(found.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::AddrNotAvailable)?)?;
    let (address, mut sockets) = (first.local_addr()?, vec![first]);
    if address.ip() == Ipv4Addr::LOCALHOST || address.ip() == Ipv4Addr::UNSPECIFIED {
        match bind((Ipv6Addr::LOCALHOST, address.port()).into()) {
            Err(error) if is_taken(&error) && port != 0 => {
                let problem = format!("another program listens on [::1]:{port}, and would get requests for localhost");
                return Err(io::Error::new(error.kind(), problem));
            }
            second => sockets.extend(second),
        }
    }
    Ok(Listeners { address, sockets })
}

/// Windows denies access to a port that another program holds exclusively.
fn is_taken(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::AddrInUse || cfg!(windows) && error.kind() == io::ErrorKind::PermissionDenied
}

fn bind(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Lets a restart take the port at once. On Windows the same option would let two servers share it.
    socket.set_reuseaddr(cfg!(unix))?;
    if address.ip() == Ipv6Addr::UNSPECIFIED {
        // It then takes IPv4 too, which is not the default on Windows.
        socket2::SockRef::from(&socket).set_only_v6(false)?;
    }
    socket.set_send_buffer_size(SEND_BUFFER_BYTES)?;
    socket.bind(address)?;
    socket.listen(MAX_WAITING_CONNECTIONS as u32)?.into_std()
}
