//! Everything that depends on the operating system, and the reading of text files.

mod child;
mod files;
#[cfg_attr(unix, path = "limits/unix.rs")]
#[cfg_attr(windows, path = "limits/windows.rs")]
mod limits;
mod memory;
mod process;
pub mod text_file;

pub use child::run_self;
pub use files::{expand_wildcards, is_regular, names_a_device, open, rename, try_lock};
pub use limits::{data_bytes, exit_quietly_on_abort, limit_cpu_time, limit_data, ran_out_of_cpu_time};
pub use memory::{
    PAGE_BYTES, Pages, cgroup_memory_limit, heap_bytes, machine_memory_bytes, make_resident, release_freed_memory,
    resident_bytes, resident_pages,
};
#[cfg(target_arch = "x86_64")]
pub use process::request_amx;
pub use process::{
    USUAL_OPEN_FILES, allow_open_files, cpu_quota, next_id, prepare_process, reload_requests, stop_requests,
    with_large_stack,
};
