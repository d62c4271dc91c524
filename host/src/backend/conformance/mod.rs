//! The rules that a plugin must keep, tried through real capabilities.

mod test_marks;
mod test_snapshot;
mod test_volume;

use wharfinger_storage::config::grants::Grants;
use wharfinger_storage::config::templates::Effect;
use wharfinger_storage::model::description::{Description, TemplateUse};
use wharfinger_storage::model::error::{Error, IoResult, Kind, Result};
use wharfinger_storage::model::fence::Fence;
use wharfinger_storage::model::mark::Offer;
use wharfinger_storage::model::parameters::{OWN_ANNOTATIONS, READ_BY_HOST, RESERVED_PREFIX};
use wharfinger_storage::model::request::Request;
use wharfinger_storage::model::source::Source;
use wharfinger_storage::{Access, Reading, Snapshots};

pub use self::test_marks::TestMarks;
use self::test_snapshot::TestSnapshot;
pub use self::test_volume::CLUSTER;
use self::test_volume::TestVolume;
use crate::backend::loaded::Backend;

#[derive(Clone, Copy, Debug, PartialEq)]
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
    Snapshots,
    Restores,
    DeletesSnapshot,
    DeletesPartOfSnapshot,
}

impl Rule {
    pub const OF_SNAPSHOTS: [Self; 4] =
        [Self::Snapshots, Self::Restores, Self::DeletesSnapshot, Self::DeletesPartOfSnapshot];

    pub const OF_VOLUMES: [Self; 12] = {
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
        ]
    };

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
            Self::Snapshots => "a snapshot is taken, and the probe finds it",
            Self::Restores => "a larger volume is restored from it, though its volume has changed or gone",
            Self::DeletesSnapshot => "deleting the snapshot leaves nothing",
            Self::DeletesPartOfSnapshot => "deleting a snapshot removes what a take that was cut short left",
        }
    }
}

#[derive(Default)]
pub struct Report {
    pub tried: Vec<Rule>,
    /// Each with how it was broken. A rule that others rest on ends its trial.
    pub broken: Vec<(Rule, String)>,
    /// The volumes that this test, or an earlier one, did not remove.
    pub left: Vec<String>,
}

/// The rule that a trial has got to.
struct Progress<'a> {
    report: &'a mut Report,
    rule: Rule,
}

impl Progress<'_> {
    fn at(&mut self, rule: Rule) {
        self.rule = rule;
        self.report.tried.push(rule);
    }
}

enum Trial {
    Whole,
    Nothing,
    /// Every call is cut short after this many host calls.
    Resumed(usize),
    Undone(usize),
    Snapshot,
}

