//! `scripts/publish`, which the release workflow runs.

use wharfinger_tests::repository;

use super::*;

#[test]
fn a_release_has_its_image_its_chart_and_its_plugins_published_and_signed() {
    let (_world, registry) = pulling(Guard::TlsAndPassword);
    registry.make_key("release").unwrap();
    let (version, address) = (env!("CARGO_PKG_VERSION"), &registry.address);
    // The images are empty, and the tarball links to the debug build.
    let script = format!(
        "mkdir -p dist r/bin r/lib/wharfinger/plugins; ln -s {program:?} r/bin; cp {plugins:?}/zfs* {plugins:?}/local.wasm r/lib/*/*
         tar -czf dist/wharfinger-{version}-linux-$(uname -m).tar.gz r; tar -cf layer.tar users
         for arch in amd64 arm64; do
           crane append --new_layer layer.tar --new_tag {address}/draft:$arch
           crane mutate {address}/draft:$arch --set-platform linux/$arch --output image.tar
           gzip <image.tar >dist/wharfinger-image-$arch.tar.gz
         done
         COSIGN_PRIVATE_KEY=$(cat release.key) {publish:?} dist {address}/acme
         for name in wharfinger charts/wharfinger; do
           cosign verify --key dist/cosign.pub --trusted-root trust.json --insecure-ignore-tlog {address}/acme/$name:{version}
         done
         crane manifest {address}/acme/wharfinger:{version}
         helm template oci://{address}/acme/charts/wharfinger --version {version}",
        program = built("wharfinger"),
        plugins = built("plugins"),
        publish = repository().join("scripts/publish"),
    );
    run(registry.tool("cosign").args(["trusted-root", "create", "--out=trust.json"])).unwrap();
    let printed = run(registry.tool("bash").args(["-ec", &script])).unwrap();

    let image = format!("{address}/acme/wharfinger:{version}");
    assert!(
        printed.contains("arm64") && printed.contains("amd64") && printed.contains(&format!("image: \"{image}\"")),
        "{printed}"
    );
    assert!(fs::read_to_string(registry.folder.join("dist/wharfinger.yaml")).unwrap().contains(&image));
    let zfs = format!("oci://{address}/acme/plugins/zfs:{version}");
    assert!(plugin(&registry, &["inspect", &zfs, "--signed-by=dist/cosign.pub"]).unwrap().contains("signedBy"));
    let manifest = run(registry.tool("crane").args(["manifest", &zfs.replace("oci://", "")])).unwrap();
    assert!(manifest.contains("zfs-zvols.yaml") && manifest.contains("zfs-datasets.yaml"), "{manifest}");
}
