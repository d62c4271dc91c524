//! The rules, as a report names them.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    Describes,
    Provisions,
    ProvisionRepeats,
    ProvisionResumes,
    Expands,
    ExpandRepeats,
    ExpandResumes,
    Deletes,
    DeleteRepeats,
    DeleteResumes,
    DeletesPart,
    DeletesNothing,
    LeavesNoRemains,
    PassesPendingOn,
    HasRealSize,
    SurvivesReboot,
    Clones,
    Snapshots,
    Restores,
    DeletesSnapshot,
    DeletesPartOfSnapshot,
    TakesOldClasses,
    ServesOldVolumes,
    FinishesOldWork,
}

impl Rule {
    pub const OF_VOLUMES: [Self; 17] = {
        use Rule::*;
        [
            Describes,
            Provisions,
            ProvisionRepeats,
            ProvisionResumes,
            Expands,
            ExpandRepeats,
            ExpandResumes,
            Deletes,
            DeleteRepeats,
            DeleteResumes,
            DeletesPart,
            DeletesNothing,
            LeavesNoRemains,
            PassesPendingOn,
            HasRealSize,
            SurvivesReboot,
            Clones,
        ]
    };

    pub const OF_SNAPSHOTS: [Self; 4] =
        [Self::Snapshots, Self::Restores, Self::DeletesSnapshot, Self::DeletesPartOfSnapshot];

    pub const OF_UPGRADES: [Self; 3] = [Self::TakesOldClasses, Self::ServesOldVolumes, Self::FinishesOldWork];

    pub fn text(self) -> &'static str {
        match self {
            Self::Describes => "describe gives a name, modes, known grants and sound parameters",
            Self::Provisions => "provision makes storage, and gives its source and at least the size asked for",
            Self::ProvisionRepeats => "provision, repeated, gives the same source and size",
            Self::ProvisionResumes => "provision, cut short after any host call, succeeds when tried again",
            Self::Expands => "expand gives at least the size asked for",
            Self::ExpandRepeats => "expand, repeated, gives the same size",
            Self::ExpandResumes => "expand, cut short after any host call, succeeds when tried again",
            Self::Deletes => "delete leaves nothing, and needs no notes",
            Self::DeleteRepeats => "delete, repeated, succeeds",
            Self::DeleteResumes => "delete, cut short after any host call, succeeds when tried again",
            Self::DeletesPart => "delete removes what a provision that was cut short left",
            Self::DeletesNothing => "delete succeeds for a volume that never existed",
            Self::LeavesNoRemains => "no mount, loop device or directory outlives its volume",
            Self::PassesPendingOn => "a host call that is pending makes the plugin's call pending",
            Self::HasRealSize => "the storage really has its size, when new and when grown",
            Self::SurvivesReboot => "a volume comes back with its data after a reboot",
            Self::Clones => "a clone has its origin's data, and the two then part ways",
            Self::Snapshots => "a snapshot is taken, and the probe finds it",
            Self::Restores => "a larger volume is restored from it, though its volume has changed or gone",
            Self::DeletesSnapshot => "deleting the snapshot leaves nothing",
            Self::DeletesPartOfSnapshot => "deleting a snapshot removes what a take that was cut short left",
            Self::TakesOldClasses => "it takes every parameter, choice and mode that the old version took",
            Self::ServesOldVolumes => "it grows and deletes a volume that the old version made",
            Self::FinishesOldWork => "it finishes or undoes a provision that the old version began",
        }
    }
}
