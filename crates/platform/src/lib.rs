//! Everything that depends on the operating system. Each item has a fallback for systems other than Linux.

mod child;
pub mod text_file;

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};

pub use memmap2::MmapMut as Pages;

pub use self::child::{data_bytes, exit_quietly_on_abort, limit_cpu_time, limit_data, ran_out_of_cpu_time, run_self};

pub const PAGE_BYTES: usize = 4096;

/// A number above 0 that nothing else in this process has been given.
pub fn next_id() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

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

/// Configures the allocator to keep to the memory plan, and silences the GPU driver's spurious errors.
///
/// # Safety
/// This changes the environment, so the process must not have started another thread.
#[allow(unsafe_code)]
pub unsafe fn prepare_process() {
    // Mesa's layer for choosing a GPU looks for a desktop, and prints errors where there is none.
    if cfg!(target_os = "linux") && ["XDG_RUNTIME_DIR", "MESA_VK_DEVICE_SELECT"].map(std::env::var_os) == [None, None] {
        // SAFETY: the caller is the only thread.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
    // With one arena, what any thread frees can serve every other, and with a fixed threshold large buffers
    // always go back to the system. The worker does not allocate, so it never contends for that arena.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes plain integers.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 * 1024);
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

/// Asks for the use of AMX's registers, which Linux grants to each process that asks. Says whether it may use them.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
pub fn request_amx() -> bool {
    #[cfg(target_os = "linux")]
    {
        const ARCH_REQ_XCOMP_PERM: libc::c_ulong = 0x1023;
        const XFEATURE_XTILEDATA: libc::c_ulong = 18;
        // SAFETY: this request takes plain integers.
        unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
    }
    #[cfg(not(target_os = "linux"))]
    false
}

/// The number of usable CPUs. The standard library honours the affinity mask and cgroup v1 and v2 quotas.
pub fn cpu_quota() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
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

fn reported_bytes(file: &str, label: &str) -> Option<usize> {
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

/// The limit on open files that most systems start a process with.
pub const USUAL_OPEN_FILES: usize = 1024;

/// Raises the limit on open files toward `count`, as far as the system allows.
#[allow(unsafe_code)]
#[cfg_attr(not(unix), expect(unused_variables))]
pub fn allow_open_files(count: usize) {
    #[cfg(unix)]
    // SAFETY: both calls take a pointer to a struct that outlives them.
    unsafe {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        if libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) == 0 {
            limit.rlim_cur = limit.rlim_cur.max(count as libc::rlim_t).min(limit.rlim_max);
            libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit);
        }
    }
}

/// Returns a function that resolves at each SIGINT or SIGTERM (Ctrl-C or Ctrl-Break on Windows).
pub fn stop_requests() -> io::Result<impl AsyncFnMut()> {
    #[cfg(unix)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    #[cfg(windows)]
    let (mut interrupt, mut terminate) = (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_break()?);
    Ok(async move || {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Returns a function that resolves at each SIGHUP, and so never on Windows.
pub fn reload_requests() -> io::Result<impl AsyncFnMut()> {
    #[cfg(unix)]
    let mut hangup = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?;
    Ok(async move || {
        #[cfg(unix)]
        hangup.recv().await;
        #[cfg(not(unix))]
        std::future::pending::<()>().await;
    })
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
