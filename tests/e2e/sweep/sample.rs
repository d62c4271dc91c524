//! Checks a backend's list of effects against a volume that nothing strikes.

use wharfinger_tests::eventually;

use super::effects::Effects;
use super::settle::settle;
use super::stage::{GROWN, Operation, SMALL, Stage, new_claim};
use crate::world::*;

const MOST_SAMPLES: usize = 5;

/// A conflict makes the host repeat effects, and never skip one. So each sample must show all of the list in its
/// order, and one must show nothing else.
pub fn assert_effects(stage: &impl Stage, effects: &Effects) {
    let expected = [effects.provision, effects.expand, effects.delete];
    for index in 0..MOST_SAMPLES {
        let claim = new_claim(stage.world(), &format!("sample-{index}"));
        let seen = effects_of_one_life(stage, &claim);
        if seen == expected {
            return;
        }
        let lacks_none = seen.iter().zip(expected).all(|(seen, expected)| contains_in_order(seen, expected));
        assert!(lacks_none, "the effects have changed:\n    seen {seen:?}\nexpected {expected:?}");
        eprintln!("This sample has more effects than expected: {seen:?}");
    }
    panic!("each sample has more effects than {expected:?}");
}

fn contains_in_order(seen: &[String], expected: &[&str]) -> bool {
    let mut rest = seen.iter();
    expected.iter().all(|effect| rest.any(|found| found == effect))
}

/// The effects of the claim's provision, of its expansion and of its deletion.
fn effects_of_one_life(stage: &impl Stage, claim: &Claim) -> [Vec<String>; 3] {
    let wait_until_logged = |words: &str| {
        eventually(&format!("the log says {words:?} of {}", claim.volume), || {
            stage.log().lines().any(|line| line.contains(&claim.volume) && line.contains(words))
        });
    };
    wait_until_logged(": provisioned ");
    settle(stage, &[claim], SMALL);
    let provisioned = effects_on(claim, &stage.log()).len();

    Operation::Expand.order(stage.world(), claim);
    wait_until_logged("=send-an-event#2");
    settle(stage, &[claim], GROWN);
    let expanded = effects_on(claim, &stage.log()).len();

    Operation::Delete.order(stage.world(), claim);
    wait_until_logged(": deleted");
    settle(stage, &[], 0);
    let all = effects_on(claim, &stage.log());
    [all[..provisioned].to_vec(), all[provisioned..expanded].to_vec(), all[expanded..].to_vec()]
}

/// What follows a deletion comes of a late cache, and has nothing left to act on.
fn effects_on(claim: &Claim, log: &str) -> Vec<String> {
    let prefix = format!("effect {}=", claim.volume);
    let lines = log.lines().filter(|line| line.contains(&claim.volume)).take_while(|line| !line.ends_with(": deleted"));
    lines.filter_map(|line| Some(line.split_once(&prefix)?.1.split_once('#')?.0.to_string())).collect()
}
