//! `${name}` placeholders in parameters.

/// Fills each placeholder from `values`. What is filled in is never read as a placeholder.
pub fn fill(template: &str, values: &[(&str, &str)]) -> Result<String, String> {
    let mut filled = String::new();
    let mut rest = template;
    while let Some((before, opened)) = rest.split_once("${") {
        let (name, after) = opened.split_once('}').ok_or_else(|| format!("{template:?} has a ${{ with no }}"))?;
        let Some((_, value)) = values.iter().find(|(known, _)| *known == name.trim()) else {
            let known: Vec<String> = values.iter().map(|(known, _)| format!("${{{known}}}")).collect();
            return Err(format!("${{{name}}} is not a placeholder: use {}", known.join(", ")));
        };
        filled.push_str(before);
        filled.push_str(value);
        rest = after;
    }
    Ok(filled + rest)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::fill;

    #[test]
    fn a_mistake_is_named_with_its_fix() {
        let values = [("pv.name", "x"), ("pvc.name", "y")];
        assert_eq!(
            fill("${.PVC.name}", &values).unwrap_err(),
            "${.PVC.name} is not a placeholder: use ${pv.name}, ${pvc.name}"
        );
        assert_eq!(fill("a/${pv.name", &values).unwrap_err(), "\"a/${pv.name\" has a ${ with no }");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn values_are_filled_in_verbatim(
            parts in prop::collection::vec(("[a-z/}é -]{0,4}", any::<bool>()), 0..6),
            a in "(\\$\\{b\\}|.){0,5}",
            b in ".{0,5}",
        ) {
            let template: String = parts.iter().map(|(text, first)| format!("{text}${{{}}}", if *first { "a" } else { "b" })).collect();
            let expected: String = parts.iter().map(|(text, first)| format!("{text}{}", if *first { &a } else { &b })).collect();
            prop_assert_eq!(fill(&template, &[("a", &a), ("b", &b)]), Ok(expected));
        }

        #[test]
        fn no_placeholder_survives(template in "(\\$\\{a\\}|[${}aé]){0,12}") {
            if let Ok(filled) = fill(&template, &[("a", "x")]) {
                prop_assert!(!filled.contains("${"), "{}", filled);
            }
        }
    }
}
