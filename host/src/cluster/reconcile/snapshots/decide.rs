//! What to do about a snapshot's mark and the contents that name it. Nothing here reads or changes anything.

use wharfinger_storage::model::mark::{Mark, State};

use crate::cluster::guard;
use crate::cluster::objects::Content;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Absent,
    /// Begun, and nobody has been told of a cut.
    Uncut,
    /// Its moment is fixed, and its data is being copied.
    Cut,
    Ready,
    Going,
}

impl Stage {
    pub fn of(mark: Option<&Mark>) -> Self {
        let Some(mark) = mark else { return Self::Absent };
        match mark.state {
            State::Making | State::Importing | State::Offered if mark.cut().is_none() => Self::Uncut,
            State::Making | State::Importing | State::Offered => Self::Cut,
            State::Published | State::Kept => Self::Ready,
            State::Undoing | State::Deleting => Self::Going,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Take,
    /// Then look again, since it may still be wanted.
    Undo,
    Destroy,
    FinishRemoval,
    /// Only bring the contents up to date.
    Rest,
}

/// A content that has been told of a cut never gets a later one.
pub fn asks_for_new(content: &Content) -> bool {
    content.volume.is_some() && content.status.handle.is_none() && !content.is_let_go
}

/// Whether a snapshot that is being copied is worth finishing.
pub fn wants_whole(content: &Content) -> bool {
    !content.is_let_go || content.is_retained
}

pub fn next_step(stage: Stage, contents: &[Content], keeps_data: bool) -> Step {
    match stage {
        Stage::Going => Step::FinishRemoval,
        Stage::Absent if contents.iter().any(asks_for_new) => Step::Take,
        Stage::Cut if contents.iter().any(wants_whole) => Step::Take,
        Stage::Uncut | Stage::Cut => Step::Undo,
        Stage::Ready if guard::is_ordered_by_contents(contents) && !keeps_data => Step::Destroy,
        Stage::Absent | Stage::Ready => Step::Rest,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::objects::{CONTENT_FINALIZER, ContentStatus};

    #[test]
    fn only_the_last_content_can_order_a_deletion_and_no_cut_is_made_twice() {
        let new =
            Content { volume: Some("pvc-a".into()), finalizers: vec![CONTENT_FINALIZER.into()], ..Default::default() };
        let told = Content { status: ContentStatus { handle: Some("h".into()), ..Default::default() }, ..new.clone() };
        let given = Content { volume: None, ..new.clone() };
        let order = Content { is_let_go: true, ..told.clone() };
        let retained = Content { is_retained: true, ..order.clone() };
        let stripped = Content { finalizers: Vec::new(), ..order.clone() };
        let cases = [
            (Stage::Absent, vec![&new], Step::Take),
            (Stage::Absent, vec![&told], Step::Rest),
            (Stage::Absent, vec![&given], Step::Rest),
            (Stage::Absent, vec![&order], Step::Rest),
            (Stage::Uncut, vec![&new], Step::Undo),
            (Stage::Cut, vec![&told], Step::Take),
            (Stage::Cut, vec![&retained], Step::Take),
            (Stage::Cut, vec![&order, &given], Step::Take),
            (Stage::Cut, vec![&order], Step::Undo),
            (Stage::Cut, vec![], Step::Undo),
            (Stage::Ready, vec![], Step::Rest),
            (Stage::Ready, vec![&told], Step::Rest),
            (Stage::Ready, vec![&retained], Step::Rest),
            (Stage::Ready, vec![&stripped], Step::Rest),
            (Stage::Ready, vec![&order, &given], Step::Rest),
            (Stage::Ready, vec![&order], Step::Destroy),
            (Stage::Ready, vec![&order, &order], Step::Destroy),
            (Stage::Going, vec![&told], Step::FinishRemoval),
        ];
        for (index, (stage, contents, step)) in cases.into_iter().enumerate() {
            let contents: Vec<Content> = contents.into_iter().cloned().collect();
            assert_eq!(next_step(stage, &contents, false), step, "case {index}");
            assert_ne!(next_step(stage, &contents, true), Step::Destroy, "case {index}, under keepData");
        }
    }
}
