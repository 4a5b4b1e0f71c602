//! The limits on the steps, time, memory and stack that one render may use.
//!
//! They are enforced in two ways. Code that loops, recurses or multiplies its input first calls
//! [`spend_steps`], [`descend`] or a `check_` function, and gets an ordinary error that has a line
//! number. Code that overruns a limit without calling them, such as a library, is stopped by
//! [`confine`], which watches the render from another thread.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::{Error, Result, Value, heap};

const MAX_STEPS: u64 = 100_000_000;
/// The most time that one render may take.
pub const MAX_TIME: Duration = Duration::from_secs(20);
const MAX_HEAP_BYTES: usize = 512 << 20;
const MAX_STACK_BYTES: usize = 96 << 20;
/// The longest that one string, or the output of a render, may be.
pub const MAX_TEXT_BYTES: usize = 64 << 20;
/// How deeply lists and maps may nest in a value.
pub const MAX_VALUE_DEPTH: usize = 1000;
/// How deeply `include`, `template` and `tpl` may call each other.
pub(super) const MAX_CALL_DEPTH: usize = 5000;
/// How deeply blocks and parentheses may nest in a template's source.
pub(super) const MAX_SYNTAX_DEPTH: usize = 1000;

// Code that does not check the limits may go past them by these margins before it is stopped.
const TIME_MARGIN: Duration = Duration::from_secs(2);
const HEAP_MARGIN_BYTES: usize = 128 << 20;
const STACK_MARGIN_BYTES: usize = 64 << 20;

/// Reading the clock at every step would be too slow.
const STEPS_BETWEEN_CLOCK_READS: u64 = 1 << 14;
/// How often [`confine`] looks at the thread that it watches.
const WATCH_INTERVAL: Duration = Duration::from_millis(50);

/// The limit that a render went past. It converts to an [`Error`] whose cause is a limit.
#[derive(Debug, thiserror::Error)]
pub(super) enum LimitExceeded {
    #[error("rendering takes more than the limit of {limit} steps")]
    Steps { limit: u64 },
    #[error("rendering takes longer than the limit of {} s", MAX_TIME.as_secs())]
    Time,
    #[error("rendering needs more memory than the limit of {} MiB", MAX_HEAP_BYTES >> 20)]
    Memory,
    #[error("templates nest past the limit of {} MiB of stack", MAX_STACK_BYTES >> 20)]
    Stack,
    #[error("a text grows past the limit of {} MiB", MAX_TEXT_BYTES >> 20)]
    TextLength,
    #[error("a value contains itself, or nests deeper than the limit of {MAX_VALUE_DEPTH} levels")]
    ValueDepth,
    #[error("templates call each other deeper than the limit of {MAX_CALL_DEPTH} levels")]
    CallDepth,
    #[error("blocks and brackets nest deeper than the limit of {MAX_SYNTAX_DEPTH} levels")]
    SyntaxDepth,
    #[error("a pattern is larger than the limit of {} MiB", .limit_bytes >> 20)]
    RegexSize { limit_bytes: usize },
}

impl From<LimitExceeded> for Error {
    #[cold]
    fn from(limit: LimitExceeded) -> Self {
        Self::limit(limit)
    }
}

/// What a confined thread shares with the thread that watches it.
struct Confinement {
    started: Instant,
    /// The time that does not count against the limit, such as that spent waiting for a cluster.
    uncounted_millis: AtomicU64,
    /// Whether the confined thread is inside [`with_clock_paused`].
    is_clock_paused: AtomicBool,
    /// Whether the allocator has stopped the confined thread.
    is_out_of_memory: AtomicBool,
    /// The name that was last given to [`set_current_file`].
    current_file: Mutex<Option<String>>,
}

impl Confinement {
    fn new() -> Self {
        Self {
            started: Instant::now(),
            uncounted_millis: AtomicU64::new(0),
            is_clock_paused: AtomicBool::new(false),
            is_out_of_memory: AtomicBool::new(false),
            current_file: Mutex::default(),
        }
    }

    /// Returns the time that counts against the limit. It is zero while the clock is paused, since
    /// the length of the pause is not known yet.
    fn counted_time(&self) -> Duration {
        if self.is_clock_paused.load(Relaxed) {
            return Duration::ZERO;
        }
        let uncounted = Duration::from_millis(self.uncounted_millis.load(Relaxed));
        self.started.elapsed().saturating_sub(uncounted)
    }

    /// Does not wait for the lock, because the allocator may have stopped the thread that holds it.
    fn current_file(&self) -> Option<String> {
        self.current_file.try_lock().ok()?.clone()
    }

    /// Waits until the confined thread sends its result, overruns a limit or panics.
    fn watch<T>(&self, result: &Receiver<T>) -> Result<T> {
        loop {
            match result.recv_timeout(WATCH_INTERVAL) {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::new("the renderer crashed; please report this"));
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
            if self.is_out_of_memory.load(Relaxed) {
                return Err(LimitExceeded::Memory.into());
            }
            if self.counted_time() > MAX_TIME + TIME_MARGIN {
                return Err(LimitExceeded::Time.into());
            }
        }
    }
}

