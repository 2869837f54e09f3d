//! The numbers behind `math.random`. Luau's own generator keeps 32 bits of a seed or a bound, and
//! scripts make owner names from it, seeded with the time in microseconds.

use rand::RngExt;
use rand_pcg::Pcg32;

/// Luau's stream, so that a seed which fits 32 bits gives the numbers that it gives there.
const WHOLE_SEEDS: u64 = 52;
const OTHER_SEEDS: u64 = 53;

/// It has no state until a script seeds it or draws from it.
#[derive(Default)]
pub(super) struct Random(Option<Pcg32>);

impl Random {
    /// No two numbers start the same sequence.
    pub(super) fn seed(&mut self, seed: f64) {
        self.0 = Some(if seed.fract() == 0.0 && seed.abs() < i64::MAX as f64 {
            Pcg32::new(seed as i64 as u64, WHOLE_SEEDS)
        } else {
            Pcg32::new(seed.to_bits(), OTHER_SEEDS)
        });
    }

    /// From 0 up to 1.
    pub(super) fn fraction(&mut self) -> f64 {
        self.generator().random::<u64>() as f64 / 2_f64.powi(64)
    }

    /// Both ends are included. They are in order, and at most 2^53 from zero.
    pub(super) fn between(&mut self, low: i64, high: i64) -> i64 {
        let generator = self.generator();
        match u32::try_from(high - low + 1) {
            Ok(count) => {
                low + ((u64::from(count) * u64::from(generator.random::<u32>())) >> 32) as i64
            }
            Err(_) => generator.random_range(low..=high),
        }
    }

    fn generator(&mut self) -> &mut Pcg32 {
        self.0.get_or_insert_with(rand::make_rng)
    }
}
