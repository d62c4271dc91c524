//! `make demo`: a claim is bound, grown and reclaimed, and a plugin is dropped in live.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use wharfinger_tests::{ControlPlane, Host, built, repository, run, wait_for};

#[derive(Parser)]
struct Args {
    /// Stay up after the tour, and print a KUBECONFIG
    #[arg(long)]
    keep: bool,
}

struct Demo {
    plane: ControlPlane,
}

fn heading(text: &str) {
    println!("\n== {text}");
}

fn list(folder: &Path) -> Result<String> {
    let listing = run(Command::new("ls").arg(folder))?;
    println!("$ ls {}\n{}", folder.display(), if listing.is_empty() { "(empty)" } else { listing.trim_end() });
    Ok(listing)
}

impl Demo {
    fn kubectl(&self, arguments: &str) -> Result<String> {
        run(self.plane.kubectl(&arguments.split(' ').collect::<Vec<_>>()).current_dir(repository()))
    }

    fn show(&self, arguments: &str) -> Result<()> {
        let quote = |word: &str| if word.contains('{') { format!("'{word}'") } else { word.into() };
        println!("$ kubectl {}", arguments.split(' ').map(quote).collect::<Vec<_>>().join(" "));
        print!("{}", self.kubectl(arguments)?);
        Ok(())
    }

    fn wait(&self, object: &str, field: &str, value: &str) -> Result<()> {
        self.kubectl(&format!("wait {object} --for=jsonpath={{{field}}}={value} --timeout=2m")).map(drop)
    }

    fn folder(&self, name: &str) -> Result<PathBuf> {
        fs::create_dir(self.plane.file(name))?;
        Ok(self.plane.file(name))
    }

    fn tour_local(&self, root: &Path) -> Result<()> {
        heading("A claim is bound through local.wasm");
        self.show("apply -f deploy/examples/local.yaml")?;
        self.wait("pvc/data", ".status.phase", "Bound")?;
        self.show("get pvc data")?;
        let volume = list(root)?;

        heading("It grows");
        self.show(r#"patch pvc data -p {"spec":{"resources":{"requests":{"storage":"2Gi"}}}}"#)?;
        self.wait("pvc/data", ".status.capacity.storage", "2Gi")?;
        self.show("get pvc data")?;

        heading("It is released, and its directory removed");
        self.show("delete pvc data")?;
        self.kubectl(&format!("wait pv/{} --for=delete --timeout=2m", volume.trim()))?;
        ensure!(list(root)?.is_empty(), "the directory is still there");
        Ok(())
    }

    fn tour_drop_in(&self, plugins: &Path) -> Result<()> {
        heading("A claim waits for a plugin that is not there");
        self.show("apply -f deploy/examples/shared.yaml")?;
        let warnings = "get events --field-selector reason=ProvisioningFailed -o custom-columns=WARNING:.message";
        wait_for("the host warns", || self.kubectl(warnings).ok().filter(|shown| shown.contains("shared.wasm")))?;
        self.show(warnings)?;

        heading("shared.wasm is dropped in, with no restart");
        println!("$ cp shared.wasm {}", plugins.display());
        fs::copy(built("plugins/shared.wasm"), plugins.join("shared.wasm"))?;
        let dropped = Instant::now();
        self.wait("pvc/media", ".status.phase", "Bound")?;
        println!("Bound {:.1?} later.", dropped.elapsed());
        self.show("get pvc media")
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    heading("Starting etcd, kube-apiserver, kube-controller-manager and kube-scheduler on loopback");
    let demo = Demo { plane: ControlPlane::start()? };

    heading("Starting the host, with local.wasm alone in its plugin folder");
    let (plugins, volumes, nas) = (demo.folder("plugins")?, demo.folder("volumes")?, demo.folder("nas")?);
    fs::copy(built("plugins/local.wasm"), plugins.join("local.wasm"))?;
    let config = fs::read_to_string(repository().join("deploy/examples/config.yaml"))?
        .replace("/var/lib/wharfinger/", &demo.plane.file("").to_string_lossy())
        .replace("/mnt/nas", &nas.to_string_lossy());
    let config_file = demo.plane.file("config.yaml");
    fs::write(&config_file, &config)?;
    print!("$ cat {}\n{config}", config_file.display());
    let host = Host::start(&demo.plane.host_kubeconfig(), &config_file, "demo", &[])?;
    host.wait_until_it_reports("local: serving")?;

    demo.tour_local(&volumes)?;
    demo.tour_drop_in(&plugins)?;

    if args.keep {
        heading("Still running. Press Ctrl-C to stop and clean up");
        println!("export KUBECONFIG={}", demo.plane.admin_kubeconfig().display());
        println!("For kubectl, run scripts/with-tools kubectl. The logs lie beside that file.");
        loop {
            std::thread::park();
        }
    }
    heading("Done. Cleaning up; `make demo KEEP=1` stays up");
    Ok(())
}
