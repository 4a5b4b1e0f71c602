//! The audit log, which says who changed what. An entry is written in the same transaction as its
//! change, so neither exists without the other.

use towline_model::text::one_line;

use crate::store::commit_log::CommitFlags;
use crate::store::connection::args;
use crate::store::schema::AUDIT;
use crate::store::{Result, Tx};

const MAX_SUBJECT_BYTES: usize = 16 << 10;
const MAX_OPERATOR_FILTER_BYTES: usize = 100;

/// One entry of the audit log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AuditEntry {
    /// The entry's position in the log, from 1.
    pub sequence: i64,
    pub time: i64,
    /// The name of whoever acted.
    pub operator: String,
    /// What was done, such as "apply".
    pub action: String,
    /// What it was done to.
    pub subject: String,
}

impl AuditEntry {
    fn from_columns(columns: (i64, i64, String, String, String)) -> Self {
        let (sequence, time, operator, action, subject) = columns;
        Self {
            sequence,
            time,
            operator,
            action,
            subject,
        }
    }
}

impl Tx {
    /// Appends an entry to the audit log. A long subject is cut short.
    pub async fn add_audit_entry(
        &mut self,
        now: i64,
        operator: &str,
        action: &str,
        subject: &str,
    ) -> Result<()> {
        self.add_audit_entries(now, operator, action, &[subject.to_owned()])
            .await
    }

    /// Works like [`Self::add_audit_entry`] for each of `subjects`, in their order.
    pub async fn add_audit_entries(
        &mut self,
        now: i64,
        operator: &str,
        action: &str,
        subjects: &[String],
    ) -> Result<()> {
        if subjects.is_empty() {
            return Ok(());
        }
        let select = "SELECT COALESCE(MAX(sequence), 0) FROM audit";
        let first_sequence = self.db.fetch_int(select, args![]).await? + 1;

        let mut rows = Vec::with_capacity(subjects.len());
        for (sequence, subject) in (first_sequence..).zip(subjects) {
            let subject = one_line(subject, MAX_SUBJECT_BYTES);
            rows.push(args![sequence, now, operator, action, subject]);
        }
        self.flags |= CommitFlags::AUDITED;
        self.insert_rows(&AUDIT, rows).await
    }

    /// Returns the first `limit` entries after the sequence `after`, oldest first. Unless
    /// `operator` is empty, it returns only that operator's entries.
    pub async fn audit_entries(
        &mut self,
        operator: &str,
        after: i64,
        limit: i64,
    ) -> Result<Vec<AuditEntry>> {
        let select = "SELECT sequence, time, operator, action, subject FROM audit \
            WHERE sequence > $2 AND $1 IN ('', operator) ORDER BY sequence LIMIT $3";
        let operator = one_line(operator, MAX_OPERATOR_FILTER_BYTES);
        let rows = self
            .db
            .fetch_all(select, args![operator, after, limit])
            .await?;
        Ok(rows.into_iter().map(AuditEntry::from_columns).collect())
    }
}
