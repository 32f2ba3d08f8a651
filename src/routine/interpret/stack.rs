//! Code nests by recursion, so its futures are polled and dropped on a new stack segment when the thread's runs low.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;

const LEAST_ROOM: usize = 1 << 20;
const SEGMENT: usize = 8 << 20;

struct DeepFuture<'a, T>(Option<BoxFuture<'a, T>>);

impl<T> Drop for DeepFuture<'_, T> {
    fn drop(&mut self) {
        stacker::maybe_grow(LEAST_ROOM / 4, SEGMENT, || self.0 = None);
    }
}

impl<T> Future for DeepFuture<'_, T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let work = self.0.as_mut();
        stacker::maybe_grow(LEAST_ROOM, SEGMENT, || work.map_or(Poll::Pending, |work| work.as_mut().poll(cx)))
    }
}

pub fn with_stack<'a, T: 'a>(work: impl Future<Output = T> + Send + 'a) -> BoxFuture<'a, T> {
    Box::pin(DeepFuture(Some(Box::pin(work))))
}
