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
/// How many bytes of parameters cost as much as one of SQL.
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
    /// Comes before work on so many bytes of SQL and of parameters, and holds until [`Self::finish`].
    pub async fn expect(&self, text: usize, values: usize) {
        if text + values / VALUES_PER_BYTE > LONG_STATEMENT && !self.is_offloaded.swap(true, Relaxed) {
            tokio::task::yield_now().await;
        }
    }

    pub fn finish(&self) {
        self.is_offloaded.store(false, Relaxed);
    }

    /// Runs the session to its end. It holds a thread only while it computes, and never while it waits.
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
