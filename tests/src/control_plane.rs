//! etcd, kube-apiserver, kube-controller-manager and kube-scheduler, on loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use crate::{Daemon, Scratch, free_port, repository, run};

const CONTROLLERS: &str = "persistentvolume-binder-controller,persistentvolume-expander-controller,\
                           persistentvolume-protection-controller,persistentvolumeclaim-protection-controller";

const POD_CONTROLLERS: &str =
    "daemonset,deployment,replicaset,serviceaccount,root-ca-cert-publisher,attachdetach,garbagecollector";

pub struct ControlPlane {
    pub port: u16,
    daemons: Vec<Daemon>,
    scratch: Scratch,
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

    fn start_with(flags: &str) -> Result<Self> {
        let plane = Self::launch(
            &format!("--disable-admission-plugins=ServiceAccount,TaintNodesByCondition {flags}"),
            CONTROLLERS,
        )?;
        // The rights of a host that has every grant, and may import.
        let grants = "--set-json=backends.all={\"grants\":{\"iscsi\":{},\"csi\":{}}}";
        let rights =
            run(plane.helm("template").args(["--show-only=templates/rbac.yaml", "--set=allowImport=true", grants]))?;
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
        let mut plane = Self { port: free_port()?, daemons: Vec::new(), scratch: Scratch::new()? };
        let token = run(Command::new("openssl").args(["rand", "-hex", "16"]))?;
        fs::write(plane.file("tokens.csv"), format!("{},admin,admin,system:masters\n", token.trim()))?;
        plane.write_kubeconfig(&plane.admin_kubeconfig(), &token, "default")?;
        run(Command::new("openssl").args(["genrsa", "-out"]).arg(plane.file("accounts.key")))?;

        let rules = json!([{ "level": "Metadata", "users": ["system:serviceaccount:wharfinger:wharfinger"] }]);
        let policy = json!({ "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules });
        fs::write(plane.file("audit.json"), policy.to_string())?;

        // etcd takes anyone's word, so it listens on sockets in the private folder.
        plane.spawn(
            "etcd",
            "--data-dir=etcd --listen-client-urls=unix://client:0 --advertise-client-urls=unix://client:0 \
             --listen-peer-urls=unix://peer:0 --initial-advertise-peer-urls=unix://peer:0 \
             --initial-cluster=default=unix://peer:0",
        )?;
        let flags = format!(
            "--etcd-servers=unix://client:0 --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={} \
             --endpoint-reconciler-type=none --cert-dir=. --token-auth-file=tokens.csv --authorization-mode=RBAC \
             --service-account-issuer=wharfinger --service-account-key-file=accounts.key \
             --service-account-signing-key-file=accounts.key --service-cluster-ip-range=10.96.0.0/24 \
             {server_flags} --allow-privileged",
            plane.port
        );
        let mut ready = plane.kubectl(&["get", "--raw=/readyz"]);
        plane.spawn("kube-apiserver", &flags)?.wait_for("the API server is ready", |_| run(&mut ready).ok())?;

        let common = "--kubeconfig=admin.kubeconfig --secure-port=0 --leader-elect=false --kube-api-qps=500 \
                      --kube-api-burst=1000";
        plane.spawn(
            "kube-controller-manager",
            &format!(
                "{common} --controllers={controllers} --root-ca-file=apiserver.crt --pvclaimbinder-sync-period=3s"
            ),
        )?;
        plane.spawn("kube-scheduler", common)?;
        Ok(plane)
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
        self.daemons.iter().skip(2).try_for_each(|daemon| daemon.signal(rustix::process::Signal::STOP))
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

    fn spawn(&mut self, program: &str, flags: &str) -> Result<&mut Daemon> {
        let mut command = Command::new(program);
        command.args(flags.split_whitespace()).current_dir(self.scratch.path());
        let daemon = Daemon::start(command, &self.file(&format!("{program}.log")))?;
        Ok(self.daemons.push_mut(daemon))
    }

    fn write_kubeconfig(&self, file: &Path, token: &str, namespace: &str) -> Result<()> {
        let server = format!("https://127.0.0.1:{}", self.port);
        let cluster = json!({ "server": server, "certificate-authority": self.file("apiserver.crt") });
        Ok(fs::write(file, kubeconfig(&cluster, &json!({ "token": token.trim() }), namespace))?)
    }
}

pub(crate) fn kubeconfig(cluster: &serde_json::Value, user: &serde_json::Value, namespace: &str) -> String {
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
