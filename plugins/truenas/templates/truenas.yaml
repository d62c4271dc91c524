# For TrueNAS 25.10. Each volume is the dataset or the zvol <pool>/<dataset>/<volume>.
version: 1
variables:
  pool:
  dataset:
  # The networks of the nodes, which may use the shares and the targets.
  networks:
  # As `iscsi.target.create` takes one of its `groups`.
  targetGroup: { portal: 1 }

auth: login
login:
  call: auth.login_ex
  params: [{ mechanism: API_KEY_PLAIN, username: "{username}", api_key: "{token}" }]
  succeeded: { field: /result/response_type, is: SUCCESS }
  expired: { field: /error/data/errname, is: ENOTAUTHENTICATED }
message: /error/data/reason
jobs:
  call: core.get_jobs
  params: [[[id, "=", "{job}"]]]
  state: /result/0/state
  running: [WAITING, RUNNING]
  succeeded: [SUCCESS]
  failed: [FAILED, ABORTED]
  message: /result/0/error

# TrueNAS takes no smaller quota.
roundTo: 1Gi
# Not the pool's own entry, which is still listed while the pool is offline.
store:
  call: pool.dataset.query
  params: [[[id, "=", "${pool}/${dataset}"]], { extra: { properties: [guid], retrieve_children: false } }]
  id: /result/0/guid/rawvalue
probe:
  call: pool.dataset.query
  params: [[[id, "=", "${pool}/${dataset}/{volume}"]]]
  list: { items: /result, where: { /id: "${pool}/${dataset}/{volume}" } }
  capture: { mountpoint: /mountpoint }
  label: /user_properties/wharfinger:label/value
  size: /volsize/parsed
lookups:
  share:
    call: sharing.nfs.query
    params: [[[path, "=", "/mnt/${pool}/${dataset}/{volume}"]]]
    list: { items: /result, where: { /path: "/mnt/${pool}/${dataset}/{volume}" } }
    capture: { shareId: /id }
  extent:
    call: iscsi.extent.query
    params: [[[name, "=", "{volume}"]]]
    list: { items: /result, where: { /name: "{volume}", /disk: "zvol/${pool}/${dataset}/{volume}" } }
    capture: { extentId: /id }
  target:
    call: iscsi.target.query
    params: [[[name, "=", "{volume}"]]]
    list: { items: /result, where: { /name: "{volume}" } }
    capture: { targetId: /id }
  mapping:
    call: iscsi.targetextent.query
    params: [[[target, "=", "{targetId}"]]]
    list: { items: /result, where: { /target: "{targetId}", /extent: "{extentId}" } }
    capture: { mappingId: /id }
snapshots:
  needVolume: true
  probe:
    call: pool.snapshot.query
    params: [[[id, "=", "${pool}/${dataset}/{origin}@{snapshot}"]]]
    list: { items: /result, where: { /id: "${pool}/${dataset}/{origin}@{snapshot}" } }

run:
  room:
    effect: read
    call: pool.dataset.query
    params: [[[id, "=", "${pool}/${dataset}"]], { extra: { retrieve_children: false } }]
    pick: { available: /result/0/available/parsed, used: /result/0/used/parsed }
  health:
    effect: read
    call: pool.query
    params: [[[name, "=", "${pool}"]]]
    pick: { status: /result/0/status }

  createDataset:
    effect: create
    call: pool.dataset.create
    params:
      - name: ${pool}/${dataset}/{volume}
        refquota: "{bytes}"
        compression: "{compression}"
        user_properties: &label [{ key: "wharfinger:label", value: "{label}" }]
    values: &compression { compression: [INHERIT, "OFF", LZ4, ZSTD, GZIP] }
  createZvol:
    effect: create
    call: pool.dataset.create
    params:
      - name: ${pool}/${dataset}/{volume}
        type: VOLUME
        volsize: "{bytes}"
        sparse: true
        compression: "{compression}"
        user_properties: *label
    values: *compression
  clone:
    effect: create
    steps:
      - call: pool.snapshot.create
        params: [{ dataset: "${pool}/${dataset}/{origin}", name: "{volume}" }]
      - call: pool.snapshot.clone
        params:
          - snapshot: ${pool}/${dataset}/{origin}@{volume}
            dataset_dst: ${pool}/${dataset}/{volume}
            dataset_properties: { "wharfinger:label": "{label}" }
      # ZFS then removes the snapshot along with the clone.
      - &release
        call: pool.snapshot.delete
        params: ["${pool}/${dataset}/{origin}@{volume}", { defer: true }]
        tolerate: { field: /error/data/extra/0/2, is: 2 } # ENOENT
    cleanup: *release
  setMode:
    effect: create
    call: filesystem.setperm
    params: [{ path: "{mountpoint}", mode: "{mode}" }]
    values: { mode: { pattern: "[0-7]{3}" } }
    job: /result
  growDataset:
    effect: grow
    call: pool.dataset.update
    params: ["${pool}/${dataset}/{volume}", { refquota: "{bytes}" }]
  growZvol:
    effect: grow
    call: pool.dataset.update
    params: ["${pool}/${dataset}/{volume}", { volsize: "{bytes}" }]
  # Not recursive, so it takes along no snapshot and no dataset of anyone else's.
  destroy:
    effect: destroy
    call: pool.dataset.delete
    params: ["${pool}/${dataset}/{volume}"]

  addShare:
    effect: create
    call: sharing.nfs.create
    params: [{ path: "{mountpoint}", comment: "{volume}", networks: "${networks}", maproot_user: root }]
  removeShare: { effect: withdraw, call: sharing.nfs.delete, params: ["{shareId}"] }
  addExtent:
    effect: create
    call: iscsi.extent.create
    params: [{ name: "{volume}", disk: "zvol/${pool}/${dataset}/{volume}" }]
  removeExtent: { effect: withdraw, call: iscsi.extent.delete, params: ["{extentId}"] }
  addTarget:
    effect: create
    call: iscsi.target.create
    params: [{ name: "{volume}", groups: ["${targetGroup}"], auth_networks: "${networks}" }]
  removeTarget: { effect: withdraw, call: iscsi.target.delete, params: ["{targetId}"] }
  addMapping:
    effect: create
    call: iscsi.targetextent.create
    params: [{ target: "{targetId}", extent: "{extentId}", lunid: 0 }]
  removeMapping: { effect: withdraw, call: iscsi.targetextent.delete, params: ["{mappingId}"] }

  snapshot:
    effect: snapshot
    call: pool.snapshot.create
    params: [{ dataset: "${pool}/${dataset}/{origin}", name: "{snapshot}" }]
  restore:
    effect: restore
    call: pool.snapshot.clone
    params:
      - snapshot: ${pool}/${dataset}/{origin}@{snapshot}
        dataset_dst: ${pool}/${dataset}/{volume}
        dataset_properties: { "wharfinger:label": "{label}" }
  destroySnapshot:
    effect: destroySnapshot
    call: pool.snapshot.delete
    params: ["${pool}/${dataset}/{origin}@{snapshot}"]
