# For LXD 5.0, with a btrfs pool. Give the pool a name for life: lxc storage set <pool> user.id=$(uuidgen)
version: 1
variables:
  pool:

auth: certificate
message: /error
jobs:
  get: /1.0/operations/{job}
  state: /metadata/status
  running: [Pending, Running, Cancelling]
  succeeded: [Success]
  failed: [Failure, Cancelled]
  message: /metadata/err

roundTo: 1Mi
store: { get: "/1.0/storage-pools/${pool}", id: /metadata/config/user.id }
probe:
  get: /1.0/storage-pools/${pool}/volumes/custom/{volume}
  absent: &absent { status: 404, field: /error, contains: volume not found }
  capture: { name: /metadata/name }
  label: /metadata/config/user.wharfinger
snapshots:
  needVolume: true
  probe:
    get: /1.0/storage-pools/${pool}/volumes/custom/{origin}/snapshots/{snapshot}
    absent: *absent

x-config: &config { size: "{bytes}B", user.wharfinger: "{label}" }

run:
  room:
    effect: read
    get: /1.0/storage-pools/${pool}/resources
    pick: { total: /metadata/space/total, used: /metadata/space/used }
  listSnapshots:
    effect: read
    get: /1.0/storage-pools/${pool}/volumes/custom/{volume}/snapshots
    pick: { first: /metadata/0 }
  create:
    effect: create
    post: /1.0/storage-pools/${pool}/volumes/custom
    body: { name: "{volume}", config: *config }
    job: /metadata/id
  clone:
    effect: create
    post: /1.0/storage-pools/${pool}/volumes/custom
    body:
      name: "{volume}"
      config: *config
      source: { type: copy, pool: "${pool}", name: "{origin}", volume_only: true }
    job: /metadata/id
    timeout: 1h
  grow:
    effect: grow
    patch: /1.0/storage-pools/${pool}/volumes/custom/{volume}
    body: { config: { size: "{bytes}B" } }
  destroy:
    effect: destroy
    delete: /1.0/storage-pools/${pool}/volumes/custom/{volume}
  snapshot:
    effect: snapshot
    post: /1.0/storage-pools/${pool}/volumes/custom/{origin}/snapshots
    body: { name: "{snapshot}" }
    job: /metadata/id
  restore:
    effect: restore
    post: /1.0/storage-pools/${pool}/volumes/custom
    body:
      name: "{volume}"
      config: *config
      source: { type: copy, pool: "${pool}", name: "{origin}/{snapshot}", volume_only: true }
    job: /metadata/id
    timeout: 1h
  destroySnapshot:
    effect: destroySnapshot
    delete: /1.0/storage-pools/${pool}/volumes/custom/{origin}/snapshots/{snapshot}
    job: /metadata/id
