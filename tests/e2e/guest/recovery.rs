use serde_json::json;
use wharfinger_tests::eventually;

use super::restore::remove_target;
use super::rig::*;
use crate::recovery::Doomed;
use crate::world::*;

#[test]
fn a_cluster_is_thrown_away_and_its_volumes_are_recovered_and_read_back() {
    let rig = rig();
    let mut backends = config()["backends"].take();
    backends["shared"]["grants"]["dirs"]["root"] = json!("/srv/xfs/survivor");
    let backends = json!({ "r-block": backends["block"], "r-nfs": merged(backends["nfs"].take(), json!({ "plugin": "nfs.wasm" })), "r-shared": merged(backends["shared"].take(), json!({ "plugin": "shared.wasm" })) });
    let backends = format!("backoff: {{ max: 3s }}\nbackends: {backends}");
    let (world, names) = (World::new("local"), ["r-block", "r-nfs", "r-shared"]);
    rig.on_server("mkdir /srv/xfs/survivor");

    let old = Doomed::start(&world);
    add_server(&old.api);
    let host = Beside::start_in(&rig, &backends, &rig.server.reach(&old.plane).unwrap());
    let volumes = names.map(|name| {
        let parameters = if name == "r-shared" { json!({}) } else { json!({ "fsType": "ext4" }) };
        world.class(json!({ "metadata": { "name": name }, "provisioner": format!("{name}.wharfinger.dev"), "parameters": parameters }));
        old.copy_class(name);
        old.claim(name, name, "16Mi")
    });
    names.iter().for_each(|name| drop(old.bound(name)));
    let iqn = text(&old.api.get(PVS, &volumes[0]).unwrap()["spec"]["iscsi"]["iqn"]);
    // Stopping it lets it finish its marks.
    drop(host);
    drop(old);
    let paths = [
        "/mnt/old".to_string(),
        format!("/var/lib/wharfinger/mounts/{}", volumes[1]),
        format!("/srv/xfs/survivor/{}", volumes[2]),
    ];
    rig.on_server(&format!("{}; mkdir -p /mnt/old; mount /dev/vg-a/{} /mnt/old", remove_target(&iqn), volumes[0]));
    let before = paths.each_ref().map(|path| rig.on_server(&format!("{}; {}", fill(path), digest(path))));
    // As on a node that was installed anew.
    rig.on_server(&format!(
        "for path in {1} /srv/xfs/survivor; do
           rm $(grep -l \"^$path \" /etc/exports.d/*); exportfs -u 192.0.2.0/24:$path '[fd00::]/64':$path
         done
         umount {0} {1}; sed -i '/{3}/d' /etc/fstab; lvchange -an vg-a/{2} vg-a/{3}",
        paths[0], paths[1], volumes[0], volumes[1]
    ));

    let _host = Beside::start(&rig, &backends);
    let claims = names.map(|name| sized(&world, name, "16Mi", json!({ "storageClassName": name })));
    claims.iter().for_each(|claim| drop(claim.refused("run `wharfinger recover`")));
    assert_eq!(rig.operate("beside", "recover --yes", "").unwrap(), "Recovered 3 volumes.");
    let claims: Vec<Claim> = claims.into_iter().zip(&volumes).map(|(claim, volume)| claim.bound_to(volume)).collect();
    eventually("all are served", || {
        let inventory = rig.inventory();
        [format!("chap-{}", volumes[0]), format!("{}\t192", paths[1]), "/srv/xfs/survivor\t192".into()]
            .iter()
            .all(|part| inventory.contains(part))
    });
    for (claim, before) in claims.iter().zip(before) {
        assert_eq!(rig.on_client(&digest(&rig.mount(claim))), before);
        rig.unmount(claim);
        claim.set_policy("Delete");
    }
    rig.reclaim(&claims.iter().collect::<Vec<_>>());
    eventually("the root's export is gone", || !rig.inventory().contains("/srv/xfs/survivor"));
}
