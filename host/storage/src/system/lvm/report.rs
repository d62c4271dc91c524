//! What `lvm fullreport` says.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::model::error::{Kind, Result};
use crate::model::fill::Fill;
use crate::model::text::sha256;

pub const ARGUMENTS: &str = "fullreport --all --reportformat json --units b --nosuffix --binary \
    --configreport vg -o vg_name,vg_uuid,vg_size,vg_free,vg_extent_size,lv_count,vg_missing_pv_count \
    --configreport pv -o pv_major,pv_minor \
    --configreport lv -o lv_name,lv_uuid,lv_size,lv_tags,lv_dm_path,lv_active_locally,lv_device_open,lv_permissions,lv_suspended,lv_snapshot_invalid,lv_layout,lv_metadata_size,origin,pool_lv,data_percent,metadata_percent \
    --configreport pvseg -o pvseg_start \
    --configreport seg -o lv_uuid,zero,stripes,seg_le_ranges";

#[derive(Debug)]
pub struct Group {
    pub name: String,
    pub uuid: String,
    pub bytes: u64,
    pub free: u64,
    pub extent: u64,
    pub disks: u32,
    /// lvm then refuses to change it.
    pub lacks_a_disk: bool,
    /// Hidden ones have their names in brackets.
    pub lvs: Vec<Lv>,
}

#[derive(Clone, Debug, Default)]
pub struct Lv {
    pub group: String,
    pub name: String,
    pub uuid: String,
    pub bytes: u64,
    /// Known of an active thin volume or pool.
    pub used: Option<u64>,
    pub tags: Vec<String>,
    pub device: String,
    /// A path to the device that no other volume group can claim.
    pub device_by_id: String,
    pub is_active: bool,
    pub is_open: bool,
    pub is_read_only: bool,
    /// Its I/O waits, as after an lvm that was killed halfway.
    pub is_suspended: bool,
    /// A snapshot that has run out of room.
    pub is_invalid: bool,
    pub is_mirrored: bool,
    /// Set if its end is spread over several disks, as new extents then are.
    pub stripes: Option<u32>,
    /// The LV that it is a snapshot of.
    pub origin: Option<String>,
    /// The thin pool that it lies in.
    pub pool: Option<String>,
    /// Set if it is a thin pool.
    pub as_pool: Option<Pool>,
    /// Such as `/dev/sdb:0-255`.
    pub ranges: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Pool {
    /// Of its data or its metadata, whichever is fuller.
    pub percent_used: f64,
    /// Known while it is active.
    pub metadata: Option<Fill>,
    pub zeroes_new_blocks: bool,
}

impl Group {
    pub fn lv(&self, name: &str) -> Option<&Lv> {
        self.lvs.iter().find(|lv| lv.name == name)
    }

    /// The snapshots that lvm would remove with an LV. One in its own thin pool stands alone.
    pub fn dependants_of<'a>(&'a self, lv: &'a Lv) -> impl Iterator<Item = &'a Lv> {
        let stands_alone = |snapshot: &Lv| snapshot.pool.is_some() && snapshot.pool == lv.pool;
        self.lvs.iter().filter(move |other| other.origin.as_ref() == Some(&lv.name) && !stands_alone(other))
    }

    /// Whether the LV is suspended, or one of its hidden parts, such as a mirror's half.
    pub fn has_suspended(&self, lv: &Lv) -> bool {
        let is_part = |other: &Lv| {
            other
                .name
                .strip_prefix('[')
                .and_then(|name| name.strip_prefix(&lv.name))
                .is_some_and(|rest| rest.starts_with('_'))
        };
        lv.is_suspended || self.lvs.iter().any(|other| other.is_suspended && is_part(other))
    }

    /// What a thin pool may still promise.
    pub fn room_in_pool(&self, pool: &Lv, overcommit: f64) -> u64 {
        let volumes = self.lvs.iter().filter(|lv| lv.pool.as_ref() == Some(&pool.name));
        let promised = volumes.map(|lv| lv.bytes).fold(0, u64::saturating_add);
        ((pool.bytes as f64 * overcommit) as u64).saturating_sub(promised)
    }
}

impl Lv {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.group, self.name)
    }

    /// 32 hex digits that are this LV's for life: its SCSI serial, or its fsid.
    pub fn identity(&self) -> String {
        sha256(&self.uuid)[..32].into()
    }
}

#[derive(Deserialize)]
struct Document {
    report: Vec<HashMap<String, Vec<Row>>>,
}

#[derive(Deserialize)]
struct Row(HashMap<String, String>);

impl Row {
    fn text(&self, field: &str) -> &str {
        self.0.get(field).map_or("", String::as_str)
    }

    fn list(&self, field: &str) -> impl Iterator<Item = &str> {
        self.text(field).split([',', ' ']).filter(|item| !item.is_empty())
    }

