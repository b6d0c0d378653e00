//! The changes that wait for the writer. Callers take turns, so that one's flood delays another's change
//! by one change.

use std::collections::VecDeque;

use indexmap::IndexMap;

/// By caller, in the order of their turns.
pub struct Backlog<T> {
    queues: IndexMap<Option<String>, VecDeque<T>>,
    length: usize,
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        Self { queues: IndexMap::new(), length: 0 }
    }
}

impl<T> Backlog<T> {
    pub fn length(&self) -> usize {
        self.length
    }

    pub fn push(&mut self, caller: Option<String>, job: T) {
        self.queues.entry(caller).or_default().push_back(job);
        self.length += 1;
    }

    pub fn pop(&mut self) -> Option<T> {
        let (caller, mut queue) = self.queues.shift_remove_index(0)?;
        let job = queue.pop_front()?;
        self.length -= 1;
        self.queues.extend((!queue.is_empty()).then_some((caller, queue)));
        Some(job)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callers_take_turns_and_each_keeps_its_order() {
        let mut backlog = Backlog::default();
        for job in ["a1", "a2", "a3", "b1", "c1", "b2"] {
            backlog.push(Some(job[..1].into()), job);
        }
        assert_eq!(
            Vec::from_iter(std::iter::from_fn(|| backlog.pop())),
            ["a1", "b1", "c1", "a2", "b2", "a3"]
        );
    }
}
