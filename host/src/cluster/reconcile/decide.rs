//! What to do about a claim, a PV and a mark. Nothing here reads or changes anything.

use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::model::request::Policy;
use wharfinger_storage::model::size;
use wharfinger_storage::model::source::Source;
use wharfinger_storage::model::summary::MarkSummary;

use super::subject::Subject;
use crate::cluster::objects::{Claim, Pv};
use crate::cluster::volume_index::Condition;

/// Whether a claim wants a new volume from this host.
pub enum Demand<T> {
    Wanted(T),
    /// No claim waits, or it is another host's.
    Absent,
    /// A claim waits, and cannot be served as it is.
    Refused(Error),
    /// It could not be found out.
    Unknown(Error),
}

impl<T> Demand<T> {
    pub fn of(answer: Result<Option<T>>) -> Self {
        match answer {
            Ok(Some(wanted)) => Self::Wanted(wanted),
            Ok(None) => Self::Absent,
            Err(error) if error.kind.is_final() => Self::Refused(error),
            Err(error) => Self::Unknown(error),
        }
    }

    pub fn wanted(self) -> Result<Option<T>> {
        match self {
            Self::Wanted(wanted) => Ok(Some(wanted)),
            Self::Absent => Ok(None),
            Self::Refused(error) | Self::Unknown(error) => Err(error),
        }
    }

    /// Whether a volume that is `making` is to be undone. Not knowing is no reason.
    pub fn abandons(&self, is_as_begun: impl FnOnce(&T) -> bool) -> bool {
        match self {
            Self::Wanted(wanted) => !is_as_begun(wanted),
            Self::Absent | Self::Refused(_) => true,
            Self::Unknown(_) => false,
        }
    }
}

/// Reading a mark may cost a run of lvm, so it is spared where it could change nothing.
pub fn must_read_mark(subject: &Subject, is_assigned: bool, known: Option<Condition>, stores: &[String]) -> bool {
    match subject {
        Subject::Pv(pv, None) => {
            let Some(Condition::Sound(summary)) = known else { return true };
            !(pv.lies_in(stores) && is_at_rest(pv) && agrees_with(pv, summary))
        }
        Subject::Pv(_, Some(_)) => true,
        Subject::Waiting(_) | Subject::Nothing => is_assigned || known.is_some(),
    }
}

fn agrees_with(pv: &Pv, summary: MarkSummary) -> bool {
    let has_holder = match (pv.holder(), pv.retained_at()) {
        (Some(holder), version) => summary.has_claim(&holder.claim) && summary.has_retained_at(version.as_ref()),
        (None, Some(version)) => summary.has_retained_at(Some(&version)),
        (None, None) => true,
    };
    has_holder && !is_outgrown(pv, summary.bytes)
}

pub fn is_at_rest(pv: &Pv) -> bool {
    let has_right_finalizer = pv.has_finalizer == (pv.policy == Policy::Delete);
    has_right_finalizer && !pv.orders_deletion() && !pv.is_terminating
}

/// A driver's own resizer acts on the PVs that we publish, and may raise one without growing its storage.
pub fn is_outgrown(pv: &Pv, has: u64) -> bool {
    matches!(pv.source, Some(Source::Published(_))) && size::parse(&pv.capacity).is_ok_and(|bytes| bytes > has)
}

/// Whether a PV is on its way out, with nothing left for us to do.
pub fn is_let_go(pv: &Pv) -> bool {
    pv.is_terminating && !pv.has_finalizer && !pv.is_bound()
}

/// What the cache shows of a marked volume.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seen {
    PvInStore,
    PvElsewhere,
    WaitingClaim,
    Nothing,
}

impl Seen {
    pub fn of(subject: &Subject, stores: &[String]) -> Self {
        match subject {
            Subject::Pv(pv, _) if pv.lies_in(stores) => Self::PvInStore,
            Subject::Pv(..) => Self::PvElsewhere,
            Subject::Waiting(_) => Self::WaitingClaim,
            Subject::Nothing => Self::Nothing,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Make the storage if it is wanted, and undo what there is if it is not.
    Provision,
    SettleOffer,
    /// The claim still waits, so its PV may have to be made again.
    RestorePv,
    /// Keep the PV served, grow it, or carry out its order.
    Tend,
    Undo,
    /// Then look again, since the claim may want a new volume.
    FinishUndo,
    FinishDeletion,
    /// An import is the operator's, to run again or to cancel.
    LeaveToOperator,
    Rest,
}

/// What was begun is finished first. Only then does the cache get a say.
pub fn next_step(mark: Option<State>, seen: Seen) -> Step {
    let has_pv = matches!(seen, Seen::PvInStore | Seen::PvElsewhere);
    match mark {
        Some(State::Undoing) => Step::FinishUndo,
        Some(State::Deleting) => Step::FinishDeletion,
        Some(State::Importing) => Step::LeaveToOperator,
        Some(State::Offered) => Step::SettleOffer,
        // Another host won the race.
        Some(State::Making) if seen == Seen::PvElsewhere => Step::Undo,
        Some(State::Making | State::Published | State::Kept) | None if has_pv => Step::Tend,
        Some(State::Making) | None => Step::Provision,
        Some(State::Published) if seen == Seen::WaitingClaim => Step::RestorePv,
        Some(State::Published | State::Kept) => Step::Rest,
    }
}

/// The PV of a volume's name, read live.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FoundPv {
    None,
    Ours,
    /// Another host made it, for the same claim.
    Rival,
    Stranger,
}

/// The claim that a volume was made for, read live and before the PV: once it is gone, no host starts to create that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FoundClaim {
    Waiting,
    BoundToVolume,
    /// Gone, going, or bound to another volume.
    Other,
}

