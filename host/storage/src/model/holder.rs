//! The claim that a mark knows as its volume's.
//!
//! A released host refuses a mark with a new field, so all of this lies in `reboundTo` and the claim's `uid`.

use super::mark::Mark;
use super::request::ClaimRef;

/// The claim that has a volume, or had it last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    /// Its UID is empty if that is not known.
    pub claim: ClaimRef,
    /// Set once the claim is gone, and its PV has been seen under Retain. That withdraws any earlier order.
    pub retained_at: Option<PvVersion>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PvVersion {
    pub uid: String,
    pub resource_version: String,
}

impl Mark {
    /// `namespace/name` of the claim that had it last.
    pub fn last_claim(&self) -> String {
        self.rebound_to.clone().unwrap_or_else(|| self.request.claim.full_name())
    }

    pub fn holder(&self) -> Holder {
        let (full_name, stored) = (self.last_claim(), &self.request.claim.uid);
        let (namespace, name) = full_name.split_once('/').unwrap_or_default();
        let (uid, retained_at) = match stored.rsplitn(3, '@').collect::<Vec<_>>()[..] {
            [version, pv, claim] => (claim, Some(PvVersion { uid: pv.into(), resource_version: version.into() })),
            _ => (stored.as_str(), None),
        };
        Holder { claim: ClaimRef { namespace: namespace.into(), name: name.into(), uid: uid.into() }, retained_at }
    }

    /// The first claim's name stays in the request, since a plugin may have built a path from it.
    pub fn set_holder(&mut self, Holder { claim, retained_at }: Holder) {
        self.rebound_to = Some(claim.full_name()).filter(|name| *name != self.request.claim.full_name());
        self.request.claim.uid = match retained_at {
            Some(pv) => format!("{}@{}@{}", claim.uid, pv.uid, pv.resource_version),
            None => claim.uid,
        };
    }

    /// Whether the volume was made for the claim with this UID, and named after it.
    pub fn was_made_for(&self, claim_uid: &str) -> bool {
        self.volume.strip_prefix("pvc-") == Some(claim_uid)
    }

    /// Whether its holder has been recorded all its life. Release 0.1.0 did not do that, and wrote whole seconds.
    pub fn is_tracked(&self) -> bool {
        self.created.contains('.')
    }

    /// By its name alone, where the mark does not know its UID.
    pub fn is_held_by(&self, claim: &ClaimRef) -> bool {
        let known = self.holder().claim;
        let may_have_moved = !self.is_tracked() || self.rebound_to.is_some();
        let is_uid_unknown = known.uid.is_empty() || (self.was_made_for(&known.uid) && may_have_moved);
        known.full_name() == claim.full_name() && (known.uid == claim.uid || is_uid_unknown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(name: &str, uid: &str) -> ClaimRef {
        ClaimRef { namespace: "team".into(), name: name.into(), uid: uid.into() }
    }

    fn released_mark() -> Mark {
        let mut mark: Mark = serde_json::from_str(include_str!("../../../../tests/fixtures/mark-v1.json")).unwrap();
        mark.volume = "pvc-first".into();
        mark.request.claim = claim("db", "first");
        Mark { rebound_to: None, ..mark }
    }

    #[test]
    fn the_sample_of_a_retained_volume_is_read_and_written_alike() {
        let mut mark: Mark =
            serde_json::from_str(include_str!("../../../../tests/fixtures/mark-v1-retained.json")).unwrap();
        let (stored, holder) = (mark.clone(), mark.holder());
        assert_eq!(holder.claim, claim("rescued", "5b0c7e0a-91d3-4a57-8c1e-2f64d0b7a913"));
        assert_eq!(holder.retained_at.as_ref().unwrap().resource_version, "4711");
        assert!(mark.is_tracked() && !released_mark().is_tracked());
        mark.set_holder(Holder { claim: claim("other", "uid"), retained_at: None });
        mark.set_holder(holder);
        assert_eq!(mark, stored);
    }

    #[test]
    fn a_claim_is_known_by_its_name_alone_only_where_its_uid_was_not_recorded() {
        let tracked = Mark { created: "2026-01-01T00:00:00.000001Z".into(), ..released_mark() };
        let moved_by_a_release = Mark { rebound_to: Some("team/new".into()), ..released_mark() };
        let mut moved = released_mark();
        moved.set_holder(Holder { claim: claim("new", "second"), retained_at: None });
        let claims = [claim("db", "first"), claim("db", "third"), claim("new", "second"), claim("new", "third")];
        let table = [
            (tracked, [true, false, false, false]),
            (released_mark(), [true, true, false, false]),
            (moved_by_a_release, [false, false, true, true]),
            (moved, [false, false, true, false]),
        ];
        for (mark, held) in table {
            assert_eq!(claims.each_ref().map(|claim| mark.is_held_by(claim)), held, "{:?}", mark.holder());
        }
    }
}