thread_local! {
    /// This is `None` on a thread that [`confine`] did not start.
    static CONFINEMENT: RefCell<Option<Arc<Confinement>>> = const { RefCell::new(None) };
    static STEPS_SPENT: Cell<u64> = const { Cell::new(0) };
    static STEP_LIMIT: Cell<u64> = const { Cell::new(MAX_STEPS) };
    /// The number of steps at which the step limit and the clock are next checked.
    static NEXT_CHECK_AT_STEP: Cell<u64> = const { Cell::new(0) };
    /// The address at which a confined thread's stack starts.
    static STACK_START: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Runs `work` under the limits, on a thread of its own, and waits for its result.
///
/// A thread that overruns a limit without noticing is abandoned, and only the end of the process
/// frees what it holds.
pub fn confine<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let confinement = Arc::new(Confinement::new());
    let shared = confinement.clone();
    let (sender, receiver) = mpsc::channel();

    std::thread::Builder::new()
        .stack_size(MAX_STACK_BYTES + STACK_MARGIN_BYTES)
        .spawn(move || {
            CONFINEMENT.set(Some(shared));
            STACK_START.set(Some(stack_position()));
            heap::set_hard_limit(MAX_HEAP_BYTES + HEAP_MARGIN_BYTES, report_out_of_memory);
            _ = sender.send(work());
        })
        .map_err(|error| Error::new(format!("cannot start a thread: {error}")))?;

    let result = confinement.watch(&receiver);
    result.map_err(|error| match confinement.current_file() {
        Some(file) => error.in_file(file),
        None => error,
    })
}

/// Runs `action` and returns its result, if the current thread is confined.
fn if_confined<T>(action: impl FnOnce(&Confinement) -> T) -> Option<T> {
    CONFINEMENT.with_borrow(|confinement| confinement.as_deref().map(action))
}

fn report_out_of_memory() {
    if_confined(|confinement| confinement.is_out_of_memory.store(true, Relaxed));
}

/// Resets the counts of steps, time and memory, and sets the step limit. This gives each of several
/// pieces of work in one call of [`confine`] limits of its own.
pub fn reset_budget(max_steps: u64) {
    STEPS_SPENT.set(0);
    NEXT_CHECK_AT_STEP.set(0);
    STEP_LIMIT.set(max_steps);
    heap::reset_count();
    if_confined(|confinement| {
        let millis_so_far = confinement.started.elapsed().as_millis() as u64;
        confinement.uncounted_millis.store(millis_so_far, Relaxed);
    });
}

/// Names the file that the error will point to if [`confine`] has to stop the thread.
pub fn set_current_file(file: &str) {
    if_confined(|confinement| {
        if let Ok(mut current_file) = confinement.current_file.lock() {
            file.clone_into(current_file.get_or_insert_default());
        }
    });
}

/// Runs `work` without counting its time. Something else must bound it: a deadline of its own, or
/// steps that the caller has spent on it.
pub fn with_clock_paused<T>(work: impl FnOnce() -> T) -> T {
    let paused_at = Instant::now();
    if_confined(|confinement| confinement.is_clock_paused.store(true, Relaxed));

    let result = work();

    if_confined(|confinement| {
        let pause_millis = paused_at.elapsed().as_millis() as u64;
        confinement
            .uncounted_millis
            .fetch_add(pause_millis, Relaxed);
        confinement.is_clock_paused.store(false, Relaxed);
    });
    result
}

/// Returns what a render that goes past [`MAX_TIME`] fails with.
pub fn time_limit_message() -> String {
    LimitExceeded::Time.to_string()
}

/// Counts work, and fails if the render is past its limit of steps, time or memory. A step is about
/// one action of a template, or one item that a function visits.
#[inline]
pub fn spend_steps(steps: usize) -> Result<()> {
    let total = STEPS_SPENT.get().saturating_add(steps as u64);
    STEPS_SPENT.set(total);
    if total >= NEXT_CHECK_AT_STEP.get() {
        check_steps_and_clock(total)?;
    }
    if heap::bytes_in_use() > MAX_HEAP_BYTES {
        return Err(LimitExceeded::Memory.into());
    }
    Ok(())
}

#[cold]
fn check_steps_and_clock(steps_spent: u64) -> Result<()> {
    let limit = STEP_LIMIT.get();
    if steps_spent > limit {
        return Err(LimitExceeded::Steps { limit }.into());
    }
    if if_confined(Confinement::counted_time).is_some_and(|time| time > MAX_TIME) {
        return Err(LimitExceeded::Time.into());
    }
    NEXT_CHECK_AT_STEP.set(steps_spent + STEPS_BETWEEN_CLOCK_READS);
    Ok(())
}

/// Fails if a text of this length is too long. Call it before making a text, or while one grows.
#[inline]
pub fn check_text_length(bytes: usize) -> Result<()> {
    if bytes > MAX_TEXT_BYTES {
        return Err(LimitExceeded::TextLength.into());
    }
    Ok(())
}

/// Fails if a list or map of `count` items would not fit in memory, and spends a step on each item.
/// Call it before making the list or map.
pub fn check_items(count: usize) -> Result<()> {
    let needed_bytes = count.saturating_mul(size_of::<Value>());
    if needed_bytes.saturating_add(heap::bytes_in_use()) > MAX_HEAP_BYTES {
        return Err(LimitExceeded::Memory.into());
    }
    spend_steps(count)
}

/// Spends a step and returns `depth + 1`, or fails if that is too deep.
///
/// A recursive walk through a value must call this for each item that it enters, because a value
/// may contain itself, or hold one part many times over.
#[inline]
pub fn descend(depth: usize) -> Result<usize> {
    if depth >= MAX_VALUE_DEPTH {
        return Err(LimitExceeded::ValueDepth.into());
    }
    spend_steps(1)?;
    Ok(depth + 1)
}

/// Fails if the current thread is confined and has used too much of its stack.
#[inline]
pub(super) fn check_stack() -> Result<()> {
    if let Some(start) = STACK_START.get()
        && start.abs_diff(stack_position()) > MAX_STACK_BYTES
    {
        return Err(LimitExceeded::Stack.into());
    }
    Ok(())
}

/// Returns an address near the top of the current thread's stack.
#[inline]
fn stack_position() -> usize {
    let marker = 0u8;
    (&raw const marker).addr()
}
