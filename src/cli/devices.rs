//! `gpt2-server devices`

use std::io::Write;

use backend::{Adapter, AdapterInfo, NO_ADAPTER};

use super::status::Error;
use crate::memory::MIB;

pub fn run() -> Result<(), Error> {
    let mut out = std::io::stdout().lock();
    writeln!(out, "{:<7} {} threads", "cpu", platform::cpu_quota())?;
    let adapters = Adapter::all();
    match &adapters {
        Err(error) => tracing::warn!("{error}"),
        Ok(adapters) if adapters.is_empty() => tracing::warn!("{NO_ADAPTER}"),
        Ok(_) => {}
    }
    for (index, adapter) in adapters.unwrap_or_default().iter().enumerate() {
        let AdapterInfo { name, kind, api, driver, binding_bytes } = adapter.info();
        writeln!(out, "gpu:{index:<3} {name}: {kind}, {api}, {driver}, up to {}MiB in a binding", binding_bytes / MIB)?;
    }
    Ok(())
}