    fn number(&self, field: &str) -> Option<u64> {
        self.text(field).parse().ok()
    }
}

/// lvm may leave a comma after the last row of its log, which ends the document.
fn read_json<T: DeserializeOwned>(json: &str) -> serde_json::Result<T> {
    match ['}', ']', ','].into_iter().try_fold(json, |rest, last| rest.trim_end().strip_suffix(last)) {
        Some(up_to_the_comma) => serde_json::from_str(&format!("{up_to_the_comma}]}}")),
        None => serde_json::from_str(json),
    }
}

/// With JSON output, lvm 2.03.26 and later say here what they used to say on stderr.
pub fn errors_in_log(json: &str) -> String {
    #[derive(Deserialize)]
    struct Logged {
        log: Vec<Entry>,
    }
    #[derive(Deserialize)]
    struct Entry {
        #[serde(default)]
        log_type: String,
        #[serde(default)]
        log_message: String,
    }
    let log = read_json::<Logged>(json).map_or(Vec::new(), |logged| logged.log);
    let errors = log.iter().filter(|entry| entry.log_type == "error");
    errors.map(|entry| entry.log_message.trim()).collect::<Vec<_>>().join(" ")
}

/// The `granted` groups that were read whole, leaving out any on a tenant's device.
pub fn parse(json: &str, granted: &[String], tenant_numbers: &BTreeSet<String>) -> Result<Vec<Group>> {
    let document: Document =
        read_json(json).map_err(|error| Kind::Retry.error(format!("cannot read lvm's report: {error}")))?;
    let read = |sections: &HashMap<String, Vec<Row>>| {
        let rows = |section: &str| sections.get(section).into_iter().flatten();
        let vg = rows("vg").next().filter(|vg| granted.iter().any(|name| name == vg.text("vg_name")))?;
        if rows("pv").any(|pv| tenant_numbers.contains(&format!("{}:{}", pv.text("pv_major"), pv.text("pv_minor")))) {
            return None;
        }
        let mut segments: HashMap<&str, Vec<&Row>> = HashMap::new();
        rows("seg").for_each(|segment| segments.entry(segment.text("lv_uuid")).or_default().push(segment));
        let lv = |row: &Row| read_lv(vg, row, segments.get(row.text("lv_uuid")).map_or(&[], Vec::as_slice));
        let lvs: Vec<Lv> = rows("lv").map(lv).collect::<Option<_>>()?;
        // An LV that lvm failed to list must not pass for absent.
        let listed = lvs.iter().filter(|lv| !lv.name.starts_with('[')).count() as u64;
        (listed >= vg.number("lv_count")?).then_some(Group {
            name: vg.text("vg_name").into(),
            uuid: vg.text("vg_uuid").into(),
            bytes: vg.number("vg_size").unwrap_or(0),
            free: vg.number("vg_free")?,
            extent: vg.number("vg_extent_size").filter(|extent| *extent > 0)?,
            disks: rows("pv").count().try_into().ok()?,
            lacks_a_disk: vg.number("vg_missing_pv_count").is_some_and(|count| count > 0),
            lvs,
        })
    };
    let mut groups: Vec<Group> = document.report.iter().filter_map(read).collect();
    // Commands find a group by name, so a name that two have is of no use.
    let names: Vec<String> = groups.iter().map(|group| group.name.clone()).collect();
    groups.retain(|group| names.iter().filter(|name| **name == group.name).count() == 1);
    Ok(groups)
}

