# The toolchain and control plane that scripts/with-tools installs.
name: wharfinger
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rust=1.96.0
  - rust-std-wasm32-unknown-unknown=1.96.0
  - kubernetes-server=1.34.3
  - kubernetes-client=1.34.3
  - kubernetes-helm=4
  - etcd=3
  - openssl=3
  - nodejs=22
  - oras=1
  - cosign=3
  - crane=0.21
  - biome=2
  - cppcheck=2
  - shellcheck=0.11
  - actionlint=1.7
  - ruff=0.16
  - mypy=2.3
  - pip
