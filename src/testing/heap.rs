//! The unit tests' allocator, which counts. Its figures cover the whole process, so a test that reads them runs alone.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicUsize};
use std::sync::{Arc, OnceLock};

use cap::Cap;

use crate::memory::Budget;

/// glibc's header and rounding, on average.
const BLOCK_OVERHEAD_BYTES: usize = 16;

pub static HEAP: Cap<System> = Cap::new(System, usize::MAX);
pub static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static LIVE_BLOCKS: AtomicUsize = AtomicUsize::new(0);
static BUDGET: OnceLock<Arc<Budget>> = OnceLock::new();
static PEAK_BYTES: AtomicUsize = AtomicUsize::new(0);
static PEAK_UNCHARGED_BYTES: AtomicIsize = AtomicIsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it forwards to another allocator. The provided `alloc_zeroed` goes through `alloc`.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BLOCKS.fetch_add(1, Relaxed);
        counted(unsafe { HEAP.alloc(layout) })
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        counted(unsafe { HEAP.realloc(pointer, layout, new_size) })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BLOCKS.fetch_sub(1, Relaxed);
        unsafe { HEAP.dealloc(pointer, layout) }
    }
}

fn live_bytes() -> usize {
    HEAP.allocated() + LIVE_BLOCKS.load(Relaxed) * BLOCK_OVERHEAD_BYTES
}

fn counted(pointer: *mut u8) -> *mut u8 {
    ALLOCATIONS.fetch_add(1, Relaxed);
    if let Some(budget) = BUDGET.get() {
        // Another thread may charge, or free and refund, between these readings. The larger charge covers both.
        let (charged, live) = (budget.used(), live_bytes());
        PEAK_BYTES.fetch_max(live, Relaxed);
        PEAK_UNCHARGED_BYTES.fetch_max(live as isize - charged.max(budget.used()) as isize, Relaxed);
    }
    pointer
}

#[derive(Debug)]
pub struct Growth {
    pub peak_bytes: usize,
    /// The most by which the heap's growth passed what the budget had been charged at the same moment.
    pub uncharged_bytes: usize,
}

/// One process can watch only one budget.
pub fn growth_during(budget: &Arc<Budget>, work: impl FnOnce()) -> Growth {
    assert!(Arc::ptr_eq(budget, BUDGET.get_or_init(|| Arc::clone(budget))));
    let before = live_bytes();
    PEAK_BYTES.store(before, Relaxed);
    PEAK_UNCHARGED_BYTES.store(before as isize, Relaxed);
    work();
    Growth {
        peak_bytes: PEAK_BYTES.load(Relaxed) - before,
        uncharged_bytes: PEAK_UNCHARGED_BYTES.load(Relaxed) as usize - before,
    }
}

/// Runs the calling test again in a process of its own, and `test` there.
pub fn run_alone(test: impl FnOnce()) {
    const ALONE: &str = "HEAP_TEST_IS_ALONE";
    if std::env::var_os(ALONE).is_some() {
        return test();
    }
    let name = std::thread::current().name().expect("a test's thread has its name").to_owned();
    let mut alone = std::process::Command::new(std::env::current_exe().unwrap());
    let output = alone.args(["--exact", &name, "--nocapture"]).env(ALONE, "1").output().unwrap();
    let [report, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    println!("{report}");
    assert!(output.status.success() && report.contains("1 passed"), "{errors}");
}
