//! The key `moves`: where this host serves a volume to another node's.

use std::net::IpAddr;

use super::field::Field;
use super::problem::Problem;

/// The chart passes on the address of a pod that has a network of its own.
const ADDRESS_VARIABLE: &str = "WHARFINGER_MOVE_ADDRESS";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MovesConfig {
    /// `None` for the node's InternalIP.
    pub address: Option<IpAddr>,
    /// 0 for any that is free.
    pub port: u16,
}

impl MovesConfig {
    const PORT: u16 = 9809;

    /// `None` if it says `false`.
    pub(super) fn read(field: &Field) -> Result<Option<Self>, Problem> {
        let address = std::env::var(ADDRESS_VARIABLE).ok().and_then(|address| address.parse().ok());
        if !field.is_map() {
            return Ok(field.flag()?.then_some(Self { address, port: Self::PORT }));
        }
        let section = field.section(&["address", "port"])?;
        let read_address = |field: &Field| {
            let address = field.text()?.trim().parse::<IpAddr>().ok().filter(|address| !address.is_unspecified());
            address.ok_or_else(|| field.problem("give the one IP address at which other nodes reach this host"))
        };
        let port = section.optional("port", |port| port.count(0..=u16::MAX.into()))?;
        Ok(Some(Self {
            address: section.optional("address", read_address)?.or(address),
            port: port.and_then(|port| port.try_into().ok()).unwrap_or(Self::PORT),
        }))
    }
}
