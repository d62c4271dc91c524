# A host config that serves the classes of nfs-subdir-external-provisioner as they are.
# That provisioner archives a deleted volume unless its class says not to, and so does this.
backends:
  nfs-archiving: &subdir
    plugin: shared.wasm
    provisioner: k8s-sigs.io/nfs-subdir-external-provisioner # as in `kubectl get storageclasses`
    defaults:
      onDelete: archive
      pathPattern: &path ${pvc.namespace}-${pvc.name}-${pv.name}
    aliases:
      archiveOnDelete: "" # it only picks the backend
      pathPattern: "" # a class's has other placeholders: respell it in `defaults`
    grants:
      dirs: { root: /mnt/nas }
      nfs: { server: nas.example.com, path: /export/k8s }
  nfs-deleting:
    <<: *subdir
    when: { archiveOnDelete: "false" }
    defaults:
      onDelete: delete
      pathPattern: *path
