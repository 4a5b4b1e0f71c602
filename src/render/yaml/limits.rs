//! The limits that keep hostile YAML from using up the stack or the memory.

use super::error::Error;

/// How deep lists and maps may nest.
pub const MAX_DEPTH: usize = 128;
const MAX_NODES: usize = 2_000_000;

// These two bound what anchors and aliases copy, with which a small text can expand enormously.
const MAX_COPIED_NODES: usize = 500_000;
const MAX_COPIED_BYTES: usize = 16 << 20;

/// Counts how much has been read so far. Texts that arrive together share one budget, so that many
/// small documents cannot do what one large one may not.
#[derive(Clone, Default)]
pub struct Budget {
    nodes: usize,
    copied_nodes: usize,
    copied_bytes: usize,
}

impl Budget {
    /// Returns how many more nodes may be read.
    pub(super) fn nodes_left(&self) -> usize {
        MAX_NODES.saturating_sub(self.nodes)
    }

    /// Counts nodes that the caller has already kept within [`Self::nodes_left`].
    pub(super) fn add_nodes(&mut self, count: usize) {
        self.nodes += count;
    }

    /// Counts one node, which is on `line`.
    pub(super) fn spend_node(&mut self, line: usize) -> Result<(), Error> {
        self.nodes += 1;
        if self.nodes > MAX_NODES {
            let problem = format!("there are more keys and values than the limit of {MAX_NODES}");
            return Err(Error::limit(line, problem));
        }
        Ok(())
    }

    /// Counts a copy that an anchor or an alias on `line` makes.
    pub(super) fn spend_copy(
        &mut self,
        nodes: usize,
        bytes: usize,
        line: usize,
    ) -> Result<(), Error> {
        self.copied_nodes += nodes;
        self.copied_bytes += bytes;
        if self.copied_nodes > MAX_COPIED_NODES || self.copied_bytes > MAX_COPIED_BYTES {
            let problem = format!(
                "anchors and aliases expand past the limit of {MAX_COPIED_NODES} values or {} MiB",
                MAX_COPIED_BYTES >> 20
            );
            return Err(Error::limit(line, problem));
        }
        Ok(())
    }
}

/// Fails if `depth`, which is reached on `line`, is past the limit.
pub fn check_depth(depth: usize, line: usize) -> Result<(), Error> {
    if depth > MAX_DEPTH {
        let problem = format!("nesting is deeper than the limit of {MAX_DEPTH} levels");
        return Err(Error::limit(line, problem));
    }
    Ok(())
}
