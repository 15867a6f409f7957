use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use loom::cell::Cell;

use crate::explore;
use crate::pool::{Divided, Pool};

/// Memory that is not atomic. loom fails the test if nothing orders two threads' uses of it.
struct Plain(Cell<usize>);

// SAFETY: loom runs one thread at a time.
unsafe impl Sync for Plain {}

impl Plain {
    fn zeros(count: usize) -> Vec<Self> {
        (0..count).map(|_| Self(Cell::new(0))).collect()
    }

    fn add(&self, amount: usize) {
        self.0.set(self.0.get() + amount);
    }
}

/// Each job's tasks must run once, after what the caller wrote and before what it reads.
fn run_jobs(threads: usize, jobs: &[usize]) {
    let mut pool = Pool::new(threads).unwrap();
    let scratch = Plain::zeros(threads);
    for (number, &tasks) in (1..).zip(jobs) {
        let (outputs, mut runs) = (Plain::zeros(tasks), vec![0; tasks]);
        let divided = Divided::new(&mut runs);
        pool.run(tasks, |task, thread| {
            outputs[task].add(number);
            scratch[thread].add(1);
            // SAFETY: each task has an element of its own.
            unsafe { divided.part(task..task + 1)[0] += 1 };
        });
        assert_eq!(runs, vec![1; tasks]);
        assert!(outputs.iter().all(|output| output.0.get() == number));
    }
    assert_eq!(scratch.iter().map(|count| count.0.get()).sum::<usize>(), jobs.iter().sum());
}

#[test]
fn a_helper_that_is_late_for_one_job_does_not_spoil_the_next() {
    explore(2, || run_jobs(2, &[3, 2]));
}

#[test]
fn two_helpers_steal_from_the_caller_and_from_each_other() {
    explore(1, || run_jobs(3, &[3]));
}

#[test]
fn an_idle_pool_closes() {
    explore(2, || run_jobs(3, &[]));
}

#[test]
fn a_helper_s_panic_fails_its_own_job_and_not_the_next() {
    explore(1, || {
        let mut pool = Pool::new(2).unwrap();
        let failing = |task, _| {
            if task == 1 {
                // Unlike `panic!`, this prints nothing.
                resume_unwind(Box::new(()));
            }
        };
        assert!(catch_unwind(AssertUnwindSafe(|| pool.run(2, failing))).is_err());
        pool.run(2, |_, _| {});
    });
}
