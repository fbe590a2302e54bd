//! A connection on which a reply was given up must not be used again.

/// Awaits a reply, and calls `distrust` if the caller gives up first.
pub async fn or_distrust<T>(reply: impl Future<Output = T>, distrust: impl FnOnce()) -> T {
    struct Guard<F: FnOnce()>(Option<F>);

    impl<F: FnOnce()> Drop for Guard<F> {
        fn drop(&mut self) {
            if let Some(distrust) = self.0.take() {
                distrust();
            }
        }
    }

    let mut guard = Guard(Some(distrust));
    let reply = reply.await;
    guard.0 = None;
    reply
}