/// Tries the whole life cycle for each request, and the interruptions for the first. An error is the node's fault.
pub async fn run(backend: &Backend, requests: &[Request]) -> Result<Report> {
    let mut report = Report { tried: vec![Rule::Describes], ..Default::default() };
    let plugin = backend.equipped()?;
    report.broken.extend(flaws(&plugin.description).into_iter().map(|flaw| (Rule::Describes, flaw)));
    let Some(first) = requests.first() else { return Ok(report) };
    let store = backend.store()?;
    let health = backend.health().await?;
    health.findings.into_iter().try_for_each(|finding| finding.result)?;
    let ids = match health.ids? {
        ids if ids.is_empty() => vec![store.initialise().await?],
        ids => ids,
    };
    let access = Access { ids: ids.clone(), backend: backend.config.clone(), fence: Fence::always_open() };
    let snapshots = store.snapshot_marks(access.clone()).await?.into_iter();
    report.left.extend(snapshots.filter(|mark| mark.cluster == CLUSTER).map(|mark| mark.volume));
    report.left.extend(
        store.marks(access, Reading::Fresh, |mark| mark.cluster == CLUSTER).await?.into_iter().map(|mark| mark.volume),
    );
    // Returns whether a call was cut short.
    let try_out = async |report: &mut Report, request: &Request, trial: Trial| {
        let (mut volume, mut progress) =
            (TestVolume::new(backend, &ids, request.clone()), Progress { report, rule: Rule::Provisions });
        let result = match trial {
            Trial::Whole => whole(&mut volume, plugin.code.can_expand(), &mut progress).await.map(|()| false),
            Trial::Resumed(calls) => resumed(&mut volume, plugin.code.can_expand(), calls, &mut progress).await,
            Trial::Undone(calls) => undone(&mut volume, calls, &mut progress).await,
            Trial::Snapshot => snapshot(&mut volume, &mut progress).await.map(|()| false),
            Trial::Nothing => {
                progress.at(Rule::DeletesNothing);
                volume.delete().await.map(|()| false)
            }
        };
        let (Err(error), rule) = (&result, progress.rule) else { return result == Ok(true) };
        let when = match trial {
            Trial::Resumed(calls) | Trial::Undone(calls) => format!("after {calls} host calls: "),
            Trial::Whole | Trial::Nothing | Trial::Snapshot => String::new(),
        };
        report.broken.push((rule, format!("{when}{error}")));
        if (volume.delete().await.is_err() && volume.is_left().await != Ok(false)) || volume.is_in_doubt {
            report.left.push(volume.name);
        }
        false
    };
    for request in requests {
        try_out(&mut report, request, Trial::Whole).await;
    }
    if report.broken.iter().all(|(rule, _)| *rule == Rule::Describes) {
        let false_alarms = match plugin.check_parameters(&first.parameters, &backend.config).await {
            Ok(refusals) => refusals
                .iter()
                .map(|found| format!("check-parameters refuses what provision takes: {}", found.message))
                .collect(),
            Err(error) => vec![error.message],
        };
        report.broken.extend(false_alarms.into_iter().map(|how| (Rule::Describes, how)));
        try_out(&mut report, first, Trial::Nothing).await;
        if backend.features().snapshots == Snapshots::ByTemplates {
            try_out(&mut report, first, Trial::Snapshot).await;
        }
        for trial in [Trial::Resumed, Trial::Undone] {
            let mut calls = 1;
            while try_out(&mut report, first, trial(calls)).await {
                calls += 1;
            }
        }
    }
    Ok(report)
}

fn broken(how: impl Into<String>) -> Error {
    Kind::Failed.error(how)
}

async fn provision(volume: &mut TestVolume<'_>) -> Result<Offer> {
    volume.provision(None).await?.ok_or_else(|| broken("it was cut short"))
}

async fn whole(volume: &mut TestVolume<'_>, can_expand: bool, progress: &mut Progress<'_>) -> Result<()> {
    progress.at(Rule::Provisions);
    let offer = provision(volume).await?;
    progress.at(Rule::ProvisionRepeats);
    let again = provision(volume).await?;
    if again.bytes != offer.bytes || again.source != offer.source {
        return Err(broken(format!("first it gave {offer:?}, and then {again:?}")));
    }
    let larger = offer.bytes.saturating_mul(2);
    volume.mark_published(offer).await?;
    if can_expand {
        progress.at(Rule::Expands);
        let grown = volume.expand(larger, None).await?;
        progress.at(Rule::ExpandRepeats);
        let again = volume.expand(larger, None).await?;
        if again != grown {
            return Err(broken(format!("first it gave {} bytes, and then {}", grown.unwrap_or(0), again.unwrap_or(0))));
        }
    }
    progress.at(Rule::Deletes);
    volume.ask_to_delete(None).await?;
    progress.at(Rule::DeleteRepeats);
    volume.delete().await
}

async fn resumed(
    volume: &mut TestVolume<'_>,
    can_expand: bool,
    calls: usize,
    progress: &mut Progress<'_>,
) -> Result<bool> {
    progress.at(Rule::ProvisionResumes);
    let first_try = volume.provision(Some(calls)).await?;
    let mut was_cut = first_try.is_none();
    let offer = if let Some(offer) = first_try { offer } else { provision(volume).await? };
    let larger = offer.bytes.saturating_mul(2);
    volume.mark_published(offer).await?;
    if can_expand {
        progress.at(Rule::ExpandResumes);
        if volume.expand(larger, Some(calls)).await?.is_none() {
            was_cut = true;
            volume.expand(larger, None).await?;
        }
    }
    progress.at(Rule::DeleteResumes);
    was_cut |= !volume.ask_to_delete(Some(calls)).await?;
    volume.delete().await.map(|()| was_cut)
}

