//! Feeds mutated samples to a decoder, and fails on a panic, a hang or an allocation out of proportion. For tests only.
//!
//! `PENSTOCK_TEST_FUZZ_SECONDS=N` runs each test for that long with a fresh seed. `PENSTOCK_TEST_FUZZ_SEED` sets the seed.

mod mutate;
mod watch;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;

use crate::mutate::mutate;
use crate::watch::{Watch, say};

/// Accepted inputs are mutated further, which reaches deeper than the samples alone do.
const KEPT: usize = 64;

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

/// Tries `rounds` inputs. `decode` asserts its invariants, and says whether it accepts the input, as it must each sample.
pub fn fuzz(rounds: usize, samples: &[impl AsRef<[u8]>], mut decode: impl FnMut(&[u8]) -> bool) {
    let length = setting("PENSTOCK_TEST_FUZZ_SECONDS").map(Duration::from_secs);
    let seed = setting("PENSTOCK_TEST_FUZZ_SEED").unwrap_or_else(|| length.map_or(1, |_| fastrand::u64(..)));
    let name = format!("{}, seed {seed}", thread::current().name().unwrap_or("fuzz"));
    let (watch, mut rng, start) = (Watch::start(&name), Rng::with_seed(seed), Instant::now());
    let mut attempt = |input: &[u8]| {
        let (outcome, peak) = watch.run(input, || catch_unwind(AssertUnwindSafe(|| decode(input))));
        let Ok(is_accepted) = outcome else { panic!("{}", watch.describe("it panicked")) };
        assert!(peak <= (4 << 20) + 256 * input.len(), "{}", watch.describe(&format!("it allocated {peak} bytes")));
        is_accepted
    };
    let mut pool: Vec<_> = samples.iter().map(|sample| sample.as_ref().to_vec()).collect();
    for sample in &pool {
        assert!(attempt(sample), "{}", watch.describe("it refused a sample"));
    }
    let longest = pool.iter().map(Vec::len).max().expect("there is a sample") + 2048;
    let (mut count, mut accepted) = (0, 0);
    while length.map_or(count < rounds, |length| start.elapsed() < length) {
        let among = if rng.bool() { samples.len() } else { pool.len() };
        let mut input = pool[rng.usize(..among)].clone();
        for _ in 0..1 << rng.u32(..3) {
            let other = &pool[rng.usize(..pool.len())];
            mutate(&mut input, other, &mut rng);
        }
        input.truncate(longest);
        count += 1;
        if attempt(&input) {
            accepted += 1;
            pool.push(input);
            if pool.len() > samples.len() + KEPT {
                pool.swap_remove(rng.usize(samples.len()..pool.len()));
            }
        }
    }
    if length.is_some() {
        say(&format!("{name}: {count} inputs, {accepted} accepted"));
    }
}
