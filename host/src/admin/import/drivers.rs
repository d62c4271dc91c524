//! What an import must know of the CSI drivers for local LVs, and cannot read from their PVs.

pub struct Driver {
    names: &'static [&'static str],
    /// Its pods are not told its name, so these give them away.
    pub images: &'static [&'static str],
    /// It may have put these on a claim, whichever of its names it ran under.
    pub finalizers: &'static [&'static str],
}

const KNOWN: [Driver; 2] = [
    Driver {
        names: &["topolvm.io", "topolvm.cybozu.com"],
        images: &["topolvm", "topolvm-with-sidecar"],
        finalizers: &["topolvm.io/pvc", "topolvm.cybozu.com/pvc"],
    },
    // Its LV has the PV's name, as ours has, so it could still destroy a volume that has been imported.
    Driver { names: &["local.csi.openebs.io"], images: &["lvm-driver"], finalizers: &[] },
];

pub fn named(provisioner: &str) -> Option<&'static Driver> {
    KNOWN.iter().find(|driver| driver.names.contains(&provisioner))
}
