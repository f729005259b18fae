//! Repeated measurements.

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

/// Measures every entrant once per round, each round starting with the next entrant so that none
/// always follows the same one. Gives each entrant a summary of each of its figures.
pub fn in_turns<T>(
    entrants: &[T],
    rounds: usize,
    mut measure: impl FnMut(&T) -> Outcome<Vec<f64>>,
) -> Outcome<Vec<Vec<Summary>>> {
    let mut results = vec![Vec::new(); entrants.len()];
    for round in 0..rounds {
        for index in (0..entrants.len()).map(|turn| (turn + round) % entrants.len()) {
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
    fn turns_rotate_and_one_outlier_moves_nothing() {
        let mut order = Vec::new();
        let mut times = [10.0, 1.0, 1.0, 900.0, 12.0, 1.0].into_iter();
        let summaries = in_turns(&['a', 'b'], 3, |&entrant| {
            order.push(entrant);
            Ok(vec![times.next().unwrap()])
        });
        assert_eq!(order, ['a', 'b', 'b', 'a', 'a', 'b']);
        assert_eq!(summaries.unwrap()[0], [Summary { median: 12.0, spread: 2.0 / 12.0 }]);
    }

    #[test]
    fn the_geometric_mean_weighs_halving_like_doubling() {
        assert_eq!(geometric_mean([0.5, 2.0]), Some(1.0));
        assert_eq!(geometric_mean([]), None);
    }
}
