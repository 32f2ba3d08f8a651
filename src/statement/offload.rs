//! Moves a session off the shared threads while it works on a long statement, so that no other client waits for it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};

use tokio::sync::Notify;

/// Bytes of SQL that take about a millisecond to analyse.
pub const LONG_STATEMENT: usize = 16 << 10;
/// This many bytes of parameters cost as much time as one byte of SQL.
const VALUES_PER_BYTE: usize = 16;

#[derive(Default)]
pub struct Offload {
    is_offloaded: AtomicBool,
    woken: Notify,
}

impl Wake for Offload {
    fn wake(self: Arc<Self>) {
        self.woken.notify_one();
    }
}

impl Offload {
    /// Announces work on `text` bytes of SQL and `values` bytes of parameters. If that is much, the session runs on the
    /// blocking thread pool until [`Self::finish`].
    pub async fn expect(&self, text: usize, values: usize) {
        if text + values / VALUES_PER_BYTE > LONG_STATEMENT && !self.is_offloaded.swap(true, Relaxed) {
            tokio::task::yield_now().await;
        }
    }

    pub fn finish(&self) {
        self.is_offloaded.store(false, Relaxed);
    }

    /// Runs the session to its end. An offloaded session holds a blocking thread only while it computes, not while it
    /// waits.
    pub async fn drive(self: Arc<Self>, mut session: Pin<Box<impl Future<Output = ()> + Send + 'static>>) {
        loop {
            let on_shared_thread = poll_fn(|cx| match session.as_mut().poll(cx) {
                Poll::Pending if !self.is_offloaded.load(Relaxed) => Poll::Pending,
                poll => Poll::Ready(poll),
            });
            if on_shared_thread.await.is_ready() {
                return;
            }
            while self.is_offloaded.load(Relaxed) {
                let waker = Waker::from(self.clone());
                let step =
                    move || session.as_mut().poll(&mut Context::from_waker(&waker)).is_pending().then_some(session);
                let Ok(Some(unfinished)) = tokio::task::spawn_blocking(step).await else { return };
                session = unfinished;
                if self.is_offloaded.load(Relaxed) {
                    self.woken.notified().await;
                }
            }
        }
    }
}
