//! Runs a file's requests concurrently, in bounded memory, and delivers their results in the file's order.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::{Error, local};
use crate::api::ApiError;
use crate::host::Host;

/// The read-ahead limit, not counting one item. This fits in the memory that the plan keeps for a server's connections.
const MAX_WAITING_BYTES: usize = 1 << 20;

pub trait Job: Send + Sync + 'static {
    /// The job's result, which holds its share of the request budget until dropped.
    type Output: Send + 'static;

    fn bytes(&self) -> usize;
    fn run(&self, host: &Arc<Host>) -> impl Future<Output = Result<Self::Output, ApiError>> + Send;
}

type Task<J> = JoinHandle<Result<<J as Job>::Output, ApiError>>;

struct Window<'a, J: Job> {
    host: &'a Arc<Host>,
    jobs: VecDeque<Arc<J>>,
    /// The tasks of the started jobs, which are at the front of `jobs`.
    tasks: VecDeque<Task<J>>,
    /// How many jobs may run at once. The limit is halved on overload and grows back slowly.
    width: f64,
}

impl<J: Job> Window<'_, J> {
    fn has_room(&self) -> bool {
        self.jobs.len() < self.width as usize
            && self.jobs.iter().map(|job| job.bytes()).sum::<usize>() < MAX_WAITING_BYTES
    }

    fn start(&mut self) {
        for job in self.jobs.iter().take(self.width as usize).skip(self.tasks.len()) {
            let (job, host) = (Arc::clone(job), Arc::clone(self.host));
            self.tasks.push_back(tokio::spawn(async move { job.run(&host).await }));
        }
    }

    /// Cancels the other jobs and reruns the first alone, so that whether a job fits never depends on its neighbours.
    async fn run_first_alone(&mut self) -> Result<J::Output, ApiError> {
        self.width = (self.tasks.len() as f64 / 2.0).max(1.0);
        self.tasks.drain(..).for_each(|task| task.abort());
        loop {
            self.host.until_idle().await;
            match self.jobs[0].run(self.host).await {
                Err(error) if error.is_overload() => tokio::task::yield_now().await,
                result => return result,
            }
        }
    }
}

/// Runs `jobs` and passes each result to `deliver`. A separate thread reads `jobs`, so that a slow pipe delays no
/// result. If reading fails, the earlier jobs are still delivered.
pub async fn run<J: Job>(
    host: &Arc<Host>,
    jobs: impl Iterator<Item = Result<J, Error>> + Send + 'static,
    mut deliver: impl FnMut(&J, Result<J::Output, ApiError>) -> Result<(), Error>,
) -> Result<(), Error> {
    let (sender, mut receiver) = mpsc::channel(1);
    let read = move || jobs.map_while(|job| sender.blocking_send(job).ok()).count();
    std::thread::Builder::new().name("reader".to_owned()).spawn(read)?;
    let widest = host.max_queue() as f64;
    let mut window = Window { host, jobs: VecDeque::new(), tasks: VecDeque::new(), width: widest };
    let mut ending = None;
    loop {
        window.start();
        let reads = ending.is_none() && window.has_room();
        let first = async { Some(window.tasks.front_mut()?.await) };
        let result = tokio::select! {
            biased;
            job = receiver.recv(), if reads => {
                match job {
                    Some(Ok(job)) => window.jobs.push_back(Arc::new(job)),
                    Some(Err(fault)) => ending = Some(Err(fault)),
                    None => ending = Some(Ok(())),
                }
                continue;
            }
            Some(result) = first => result?,
            else => return ending.unwrap_or(Ok(())),
        };
        let result = match result {
            Err(error) if error.is_overload() => window.run_first_alone().await,
            result => result,
        };
        local::wait_if(result.as_ref().is_err_and(ApiError::is_worker_gone)).await;
        deliver(&window.jobs[0], result)?;
        window.jobs.pop_front();
        window.tasks.pop_front();
        window.width = (window.width + window.width.recip()).min(widest);
    }
}
