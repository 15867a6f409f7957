//! Mapping memory, handing it back, and finding how much there is.

use std::io;

pub use memmap2::MmapMut as Pages;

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
    let membership = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    memory_limit_under("/sys/fs/cgroup".as_ref(), &membership)
}

fn memory_limit_under(mount: &std::path::Path, membership: &str) -> Option<usize> {
    // cgroup v1 spells "no limit" as a number near `i64::MAX`.
    const UNLIMITED: u64 = 1 << 60;
    let mut limits = Vec::new();
    for line in membership.lines() {
        let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => (mount.to_owned(), "memory.max", group),
            [_, controllers, group] if controllers.split(',').any(|name| name == "memory") => {
                (mount.join("memory"), "memory.limit_in_bytes", group)
            }
            _ => continue,
        };
        // A container may see its own group at the root while being told the host's path; the ancestors cover that.
        for folder in std::path::Path::new(group.trim_start_matches('/')).ancestors() {
            let text = std::fs::read_to_string(root.join(folder).join(file)).unwrap_or_default();
            limits.extend(text.trim().parse::<u64>().ok().filter(|&bytes| bytes < UNLIMITED));
        }
    }
    limits.into_iter().min().and_then(|bytes| bytes.try_into().ok())
}

/// The process's resident set size. Linux only.
pub fn resident_bytes() -> Option<usize> {
    reported_bytes("/proc/self/status", "VmRSS:")
}

/// The machine's total RAM. Linux only.
pub fn machine_memory_bytes() -> Option<usize> {
    reported_bytes("/proc/meminfo", "MemTotal:")
}

pub fn reported_bytes(file: &str, label: &str) -> Option<usize> {
    let report = std::fs::read_to_string(file).ok()?;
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
    fn cgroup_v1_is_found_at_a_containers_root() {
        let membership = "5:cpu,cpuacct:/docker/x\n4:memory:/docker/x\n";
        assert_eq!(limit(&[("memory/memory.limit_in_bytes", "4096\n")], membership), Some(4096));
        assert_eq!(limit(&[("memory/memory.limit_in_bytes", "9223372036854771712\n")], membership), None);
    }
}