fn read_lv(vg: &Row, lv: &Row, segments: &[&Row]) -> Option<Lv> {
    let has_layout = |layout: &str| lv.list("lv_layout").any(|found| found == layout);
    let percent = |field: &str| lv.text(field).parse().unwrap_or(0.0);
    let share = |field: &str, bytes: u64| Some((bytes as f64 * lv.text(field).parse::<f64>().ok()? / 100.0) as u64);
    let ids = format!("{}{}", vg.text("vg_uuid"), lv.text("lv_uuid")).replace('-', "");
    let bytes = lv.number("lv_size")?;
    Some(Lv {
        group: vg.text("vg_name").into(),
        name: lv.text("lv_name").into(),
        uuid: lv.text("lv_uuid").into(),
        bytes,
        used: share("data_percent", bytes),
        tags: lv.list("lv_tags").map(String::from).collect(),
        device: lv.text("lv_dm_path").into(),
        device_by_id: format!("/dev/disk/by-id/dm-uuid-LVM-{ids}"),
        is_active: lv.text("lv_active_locally") == "1",
        is_open: lv.text("lv_device_open") == "1",
        is_read_only: lv.text("lv_permissions") == "read-only",
        is_suspended: lv.text("lv_suspended") == "1",
        is_invalid: lv.text("lv_snapshot_invalid") == "1",
        is_mirrored: has_layout("raid1"),
        stripes: (segments.last().filter(|_| has_layout("striped") && !has_layout("raid")))
            .and_then(|segment| segment.text("stripes").parse().ok())
            .filter(|count| *count > 1),
        origin: Some(lv.text("origin").to_string()).filter(|name| !name.is_empty()),
        pool: has_layout("sparse").then(|| lv.text("pool_lv").into()),
        as_pool: (has_layout("thin") && has_layout("pool")).then(|| Pool {
            percent_used: f64::max(percent("data_percent"), percent("metadata_percent")),
            metadata: lv
                .number("lv_metadata_size")
                .and_then(|bytes| Some(Fill { used: share("metadata_percent", bytes)?, bytes })),
            zeroes_new_blocks: segments.iter().any(|segment| segment.text("zero") == "1"),
        }),
        ranges: segments.iter().flat_map(|segment| segment.list("seg_le_ranges")).map(String::from).collect(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn group(uuid: &str, minor: &str, lv_count: &str) -> Value {
        json!({
            "vg": [{ "vg_name": "vg", "vg_uuid": uuid, "vg_free": "0", "vg_extent_size": "4", "lv_count": lv_count }],
            "pv": [{ "pv_major": "8", "pv_minor": minor }],
            "lv": [{ "lv_name": "pool", "lv_size": "8", "lv_layout": "thin,pool", "data_percent": "1.00", "metadata_percent": "95.50" }],
        })
    }

    fn read(groups: &[Value]) -> Vec<Group> {
        parse(&json!({ "report": groups }).to_string(), &["vg".into()], &["8:16".into()].into()).unwrap()
    }

    #[test]
    fn a_suspended_half_suspends_its_mirror_and_no_other_lv() {
        let lv = |name: &str, suspended: &str| json!({ "lv_name": name, "lv_size": "8", "lv_suspended": suspended });
        let mut report = group("ours", "0", "4");
        report["lv"] = json!([lv("a", "0"), lv("ab", "0"), lv("[ab_rimage_0]", "1"), lv("c", "1"), lv("d", "-1")]);
        let group = &read(&[report])[0];
        assert_eq!(
            ["a", "ab", "c", "d"].map(|name| group.has_suspended(group.lv(name).unwrap())),
            [false, true, true, false]
        );
    }

    #[test]
    fn the_errors_in_the_log_are_found_with_or_without_a_report() {
        let entry = |kind: &str, message: &str| json!({ "log_type": kind, "log_message": message, "log_errno": -1 });
        let log =
            json!([entry("warn", "WARNING: x"), entry("error", "Can't get lock for vg."), entry("status", "failure")]);
        for document in [json!({ "log": log }), json!({ "report": [], "log": log })] {
            assert_eq!(errors_in_log(&document.to_string()), "Can't get lock for vg.");
        }
        assert_eq!(errors_in_log("  Logical volume created."), "");
    }

    #[test]
    fn a_comma_after_the_last_row_of_the_log_hides_neither_the_report_nor_the_errors() {
        let row = json!({ "log_type": "error", "log_message": "Cannot process volume group other" });
        let json = format!("{{\n \"report\": [{}]\n ,\n \"log\": [\n {row},\n ]\n }}\n", group("ours", "0", "1"));
        assert_eq!(errors_in_log(&json), "Cannot process volume group other");
        assert_eq!(parse(&json, &["vg".into()], &BTreeSet::new()).unwrap().len(), 1);
    }

    #[test]
    fn a_pool_is_as_full_as_its_metadata() {
        assert_eq!(read(&[group("ours", "0", "1")])[0].lvs[0].as_pool.unwrap().percent_used, 95.5);
    }

    #[test]
    fn a_pool_whose_promises_pass_64_bits_has_no_room() {
        let mut group = read(&[group("ours", "0", "1")]).remove(0);
        let thin = Lv { bytes: 1 << 63, pool: Some("pool".into()), ..Default::default() };
        group.lvs.extend([thin.clone(), thin]);
        assert_eq!(group.room_in_pool(&group.lvs[0], 1.0), 0);
    }

    #[test]
    fn a_group_counts_only_if_it_is_whole_unambiguous_and_not_a_tenants() {
        let uuids = |groups: &[Value]| read(groups).into_iter().map(|group| group.uuid).collect::<Vec<_>>();
        assert_eq!(uuids(&[group("tenant", "16", "1"), group("ours", "0", "1")]), ["ours"]);
        assert_eq!(uuids(&[group("tenant", "16", "1")]), [""; 0]);
        assert_eq!(uuids(&[group("ours", "0", "1"), group("twin", "32", "1")]), [""; 0]);
        assert_eq!(uuids(&[group("ours", "0", "2")]), [""; 0]);
    }
}
