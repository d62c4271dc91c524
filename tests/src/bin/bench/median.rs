pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

/// The median, and the range in brackets.
pub fn spread(values: impl Iterator<Item = f64> + Clone) -> String {
    let (least, most) = (values.clone().fold(f64::MAX, f64::min), values.clone().fold(f64::MIN, f64::max));
    format!("{:.2} ({least:.2}-{most:.2})", median(values))
}

/// Takes some figures in each round, and prints the spread of each under its name. Returns the medians.
pub fn report<const N: usize>(
    title: &str,
    rounds: u8,
    names: [&str; N],
    mut measure: impl FnMut() -> anyhow::Result<[f64; N]>,
) -> anyhow::Result<[f64; N]> {
    let runs = (0..rounds).map(|_| measure()).collect::<anyhow::Result<Vec<_>>>()?;
    println!("\n{title}:");
    for (index, name) in names.iter().enumerate() {
        println!("  {name:48} {}", spread(runs.iter().map(|run| run[index])));
    }
    Ok(std::array::from_fn(|index| median(runs.iter().map(|run| run[index]))))
}
