//! What the devices of one client share: its compiled code, and the work that it has not finished.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use wengert_ir::{Function, Result, Type};
use wengert_stablehlo::{Check, for_device};

use crate::api::{Buffer, Client, Event, Executable};
use crate::cache::Cache;
use crate::lock;

/// A launch waits for the oldest once so many are under way, since each holds its results' memory.
const MOST_PENDING: usize = 64;

pub(crate) struct Session {
    pub client: Arc<Client>,
    pub compilations: AtomicUsize,
    cache: Mutex<Cache<Key, Arc<Code>>>,
    pending: Mutex<VecDeque<Pending>>,
    /// Two launches of replicas could each take some of the devices, and wait for the rest.
    one_group_at_a_time: Mutex<()>,
}

/// A function's digest, the rooms of its stacks, and the positions of its replicas' devices.
type Key = ([u8; 32], Vec<usize>, Vec<usize>);

/// A compiled [module](wengert_stablehlo::Module).
pub(crate) struct Code {
    executable: Executable,
    pub checks: Vec<Check>,
    pub variables: Vec<(usize, Type)>,
    pub has_report: bool,
}

/// A launch that may not have ended.
#[derive(Clone)]
struct Pending {
    event: Arc<Event>,
    _code: Arc<Code>,
}

impl Session {
    pub fn new(client: Client) -> Self {
        Self {
            client: client.into(),
            compilations: 0.into(),
            cache: Mutex::new(Cache::new()),
            pending: Mutex::default(),
            one_group_at_a_time: Mutex::default(),
        }
    }

    /// The code of `function` for `replicas` on the devices at those positions, or with none for any one device.
    pub fn code(&self, function: &Function, rooms: &[usize], replicas: &[usize]) -> Result<Arc<Code>> {
        let key = (*function.digest(), rooms.to_vec(), replicas.to_vec());
        if let Some(code) = lock(&self.cache).get(&key) {
            return Ok(code);
        }
        let module = for_device(function, rooms)?;
        let executable = self.client.compile(&module, replicas)?;
        self.compilations.fetch_add(1, Relaxed);
        let text = module.text().len();
        let (checks, variables, has_report) = (module.checks, module.variables, module.has_report);
        let code = Arc::new(Code { executable, checks, variables, has_report });
        lock(&self.cache).insert(key, code.clone(), text);
        Ok(code)
    }

    /// The results of `code` on each of the devices at the positions `places`. One device is not waited for.
    pub fn launch(
        &self,
        code: &Arc<Code>,
        places: &[usize],
        arguments: &[Vec<&Buffer>],
    ) -> Result<Vec<Vec<Buffer>>> {
        if places.len() > 1 {
            let _turn = lock(&self.one_group_at_a_time);
            let (results, events) = code.executable.launch(places, arguments)?;
            return wait_for_all(events.iter()).map(|()| results);
        }
        let (results, events) = code.executable.launch(places, arguments)?;
        let mut pending = lock(&self.pending);
        // The error of a launch is also in its results.
        pending.retain(|launch| !launch.event.has_happened());
        pending.extend(events.into_iter().map(|event| Pending { event: event.into(), _code: code.clone() }));
        let oldest = pending.front().filter(|_| pending.len() > MOST_PENDING).cloned();
        drop(pending);
        drop(oldest.map(|launch| launch.event.wait()));
        Ok(results)
    }

    /// Waits for every launch so far.
    pub fn synchronize(&self) -> Result<()> {
        let pending = lock(&self.pending).clone();
        let outcome = wait_for_all(pending.iter().map(|launch| &*launch.event));
        lock(&self.pending).retain(|launch| !launch.event.has_happened());
        outcome
    }
}

/// The first error, once all have happened.
fn wait_for_all<'a>(events: impl Iterator<Item = &'a Event>) -> Result<()> {
    events.map(Event::wait).collect::<Vec<_>>().into_iter().collect()
}

impl Drop for Session {
    fn drop(&mut self) {
        // A client must not be destroyed under its own work.
        drop(self.synchronize());
    }
}
