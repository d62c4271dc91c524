# Each volume is the sparse zvol <pool>/<dataset>/<volume>. With volmode=dev the node sees no tenant's partitions.
version: 1
variables:
  pool:
  dataset:
  copyTimeout: 6h

device: /dev/zvol/${pool}/${dataset}/{volume}
roundTo: 1Mi
store: [zfs, get, -Hpo, value, guid, "${pool}/${dataset}"]
probe: { argv: [zfs, list, "${pool}/${dataset}/{volume}"], absent: dataset does not exist }
snapshots:
  needVolume: true
  probe: { argv: [zfs, list, "${pool}/${dataset}/{origin}@{snapshot}"], absent: dataset does not exist }

x-copy: &copy zfs send -c "$1" | zfs receive -u -o "$3" "$2"
x-gone: &gone [could not find any snapshots, dataset does not exist]

run:
  room: { effect: read, argv: [zfs, list, -Hpo, "available,used", "${pool}/${dataset}"] }
  health: { effect: read, argv: [zpool, list, -Ho, health, "${pool}"] }

  create:
    effect: create
    argv: [zfs, create, -s, -V, "{bytes}", -o, volmode=dev, "${pool}/${dataset}/{volume}"]
    showOutput: true
  grow: { effect: grow, argv: [zfs, set, "volsize={bytes}", "${pool}/${dataset}/{volume}"], showOutput: true }
  compress:
    effect: create
    argv: [zfs, set, "compression={algorithm}", "${pool}/${dataset}/{volume}"]
    values: { algorithm: ["off", lz4, zstd, gzip] }
  # Not recursive, so it takes along no snapshot and no dataset of anyone else's.
  destroy: { effect: destroy, argv: [zfs, destroy, "${pool}/${dataset}/{volume}"], showOutput: true }

  # A whole copy. A `zfs clone` would keep its origin from being deleted.
  clone:
    effect: create
    timeout: ${copyTimeout}
    steps:
      - argv: [zfs, snapshot, "${pool}/${dataset}/{origin}@{volume}"]
      - argv: [sh, -c, *copy, copy, "${pool}/${dataset}/{origin}@{volume}", "${pool}/${dataset}/{volume}", "volmode=dev"]
      - &received { argv: [zfs, destroy, "${pool}/${dataset}/{volume}@{volume}"], tolerate: *gone }
      - &sent { argv: [zfs, destroy, "${pool}/${dataset}/{origin}@{volume}"], tolerate: *gone }
    cleanup: [*received, *sent]

  snapshot: { effect: snapshot, argv: [zfs, snapshot, "${pool}/${dataset}/{origin}@{snapshot}"] }
  restore:
    effect: restore
    timeout: ${copyTimeout}
    steps:
      - argv: [sh, -c, *copy, copy, "${pool}/${dataset}/{origin}@{snapshot}", "${pool}/${dataset}/{volume}", "volmode=dev"]
      - &restored { argv: [zfs, destroy, "${pool}/${dataset}/{volume}@{snapshot}"], tolerate: *gone }
    cleanup: *restored
  destroySnapshot: { effect: destroySnapshot, argv: [zfs, destroy, "${pool}/${dataset}/{origin}@{snapshot}"] }
