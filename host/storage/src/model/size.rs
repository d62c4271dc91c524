//! Kubernetes quantities as bytes.

/// 4Ei. The API server cuts larger binary sizes to 8Ei less one byte, which must not pass for a request.
pub const MAX: u64 = 1 << 62;

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [(&str, i32); 10] =
    [("n", -9), ("u", -6), ("m", -3), ("", 0), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];

/// Reads a quantity exactly, and rounds a fraction of a byte up.
pub fn parse(text: &str) -> Result<u64, String> {
    let malformed = || format!("{text:?} is not a size: write one such as 500Mi or 10Gi");
    let too_large = || format!("{text} is too large: the most is {}", format(MAX));

    let unsigned = text.trim().strip_prefix('+').unwrap_or(text.trim());
    let (number, suffix) =
        unsigned.split_at(unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().map_err(|_| malformed())?;
    let (shift, power) = scale(suffix).ok_or_else(malformed)?;
    let power = i64::from(power) - fraction.len() as i64;

    let scaled = digits.checked_mul(1 << shift).ok_or_else(too_large)?;
    let ten_to_power = u32::try_from(power.unsigned_abs()).ok().and_then(|power| 10u128.checked_pow(power));
    let bytes = match ten_to_power {
        _ if scaled == 0 => 0,
        Some(factor) if power >= 0 => scaled.checked_mul(factor).ok_or_else(too_large)?,
        Some(divisor) => scaled.div_ceil(divisor),
        None if power >= 0 => return Err(too_large()),
        None => 1,
    };
    u64::try_from(bytes).ok().filter(|bytes| *bytes <= MAX).ok_or_else(too_large)
}

/// Refuses a size such as `10m`, which is legal but never meant. Kubernetes itself writes 1.2Gi as `1288490188800m`.
pub fn check_unit(text: &str) -> Result<(), String> {
    match text.trim().strip_suffix(['m', 'u', 'n']) {
        Some(number) if parse(text)? < 1 << 20 => {
            Err(format!("{} counts fractions of a byte: did you mean {number}Mi?", text.trim()))
        }
        Some(_) | None => Ok(()),
    }
}

/// The powers of two and of ten that a suffix stands for.
fn scale(suffix: &str) -> Option<(usize, i32)> {
    if let Some(index) = BINARY.iter().position(|unit| *unit == suffix) {
        return Some((10 * (index + 1), 0));
    }
    match DECIMAL.iter().find(|(unit, _)| *unit == suffix) {
        Some((_, power)) => Some((0, *power)),
        None => Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)),
    }
}

/// The shortest exact spelling.
pub fn format(bytes: u64) -> String {
    let binary = BINARY.iter().zip(1..).map(|(unit, index)| (*unit, 1u64 << (10 * index)));
    let decimal = DECIMAL.iter().filter_map(|(unit, power)| Some((*unit, 10u64.pow(u32::try_from(*power).ok()?))));
    let exact = decimal.chain(binary).filter(|(_, factor)| bytes.is_multiple_of(*factor));
    exact.map(|(unit, factor)| format!("{}{unit}", bytes / factor)).min_by_key(String::len).unwrap_or_default()
}

/// For people: to a tenth of its unit.
pub fn roughly(bytes: u64) -> String {
    match BINARY
        .iter()
        .zip(1..)
        .map(|(unit, index)| (unit, 1u64 << (10 * index)))
        .take_while(|(_, factor)| *factor <= bytes)
        .last()
    {
        Some((unit, factor)) => format!("{:.1}{unit}", bytes as f64 / factor as f64),
        None => bytes.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn sizes_are_right_to_the_byte() {
        let cases = [
            ("1.5Gi", 1_610_612_736),
            ("1G", 1_000_000_000),
            ("1e9", 1_000_000_000),
            ("1E3", 1000),
            ("1E", 1_000_000_000_000_000_000),
            ("1073741825", 1_073_741_825),
            ("100m", 1),
            ("1001m", 2),
            (".5Ki", 512),
            ("1e-2000000000", 1),
            ("0e2000000000", 0),
        ];
        for (text, bytes) in cases {
            assert_eq!(parse(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn what_is_no_size_or_too_large_is_refused() {
        for text in ["", ".", "Gi", "-1Gi", "1GB", "1gi", "1..2", "1e", "1 Gi"] {
            assert!(parse(text).unwrap_err().contains("is not a size"), "{text}");
        }
        for text in ["9Ei", "16Ei", "9223372036854775807", "18446744073709551617", "1e2000000000"] {
            assert!(parse(text).unwrap_err().contains("too large"), "{text}");
        }
    }

    #[test]
    fn fractions_of_a_byte_pass_only_as_kubernetes_writes_a_real_size() {
        for text in ["10m", "500m", "20000m", "1.5m", "10u", "10n"] {
            assert!(check_unit(text).unwrap_err().contains("did you mean"), "{text}");
        }
        for text in ["10M", "10Mi", "10", "1288490188800m"] {
            assert_eq!(check_unit(text), Ok(()), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn a_formatted_size_reads_back(mantissa in 0..=MAX, shift in 0..62u32) {
            let bytes = mantissa >> shift << shift;
            prop_assert_eq!(parse(&format(bytes)), Ok(bytes));
        }

        #[test]
        fn a_fraction_rounds_up_by_less_than_a_byte_and_never_wraps(thousandths in 0..10_000_000u128, unit in 0..6usize) {
            let exact = thousandths << (10 * (unit + 1));
            match parse(&format!("{}.{:03}{}", thousandths / 1000, thousandths % 1000, BINARY[unit])) {
                Ok(bytes) => prop_assert!((exact..exact + 1000).contains(&(u128::from(bytes) * 1000))),
                Err(_) => prop_assert!(exact > u128::from(MAX) * 1000),
            }
        }

        #[test]
        fn no_text_gives_more_than_the_maximum(text in "[-+]?[0-9.]{0,45}([eE][-+]?[0-9]{1,12}|[KMGTPEé]i?)?") {
            prop_assert!(parse(&text).map_or(true, |bytes| bytes <= MAX));
        }
    }
}
