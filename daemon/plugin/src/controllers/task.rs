//! A task that a controller has started, and that ends with it.

use std::sync::Arc;

use tokio::task::JoinHandle;

struct Handle(JoinHandle<()>);

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[derive(Clone)]
pub struct Task(Arc<Handle>);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(Handle(tokio::spawn(work)).into())
    }

    pub fn is_finished(&self) -> bool {
        self.0.0.is_finished()
    }
}
