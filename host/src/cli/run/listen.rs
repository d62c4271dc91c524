//! Where a host serves its probes and metrics.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

#[derive(Clone, Copy)]
pub enum Listen {
    At(SocketAddr),
    /// On this port, over IPv4 and IPv6. kubelet probes a pod at its first address, which may be either.
    Everywhere(u16),
}

impl Listen {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let listen = match text.strip_prefix(':') {
            Some(port) => port.parse().ok().map(Self::Everywhere),
            None => text.replace("localhost", "127.0.0.1").parse().ok().map(Self::At),
        };
        listen.ok_or("expected an IP address and a port, such as 127.0.0.1:9808")
    }

    pub fn bind(self) -> Result<TcpListener> {
        let (bound, name) = match self {
            Self::At(address) => (TcpListener::bind(address), address.to_string()),
            Self::Everywhere(port) => (bind_everywhere(port), format!(":{port}")),
        };
        bound.with_context(|| format!("cannot listen on {name}: choose another with --listen"))
    }
}

fn bind_everywhere(port: u16) -> io::Result<TcpListener> {
    let socket = match net::socket_with(AddressFamily::INET6, SocketType::STREAM, SocketFlags::CLOEXEC, None) {
        // The kernel has no IPv6.
        Err(Errno::AFNOSUPPORT) => return TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)),
        socket => socket?,
    };
    sockopt::set_ipv6_v6only(&socket, false)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    net::bind(&socket, &SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)))?;
    // The kernel cuts this to its own limit.
    net::listen(&socket, i32::MAX)?;
    Ok(socket.into())
}
