//! Decodes on several threads, and hands the results over in their order.

use std::sync::mpsc::sync_channel;

use crate::Result;

/// Gives `each` what `decode` makes of each item. A thread gets at most two items ahead.
pub(super) fn in_order<I: Sync, T: Send>(
    threads: usize,
    items: &[I],
    decode: impl Fn(&I) -> Result<T> + Sync,
    mut each: impl FnMut(T),
) -> Result<()> {
    let threads = threads.min(items.len());
    if threads <= 1 {
        return items
            .iter()
            .try_for_each(|item| decode(item).map(&mut each));
    }
    let decode = &decode;
    std::thread::scope(|scope| {
        let mut results = Vec::new();
        for thread in 0..threads {
            let (sender, receiver) = sync_channel(1);
            let mut own = items.iter().skip(thread).step_by(threads);
            scope.spawn(move || own.all(|item| sender.send(decode(item)).is_ok()));
            results.push(receiver);
        }
        // A thread that is gone has panicked, which the end of the scope passes on.
        let in_turn = results.iter().cycle().take(items.len());
        for result in in_turn.map_while(|receiver| receiver.recv().ok()) {
            each(result?);
        }
        Ok(())
    })
}
