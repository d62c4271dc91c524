//! etcd, kube-apiserver, kube-controller-manager and kube-scheduler, on loopback.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{Api, Daemon, Scratch, free_port, repository, run};

const CONTROLLERS: &str = "persistentvolume-binder-controller,persistentvolume-expander-controller,\
                           persistentvolume-protection-controller,persistentvolumeclaim-protection-controller";

const POD_CONTROLLERS: &str = "daemonset,deployment,replicaset,statefulset,serviceaccount,serviceaccount-token,\
                               root-ca-cert-publisher,attachdetach,garbagecollector,podgc,\
                               taint-eviction-controller,job,cronjob";

const ETCD_MEMBER: &str = "--data-dir=etcd --initial-advertise-peer-urls=unix://peer:0 \
                           --initial-cluster=default=unix://peer:0";

pub struct ControlPlane {
    pub port: u16,
    server_flags: String,
    controllers: String,
    daemons: Mutex<Vec<Daemon>>,
    scratch: Scratch,
}

/// A snapshot of etcd.
pub struct Backup {
    file: String,
}

/// What a restore does to etcd's revision, which the API shows as `resourceVersion`.
#[derive(Clone, Copy, Debug)]
pub enum Revisions {
    /// It goes back to the snapshot's.
    GoBack,
    /// It passes every revision so far, and those are compacted, as by `--bump-revision --mark-compacted`.
    Bumped,
}

impl ControlPlane {
    /// For hosts that run as plain processes.
    pub fn start() -> Result<Self> {
        Self::start_with("")
    }

    /// `audit.log` gets a line for each request of the host's account.
    pub fn start_with_audit() -> Result<Self> {
        Self::start_with("--audit-policy-file=audit.json --audit-log-path=audit.log")
    }

