//! Repeated measurements.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use crate::Outcome;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    pub median: f64,
    /// The median distance from the median, as a share of it.
    pub spread: f64,
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}

impl Summary {
    fn of(values: Vec<f64>) -> Self {
        let centre = median(values.clone());
        let distance = median(values.iter().map(|value| (value - centre).abs()).collect());
        Self { median: centre, spread: distance / centre }
    }
}

/// Measures every entrant once per round, in a new order each time, because a process inherits the
/// state of the machine from the one before. Gives each entrant a summary of each of its figures.
pub fn in_turns<T>(
    entrants: &[T],
    rounds: usize,
    mut measure: impl FnMut(&T) -> Outcome<Vec<f64>>,
) -> Outcome<Vec<Vec<Summary>>> {
    let mut results = vec![Vec::new(); entrants.len()];
    let lots = BuildHasherDefault::<DefaultHasher>::new();
    for round in 0..rounds {
        let mut order: Vec<usize> = (0..entrants.len()).collect();
        order.sort_by_key(|&index| lots.hash_one((round, index)));
        for index in order {
            results[index].push(measure(&entrants[index])?);
        }
    }
    let summarise = |runs: Vec<Vec<f64>>| {
        (0..runs[0].len()).map(|at| Summary::of(runs.iter().map(|run| run[at]).collect())).collect()
    };
    Ok(results.into_iter().map(summarise).collect())
}

pub fn geometric_mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let logs: Vec<f64> = values.into_iter().map(f64::ln).collect();
    (!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_entrant_keeps_following_the_same_one() {
        let mut order = Vec::new();
        let measure = |&entrant: &u8| {
            order.push(entrant);
            Ok(vec![1.0])
        };
        in_turns(&[0, 1, 2, 3, 4], 40, measure).unwrap();
        for entrant in 0..5 {
            assert!(order.chunks(5).all(|round| round.contains(&entrant)));
            for other in 0..5 {
                assert!(order.windows(2).filter(|pair| *pair == [other, entrant]).count() < 20);
            }
        }
    }

    #[test]
    fn one_outlier_moves_nothing() {
        let mut times = [10.0, 900.0, 12.0].into_iter();
        let summaries = in_turns(&['a'], 3, |_| Ok(vec![times.next().unwrap()]));
        assert_eq!(summaries.unwrap()[0], [Summary { median: 12.0, spread: 2.0 / 12.0 }]);
    }

    #[test]
    fn the_geometric_mean_weighs_halving_like_doubling() {
        assert_eq!(geometric_mean([0.5, 2.0]), Some(1.0));
        assert_eq!(geometric_mean([]), None);
    }
}
