//! What a table declares, and the check of a batch against that.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, BooleanArray, RecordBatch, new_null_array};
use arrow::compute::is_null;
use arrow::datatypes::{Field, Schema, SchemaRef};

use super::{Column, Fold, Kind};

/// A table whose rows are handed to the store as Arrow batches. Its name identifies it.
pub struct Declaration {
    pub name: &'static str,
    pub rows: Rows,
    pub retention: Retention,
    /// All but `ts` and `sweep`, which the store adds.
    pub columns: &'static [Column],
}

/// What a row means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    /// A periodic reading. `rollups` names the table that has the rows folded at each resolution.
    Measurements { rollups: &'static str },
    /// The whole new state of its key. The key is live while the time in the column `ended` is null. The
    /// store repeats the live rows each day, so that no day's files need an earlier day's.
    States { ended: &'static str },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    /// The limits that the user gives for the table's resolution.
    Limits,
    /// Goes with the single sweeps, and counts toward their size limit.
    WithSamples(Reach),
    /// Stays while any resolution has its sweeps, and counts toward the size limit of the finest that does.
    WithAnyResolution(Reach),
    /// Stays while any resolution has its sweeps, and beyond that for this many of the days that have rows.
    /// It counts toward the size limit of the single sweeps, and its older days take at most a tenth of it.
    Days(usize),
}

/// The first rows of a table that the reader of a sweep needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    OwnSweep,
    /// Those of the last sweep that began to write every port's raw counters.
    WholeReadings,
    /// Those of the last sweep that wrote every port of the topology.
    WholeTopology,
    /// The first of the sweep's day.
    WholeDay,
}

/// A batch does not have the columns that its table declares.
#[derive(Debug, PartialEq, Eq)]
pub struct SchemaError {
    table: &'static str,
    column: String,
    problem: String,
}

impl fmt::Display for SchemaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the column {} of {} {}",
            self.column, self.table, self.problem
        )
    }
}

impl std::error::Error for SchemaError {}

/// The columns that the store adds. A rollup's row has those of its first sweep.
const SWEEP_COLUMNS: [Column; 2] = [
    Column::nullable("ts", Kind::Time, Fold::Lowest),
    Column::nullable("sweep", Kind::Count, Fold::Lowest),
];

impl Declaration {
    /// The schema of the declared columns.
    pub fn schema(&self) -> SchemaRef {
        schema_of(self.columns)
    }

    /// The schema of `ts`, `sweep` and the declared columns.
    pub fn stored_schema(&self) -> SchemaRef {
        schema_of(&self.stored_columns())
    }

    pub(super) fn stored_columns(&self) -> Vec<Column> {
        [&SWEEP_COLUMNS, self.columns].concat()
    }

    pub fn has_states(&self) -> bool {
        matches!(self.rows, Rows::States { .. })
    }

    /// Which rows of a batch of this table are of a live key. Every measurement counts as live.
    pub fn live_rows(&self, batch: &RecordBatch) -> BooleanArray {
        match self.rows {
            Rows::States { ended } => is_null(&batch[ended]).expect("any column has nulls or not"),
            Rows::Measurements { .. } => vec![true; batch.num_rows()].into(),
        }
    }

    /// Puts new rows in the order of [`Self::schema`]. They must have exactly the declared columns.
    pub fn checked(&self, batch: &RecordBatch) -> Result<RecordBatch, SchemaError> {
        for field in batch.schema_ref().fields() {
            if self
                .columns
                .iter()
                .all(|column| column.name != field.name())
            {
                return Err(self.error(field.name(), "is not declared"));
            }
        }
        for column in self.columns {
            match batch.column_by_name(column.name) {
                None => return Err(self.error(column.name, "is missing")),
                Some(values) if !column.nullable && values.null_count() > 0 => {
                    return Err(self.error(column.name, "has a null"));
                }
                Some(_) => {}
            }
        }
        self.arranged(batch, self.schema())
    }

    /// Puts rows in the order of [`Self::stored_schema`]. They may be of another release, so a column that
    /// they lack is null, and one that is not declared is left out.
    pub fn as_stored(&self, batch: &RecordBatch) -> Result<RecordBatch, SchemaError> {
        self.arranged(batch, self.stored_schema())
    }

    /// As [`Self::as_stored`], in the order of [`Self::schema`].
    pub fn as_declared(&self, batch: &RecordBatch) -> Result<RecordBatch, SchemaError> {
        self.arranged(batch, self.schema())
    }

    fn arranged(&self, batch: &RecordBatch, schema: SchemaRef) -> Result<RecordBatch, SchemaError> {
        let mut arrays = Vec::new();
        for field in schema.fields() {
            let wanted = field.data_type();
            arrays.push(match batch.column_by_name(field.name()) {
                None => new_null_array(wanted, batch.num_rows()),
                Some(values) if values.data_type() == wanted => Arc::clone(values),
                Some(values) => {
                    let problem = format!("is {}, not {wanted}", values.data_type());
                    return Err(self.error(field.name(), &problem));
                }
            });
        }
        Ok(RecordBatch::try_new(schema, arrays).expect("the types and lengths agree"))
    }

    fn error(&self, column: &str, problem: &str) -> SchemaError {
        SchemaError {
            table: self.name,
            column: column.to_owned(),
            problem: problem.to_owned(),
        }
    }

    /// What the store could not follow in this declaration. A test asks it of every table.
    pub fn faults(&self) -> Vec<String> {
        let mut faults = Vec::new();
        let mut names = vec!["ts", "sweep", "last_sweep", "fabric", "date", "resolution"];
        for Column {
            name, kind, fold, ..
        } in self.columns
        {
            if names.contains(name) {
                faults.push(format!("the name {name} is taken"));
            }
            names.push(name);
            let fits = match fold {
                Fold::Key => true,
                Fold::NotRolledUp => self.has_states(),
                _ if self.has_states() => false,
                Fold::Sum => matches!(kind, Kind::Count | Kind::Unsigned | Kind::Float),
                Fold::AnyBit => matches!(kind, Kind::Count | Kind::Flag),
                Fold::Lowest | Fold::Highest | Fold::Last => true,
                Fold::WorstStatus | Fold::MissedSweeps | Fold::PeakRate(_) => false,
            };
            if !fits {
                faults.push(format!("{name} cannot fold as {fold:?}"));
            }
        }
        if self.columns.iter().all(|column| column.fold != Fold::Key) {
            faults.push("no column is a key".to_owned());
        }
        if let Rows::States { ended } = self.rows {
            let is_the_end = |column: &Column| {
                column.name == ended && column.kind == Kind::Time && column.nullable
            };
            if !self.columns.iter().any(is_the_end) {
                faults.push(format!("{ended} is not a column of nullable times"));
            }
        }
        let retention_fits = match self.retention {
            Retention::Limits => !self.has_states(),
            Retention::WithSamples(reach) | Retention::WithAnyResolution(reach) => {
                self.has_states() && reach == Reach::WholeDay
            }
            Retention::Days(days) => self.has_states() && days > 0,
        };
        if !retention_fits {
            faults.push(format!("{:?} does not fit its rows", self.retention));
        }
        faults
    }
}

/// Every field is nullable, since an older file may lack any column.
fn schema_of(columns: &[Column]) -> SchemaRef {
    let field = |column: &Column| Field::new(column.name, column.kind.data_type(), true);
    Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
}

impl fmt::Debug for Declaration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl PartialEq for Declaration {
    fn eq(&self, other: &Declaration) -> bool {
        self.name == other.name
    }
}

impl Eq for Declaration {}

impl Hash for Declaration {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
