//! What one render may use. Code that loops or multiplies its input asks here first, and [`confine`] stops whatever
//! fails to ask.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::{Error, Result, heap};

const MAX_STEPS: u64 = 100_000_000;
const MAX_TIME: Duration = Duration::from_secs(20);
const MAX_HEAP_BYTES: usize = 512 << 20;
pub const MAX_TEXT_BYTES: usize = 64 << 20;
pub const MAX_VALUE_DEPTH: usize = 1000;
const MAX_STACK_BYTES: usize = 96 << 20;

/// What a function that fails to ask may take beyond a limit before it is stopped.
const SPARE_TIME: Duration = Duration::from_secs(2);
const SPARE_HEAP_BYTES: usize = 128 << 20;
const SPARE_STACK_BYTES: usize = 64 << 20;
const STEPS_BETWEEN_CLOCK_READS: u64 = 1 << 14;

struct Confinement {
    started: Instant,
    /// Time spent waiting for a cluster, which is not the template's doing.
    excused_millis: AtomicU64,
    waiting: AtomicBool,
    out_of_memory: AtomicBool,
    file: Mutex<String>,
}

thread_local! {
    static CONFINEMENT: RefCell<Option<Arc<Confinement>>> = const { RefCell::new(None) };
    static STEPS: Cell<u64> = const { Cell::new(0) };
    static STEP_LIMIT: Cell<u64> = const { Cell::new(MAX_STEPS) };
    static NEXT_CLOCK_READ: Cell<u64> = const { Cell::new(0) };
    static STACK_START: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Runs `work` on a thread of its own, under the limits. A thread that overruns them without noticing is abandoned,
/// and only the end of the process frees what it holds.
pub fn confine<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let confinement = Arc::new(Confinement {
        started: Instant::now(),
        excused_millis: AtomicU64::new(0),
        waiting: AtomicBool::new(false),
        out_of_memory: AtomicBool::new(false),
        file: Mutex::default(),
    });
    let shared = confinement.clone();
    let (sender, receiver) = mpsc::channel();
    let confined = move || {
        CONFINEMENT.set(Some(shared));
        STACK_START.set(Some(stack_position()));
        heap::set_ceiling(MAX_HEAP_BYTES + SPARE_HEAP_BYTES, || {
            with(|state| state.out_of_memory.store(true, Relaxed))
        });
        _ = sender.send(work());
    };
    let thread = std::thread::Builder::new()
        .stack_size(MAX_STACK_BYTES + SPARE_STACK_BYTES)
        .spawn(confined);
    thread.map_err(|error| Error::new(format!("cannot start a thread: {error}")))?;
    let error = loop {
        match receiver.recv_timeout(Duration::from_millis(50)) {
            Ok(result) => return Ok(result),
            Err(RecvTimeoutError::Disconnected) => {
                break Error::new("the renderer crashed; please report this");
            }
            Err(_) if confinement.out_of_memory.load(Relaxed) => break too_much_memory(),
            Err(_) if confinement.elapsed() > MAX_TIME + SPARE_TIME => break too_slow(),
            Err(_) => {}
        }
    };
    let file = confinement
        .file
        .try_lock()
        .map(|file| file.clone())
        .unwrap_or_default();
    Err(if file.is_empty() {
        error
    } else {
        error.at(file)
    })
}

impl Confinement {
    fn elapsed(&self) -> Duration {
        if self.waiting.load(Relaxed) {
            return Duration::ZERO;
        }
        self.started
            .elapsed()
            .saturating_sub(Duration::from_millis(self.excused_millis.load(Relaxed)))
    }
}

fn with<T: Default>(action: impl FnOnce(&Confinement) -> T) -> T {
    CONFINEMENT.with_borrow(|confinement| confinement.as_deref().map(action).unwrap_or_default())
}

