//! The meeting point of the threads that make rows, the store's writer and a standby. No I/O.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use model::tables::{Declaration, Folder, SchemaError};

/// While storing is paused or failing, the oldest rows beyond this are dropped.
const MOST_BYTES_FOR_THE_STORE: usize = 256 << 20;
/// A standby that is further behind than this gets the rows with the store's files.
const MOST_BYTES_FOR_A_STANDBY: usize = 32 << 20;
/// The keys that ended last are remembered, for a standby or a store that has missed their last row.
const MOST_ENDED_KEYS: usize = 10_000;

/// Some rows of one table, with its declared columns.
#[derive(Clone, Debug)]
pub struct TableRows {
    pub table: &'static Declaration,
    pub batch: RecordBatch,
}

impl TableRows {
    /// The rows of the table that has this name, as another process sent them.
    pub fn named(name: &str, batch: &RecordBatch) -> Option<Result<TableRows, SchemaError>> {
        let table = super::all().find(|table| table.name == name)?;
        Some(
            table
                .as_declared(batch)
                .map(|batch| TableRows { table, batch }),
        )
    }
}

/// Takes the rows of the declared tables from any thread. Clones share everything.
#[derive(Clone, Default)]
pub struct Tables {
    queues: Arc<Mutex<Queues>>,
    /// Under a lock of their own, so that folding them never delays a measurement. It is taken first.
    states: Arc<Mutex<HashMap<&'static Declaration, States>>>,
    listeners: Arc<Mutex<Vec<Listener>>>,
}

type Listener = Box<dyn FnMut(&TableRows) + Send>;

#[derive(Default)]
struct Queues {
    /// The newest sweep whose rows the store or a standby has taken. New rows belong to the next, so both
    /// find each row with the same sweep.
    taken_through: u64,
    /// `None` without a store.
    for_store: Option<Queue>,
    /// `None` until a standby asks.
    for_standby: Option<Queue>,
    /// Counts the batches of states, to tell when they have changed.
    state_changes: u64,
}

#[derive(Default)]
struct Queue {
    /// Each with the first sweep that may take it.
    batches: VecDeque<(u64, TableRows)>,
    bytes: usize,
    /// Rows of this sweep and earlier ones may be missing.
    incomplete_through: u64,
}

impl Queue {
    fn push(&mut self, sweep: u64, rows: TableRows, most_bytes: usize) {
        while self.bytes > most_bytes
            && let Some((dropped, _)) = self.pop_through(u64::MAX)
        {
            self.incomplete_through = self.incomplete_through.max(dropped);
        }
        self.bytes += rows.batch.get_array_memory_size();
        self.batches.push_back((sweep, rows));
    }

    fn pop_through(&mut self, last: u64) -> Option<(u64, TableRows)> {
        let (sweep, rows) = self.batches.pop_front_if(|(sweep, _)| *sweep <= last)?;
        self.bytes -= rows.batch.get_array_memory_size();
        Some((sweep, rows))
    }
}

/// The last row of each key of one table.
struct States {
    folder: Folder,
    /// Since ended keys were last forgotten.
    added_rows: usize,
}

impl States {
    fn add(&mut self, table: &'static Declaration, batch: RecordBatch) {
        self.added_rows += batch.num_rows();
        self.folder.add(batch);
        if self.added_rows < MOST_ENDED_KEYS {
            return;
        }
        let all = self.folder.current();
        let live = table.live_rows(&all);
        let mut to_forget = live.false_count().saturating_sub(MOST_ENDED_KEYS);
        let mut kept = Vec::new();
        for is_live in live.values() {
            let is_forgotten = !is_live && to_forget > 0;
            to_forget -= usize::from(is_forgotten);
            kept.push(!is_forgotten);
        }
        self.folder = Folder::latest(table);
        self.folder.add(filtered(&all, &kept.into()));
        self.added_rows = 0;
    }
}

/// What the writer takes for one sweep.
pub(super) struct Taken {
    pub rows: Vec<TableRows>,
    /// Some older rows were dropped, since the store took none for too long.
    pub is_incomplete: bool,
}

impl Tables {
    /// Adds rows, which must have exactly the declared columns. They are stored with the next sweep.
    pub fn append(
        &self,
        table: &'static Declaration,
        batch: RecordBatch,
    ) -> Result<(), SchemaError> {
        let batch = table.checked(&batch)?;
        self.append_rows(TableRows { table, batch });
        Ok(())
    }

    /// Has `listener` see all rows from now on, on the thread that appends them. It must not append any.
    pub fn listen(&self, listener: impl FnMut(&TableRows) + Send + 'static) {
        lock(&self.listeners).push(Box::new(listener));
    }

