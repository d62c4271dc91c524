//! The memory that a plugin costs the host, apart from what wasmtime's limiter sees.

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection};
use serde::{Deserialize, Serialize};
use wasmparser::{Instance, Parser, Payload};
use wharfinger_storage::model::size;

const MAX_INSTANCES: u64 = 256;
const MAX_INSTANCE_BYTES: u64 = 32 << 20;
/// The most that an instance spends on an import, a function, a global or a segment.
const ITEM_BYTES: u64 = 32;
/// How much wasmtime's packed metadata can grow when it is unpacked, and for each instance.
const METADATA_UNPACKED: u64 = 32;
const METADATA_PER_CALL: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Footprint {
    /// For as long as it is loaded.
    pub code_bytes: u64,
    /// For each call, provided that it makes at most `instances`.
    pub instance_bytes: u64,
    pub instances: usize,
}

impl Footprint {
    /// `code` has been compiled from `component`.
    pub fn of(component: &[u8], code: &[u8]) -> Result<Self> {
        let elf = object::read::elf::ElfFile64::<object::Endianness>::parse(code).ok().context("no ELF file")?;
        let metadata = elf.section_by_name(".wasmtime.info").context("no metadata")?.size();
        let (instances, largest) = count(component)?;
        let instance_bytes = instances * largest + metadata * METADATA_PER_CALL;
        ensure!(
            instance_bytes <= MAX_INSTANCE_BYTES,
            "its functions, globals and imports could take {} in each call, and the most is {}: make it smaller",
            size::roughly(instance_bytes),
            size::format(MAX_INSTANCE_BYTES)
        );
        let code_bytes = code.len() as u64 + metadata * METADATA_UNPACKED;
        Ok(Self { code_bytes, instance_bytes, instances: instances.try_into()? })
    }
}

/// How many instances it may make, and the bytes of the largest.
fn count(component: &[u8]) -> Result<(u64, u64)> {
    let (mut instances, mut largest, mut module_bytes) = (0, 0, 0);
    let (mut depth, mut is_composed) = (0, false);
    for payload in Parser::new(0).parse_all(component) {
        let items = match payload? {
            Payload::Version { .. } => {
                depth += 1;
                module_bytes = 0;
                0
            }
            Payload::End(_) => {
                depth -= 1;
                0
            }
            Payload::InstanceSection(section) => {
                is_composed |= depth > 1;
                for instance in section {
                    instances += u64::from(matches!(instance?, Instance::Instantiate { .. }));
                }
                0
            }
            Payload::ImportSection(section) => section.count().into(),
            Payload::FunctionSection(section) => section.count().into(),
            Payload::GlobalSection(section) => section.count().into(),
            Payload::TagSection(section) => section.count().into(),
            Payload::DataSection(section) => section.count().into(),
            // An element takes a byte at least, and half of what an item does.
            Payload::ElementSection(section) => section.range().len() as u64 / 2,
            _ => 0,
        };
        module_bytes += items * ITEM_BYTES;
        largest = module_bytes.max(largest);
    }
    // A component inside it may be instantiated many times, and wasmtime puts adapters in between.
    Ok((if is_composed { instances * 4 } else { instances }.min(MAX_INSTANCES), largest))
}
