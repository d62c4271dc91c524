plugins: /var/lib/wharfinger/plugins
backends:
  local:
    grants:
      dirs: { root: /var/lib/wharfinger/volumes }
  shared:
    defaults:
      mode: 2777
    grants:
      dirs: { root: /mnt/nas, shares: true }
      nfs: { server: nas.example.com, path: /export/k8s }
