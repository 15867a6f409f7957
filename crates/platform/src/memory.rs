//! Mapping memory, handing it back, and finding how much there is.

use std::io;

pub use memmap2::MmapMut as Pages;
use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

pub const PAGE_BYTES: usize = 4096;

/// Zeroed, page-aligned memory that is resident from the start and goes back to the system when dropped.
pub fn resident_pages(bytes: usize) -> io::Result<Pages> {
    let mut map = Pages::map_anon(bytes)?;
    make_resident(&mut map);
    Ok(map)
}

/// Touches each page of a new mapping.
pub fn make_resident(map: &mut Pages) {
    // Huge pages are only a hint: without them everything works, a little slower.
    #[cfg(target_os = "linux")]
    let _ = map.advise(memmap2::Advice::HugePage);
    for page in map.chunks_mut(PAGE_BYTES) {
        page[0] = std::hint::black_box(0);
    }
}

/// Hands freed heap pages back to the system.
#[allow(unsafe_code)]
pub fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The tightest memory limit of this process's cgroup and its ancestors.
pub fn cgroup_memory_limit() -> Option<usize> {
    memory_limit_under("/sys/fs/cgroup".as_ref(), &linux_report("cgroup")?)
}

fn memory_limit_under(mount: &std::path::Path, membership: &str) -> Option<usize> {
    // cgroup v1 spells "no limit" as a number near `i64::MAX`.
    const UNLIMITED: u64 = 1 << 60;
    let mut limits = Vec::new();
    for line in membership.lines() {
        let (root, files, group): (_, &[&str], _) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            // Above `memory.high` a process is not killed, but it is all but stopped.
            [_, "", group] => (mount.to_owned(), &["memory.max", "memory.high"], group),
            [_, controllers, group] if controllers.split(',').any(|name| name == "memory") => {
                (mount.join("memory"), &["memory.limit_in_bytes"], group)
            }
            _ => continue,
        };
        // A container may see its own group at the root while being told the host's path; the ancestors cover that.
        for folder in std::path::Path::new(group.trim_start_matches('/')).ancestors() {
            let texts = files.iter().filter_map(|file| std::fs::read_to_string(root.join(folder).join(file)).ok());
            limits.extend(texts.filter_map(|text| text.trim().parse::<u64>().ok()).filter(|&bytes| bytes < UNLIMITED));
        }
    }
    limits.into_iter().min().and_then(|bytes| bytes.try_into().ok())
}

/// The process's resident set size, which Windows calls its working set.
pub fn resident_bytes() -> Option<usize> {
    // On Linux, sysinfo raises the limit on open files of any process that asks it about processes.
    if cfg!(target_os = "linux") {
        return linux_status_bytes("VmRSS:");
    }
    let (mut system, this) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    let only_memory = ProcessRefreshKind::nothing().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[this]), false, only_memory);
    system.process(this)?.memory().try_into().ok()
}

/// The machine's total RAM.
pub fn machine_memory_bytes() -> Option<usize> {
    let mut system = System::new().ok()?;
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    system.total_memory().try_into().ok().filter(|&bytes| bytes > 0)
}

/// One of Linux's files about this process. On another system, a file at that path would be anyone's.
fn linux_report(name: &str) -> Option<String> {
    cfg!(target_os = "linux").then(|| std::fs::read_to_string(format!("/proc/self/{name}")).ok())?
}

pub fn linux_status_bytes(label: &str) -> Option<usize> {
    let report = linux_report("status")?;
    let kibibytes = report.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?;
    kibibytes.parse::<usize>().ok()?.checked_mul(1024)
}

/// The heap memory currently allocated. glibc only.
#[allow(unsafe_code)]
pub fn heap_bytes() -> Option<usize> {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        // SAFETY: `mallinfo` has no preconditions. Its successor, which counts past 4 GiB, needs glibc 2.33.
        let info = unsafe { libc::mallinfo() };
        Some(info.uordblks.cast_unsigned() as usize + info.hblkhd.cast_unsigned() as usize)
    }
    #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(files: &[(&str, &str)], membership: &str) -> Option<usize> {
        let mount = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = mount.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        memory_limit_under(mount.path(), membership)
    }

    #[test]
    fn cgroup_v2_takes_the_tightest_ancestor() {
        let files = [("a/b/memory.max", "max\n"), ("a/memory.max", "1000\n"), ("memory.max", "2000\n")];
        assert_eq!(limit(&files, "0::/a/b\n"), Some(1000));
        assert_eq!(limit(&files[..1], "0::/a/b\n"), None);
    }

    #[test]
    fn the_level_at_which_a_cgroup_is_throttled_is_a_limit() {
        assert_eq!(limit(&[("a/memory.max", "max\n"), ("a/memory.high", "700\n")], "0::/a\n"), Some(700));
        assert_eq!(limit(&[("a/memory.max", "500\n"), ("a/memory.high", "700\n")], "0::/a\n"), Some(500));
    }

    #[test]
    fn the_resident_size_follows_what_is_mapped_and_the_machine_has_more() {
        const MIB: usize = 1 << 20;
        let before = resident_bytes().unwrap();
        let _pages = resident_pages(200 * MIB).unwrap();
        let after = resident_bytes().unwrap();
        assert!((after - before).abs_diff(200 * MIB) < 20 * MIB, "from {before} to {after}");
        assert!((2 * after..1 << 46).contains(&machine_memory_bytes().unwrap()));
    }

    #[test]
    fn cgroup_v1_is_found_at_a_containers_root() {
        let membership = "5:cpu,cpuacct:/docker/x\n4:memory:/docker/x\n";
        assert_eq!(limit(&[("memory/memory.limit_in_bytes", "4096\n")], membership), Some(4096));
        assert_eq!(limit(&[("memory/memory.limit_in_bytes", "9223372036854771712\n")], membership), None);
    }
}
