//! Which of the snapshots that `take` has made are to go. Nothing here reads or changes anything.

use super::row::Row;

/// `series` are all of one claim. One that is still being made is left alone, and counts for nothing. One that is
/// failing goes once a later one is ready.
pub fn surplus(mut series: Vec<Row>, keep: usize) -> Vec<Row> {
    series.retain(|row| (row.ready || row.error.is_some()) && !row.deleting);
    series.sort_by(|a, b| b.asked_at.cmp(&a.asked_at));
    let mut later_ready = 0;
    series.retain(|row| {
        let is_surplus = later_ready >= if row.ready { keep } else { 1 };
        later_ready += usize::from(row.ready);
        is_surplus
    });
    series
}

/// Left to themselves, those that fail would pile up, and all be taken at once when there is room again.
pub fn failed(mut series: Vec<Row>) -> Vec<Row> {
    series.retain(|row| row.error.is_some() && row.taken.is_none() && !row.ready && !row.deleting);
    series
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ready_snapshots_count_and_one_with_data_is_never_taken_for_failed() {
        let ready = |time: &str| Row {
            name: time.into(),
            asked_at: time.into(),
            ready: true,
            taken: Some(time.into()),
            ..Default::default()
        };
        let failing = |time| Row { ready: false, error: Some("full".into()), ..ready(time) };
        let series = vec![
            ready("2"),
            ready("1"),
            ready("3"),
            failing("0"),
            Row { deleting: true, ..ready("4") },
            Row { ready: false, ..ready("5") },
            failing("6"),
            Row { taken: None, ..failing("7") },
        ];
        let names = |rows: Vec<Row>| rows.into_iter().map(|row| row.name).collect::<Vec<_>>();
        assert_eq!(names(surplus(series.clone(), 1)), ["2", "1", "0"]);
        assert_eq!(names(surplus(series.clone(), 3)), ["0"]);
        assert_eq!(names(failed(series)), ["7"]);
    }
}