    /// As [`Self::append`], for rows that a primary has sent.
    pub fn append_rows(&self, rows: TableRows) {
        if rows.batch.num_rows() == 0 {
            return;
        }
        for listener in lock(&self.listeners).iter_mut() {
            listener(&rows);
        }
        // Held to the end, so that the queues get two threads' rows in the order in which they counted.
        let mut states = rows.table.has_states().then(|| lock(&self.states));
        if let Some(states) = &mut states {
            add_states(states, &rows);
        }
        let mut queues = lock(&self.queues);
        queues.state_changes += u64::from(states.is_some());
        let sweep = queues.taken_through.saturating_add(1);
        if let Some(queue) = &mut queues.for_standby {
            queue.push(sweep, rows.clone(), MOST_BYTES_FOR_A_STANDBY);
        }
        if let Some(queue) = &mut queues.for_store {
            queue.push(sweep, rows, MOST_BYTES_FOR_THE_STORE);
        }
    }

    /// The last row of each live key of a table of states, with the declared columns. That includes the
    /// keys of earlier runs, and on a standby those of its primary.
    pub fn live(&self, table: &'static Declaration) -> RecordBatch {
        let all = self.last_rows(table);
        filtered(&all, &table.live_rows(&all))
    }

    /// As [`Self::live`], with the keys that ended lately.
    pub fn last_rows(&self, table: &'static Declaration) -> RecordBatch {
        match lock(&self.states).get_mut(table) {
            Some(states) => {
                (table.as_declared(&states.folder.current())).expect("it is of this table")
            }
            None => RecordBatch::new_empty(table.schema()),
        }
    }

    /// What a standby that has the rows through the sweep `after` needs to have them through `last`, which
    /// must have been swept. If some are no longer here, it gets the last row of every key as well.
    pub fn rows_for_standby(&self, after: Option<u64>, last: u64) -> Vec<TableRows> {
        let mut queues = lock(&self.queues);
        let next = queues.taken_through.saturating_add(1);
        queues.taken_through = queues.taken_through.max(last);
        let queue = queues.for_standby.get_or_insert_with(|| Queue {
            incomplete_through: next,
            ..Queue::default()
        });
        let is_complete =
            after.is_some_and(|after| (queue.incomplete_through..=last).contains(&after));
        let wanted = after.unwrap_or(last.saturating_sub(1)).saturating_add(1)..=last;
        let mut found: Vec<TableRows> = (queue.batches.iter())
            .filter(|(sweep, rows)| {
                wanted.contains(sweep) && (is_complete || !rows.table.has_states())
            })
            .map(|(_, rows)| rows.clone())
            .collect();
        drop(queues);
        if !is_complete {
            for table in super::all().filter(|table| table.has_states()) {
                let batch = self.last_rows(table);
                found.extend((batch.num_rows() > 0).then_some(TableRows { table, batch }));
            }
        }
        found
    }

    /// Begins to keep rows for a store whose sweeps end with `newest`, and makes its `states` the only
    /// ones. Measurements that wait stay.
    pub(super) fn go_on_from(&self, newest: u64, stored: &[TableRows]) {
        let mut states = lock(&self.states);
        states.clear();
        for rows in stored {
            add_states(&mut states, rows);
        }
        let mut queues = lock(&self.queues);
        queues.taken_through = queues.taken_through.max(newest);
        queues.state_changes += 1;
        queues.for_standby = None;
        let queue = queues.for_store.get_or_insert_default();
        for (sweep, rows) in std::mem::take(queue).batches {
            if !rows.table.has_states() {
                queue.push(sweep, rows, MOST_BYTES_FOR_THE_STORE);
            }
        }
    }

    /// Removes the rows that are to be stored with `sweep`.
    pub(super) fn take(&self, sweep: u64) -> Taken {
        let mut queues = lock(&self.queues);
        let queue = queues.for_store.get_or_insert_default();
        let taken = Taken {
            rows: std::iter::from_fn(|| queue.pop_through(sweep))
                .map(|(_, rows)| rows)
                .collect(),
            is_incomplete: std::mem::take(&mut queue.incomplete_through) > 0,
        };
        queues.taken_through = queues.taken_through.max(sweep);
        taken
    }

    /// Undoes [`Self::take`] after a commit has failed.
    pub(super) fn put_back(&self, taken: Vec<TableRows>) {
        let mut queues = lock(&self.queues);
        let queue = queues.for_store.get_or_insert_default();
        for rows in taken.into_iter().rev() {
            queue.bytes += rows.batch.get_array_memory_size();
            queue.batches.push_front((1, rows));
        }
    }

    /// The rows that the store has yet to take.
    pub(super) fn waiting(&self) -> Vec<TableRows> {
        let queues = lock(&self.queues);
        let batches = queues.for_store.iter().flat_map(|queue| &queue.batches);
        batches.map(|(_, rows)| rows.clone()).collect()
    }

    /// Rises whenever a table of states gets rows.
    pub fn state_changes(&self) -> u64 {
        lock(&self.queues).state_changes
    }
}

fn add_states(all: &mut HashMap<&'static Declaration, States>, rows: &TableRows) {
    let states = all.entry(rows.table).or_insert_with(|| States {
        folder: Folder::latest(rows.table),
        added_rows: 0,
    });
    states.add(rows.table, rows.batch.clone());
}

pub(super) fn filtered(batch: &RecordBatch, kept: &BooleanArray) -> RecordBatch {
    filter_record_batch(batch, kept).expect("there is a flag for each row")
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