async fn undone(volume: &mut TestVolume<'_>, calls: usize, progress: &mut Progress<'_>) -> Result<bool> {
    progress.at(Rule::DeletesPart);
    let was_cut = volume.provision(Some(calls)).await?.is_none();
    volume.delete().await.map(|()| was_cut)
}

async fn snapshot(volume: &mut TestVolume<'_>, progress: &mut Progress<'_>) -> Result<()> {
    let offer = provision(volume).await?;
    volume.mark_published(offer.clone()).await?;
    let mut snapshot = TestSnapshot::of(volume).await?;
    let mut restored = volume.restored_from(&snapshot.name, offer.bytes.saturating_mul(2));
    let tried = try_snapshot(volume, &offer, &mut snapshot, &mut restored, progress).await;
    if tried.is_err() {
        if restored.delete().await.is_err() && restored.is_left().await != Ok(false) {
            progress.report.left.push(restored.name);
        }
        if snapshot.delete().await.is_err() {
            progress.report.left.push(snapshot.name);
        }
    }
    tried
}

async fn try_snapshot(
    volume: &mut TestVolume<'_>,
    offer: &Offer,
    snapshot: &mut TestSnapshot<'_>,
    restored: &mut TestVolume<'_>,
    progress: &mut Progress<'_>,
) -> Result<()> {
    let witness =
        |offer: &Offer| if let Source::Local { path } = &offer.source { Some(format!("{path}/witness")) } else { None };
    let write =
        |text: &str| witness(offer).map_or(Ok(()), |file| std::fs::write(file, text)).during("write to the volume");
    write("before")?;
    for calls in 1.. {
        // The first take is cut short before it has done anything.
        progress.at(Rule::DeletesPartOfSnapshot);
        snapshot.delete().await?;
        progress.at(Rule::Snapshots);
        if snapshot.take(calls).await? {
            break;
        }
    }
    write("after")?;

    progress.at(Rule::Restores);
    let outlives_volume = volume.is_needed().await.map(|is_needed| !is_needed)?;
    if outlives_volume {
        volume.delete().await?;
    }
    if let Some(file) = witness(&provision(restored).await?)
        && std::fs::read_to_string(file).ok().as_deref() != Some("before")
    {
        return Err(broken("it lacks what the volume held when the snapshot was taken"));
    }
    restored.delete().await?;
    progress.at(Rule::DeletesSnapshot);
    snapshot.delete().await?;
    if outlives_volume { Ok(()) } else { volume.delete().await }
}

fn flaws(plugin: &Description) -> Vec<String> {
    let lacks = [
        ("name", plugin.name.is_empty()),
        ("version", plugin.version.is_empty()),
        ("access mode", plugin.access_modes.is_empty()),
        ("volume mode", plugin.volume_modes.is_empty()),
    ];
    let mut flaws: Vec<String> =
        lacks.iter().filter(|(_, lacks)| *lacks).map(|(what, _)| format!("it has no {what}")).collect();
    let strange = plugin.grants.iter().filter(|grant| !Grants::NAMES.contains(&grant.name.as_str()));
    flaws.extend(strange.map(|grant| format!("there is no grant {}", grant.name)));
    let is_effect = |name: &str| name == TemplateUse::LOOKUP || Effect::NAMED.iter().any(|(known, _)| *known == name);
    let strange = plugin.templates.iter().filter(|template| !is_effect(&template.effect));
    flaws.extend(strange.map(|template| format!("there is no effect {}", template.effect)));
    for (index, known) in plugin.parameters.iter().enumerate() {
        if READ_BY_HOST.iter().chain(&OWN_ANNOTATIONS).any(|name| known.name == *name)
            || known.name.starts_with(RESERVED_PREFIX)
            || plugin.parameters[..index].iter().any(|other| other.name == known.name)
        {
            flaws.push(format!("the parameter name {} is taken", known.name));
        }
        if known.default.as_ref().is_some_and(|default| !known.choices.is_empty() && !known.choices.contains(default)) {
            flaws.push(format!("the default of {} is none of its choices", known.name));
        }
    }
    flaws
}
