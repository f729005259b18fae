//! Random sequences of calls.

use proptest::prelude::*;

use super::model::{Freer, Model};
use super::{MIB, layout};

#[derive(Clone, Debug)]
pub(super) enum Step {
    Allocate {
        size: usize,
        align: usize,
        zeroed: bool,
    },
    /// Enough blocks of one size to run through caches and slabs.
    Burst {
        size: usize,
        count: usize,
    },
    Reallocate {
        choice: usize,
        size: usize,
        align: Option<usize>,
    },
    Free {
        choice: usize,
        count: usize,
        freer: Freer,
    },
    Trim,
}

impl Step {
    pub(super) fn apply(&self, model: &mut Model) {
        match *self {
            Self::Allocate { size, align, zeroed } => {
                model.allocate(layout(size, align), zeroed);
            }
            Self::Burst { size, count } => {
                (0..count).for_each(|_| _ = model.allocate(layout(size, 1), false));
            }
            Self::Reallocate { choice, size, align } => model.reallocate(choice, size, align),
            Self::Free { choice, count, freer } => model.free(choice, count, freer),
            Self::Trim => model.trim(),
        }
    }
}

fn sizes() -> impl Strategy<Value = usize> {
    prop_oneof![
        1 => Just(0),
        8 => 1..1024usize,
        5 => 1024..40_000usize,
        5 => (3..=20u32, 0..3usize).prop_map(|(shift, step)| (1 << shift) + step - 1),
        4 => 30_000..400_000usize,
        1 => MIB..3 * MIB,
    ]
}

fn alignments() -> impl Strategy<Value = usize> {
    prop_oneof![12 => 0..=4u32, 6 => 5..=14u32, 1 => 15..=30u32].prop_map(|shift| 1 << shift)
}

pub(super) fn scripts() -> impl Strategy<Value = Vec<Step>> {
    let choices = || 0..10_000usize;
    let freers = prop_oneof![
        6 => Just(Freer::Owner),
        3 => Just(Freer::Lasting),
        1 => Just(Freer::Passing),
    ];
    let counts = prop_oneof![5 => 1..3usize, 1 => 1..500usize];
    let step = prop_oneof![
        20 => (sizes(), alignments(), any::<bool>())
            .prop_map(|(size, align, zeroed)| Step::Allocate { size, align, zeroed }),
        1 => (1..2000usize, 1..600usize).prop_map(|(size, count)| Step::Burst { size, count }),
        14 => (choices(), sizes(), prop::option::weighted(0.2, alignments()))
            .prop_map(|(choice, size, align)| Step::Reallocate { choice, size, align }),
        12 => (choices(), counts, freers)
            .prop_map(|(choice, count, freer)| Step::Free { choice, count, freer }),
        1 => Just(Step::Trim),
    ];
    prop::collection::vec(step, 1..300)
}