/// Gives the next piece of work in one confinement limits of its own.
pub fn start_afresh(max_steps: u64) {
    STEPS.set(0);
    NEXT_CLOCK_READ.set(0);
    STEP_LIMIT.set(max_steps);
    heap::count_from_here();
    with(|state| {
        state
            .excused_millis
            .store(state.started.elapsed().as_millis() as u64, Relaxed)
    });
}

/// Names the file to blame if [`confine`] has to step in.
pub fn working_on(file: &str) {
    with(|state| {
        _ = state
            .file
            .lock()
            .map(|mut current| file.clone_into(&mut current))
    });
}

/// Stops the clock while `wait` waits for something that has its own deadline.
pub fn off_the_clock<T>(wait: impl FnOnce() -> T) -> T {
    let started = Instant::now();
    with(|state| state.waiting.store(true, Relaxed));
    let result = wait();
    with(|state| {
        state
            .excused_millis
            .fetch_add(started.elapsed().as_millis() as u64, Relaxed);
        state.waiting.store(false, Relaxed);
    });
    result
}

/// Counts work. A step is about one action of a template, or one item that a function visits.
#[inline]
pub fn spend(steps: usize) -> Result<()> {
    let total = STEPS.get().saturating_add(steps as u64);
    STEPS.set(total);
    if total >= NEXT_CLOCK_READ.get() {
        check_steps_and_clock(total)?;
    }
    if heap::in_use() > MAX_HEAP_BYTES {
        Err(too_much_memory())
    } else {
        Ok(())
    }
}

#[cold]
fn check_steps_and_clock(steps: u64) -> Result<()> {
    if steps > STEP_LIMIT.get() {
        return Err(Error::limit(format!(
            "rendering takes more than the limit of {} steps",
            STEP_LIMIT.get()
        )));
    }
    if with(Confinement::elapsed) > MAX_TIME {
        return Err(too_slow());
    }
    NEXT_CLOCK_READ.set(steps + STEPS_BETWEEN_CLOCK_READS);
    Ok(())
}

/// Before making a text of this length, or while one grows.
#[inline]
pub fn check_text(bytes: usize) -> Result<()> {
    if bytes > MAX_TEXT_BYTES {
        return Err(Error::limit(format!(
            "a text grows past the limit of {} MiB",
            MAX_TEXT_BYTES >> 20
        )));
    }
    Ok(())
}

/// Before making a list or map of this many items.
pub fn check_items(count: usize) -> Result<()> {
    if count
        .saturating_mul(size_of::<super::Value>())
        .saturating_add(heap::in_use())
        > MAX_HEAP_BYTES
    {
        return Err(too_much_memory());
    }
    spend(count)
}

/// At each list or map of a walk through a value, which may contain itself or hold one part many times over.
#[inline]
pub fn descend(depth: usize) -> Result<usize> {
    if depth >= MAX_VALUE_DEPTH {
        let problem = format!(
            "a value contains itself, or nests deeper than the limit of {MAX_VALUE_DEPTH} levels"
        );
        return Err(Error::limit(problem));
    }
    spend(1).map(|()| depth + 1)
}

#[inline]
pub(super) fn check_stack() -> Result<()> {
    if STACK_START
        .get()
        .is_some_and(|start| start.abs_diff(stack_position()) > MAX_STACK_BYTES)
    {
        return Err(Error::limit(format!(
            "templates nest past the limit of {} MiB of stack",
            MAX_STACK_BYTES >> 20
        )));
    }
    Ok(())
}

#[inline]
fn stack_position() -> usize {
    let marker = 0u8;
    (&raw const marker).addr()
}

fn too_much_memory() -> Error {
    Error::limit(format!(
        "rendering needs more memory than the limit of {} MiB",
        MAX_HEAP_BYTES >> 20
    ))
}

fn too_slow() -> Error {
    Error::limit(format!(
        "rendering takes longer than the limit of {} s",
        MAX_TIME.as_secs()
    ))
}
