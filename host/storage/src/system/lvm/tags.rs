//! A mark as LV tags: its JSON in base64, in numbered pieces. One lvm command swaps them all at once.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::report::Lv;
use crate::model::error::{Kind, Result};
use crate::model::mark::{self, Mark};

const PREFIX: &str = "wharfinger.dev/mark/";
/// A tag holds at most 1024 characters.
const PIECE: usize = 960;

pub fn encode(mark: &Mark) -> Vec<String> {
    let text = URL_SAFE_NO_PAD.encode(serde_json::json!(mark).to_string());
    let pieces = text.as_bytes().chunks(PIECE).enumerate();
    pieces.map(|(index, piece)| format!("{PREFIX}{index:02}/{}", String::from_utf8_lossy(piece))).collect()
}

pub fn of(lv: &Lv) -> Vec<String> {
    let mut tags: Vec<String> = lv.tags.iter().filter(|tag| tag.starts_with(PREFIX)).cloned().collect();
    tags.sort();
    tags
}

/// `None` if the LV has no mark.
pub fn decode(lv: &Lv) -> Result<Option<Mark>> {
    let text: String = of(lv).iter().filter_map(|tag| tag.rsplit('/').next()).collect();
    if text.is_empty() {
        return Ok(None);
    }
    let what = format!("the mark on LV {}", lv.full_name());
    let damaged =
        |_| Kind::Retry.error(format!("{what} is damaged: restore its tags from /etc/lvm/backup or /etc/lvm/archive"));
    mark::decode(&URL_SAFE_NO_PAD.decode(text).map_err(damaged)?, Mark::VERSION, &what).map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_tags_are_read_in_any_order_among_others() {
        let sample = include_str!("../../../../../tests/fixtures/lv-tags-v1.txt").lines().rev().chain(["backup"]);
        let lv = Lv { tags: sample.map(String::from).collect(), ..Default::default() };
        let expected = serde_json::from_str(include_str!("../../../../../tests/fixtures/mark-v1-iscsi.json")).unwrap();
        assert_eq!(decode(&lv), Ok(Some(expected)));
    }
}
