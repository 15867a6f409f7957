//! `gpt2-server devices`

use std::io::Write;

use super::Error;
use crate::backend::{Adapter, AdapterInfo, NO_ADAPTER};
use crate::memory::MIB;
use crate::platform;

pub fn run() -> Result<(), Error> {
    let mut out = std::io::stdout().lock();
    writeln!(out, "{:<7} {} threads", "cpu", platform::cpu_quota())?;
    let adapters = Adapter::all().map_err(|error| error.to_string());
    match adapters.and_then(|adapters| if adapters.is_empty() { Err(NO_ADAPTER.to_owned()) } else { Ok(adapters) }) {
        Err(problem) => tracing::warn!("{problem}"),
        Ok(adapters) => {
            for (index, adapter) in adapters.iter().enumerate() {
                let AdapterInfo { name, kind, api, driver, binding_bytes } = adapter.info();
                writeln!(
                    out,
                    "gpu:{index:<3} {name}: {kind}, {api}, {driver}, up to {}MiB in a binding",
                    binding_bytes / MIB
                )?;
            }
        }
    }
    Ok(())
}
