//! Runs a job's items concurrently, in bounded memory, and delivers their outcomes in the input's order.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::error::Error;
use crate::api::ApiError;
use crate::host::Host;

/// The read-ahead limit, not counting one item. This fits in the memory that the plan keeps for a server's connections.
const MAX_WAITING_BYTES: usize = 1 << 20;

/// A piece of the input that makes one call to a model.
pub trait Item: Send + Sync + 'static {
    /// The model's answer, which holds its share of the request budget until dropped.
    type Output: Send + 'static;

    fn bytes(&self) -> usize;
    fn run(&self, host: &Arc<Host>) -> impl Future<Output = Outcome<Self>> + Send;
}

pub type Items<I> = Box<dyn Iterator<Item = Result<I, Error>> + Send>;
pub type Outcome<I> = Result<<I as Item>::Output, ApiError>;

/// Divides each piece of the input into items.
pub fn divided<T: 'static, I: Item, P: Iterator<Item = I> + Send + 'static>(
    pieces: Items<T>,
    divide: impl Fn(T) -> P + Send + 'static,
) -> Items<I> {
    Box::new(pieces.flat_map(move |piece| {
        let (items, fault) = piece.map_or_else(|fault| (None, Some(fault)), |piece| (Some(divide(piece)), None));
        items.into_iter().flatten().map(Ok).chain(fault.map(Err))
    }))
}

struct Window<'a, I: Item> {
    host: &'a Arc<Host>,
    items: VecDeque<Arc<I>>,
    /// The tasks of the started items, which are at the front of `items`.
    tasks: VecDeque<JoinHandle<Outcome<I>>>,
    /// How many items may run at once. The limit is halved on overload and grows back slowly.
    width: f64,
}

impl<I: Item> Window<'_, I> {
    fn has_room(&self) -> bool {
        self.items.len() < self.width as usize
            && self.items.iter().map(|item| item.bytes()).sum::<usize>() < MAX_WAITING_BYTES
    }

    fn start(&mut self) {
        for item in self.items.iter().take(self.width as usize).skip(self.tasks.len()) {
            let (item, host) = (Arc::clone(item), Arc::clone(self.host));
            self.tasks.push_back(tokio::spawn(async move { item.run(&host).await }));
        }
    }

    /// Cancels the other items and reruns the first alone, so that whether an item fits never depends on its neighbours.
    async fn run_first_alone(&mut self) -> Outcome<I> {
        self.width = (self.tasks.len() as f64 / 2.0).max(1.0);
        self.tasks.drain(..).for_each(|task| task.abort());
        loop {
            self.host.until_idle().await;
            match self.items[0].run(self.host).await {
                Err(error) if error.is_overload() => tokio::task::yield_now().await,
                outcome => return outcome,
            }
        }
    }
}

/// Runs `items` and passes each outcome to `deliver`. A separate thread reads `items`, so that a slow pipe delays no
/// result. If reading fails, the earlier items are still delivered.
pub async fn run<I: Item>(
    host: &Arc<Host>,
    items: Items<I>,
    mut deliver: impl FnMut(&I, Outcome<I>) -> Result<(), Error>,
) -> Result<(), Error> {
    let (sender, mut receiver) = mpsc::channel(1);
    let read = move || items.map_while(|item| sender.blocking_send(item).ok()).count();
    std::thread::Builder::new().name("reader".to_owned()).spawn(read)?;
    let widest = host.max_queue() as f64;
    let mut window = Window { host, items: VecDeque::new(), tasks: VecDeque::new(), width: widest };
    let mut ending = None;
    loop {
        window.start();
        let reads = ending.is_none() && window.has_room();
        let first = async { Some(window.tasks.front_mut()?.await) };
        let outcome = tokio::select! {
            biased;
            item = receiver.recv(), if reads => {
                match item {
                    Some(Ok(item)) => window.items.push_back(Arc::new(item)),
                    Some(Err(fault)) => ending = Some(Err(fault)),
                    None => ending = Some(Ok(())),
                }
                continue;
            }
            Some(outcome) = first => outcome?,
            else => return ending.unwrap_or(Ok(())),
        };
        let outcome = match outcome {
            Err(error) if error.is_overload() => window.run_first_alone().await,
            outcome => outcome,
        };
        if outcome.as_ref().is_err_and(ApiError::is_worker_gone) {
            // The worker's supervisor ends the run with the real cause, which is not this item's fault.
            std::future::pending::<()>().await;
        }
        deliver(&window.items[0], outcome)?;
        window.items.pop_front();
        window.tasks.pop_front();
        window.width = (window.width + window.width.recip()).min(widest);
    }
}