    /// With more flags for the API server.
    pub fn start_with(flags: &str) -> Result<Self> {
        let plane = Self::launch(
            &format!("--disable-admission-plugins=ServiceAccount,TaintNodesByCondition {flags}"),
            CONTROLLERS,
        )?;
        // The rights of a host that has every grant, and may import and move.
        let grants = r#"--set-json={"backends": {
            "iscsi": {"csiDriver": true, "grants": {"lvm": {"volumeGroups": "vg"}, "iscsi": {}}},
            "csi": {"grants": {"csi": {"socket": "/csi/csi.sock"}}}
        }}"#;
        let rights = run(plane.helm("template").args([
            "--show-only=templates/rbac.yaml",
            "--set=allowImport=true,moves.enabled=true",
            grants,
        ]))?;
        fs::write(plane.file("rbac.yaml"), rights)?;
        run(&mut plane.kubectl(&["create", "namespace", "wharfinger"]))?;
        run(plane.kubectl(&["apply", "--filename"]).arg(plane.file("rbac.yaml")))?;
        plane.kubeconfig_for("wharfinger", "wharfinger", &plane.host_kubeconfig())?;
        Ok(plane)
    }

    /// With all that a real kubelet needs, and nothing of Wharfinger's.
    pub fn start_for_kubelet() -> Result<Self> {
        Self::launch("--disable-admission-plugins=TaintNodesByCondition", &format!("{CONTROLLERS},{POD_CONTROLLERS}"))
    }

    fn launch(server_flags: &str, controllers: &str) -> Result<Self> {
        let plane = Self {
            port: free_port()?,
            server_flags: server_flags.into(),
            controllers: controllers.into(),
            daemons: Mutex::default(),
            scratch: Scratch::new()?,
        };
        let token = run(Command::new("openssl").args(["rand", "-hex", "16"]))?;
        fs::write(plane.file("tokens.csv"), format!("{},admin,admin,system:masters\n", token.trim()))?;
        plane.write_kubeconfig(&plane.admin_kubeconfig(), &token, "default")?;
        run(Command::new("openssl").args(["genrsa", "-out"]).arg(plane.file("accounts.key")))?;

        let rules = json!([{ "level": "Metadata", "users": ["system:serviceaccount:wharfinger:wharfinger"] }]);
        let policy = json!({ "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules });
        fs::write(plane.file("audit.json"), policy.to_string())?;

        plane.start_etcd()?;
        plane.start_kubernetes()?;
        Ok(plane)
    }

    fn start_etcd(&self) -> Result<()> {
        // etcd takes anyone's word, so it listens on sockets in the private folder.
        let sockets = "--listen-client-urls=unix://client:0 --advertise-client-urls=unix://client:0 \
                       --listen-peer-urls=unix://peer:0";
        let mut etcd = self.spawn("etcd", &format!("{ETCD_MEMBER} {sockets}"))?;
        etcd.wait_for("etcd answers", |_| self.revision().ok())?;
        self.daemons().insert(0, etcd);
        Ok(())
    }

    fn start_kubernetes(&self) -> Result<()> {
        let flags = format!(
            "--etcd-servers=unix://client:0 --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={} \
             --endpoint-reconciler-type=none --cert-dir=. --token-auth-file=tokens.csv --authorization-mode=RBAC \
             --service-account-issuer=wharfinger --service-account-key-file=accounts.key \
             --service-account-signing-key-file=accounts.key --service-cluster-ip-range=10.96.0.0/24 \
             {} --allow-privileged",
            self.port, self.server_flags
        );
        let mut ready = self.kubectl(&["get", "--raw=/readyz"]);
        let mut server = self.spawn("kube-apiserver", &flags)?;
        server.wait_for("the API server is ready", |_| run(&mut ready).ok())?;

        let common = "--kubeconfig=admin.kubeconfig --secure-port=0 --leader-elect=false --kube-api-qps=500 \
                      --kube-api-burst=1000";
        let flags = format!(
            "{common} --controllers={} --root-ca-file=apiserver.crt --pvclaimbinder-sync-period=3s \
             --service-account-private-key-file=accounts.key",
            self.controllers
        );
        let manager = self.spawn("kube-controller-manager", &flags)?;
        let scheduler = self.spawn("kube-scheduler", common)?;
        self.daemons().extend([server, manager, scheduler]);
        Ok(())
    }

    pub fn back_up(&self) -> Result<Backup> {
        let file = format!("snapshot-{}.db", self.revision()?);
        self.etcdctl(&format!("snapshot save {file}"))?;
        Ok(Backup { file })
    }

    /// Stops all four programs, restores etcd, and starts them again with the same port and credentials.
    /// A test that does this must run in [its own process](crate::in_own_process).
    pub fn restore(&self, backup: &Backup, revisions: Revisions) -> Result<()> {
        // etcd is the first, and goes last, so that nothing is written after its revision is read.
        self.daemons().truncate(1);
        let last = self.revision()?;
        self.restore_etcd_alone(backup)?;
        match revisions {
            Revisions::GoBack => {}
            // This etcd is older than those two flags.
            Revisions::Bumped => {
                self.advance_past(last)?;
                self.etcdctl(&format!("compact {}", self.revision()?))?;
            }
        }
        self.start_kubernetes()
    }

    /// As an operator who forgets to restart the API server. That goes on with its cache of the time that was lost.
    pub fn restore_etcd_alone(&self, backup: &Backup) -> Result<()> {
        self.daemons().remove(0);
        fs::remove_dir_all(self.file("etcd"))?;
        fs::remove_file(self.file("client:0"))?;
        fs::remove_file(self.file("peer:0"))?;
        self.etcdctl(&format!("snapshot restore {} {ETCD_MEMBER}", backup.file))?;
        self.start_etcd()
    }

    pub fn revision(&self) -> Result<u64> {
        self.ask_etcd("range")
    }

    /// Writes a key that Kubernetes does not read, until etcd's revision is beyond this one.
    pub fn advance_past(&self, revision: u64) -> Result<()> {
        while self.ask_etcd("put")? <= revision {}
        Ok(())
    }

    /// Reads or writes the key `tick`, and returns the revision. etcdctl would take a process for each write.
    fn ask_etcd(&self, verb: &str) -> Result<u64> {
        let mut socket = UnixStream::connect(self.file("client:0"))?;
        let body = json!({ "key": "dGljaw==" }).to_string();
        let request = format!("POST /v3/kv/{verb} HTTP/1.0\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        socket.write_all(request.as_bytes())?;
        let mut response = String::new();
        socket.read_to_string(&mut response)?;
        let (_, body) = response.split_once("\r\n\r\n").context("etcd gave no answer")?;
        let answer: Value = serde_json::from_str(body)?;
        Ok(answer["header"]["revision"].as_str().with_context(|| format!("etcd said {answer}"))?.parse()?)
    }

    fn etcdctl(&self, arguments: &str) -> Result<String> {
        let mut command = Command::new("etcdctl");
        command.args(["--endpoints=unix://client:0", "--dial-timeout=60s", "--command-timeout=60s"]);
        run(command.args(arguments.split_whitespace()).current_dir(self.scratch.path()))
    }

    pub fn kubeconfig_for(&self, namespace: &str, account: &str, file: &Path) -> Result<()> {
        let token = run(&mut self.kubectl(&["create", "token", account, "--namespace", namespace, "--duration=720h"]))?;
        self.write_kubeconfig(file, &token, namespace)
    }

    /// For the release `wharfinger` of the chart, in the namespace of that name.
    pub fn helm(&self, verb: &str) -> Command {
        let mut command = Command::new("helm");
        command
            .args([verb, "wharfinger", "--namespace=wharfinger"])
            .args((verb != "uninstall").then(|| repository().join("deploy/chart")));
        command.env("KUBECONFIG", self.admin_kubeconfig()).env("KUBECACHEDIR", self.file("cache"));
        command
    }

    /// Stops the controller manager and the scheduler for good.
    pub fn freeze_controllers(&self) -> Result<()> {
        self.daemons().iter().skip(2).try_for_each(|daemon| daemon.signal(rustix::process::Signal::STOP))
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.file("admin.kubeconfig")
    }

    /// With the rights that the chart gives.
    pub fn host_kubeconfig(&self) -> PathBuf {
        self.file("host.kubeconfig")
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("kubectl");
        command.env("KUBECONFIG", self.admin_kubeconfig()).env("KUBECACHEDIR", self.file("cache")).args(arguments);
        command
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    fn daemons(&self) -> MutexGuard<'_, Vec<Daemon>> {
        self.daemons.lock().expect("nothing panics with the lock")
    }

    fn spawn(&self, program: &str, flags: &str) -> Result<Daemon> {
        let mut command = Command::new(program);
        command.args(flags.split_whitespace()).current_dir(self.scratch.path());
        Daemon::start(command, &self.file(&format!("{program}.log")))
    }

    fn write_kubeconfig(&self, file: &Path, token: &str, namespace: &str) -> Result<()> {
        let server = format!("https://127.0.0.1:{}", self.port);
        let cluster = json!({ "server": server, "certificate-authority": self.file("apiserver.crt") });
        Ok(fs::write(file, kubeconfig(&cluster, &json!({ "token": token.trim() }), namespace))?)
    }
}

/// Gives a host its Node, unless that is there, in the control plane in whose folder `kubeconfig` lies.
pub fn register_node(kubeconfig: &Path, node: &str) -> Result<()> {
    let mut candidates = kubeconfig.ancestors().map(|folder| folder.join("admin.kubeconfig"));
    let Some(admin) = candidates.find(|file| file.exists()) else { return Ok(()) };
    match Api::new(&admin)?.create("/api/v1/nodes", &json!({ "metadata": { "name": node } })) {
        Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409) => Ok(()),
        created => created.map(drop),
    }
}

pub(crate) fn kubeconfig(cluster: &Value, user: &Value, namespace: &str) -> String {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{ "name": "test", "cluster": cluster }],
        "users": [{ "name": "test", "user": user }],
        "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test", "namespace": namespace } }],
    })
    .to_string()
}