impl FoundClaim {
    pub fn of(claim: Option<&Claim>, volume: &str) -> Self {
        match claim {
            Some(claim) if claim.is_waiting() => Self::Waiting,
            Some(claim) if claim.volume.as_deref() == Some(volume) => Self::BoundToVolume,
            Some(_) | None => Self::Other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Settlement {
    Publish,
    CreatePv,
    /// Its PV has come and gone, and what became of the volume was that PV's to say.
    Leave,
    Undo,
    /// A stranger's PV has the name that the waiting claim needs.
    Blocked,
    /// A PV may have come and gone unseen, and left data behind.
    Keep,
    UndoUnlessAPvLeadsToIt,
}

/// For a marked or a forwarded volume whose PV may have been asked for.
pub fn settle_offer(state: State, policy: Policy, pv: FoundPv, claim: FoundClaim) -> Settlement {
    let is_waiting = claim == FoundClaim::Waiting;
    let may_hold_data = state == State::Offered && (policy == Policy::Retain || claim == FoundClaim::BoundToVolume);
    match pv {
        FoundPv::Ours => Settlement::Publish,
        FoundPv::None if is_waiting => Settlement::CreatePv,
        FoundPv::None | FoundPv::Rival | FoundPv::Stranger if state == State::Published => Settlement::Leave,
        FoundPv::Rival => Settlement::Undo,
        FoundPv::Stranger if is_waiting => Settlement::Blocked,
        FoundPv::None | FoundPv::Stranger if may_hold_data => Settlement::Keep,
        FoundPv::None | FoundPv::Stranger => Settlement::UndoUnlessAPvLeadsToIt,
    }
}

/// For [`Settlement::Blocked`].
pub fn name_is_a_strangers(volume: &str) -> Error {
    Kind::Retry.error(format!("a PV named {volume} exists, and is not this volume: delete it"))
}

/// Passes if the mark vouches for a PV with this source.
pub fn check_vouches(mark: &Mark, source: &Source) -> Result<()> {
    match mark.state {
        State::Published if mark.source() == Some(source) => Ok(()),
        State::Published => Err(Pv::not_ours("it names other storage than the volume's mark does")),
        State::Kept if mark.has_left() => Err(Pv::not_ours(
            "it has moved away since this PV was written, so run `wharfinger recover` on its new node",
        )),
        State::Kept => Err(Pv::not_ours("it has been deleted, and its data kept")),
        State::Making | State::Importing | State::Offered | State::Undoing | State::Deleting => {
            Err(Kind::Retry.error("the volume's mark says that it never had a PV: restore the mark from a backup"))
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finalizer {
    Leave,
    Add,
    Remove,
}

pub fn finalizer(pv: &Pv, is_stranded: bool) -> Finalizer {
    let is_wanted = pv.policy == Policy::Delete && !is_stranded;
    // The API server takes no new finalizer on an object that is being deleted.
    if is_wanted && !pv.has_finalizer && !pv.is_terminating {
        Finalizer::Add
    } else if !is_wanted && pv.has_finalizer {
        Finalizer::Remove
    } else {
        Finalizer::Leave
    }
}

/// When a volume gets its next look.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    /// When something changes, or at the next resync.
    Rest,
    Soon,
    BackOff,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reaction {
    pub warns: bool,
    pub next: Next,
}

/// A lock or a conflict that passes within this many tries is not worth a Warning.
const QUIET_TRIES: u32 = 4;

/// A backend that cannot work looks at all its volumes again when it can.
pub fn after_failure(kind: Kind, earlier_failures: u32, can_work: bool) -> Reaction {
    if kind == Kind::Pending {
        return Reaction { warns: false, next: Next::Soon };
    }
    if kind == Kind::Busy && earlier_failures < QUIET_TRIES {
        return Reaction { warns: false, next: Next::BackOff };
    }
    Reaction { warns: true, next: if kind.waits_for_change() || !can_work { Next::Rest } else { Next::BackOff } }
}
