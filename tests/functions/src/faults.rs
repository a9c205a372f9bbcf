use std::cell::Cell;
use std::hint::black_box;

use penstock_sdk::prelude::*;

#[derive(Record)]
pub struct Order {
    n: i64,
    #[record(default)]
    fault: String,
}

/// Writes state and emits, and then commits the fault that its input names.
#[derive(Function)]
pub struct Faulty {
    count: ValueState<u64>,
    seen: ListState<i64>,
    #[local]
    handled_by_instance: Cell<u32>,
}

#[allow(unconditional_recursion)]
fn recurse(depth: u64) -> u64 {
    black_box(recurse(black_box(depth + 1))) + depth
}

impl FlatMapFunction for Faulty {
    type Input = Order;
    /// `n`, the count, and the length of the list.
    type Output = (i64, u64, usize);

    fn flat_map(&self, order: Order, cx: &mut Context<Self::Output>) -> Result<()> {
        let count = self.count.get(cx).unwrap_or(0) + 1;
        self.count.set(cx, &count);
        self.seen.push(cx, &order.n);
        let record = (order.n, count, self.seen.len(cx));
        cx.emit(record);
        self.handled_by_instance.update(|handled| handled + 1);
        match order.fault.as_str() {
            "error" => bail!("no good: {}", order.n),
            "panic" => panic!("at a loss: {}", order.n),
            "overflow" => _ = black_box(black_box(i64::MAX) + order.n),
            "loop" => (0..u64::MAX).for_each(|turn| _ = black_box(turn)),
            "recurse" => _ = recurse(0),
            "allocate" => (0..u64::MAX).for_each(|_| std::mem::forget(black_box(vec![0u8; 1 << 20]))),
            "flood" => (0..100_000).for_each(|_| cx.emit(record)),
            "wear" => assert!(self.handled_by_instance.get() < 300, "worn out"),
            "bulky" => (0..100).for_each(|_| cx.emit(record)),
            _ => {}
        }
        Ok(())
    }
}
