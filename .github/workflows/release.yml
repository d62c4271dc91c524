name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: make dist image
      - run: test "v$(dist/bin/wharfinger --version | cut -d' ' -f2)" = "$GITHUB_REF_NAME"
      - run: gzip <dist/image.tar >"dist/wharfinger-image-${{ matrix.arch }}.tar.gz"
      - run: scripts/with-tools helm package deploy/chart --destination dist && cp deploy/wharfinger.yaml dist
        if: matrix.arch == 'amd64'
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist/wharfinger*

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum wharfinger* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes wharfinger* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
